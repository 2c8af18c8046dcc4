//! What the agent tells the kernel programs: settings, and the keys and values of their maps.

use bytemuck::{Pod, Zeroable};

use crate::arch::THREAD_POINTER_FIELD;
use crate::frame::BinaryId;
use crate::table::Table;

macro_rules! fields {
    ($($name:ident: $($path:expr),+;)*) => {
        /// A member of a kernel struct. Its offset comes from the running kernel's BTF.
        #[derive(Clone, Copy, Debug)]
        pub enum Field {
            $($name,)*
        }

        impl Field {
            /// For each field in order, the names that it has had, as `struct.member.member`.
            /// An empty name means that a kernel may lack it; its offset is then [`Self::ABSENT`].
            pub const PATHS: &[&[&str]] = &[$(&[$($path),+],)*];
            pub const ABSENT: u32 = u32::MAX;
        }
    };
}

fields! {
    TaskFlags: "task_struct.flags";
    TaskLeader: "task_struct.group_leader";
    TaskNumber: "task_struct.pid";
    TaskPid: "task_struct.thread_pid";
    TaskName: "task_struct.comm";
    TaskStack: "task_struct.stack";
    TaskMm: "task_struct.mm";
    TaskStartTime: "task_struct.start_time";
    TaskExecId: "task_struct.self_exec_id";
    TaskCgroups: "task_struct.cgroups";
    TaskThreadPointer: THREAD_POINTER_FIELD;
    TaskState: "task_struct.__state";
    TaskOnCpu: "task_struct.on_cpu", "";
    TaskCpu: "task_struct.thread_info.cpu", "";
    TaskRunTime: "task_struct.se.sum_exec_runtime";
    TaskSleeps: "task_struct.nvcsw";
    TaskPreemptions: "task_struct.nivcsw";
    TaskQueueTime: "task_struct.sched_info.run_delay", "";
    TaskLastQueued: "task_struct.sched_info.last_queued", "";
    TaskLastArrival: "task_struct.sched_info.last_arrival", "";
    PidLevel: "pid.level";
    PidNumbers: "pid.numbers";
    SetCgroup: "css_set.dfl_cgrp";
    SetStates: "css_set.subsys";
    StateSerial: "cgroup_subsys_state.serial_nr";
    CgroupParent: "cgroup.self.parent";
    CgroupNode: "cgroup.kn";
    NodeId: "kernfs_node.id";
    NodeName: "kernfs_node.name";
    MmExecutable: "mm_struct.exe_file";
    MmTreeRoot: "mm_struct.mm_mt.ma_root";
    MmStartCode: "mm_struct.start_code";
    MmStartStack: "mm_struct.start_stack";
    MmVdso: "mm_struct.context.vdso";
    MmFlags: "mm_struct.flags";
    MmResident: "mm_struct.rss_stat";
    PlainResident: "mm_struct.rss_stat.count", "";
    CounterValue: "percpu_counter.count";
    CounterEnd: "percpu_counter.counters", "percpu_counter.count";
    TaskFaultsDisabled: "task_struct.pagefault_disabled";
    RoomLength: "vm_unmapped_area_info.length";
    SuperMagic: "super_block.s_magic";
    StateController: "cgroup_subsys_state.ss";
    ControllerName: "cgroup_subsys.name";
    GroupMemory: "mem_cgroup.memory", "";
    CounterMax: "page_counter.max", "";
    CounterParent: "page_counter.parent", "";
    RangePivots: "maple_range_64.pivot";
    RangeSlots: "maple_range_64.slot";
    GapRangePivots: "maple_arange_64.pivot";
    GapRangeSlots: "maple_arange_64.slot";
    VmaStart: "vm_area_struct.vm_start";
    VmaEnd: "vm_area_struct.vm_end";
    VmaMm: "vm_area_struct.vm_mm";
    VmaFlags: "vm_area_struct.vm_flags", "vm_area_struct.flags";
    VmaPageOffset: "vm_area_struct.vm_pgoff";
    VmaFile: "vm_area_struct.vm_file";
    FileInode: "file.f_inode";
    InodeSuper: "inode.i_sb";
    InodeNumber: "inode.i_ino";
    InodeGeneration: "inode.i_generation";
    InodeSize: "inode.i_size";
    InodeChangedSeconds: "inode.i_ctime_sec", "inode.__i_ctime.tv_sec", "inode.i_ctime.tv_sec";
    InodeChangedNanos: "inode.i_ctime_nsec", "inode.__i_ctime.tv_nsec", "inode.i_ctime.tv_nsec";
}

