//! Drives the walk, for a running task and for a resting one.
//!
//! Each step is a global function, which the verifier checks once and by itself. Inside a loop's
//! body, kernels such as 6.12 merge almost no paths, and would take hours over the same code.

use profiler_unwind::walk::MAX_STEPS;

use crate::kernel::Pointer;
use crate::memory::{CurrentTask, RestingTask, Subject};
use crate::process::{Live, Reader, Sampled};
use crate::repeat::repeat;
use crate::replay::Replay;
use crate::scratch::Scratch;
use crate::texts::TextBuffer;

/// A resting task's step is tried again after each piece of memory that it turns out to need.
const TRIES: u32 = 8;

/// A task whose stack can be walked.
pub trait Walkable: Subject {
    /// Takes steps until one fails, and leaves the reason in the user stack's header.
    fn take_steps(self, scratch: &mut Scratch);
}

/// Returns 1 if the walk goes on.
#[inline(always)]
fn step<R: Reader>(scratch: &mut Scratch, reader: impl FnOnce(*mut TextBuffer) -> R) -> i32 {
    let Scratch {
        code,
        user: stack,
        urgent,
        handover,
        text,
        ..
    } = scratch;
    let reader = reader(text);
    match handover.walk.step(&mut Sampled {
        reader,
        code,
        stack,
        urgent,
    }) {
        Ok(()) => 1,
        Err(stop) => {
            stack.header.stop = handover.walk.ending(stop);
            0
        }
    }
}

/// # Safety
/// `scratch` is null, or the caller's to lend. The verifier asks for the check.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn step_running(scratch: *mut Scratch) -> i32 {
    // SAFETY: see above.
    unsafe { scratch.as_mut() }.map_or(0, |scratch| step(scratch, Live))
}

/// # Safety
/// As for [`step_running`].
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn step_resting(scratch: *mut Scratch, replay: *mut Replay) -> i32 {
    // SAFETY: see above.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else {
        return 0;
    };
    if replay.is_null() {
        0
    } else {
        step(scratch, |_| replay)
    }
}

impl Walkable for CurrentTask {
    #[inline(always)]
    fn take_steps(self, scratch: &mut Scratch) {
        // SAFETY: it comes from a reference.
        repeat(MAX_STEPS, move |_| {
            goes_on(unsafe { step_running(scratch) })
        });
    }
}

impl Walkable for RestingTask {
    #[inline(always)]
    fn take_steps(self, scratch: &mut Scratch) {
        let Some(replay) = Replay::get() else { return };
        replay.clear();
        repeat(TRIES * MAX_STEPS, move |_| {
            copy(&mut replay.walk, &scratch.handover.walk);
            replay.stack = scratch.user.position();
            // SAFETY: both come from references.
            let result = unsafe { step_resting(scratch, replay) };
            if replay.fetch_missing(self) {
                copy(&mut scratch.handover.walk, &replay.walk);
                scratch.user.rewind(replay.stack);
                return Some(());
            }
            replay.send_texts(self, &mut scratch.text);
            goes_on(result)
        });
    }
}

/// The optimiser knows that a step gives 0 or 1, and the verifier does not.
#[inline(always)]
fn goes_on(result: i32) -> Option<()> {
    (profiler_unwind::opaque(result as usize) != 0).then_some(())
}

/// An assignment of this size would compile to a loop over bytes.
#[inline(always)]
fn copy<T: bytemuck::Pod>(to: &mut T, from: &T) {
    Pointer(core::ptr::from_ref(from) as u64).read_into(to);
}
