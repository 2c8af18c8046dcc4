//! Loads the eBPF programs, and hands out their maps.
//!
//! Nothing is pinned: when the agent ends, however it does, the kernel drops all of it.

mod btf;
mod deadlock;
mod faults;
mod features;
mod granules;
mod hints;
mod instances;
mod iterator;
mod linker;
mod plans;
mod probe;
mod selection;
mod syscall;
mod tables;
mod verdicts;
mod walkers;

use std::io::ErrorKind;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{Array, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{PerfEvent, Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use bytemuck::Zeroable;
use profiler_unwind::kernel::{Config, Control, Counters, OFF_CPU_SLOTS, select, selected};
use profiler_unwind::resident;
use profiler_unwind::wait::HOLDER_SLOTS;

pub(crate) use btf::{KernelTypes, kernel_types};
pub(crate) use deadlock::check as check_for_deadlock;
pub(crate) use features::Features;
pub(crate) use granules::Granules;
pub(crate) use hints::Hints;
pub(crate) use instances::InstanceMaps;
pub(crate) use iterator::TaskIterator;
pub(crate) use plans::Plans;
pub(crate) use probe::Prober;
pub(crate) use selection::Selection;
pub(crate) use tables::Tables;
pub(crate) use verdicts::Verdicts;
pub(crate) use walkers::Walkers;

use self::linker::Linker;
use crate::host;
use crate::kernel::perf::Event;
use crate::kernel::{Filter, Settings};

static OBJECT: &[u8] =
    aya::include_bytes_aligned!(concat!("../../../bpf/", env!("OBJECT_ARCH"), ".o"));

/// Lets aya carry the shared crate's records.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: both traits mean that the type is plain bytes.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The loaded programs, and the maps that have no other owner.
pub(crate) struct Programs {
    ebpf: Rc<Ebpf>,
    logger: EbpfLogger<&'static dyn log::Log>,
    control: Array<MapData, Plain<Control>>,
    counters: PerCpuArray<MapData, Plain<Counters>>,
    memory_hooks: Vec<RawTracePointLink>,
    /// In memory mode, for [`Cpus::follow_faults`](crate::kernel::perf::Cpus::follow_faults).
    pub on_fault: Option<OwnedFd>,
    /// It has a program only in wall mode.
    pub iterator: TaskIterator,
    /// While this is open, the kernel times every eBPF program on the host.
    _timing: Option<OwnedFd>,
}

pub(crate) struct Loaded {
    pub programs: Programs,
    pub records: RingBuf<MapData>,
    pub tables: Tables,
    pub walkers: Walkers,
    pub prober: Prober,
    pub verdicts: Verdicts,
    pub hints: Hints,
    pub granules: Granules,
    pub plans: Plans,
    pub instances: InstanceMaps,
    /// The agent's own [`membership`](profiler_unwind::record::Sample::membership).
    pub membership: u64,
    /// Present when processes are selected by PID.
    pub selection: Option<Selection>,
}

/// The kernel has the [`Features`] that the settings need.
pub(crate) fn load(settings: &Settings, kernel: &KernelTypes) -> Result<Loaded> {
    load_object(settings, kernel).map_err(|error| {
        let cause = error.chain().find_map(|cause| cause.downcast_ref::<std::io::Error>());
        let advice = match cause.map(std::io::Error::kind) {
            Some(ErrorKind::OutOfMemory) => {
                "too little memory for the eBPF maps: raise this cgroup's memory limit (or, where \
                 it applies, `ulimit -l`), or lower --buffer-size"
            }
            Some(ErrorKind::PermissionDenied) => {
                "the kernel refused the eBPF programs: check that no seccomp filter, security \
                 module or lockdown mode forbids bpf()"
            }
            _ => "cannot load the eBPF programs; the kernel needs CONFIG_BPF_SYSCALL, CONFIG_BPF_JIT and CONFIG_BPF_EVENTS",
        };
        error.context(advice)
    })
}

fn load_object(settings: &Settings, kernel: &KernelTypes) -> Result<Loaded> {
    let cpus = host::cpus::limit()?;
    let mut config = Config::zeroed();
    config.seed = fastrand::u64(..);
    config.buffer_bytes = settings.record_buffer_bytes;
    config.cpu_limit = cpus;
    config.page_shift = host::page_bytes().ilog2().into();
    config.is_clock = (settings.event == Event::CPU_CLOCK).into();
    config.interrupts = settings.interrupts.into();
    config.has_wall = settings.has_wall.into();
    config.wait_targets = settings.wait_targets.into();
    config.request_labels = settings.request_labels.into();
    let (filter, has_rules) = (settings.filter, settings.has_rules);
    config.has_rules = has_rules.into();
    for cpu in (0..cpus).filter(|&cpu| !settings.cpus.includes(cpu)) {
        if let Some(word) = config.spared_cpus.get_mut(cpu as usize / 64) {
            *word |= 1 << (cpu % 64);
        }
    }
    config.offsets[..kernel.offsets.len()].copy_from_slice(&kernel.offsets);
    (config.select, config.cgroup) = match filter {
        Filter::All => (select::ALL, 0),
        Filter::Processes => (select::PROCESSES, 0),
        Filter::Cgroup(id) => (select::CGROUP, id),
    };
    let by_pid = filter == Filter::Processes;
    let for_memory = |entries| settings.fault_period.map_or(0, |_| entries);
    let fault_period = settings.fault_period.unwrap_or(0);

    let mut ebpf = EbpfLoader::new()
        .btf(None)
        // The reason for a refusal, without a trace of every instruction.
        .verifier_log_level(VerifierLogLevel::STATS)
        .override_global("CONFIG", &Plain(config), true)
        .map_max_entries("RECORDS", config.buffer_bytes)
        .override_global("FAULT_PERIOD", &fault_period, true)
        .map_max_entries("SCRATCH", cpus + 1 + for_memory(cpus))
        .map_max_entries("PACES", for_memory(resident::PROCESSES).max(1))
        .map_max_entries("REGIONS", for_memory(resident::REGIONS).max(1))
        .map_max_entries("OFF_CPU", if settings.has_wall { OFF_CPU_SLOTS } else { 1 })
        .map_max_entries("HOLDERS", if settings.has_wall { HOLDER_SLOTS } else { 1 })
        .map_max_entries("VERDICTS", if has_rules { Verdicts::CAPACITY } else { 1 })
        .map_max_entries("REQUEST_PLANS", Plans::capacity(settings))
        .map_max_entries("FILES", Tables::MAX_FILES)
        .map_max_entries("BLOCKS", settings.table_blocks)
        .map_max_entries(
            "SELECTED",
            if by_pid {
                (selected::PIDS / selected::CHUNK) as u32
            } else {
                1
            },
        )
        .load(OBJECT)?;
    program_mut::<PerfEvent>(&mut ebpf, "on_cpu")?.load()?;
    program_mut::<RawTracePoint>(&mut ebpf, "probe")?.load()?;
    let iterator = TaskIterator::default();
    let scanned = settings.has_wall.then(|| {
        let id =
            (kernel.function("bpf_iter_task")).context("this kernel has no iterator over tasks")?;
        anyhow::Ok((iterator.clone(), id))
    });
    let walkers = Walkers::load(Linker::new(&ebpf)?, settings, scanned.transpose()?)?;
    let hooks = [
        ("on_fork", "sched_process_fork"),
        ("on_exec", "sched_process_exec"),
    ];
    for (name, tracepoint) in hooks.into_iter().filter(|_| by_pid) {
        let hook = program_mut::<RawTracePoint>(&mut ebpf, name)?;
        hook.load()?;
        hook.attach(tracepoint)?;
    }

    let memory_hooks = settings.fault_period.map(|_| faults::attach(&mut ebpf));
    let memory_hooks = memory_hooks.transpose()?.unwrap_or_default();
    let on_fault = settings.fault_period.map(|_| faults::for_event(&mut ebpf));
    let on_fault = on_fault.transpose()?.flatten();

    let mut logger = EbpfLogger::init(&mut ebpf)?;
    let mut control: Array<_, _> = take(&mut ebpf, "CONTROL")?;
    let counters = take(&mut ebpf, "COUNTERS")?;
    let records = take(&mut ebpf, "RECORDS")?;
    let answer = take(&mut ebpf, "PROBE")?;
    let verdicts = Verdicts(take(&mut ebpf, "VERDICTS")?);
    let hints = Hints(take(&mut ebpf, "HINTS")?);
    let granules = Granules::new(take(&mut ebpf, "GRANULES")?);
    let plans = Plans(take(&mut ebpf, "REQUEST_PLANS")?);
    let instances = InstanceMaps::new(&mut ebpf)?;
    let tables = Tables::new(&mut ebpf)?;
    let selection = by_pid.then(|| Selection::new(&ebpf)).transpose()?;
    let ebpf = Rc::new(ebpf);

    let prober = Prober {
        ebpf: ebpf.clone(),
        answer,
    };
    let own = prober.check_self().inspect_err(|_| logger.flush())?;
    control.set(
        0,
        Plain(Control {
            namespace: own.namespace,
            level: own.level,
            ..Control::default()
        }),
        0,
    )?;
    let timing = settings
        .measure_cost
        .then(|| aya::sys::enable_stats(aya::sys::Stats::RunTime));
    let _timing = timing
        .transpose()
        .context("measuring eBPF run time needs CAP_SYS_ADMIN")?;
    let programs = Programs {
        ebpf,
        logger,
        control,
        counters,
        memory_hooks,
        on_fault,
        iterator,
        _timing,
    };
    Ok(Loaded {
        programs,
        records,
        tables,
        walkers,
        prober,
        verdicts,
        hints,
        granules,
        plans,
        instances,
        membership: own.membership,
        selection,
    })
}

/// The memory of this process's maps that neither grow nor are mapped into it.
pub(crate) fn fixed_map_bytes() -> u64 {
    /// Arrays, per-CPU arrays and LRU hash maps.
    const KINDS: [u64; 3] = [2, 6, 9];
    let files = std::fs::read_dir("/proc/self/fdinfo")
        .into_iter()
        .flatten()
        .flatten();
    let maps = files.filter_map(|file| {
        let text = std::fs::read_to_string(file.path()).ok()?;
        let field = |name| descriptor_field(&text, name);
        KINDS
            .contains(&field("map_type:")?)
            .then(|| field("map_id:").zip(field("memlock:")))?
    });
    std::collections::HashMap::<u64, u64>::from_iter(maps)
        .values()
        .sum()
}

/// A number in the text of one of `/proc/self/fdinfo`.
fn descriptor_field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}

fn program<'a, P>(ebpf: &'a Ebpf, name: &str) -> Result<&'a P>
where
    &'a P: TryFrom<&'a Program, Error = ProgramError>,
{
    Ok(ebpf
        .program(name)
        .with_context(|| format!("no program {name}"))?
        .try_into()?)
}