pub mod select {
    /// Every task in the agent's PID namespace.
    pub const ALL: u32 = 0;
    /// Processes whose byte in the `SELECTED` map is [`YES`](super::selected::YES).
    pub const PROCESSES: u32 = 1;
    /// Tasks in [`Config::cgroup`](super::Config::cgroup) or below it.
    pub const CGROUP: u32 = 2;
}

/// The `SELECTED` map holds a byte for each PID. A child starts with its parent's.
pub mod selected {
    pub const NO: u8 = 0;
    pub const YES: u8 = 1;
    /// Becomes [`YES`] when the process calls `exec`.
    pub const FROM_EXEC: u8 = 2;
    /// The bytes in one value of the map.
    pub const CHUNK: usize = 4096;
    /// The kernel's `PID_MAX_LIMIT`.
    pub const PIDS: usize = 1 << 22;
}

/// The `VERDICTS` map is keyed by a hash of a process's cgroups, executable and name. Any value but
/// this one is the monotonic time until which such processes are left alone.
pub mod verdict {
    pub const INCLUDED: u64 = u64::MAX;
}

/// How many clocks share the rate on each CPU.
pub const CLOCKS: usize = 3;
pub const CPU_WORDS: usize = 16;
/// The size of the `OFF_CPU` map in wall mode. Threads that share a slot are walked at every scan.
pub const OFF_CPU_SLOTS: u32 = 1 << 16;
#[doc(hidden)]
pub use self::OFF_CPU_SLOTS as RESTING_SLOTS;

/// A huge page takes the place of one page of the page table, whose entries have eight bytes.
#[inline(always)]
pub const fn huge_page_bytes(page_shift: u64) -> u64 {
    1 << (2 * page_shift - 3)
}

/// Fixed when the programs load, so that the verifier treats it as constants.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    /// The start of every hash, random so that no program can arrange a collision.
    pub seed: u64,
    pub cgroup: u64,
    /// A bit for each CPU whose off-CPU threads are left out.
    pub spared_cpus: [u64; CPU_WORDS],
    /// One more than the highest CPU number.
    pub cpu_limit: u32,
    /// Not zero if each process needs a [`verdict`].
    pub has_rules: u32,
    pub buffer_bytes: u32,
    /// One of [`select`].
    pub select: u32,
    /// Not zero if samples come from clocks, whose periods are in nanoseconds.
    pub is_clock: u32,
    /// Not zero if interrupt work on an idle CPU is sampled.
    pub interrupts: u32,
    /// A page has two to this power of bytes.
    pub page_shift: u64,
    /// By [`Field`]. Without spare room, LLVM keeps checks of the index that can never fail.
    pub offsets: [u32; (Field::PATHS.len() + 1).next_multiple_of(2)],
}

/// The one value of the `CONTROL` map.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// The agent changes this to have everything that was sent once sent again.
    pub epoch: u64,
    /// The kernel's address of the agent's PID namespace, and how deeply that is nested.
    pub namespace: u64,
    pub level: u64,
    /// Not zero while the agent is to be woken by any sample.
    pub dozing: u64,
}

/// What the `probe` program, run by the agent, finds out about the agent and one of its addresses.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Probe {
    pub namespace: u64,
    pub level: u64,
    pub pid: u64,
    /// See [`Sample::membership`](crate::record::Sample::membership).
    pub membership: u64,
    /// The mapping that holds the address; zero if none was found.
    pub start: u64,
    pub file: FileKey,
    /// Under overlayfs these are of the file below, and may differ from what `stat` says.
    pub inode: u64,
    pub generation: u64,
}

/// A hash of an inode's identity, size and change time. It changes whenever the content may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct FileKey(pub u64);

impl FileKey {
    pub const NONE: Self = Self(0);
    pub const VDSO: Self = Self(1);
}

/// The value of the `FILES` map.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Binary {
    pub id: BinaryId,
    pub table: Table,
}

/// The key of the `BLOCKS` map.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BlockKey {
    pub binary: BinaryId,
    pub index: u32,
}

/// The keys of the `COUNTERS` map. A scan of the threads can be interrupted by a clock, so each has its own.
pub mod counters {
    pub const CLOCKS: u32 = 0;
    pub const WALL: u32 = 1;
    #[doc(hidden)]
    pub use self::WALL as LOOKS;
}

/// The value of the per-CPU `COUNTERS` map.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counters {
    /// Samples of selected tasks.
    pub taken: u64,
    /// Those of them that did not fit into the ring buffer.
    pub buffer_full: u64,
    /// Those of them that were due while the clocks' program kept the CPU.
    pub missed: u64,
    /// The time that the clocks' program has spent on them.
    pub nanos: u64,
}
