//! Drives the walk, for a running task and for one that is off the CPU.
//!
//! Each kind of step is a global function, which the verifier checks once and by itself. In one
//! function their paths multiply, and Linux 6.12 gives up after a million instructions.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use profiler_unwind::runtime::{self, Listed};
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{MAX_STEPS, Walk};

use crate::fetched::{Fetched, Pieces};
use crate::memory::{CurrentTask, OffCpuTask, Subject};
use crate::process::Sampled;
use crate::reader::{Live, Reader};
use crate::repeat::repeat;
use crate::scratch::Scratch;

/// An off-CPU task's step is tried again after each piece of memory that it turns out to need.
const TRIES: u32 = 8;

/// A task whose stack can be walked.
pub trait Walkable: Subject {
    /// Takes steps until one fails, and leaves the reason in the user stack's header.
    fn take_steps(self, scratch: &mut Scratch);
}

/// Takes a native step if `KIND` is 0, and otherwise that runtime's. Returns 1 if the walk goes on.
#[inline(always)]
fn step<const KIND: u64>(walk: &mut Walk, mut process: Sampled<impl Reader>) -> i32 {
    let result = if KIND == 0 {
        walk.step_natively(&mut process)
    } else {
        walk.visit(KIND, &mut process)
    };
    match result {
        Ok(()) => 1,
        Err(stop) => {
            process.stack.header.stop = walk.ending(stop);
            0
        }
    }
}

#[inline(always)]
fn step_live<const KIND: u64>(scratch: &mut Scratch) -> i32 {
    let process = Sampled {
        reader: Live::new(&mut scratch.text, &mut scratch.line),
        code: &mut scratch.code,
        stack: &mut scratch.user,
        urgent: &mut scratch.urgent,
        calls: &mut scratch.request.calls,
    };
    step::<KIND>(&mut scratch.handover.walk, process)
}

/// Undoes the step if it has lacked a piece.
#[inline(always)]
fn step_fetched<const KIND: u64>(scratch: &mut Scratch, fetched: &mut Fetched) -> i32 {
    copy::<KIND>(&mut fetched.walk, &scratch.handover.walk);
    fetched.stack = scratch.user.position();
    let process = Sampled {
        reader: Pieces::new(fetched),
        code: &mut scratch.code,
        stack: &mut scratch.user,
        urgent: &mut scratch.urgent,
        calls: &mut scratch.request.calls,
    };
    let result = step::<KIND>(&mut scratch.handover.walk, process);
    if fetched.is_short() {
        copy::<KIND>(&mut scratch.handover.walk, &fetched.walk);
        scratch.user.rewind(fetched.stack);
    }
    result
}

/// LLVM may copy the part of an enum that its variant does not have, from a register that was never
/// set. The verifier refuses that: "R9 !read_ok".
#[inline(always)]
fn set_registers() {
    // SAFETY: it writes only those that it names.
    unsafe {
        core::arch::asm!(
            "r6 = 0", "r7 = 0", "r8 = 0", "r9 = 0",
            out("r6") _, out("r7") _, out("r8") _, out("r9") _,
            options(nomem, nostack),
        );
    }
}

/// Defines the two global functions of one kind of step.
macro_rules! functions {
    ($name:ident, $kind:expr) => {
        pastey::paste! {
            /// # Safety
            /// `scratch` is null, or the caller's to lend. The verifier asks for the check.
            #[unsafe(no_mangle)]
            #[inline(never)]
            pub unsafe extern "C" fn [<$name _on_cpu>](scratch: *mut Scratch) -> i32 {
                set_registers();
                // SAFETY: see above.
                unsafe { scratch.as_mut() }.map_or(0, step_live::<{ $kind }>)
            }

            /// # Safety
            /// Each pointer is null, or the caller's to lend.
            #[unsafe(no_mangle)]
            #[inline(never)]
            pub unsafe extern "C" fn [<$name _off_cpu>](scratch: *mut Scratch, fetched: *mut Fetched) -> i32 {
                set_registers();
                // SAFETY: see above.
                let both = unsafe { scratch.as_mut().zip(fetched.as_mut()) };
                both.map_or(0, |(scratch, fetched)| step_fetched::<{ $kind }>(scratch, fetched))
            }
        }
    };
}

/// Defines them for each runtime, and two functions that choose among them.
macro_rules! steps {
    ($($module:ident::$runtime:ident,)*) => {
        functions!(native, 0);
        $(functions!($module, runtime::$module::$runtime::KIND);)*

        pastey::paste! {
            #[inline(always)]
            fn step_on_cpu(scratch: &mut Scratch) -> i32 {
                // SAFETY: it comes from a reference.
                unsafe {
                    match scratch.handover.walk.visiting() {
                        0 => native_on_cpu(scratch),
                        $(runtime::$module::$runtime::KIND => [<$module _on_cpu>](scratch),)*
                        _ => 0,
                    }
                }
            }

            #[inline(always)]
            fn step_off_cpu(scratch: &mut Scratch, fetched: &mut Fetched) -> i32 {
                // SAFETY: both come from references.
                unsafe {
                    match scratch.handover.walk.visiting() {
                        0 => native_off_cpu(scratch, fetched),
                        $(runtime::$module::$runtime::KIND => [<$module _off_cpu>](scratch, fetched),)*
                        _ => 0,
                    }
                }
            }
        }
    };
}

profiler_unwind::with_runtimes!(steps);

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
            goes_on(step_on_cpu(scratch))
        });
    }
}

impl Walkable for OffCpuTask {
    #[inline(always)]
    fn take_steps(self, scratch: &mut Scratch) {
        // SAFETY: only a scan has such a task, and it walks each once.
        let Some(fetched) = (unsafe { Fetched::get() }) else {
            return;
        };
        fetched.clear();
        repeat(TRIES * MAX_STEPS, move |_| {
            let result = step_off_cpu(scratch, fetched);
            if catch_up(self, scratch, fetched) {
                return Some(());
            }
            goes_on(result)
        });
    }
}

/// Fetches what a step has lacked, and tells whether it has lacked anything. Inlined, it would add
/// its stack to that of every step, and Linux 6.1 allows 512 bytes in all.
#[inline(never)]
fn catch_up(task: OffCpuTask, scratch: &mut Scratch, fetched: &mut Fetched) -> bool {
    let is_short = fetched.fetch_missing(task);
    if !is_short {
        fetched.send_texts(task, &mut scratch.text);
    }
    is_short
}

/// The optimiser knows that a step gives 0 or 1, and the verifier does not.
#[inline(always)]
pub fn goes_on(result: i32) -> Option<()> {
    (profiler_unwind::opaque(result as usize) != 0).then_some(())
}

/// Copies what a step of this kind may change. An assignment would compile to a loop over bytes.
#[inline(always)]
fn copy<const KIND: u64>(to: &mut Walk, from: &Walk) {
    let (to, from) = (core::ptr::from_mut(to), core::ptr::from_ref(from));
    let part = |(start, size): (usize, usize)| {
        if size != 0 {
            // SAFETY: the part lies inside both, and any bytes are a valid walk.
            unsafe {
                bpf_probe_read_kernel(
                    to.byte_add(start).cast(),
                    size as u32,
                    from.byte_add(start).cast(),
                )
            };
        }
    };
    let [common, own] = const { Walk::changed_by(KIND) };
    part(common);
    part(own);
}