fn program_mut<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("no program {name}"))?
        .try_into()?)
}

fn take<M: TryFrom<Map, Error = aya::maps::MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf
        .take_map(name)
        .with_context(|| format!("no map {name}"))?
        .try_into()?)
}

impl Programs {
    /// The program for the sampling events.
    pub fn sampler(&self) -> Result<OwnedFd> {
        Ok(program::<PerfEvent>(&self.ebpf, "on_cpu")?
            .fd()?
            .as_fd()
            .try_clone_to_owned()?)
    }

    pub fn stop_following_memory(&mut self) {
        self.memory_hooks.clear();
    }

    /// Summed over all CPUs. `key` is one of [`profiler_unwind::kernel::counters`].
    pub fn counters(&self, key: u32) -> Result<Counters> {
        let each = self.counters.get(&key, 0)?;
        Ok(Counters {
            taken: each.iter().map(|cpu| cpu.0.taken).sum(),
            buffer_full: each.iter().map(|cpu| cpu.0.buffer_full).sum(),
            missed: each.iter().map(|cpu| cpu.0.missed).sum(),
            nanos: each.iter().map(|cpu| cpu.0.nanos).sum(),
        })
    }

    /// Makes the kernel send again whatever it sends only once.
    pub fn next_epoch(&mut self) -> Result<()> {
        self.change_control(|control| control.epoch += 1)
    }

    /// While the agent dozes, any sample wakes it.
    pub fn set_dozing(&mut self, is_dozing: bool) -> Result<()> {
        self.change_control(|control| control.dozing = is_dozing.into())
    }

    fn change_control(&mut self, change: impl FnOnce(&mut Control)) -> Result<()> {
        let mut control = self.control.get(&0, 0)?;
        change(&mut control.0);
        Ok(self.control.set(0, control, 0)?)
    }

    pub fn flush_log(&mut self) {
        self.logger.flush();
    }

    /// Zero unless [`Settings::measure_cost`] is set.
    pub fn run_time(&self) -> Duration {
        let loaded = self
            .ebpf
            .programs()
            .filter_map(|(_, program)| program.info().ok());
        loaded.map(|info| info.run_time()).sum::<Duration>() + self.iterator.run_time()
    }
}
