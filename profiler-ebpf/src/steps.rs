//! Drives the walk, for a running task and for a resting one.
//!
//! Each kind of step is a global function, which the verifier checks once and by itself. In one
//! function their paths multiply, and Linux 6.12 gives up after a million instructions.

use profiler_unwind::runtime::MAX_KIND;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::MAX_STEPS;

use crate::kernel::Pointer;
use crate::memory::{CurrentTask, RestingTask, StackLine, Subject};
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

/// Takes a native step if `KIND` is 0, and otherwise that runtime's. Returns 1 if the walk goes on.
#[inline(always)]
fn step<const KIND: u64, R: Reader>(
    scratch: &mut Scratch,
    reader: impl FnOnce(*mut TextBuffer, *mut StackLine) -> R,
) -> i32 {
    let Scratch {
        code,
        user: stack,
        urgent,
        handover,
        text,
        line,
        ..
    } = scratch;
    let (walk, process) = (
        &mut handover.walk,
        &mut Sampled {
            reader: reader(text, line),
            code,
            stack,
            urgent,
        },
    );
    match if KIND == 0 {
        walk.step_natively(process)
    } else {
        walk.visit(KIND, process)
    } {
        Ok(()) => 1,
        Err(stop) => {
            stack.header.stop = walk.ending(stop);
            0
        }
    }
}

/// Defines two global functions for each kind of step, and two that choose among them.
macro_rules! steps {
    ($($kind:literal $running:ident $resting:ident,)*) => {
        const _: () = assert!([$($kind),*].len() as u64 == 1 + MAX_KIND);

        $(
            /// # Safety
            /// `scratch` is null, or the caller's to lend. The verifier asks for the check.
            #[unsafe(no_mangle)]
            #[inline(never)]
            pub unsafe extern "C" fn $running(scratch: *mut Scratch) -> i32 {
                // SAFETY: see above.
                unsafe { scratch.as_mut() }.map_or(0, |scratch| step::<$kind, _>(scratch, Live))
            }

            /// # Safety
            /// Each pointer is null, or the caller's to lend.
            #[unsafe(no_mangle)]
            #[inline(never)]
            pub unsafe extern "C" fn $resting(scratch: *mut Scratch, replay: *mut Replay) -> i32 {
                // SAFETY: see above.
                let scratch = unsafe { scratch.as_mut() }.filter(|_| !replay.is_null());
                scratch.map_or(0, |scratch| step::<$kind, _>(scratch, |_, _| replay))
            }
        )*

        #[inline(always)]
        fn step_running(scratch: &mut Scratch) -> i32 {
            match scratch.handover.walk.visiting() {
                // SAFETY: it comes from a reference.
                $($kind => unsafe { $running(scratch) },)*
                _ => 0,
            }
        }

        #[inline(always)]
        fn step_resting(scratch: &mut Scratch, replay: &mut Replay) -> i32 {
            match scratch.handover.walk.visiting() {
                // SAFETY: both come from references.
                $($kind => unsafe { $resting(scratch, replay) },)*
                _ => 0,
            }
        }
    };
}

steps! {
    0 native_running native_resting,
    1 runtime_1_running runtime_1_resting,
    2 runtime_2_running runtime_2_resting,
    3 runtime_3_running runtime_3_resting,
    4 runtime_4_running runtime_4_resting,
    5 runtime_5_running runtime_5_resting,
    6 runtime_6_running runtime_6_resting,
    7 runtime_7_running runtime_7_resting,
    8 runtime_8_running runtime_8_resting,
}

impl Walkable for CurrentTask {
    #[inline(always)]
    fn take_steps(self, scratch: &mut Scratch) {
        scratch.line.clear();
        let allowance = scratch.budget.allowance();
        if allowance != MAX_STEPS {
            scratch.user.header.stop = Stop::OverBudget as u32;
        }
        repeat(allowance, move |_| {
            scratch.budget.steps += 1;
            goes_on(step_running(scratch))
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
            let result = step_resting(scratch, replay);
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
