//! The maps and the load-time settings. The agent sets the sizes that are 1 here.

use core::cell::UnsafeCell;

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, ProgramArray, RingBuf};
use profiler_unwind::frame::BinaryId;
use profiler_unwind::instance::{self, CodeRanges, InstanceData};
use profiler_unwind::kernel::{
    Binary, BlockKey, Config, Control, Counters, FileKey, Probe, selected,
};
use profiler_unwind::registered::Granule;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::table::Block;

use crate::fetched::Fetched;
use crate::scratch::Scratch;
use crate::vma::Search;

pub const SENT_SLOTS: u32 = 1 << 16;

#[unsafe(no_mangle)]
pub static CONFIG: Config = bytemuck::zeroed();

/// Reads one setting.
macro_rules! config {
    ($($field:tt)+) => {{
        let setting = &raw const $crate::maps::CONFIG.$($field)+;
        // SAFETY: it points into a static. The read is volatile because the loader rewrites it.
        unsafe { setting.read_volatile() }
    }};
}
pub(crate) use config;

#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, 0);
#[map]
pub static COUNTERS: PerCpuArray<Counters> = PerCpuArray::with_max_entries(3, 0);
/// Each holds the program that is the agent's latest for its event.
#[map]
pub static CPU_WALKER: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
pub static FAULT_WALKER: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
pub static SELECTED: Array<[Shared<u8>; selected::CHUNK]> =
    Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static FILES: HashMap<FileKey, Binary> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static BLOCKS: HashMap<BlockKey, Block> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static RUNTIMES: HashMap<BinaryId, RuntimeInfo> =
    HashMap::with_max_entries(1024, BPF_F_NO_PREALLOC);
#[map]
pub static INSTANCES: HashMap<u64, InstanceData> =
    HashMap::with_max_entries(instance::CAPACITY, BPF_F_NO_PREALLOC);
#[map]
pub static CODE_RANGES: HashMap<u64, CodeRanges> =
    HashMap::with_max_entries(instance::CAPACITY, BPF_F_NO_PREALLOC);
#[map]
pub static GRANULES: HashMap<u64, Granule> =
    HashMap::with_max_entries(Granule::CAPACITY, BPF_F_NO_PREALLOC);
/// What steps remember from one sample to the next.
#[map]
pub static HINTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(8192, 0);
/// See [`verdict`](profiler_unwind::kernel::verdict).
#[map]
pub static VERDICTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);
/// IDs that the agent has the frames of. A collision costs only a second sending.
#[map]
pub static SENT: Array<Shared<u64>> = Array::with_max_entries(SENT_SLOTS, 0);
/// By thread: a hash of how it stood at its last sample off the CPU.
#[map]
pub static OFF_CPU: Array<Shared<u64>> = Array::with_max_entries(1, 0);
/// One for each CPU, one for scans, and one for each CPU's faults; too large for a per-CPU map.
#[map]
pub static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);
#[map]
pub static FETCHED: Array<Fetched> = Array::with_max_entries(1, 0);
#[map]
pub static PROBE: Array<Probe> = Array::with_max_entries(1, 0);
#[map]
pub static PROBE_SEARCH: Array<Search> = Array::with_max_entries(1, 0);

/// A number that other CPUs, or the agent, may change at any time. Any outcome of a race is valid.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: a value is only ever loaded or stored whole, by one instruction.
unsafe impl<T: bytemuck::Pod> Sync for Shared<T> {}

impl<T: bytemuck::Pod> Shared<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        const { assert!(size_of::<T>() <= 8 && size_of::<T>() == align_of::<T>()) };
        // SAFETY: it is the cell's own pointer, and no reference to the value exists.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the same.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// An array's value, to change in place.
///
/// # Safety
/// While the result lives, nothing else uses that value, on this CPU or another.
#[inline(always)]
pub unsafe fn entry<T>(array: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array values live as long as the programs, and the caller vouches for the rest.
    array.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn lookup<K: Copy, V>(map: &'static HashMap<K, V>, key: &K) -> Option<&'static V> {
    // Linux 6.1 takes no key from memory that a global function was given, so it goes to the stack.
    // SAFETY: it is a reference. The read is volatile so that the copy is really made.
    let key = unsafe { core::ptr::read_volatile(key) };
    // SAFETY: the agent never changes a value in place, and removed ones outlive running programs.
    unsafe { map.get(key) }
}

/// # Safety
/// Each key is one program's, which asks for it once in a run.
#[inline(always)]
pub unsafe fn counters(key: u32) -> Option<&'static mut Counters> {
    // SAFETY: the value belongs to this CPU, and the caller vouches for the rest.
    COUNTERS
        .get_ptr_mut(key)
        .map(|value| unsafe { &mut *value })
}
