//! `--request-labels`: drives the [reading](profiler_unwind::request) of a sample's request.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use profiler_unwind::arch::GOROUTINE;
use profiler_unwind::memory::Memory;
use profiler_unwind::mix;
use profiler_unwind::record::Sample;
use profiler_unwind::request::plan::Plan;
use profiler_unwind::request::{self, MAX_STEPS};

use crate::fetched::{Fetched, Pieces};
use crate::kernel::{Pointer, fetch};
use crate::maps::{self, config};
use crate::memory::{CurrentTask, OffCpuTask};
use crate::reader::{Live, Reader};
use crate::records;
use crate::repeat::repeat;
use crate::scratch::Scratch;
use crate::steps::goes_on;
use crate::task::Task;

#[map]
static REQUEST_PLANS: HashMap<u64, Plan> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// A step is tried again after each piece of an off-CPU task's memory that it turns out to need.
const TRIES: u32 = 4;
/// Tells the key of a process's first sample from the other keys that are made of its image.
const FIRST_SAMPLE: u64 = u64::from_le_bytes(*b"requests");

#[inline(always)]
pub fn are_wanted() -> bool {
    config!(request_labels) != 0
}

struct Through<R>(R);

impl<R: Reader> Memory for Through<R> {
    #[inline(always)]
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        // SAFETY: the size is the slice's own.
        unsafe { (self.0).copy(out.as_mut_ptr().cast(), out.len() as u32, address) == 0 }
    }

    #[inline(always)]
    fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        // SAFETY: the reader fills the place that it is given, or says that it has not.
        unsafe { fetch(|out, size| self.0.copy(out, size, address)) }
    }
}

/// Returns 1 if there is something to read. The agent is woken to make a new process's plan.
///
/// # Safety
/// `scratch` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn open_request(scratch: *mut Scratch) -> i32 {
    // SAFETY: see above.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else {
        return 0;
    };
    let Some(plan) = maps::lookup(&REQUEST_PLANS, &scratch.sample.image) else {
        records::send_once(mix(scratch.sample.image, FIRST_SAMPLE), || {
            scratch.urgent = 1;
            Some(())
        });
        return 0;
    };
    // A CPU's last sample was often of the same process, or of a fork.
    let own = &mut scratch.request.plan;
    let is_there = own.stamp == plan.stamp
        || (Pointer(core::ptr::from_ref(plan) as u64).read_into(own)).is_some();
    scratch.request.start(scratch.sample.thread_pointer);
    if let Some(register) = GOROUTINE {
        scratch.request.goroutine = scratch.handover.walk.cursor.innermost_register(register);
    }
    is_there.into()
}

/// Takes one step, and returns 1 if there are more.
///
/// # Safety
/// `scratch` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn request_on_cpu(scratch: *mut Scratch) -> i32 {
    // SAFETY: see above.
    let Some(scratch) = (unsafe { scratch.as_mut() }) else {
        return 0;
    };
    let memory = Through(Live::new(&mut scratch.text, &mut scratch.line));
    if scratch.request.step(&memory).is_none() {
        scratch.request.give_up();
    }
    (!scratch.request.is_done()).into()
}

/// The same, for a task that is off the CPU.
///
/// # Safety
/// Each pointer is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn request_off_cpu(
    request: *mut request::Reader,
    fetched: *mut Fetched,
) -> i32 {
    // SAFETY: see above.
    let Some((request, fetched)) = (unsafe { request.as_mut().zip(fetched.as_mut()) }) else {
        return 0;
    };
    if request.step(&Through(Pieces::new(fetched))).is_none() && !fetched.is_short() {
        request.give_up();
    }
    (!request.is_done()).into()
}

/// Some of the [stamp](Plan::stamp) of a process's plan, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn request_stamp(image: u64) -> i32 {
    maps::lookup(&REQUEST_PLANS, &image).map_or(0, |plan| (plan.stamp >> 32) as i32 | 1)
}

/// What changes when a process gets a new plan, so that its sleeping threads are read again.
#[inline(always)]
pub fn version(task: Task, pid: u32) -> u64 {
    let image = are_wanted().then(|| task.image(pid)).flatten();
    image.map_or(0, |image| (request_stamp(image) as u32).into())
}

/// A task whose request can be read.
pub trait Serving {
    fn take_request_steps(self, scratch: &mut Scratch);

    /// Fills the entries of `scratch.request`, which are empty.
    #[inline(always)]
    fn read_request(self, scratch: &mut Scratch)
    where
        Self: Sized,
    {
        // SAFETY: it comes from a reference.
        if goes_on(unsafe { open_request(scratch) }).is_some() {
            self.take_request_steps(scratch);
        }
    }
}

impl Serving for CurrentTask {
    #[inline(always)]
    fn take_request_steps(self, scratch: &mut Scratch) {
        repeat(MAX_STEPS, move |_| {
            // SAFETY: it comes from a reference.
            goes_on(unsafe { request_on_cpu(scratch) })
        });
    }
}

impl Serving for OffCpuTask {
    #[inline(always)]
    fn take_request_steps(self, scratch: &mut Scratch) {
        // SAFETY: only a scan has such a task, and its walk is over. Its pieces still serve.
        let Some(fetched) = (unsafe { Fetched::get() }) else {
            return;
        };
        repeat(TRIES * MAX_STEPS, move |_| {
            // SAFETY: both come from references.
            let result = unsafe { request_off_cpu(&mut scratch.request, fetched) };
            fetched.fetch_missing(self);
            goes_on(result)
        });
    }
}

/// The sample, and the entries of its request.
#[inline(always)]
pub fn record(scratch: &Scratch) -> &[u8] {
    const { assert!(core::mem::offset_of!(Scratch, sample) == 0) };
    const { assert!(core::mem::offset_of!(Scratch, request.entries) == size_of::<Sample>()) };
    let entries = match are_wanted() {
        true => scratch.request.entries.as_bytes().len(),
        false => 0,
    };
    // SAFETY: the entries' bytes directly follow the sample, and neither has padding.
    unsafe {
        core::slice::from_raw_parts(
            core::ptr::from_ref(scratch).cast(),
            size_of::<Sample>() + entries,
        )
    }
}
