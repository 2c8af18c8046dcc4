//! What to profile, and within which limits.

use profiler_model::{Measure, Mode, label};

use crate::binary::symbols::{SymbolOptions, Symbolizer};
use crate::host;
use crate::host::cpus::CpuChoice;
use crate::kernel::perf::Event;
use crate::kernel::{Filter, Settings};
use crate::process::rules::Rule;
use crate::process::rules::Rules;
use crate::process::target::Target;
use crate::process::workloads::Kubernetes;

/// The kernel rounds each block of an unwind table up to a power of two.
pub(crate) const BLOCK_COST: u64 = profiler_unwind::table::BLOCK_BYTES.next_power_of_two() as u64;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    pub target: Target,
    /// The mean number of samples a second, for each busy CPU.
    pub frequency: u32,
    /// There is one profile for each, in this order.
    pub modes: Vec<Mode>,
    /// Adds a profile of the wall time of goroutines and async tasks, after those of `modes`.
    pub tasks: bool,
    /// Adds profiles of the memory that is held, after all others.
    pub memory: bool,
    /// Gives each process's memory at its peak, in place of its last state. Not if `is_continuous`.
    pub memory_peak: bool,
    /// Labels samples with their request: its endpoint, its trace and the program's own labels.
    pub request_labels: bool,
    /// In wall mode, labels a wait with the file or the peer's address.
    pub wait_targets: bool,
    /// What triggers samples. Wall time takes the clock.
    pub event: Event,
    pub cpus: CpuChoice,
    /// Also samples the interrupts that a CPU handles while it is idle. It needs [`Target::All`].
    pub interrupts: bool,
    /// The share of one CPU that scans of the threads may take. Past it, they are rarer.
    pub wall_budget: f64,
    /// Added to every process's labels. They replace those of the same name.
    pub labels: Vec<(String, String)>,
    pub rules: Vec<Rule>,
    /// Lets `OTEL_SERVICE_NAME` and the like, in a process's environment, name its service.
    pub service_from_env: bool,
    /// Labels the processes of this node's pods.
    pub kubernetes: Option<Kubernetes>,
    /// The share of one CPU above which the rate is lowered.
    pub max_cpu: Option<f64>,
    /// The bytes above which caches are emptied.
    pub max_memory: Option<u64>,
    /// Saves CPU by doing in bulk what can wait: counts lag, and a new CPU is noticed, by seconds.
    pub is_continuous: bool,
    /// The size of the sample buffer. By default it grows with the number of CPUs.
    pub buffer_bytes: Option<u64>,
    /// The most kernel memory for unwind tables.
    pub table_bytes: u64,
    pub symbols: SymbolOptions,
    /// The authorities to trust for debuginfod, as PEM. `None` means the system's.
    pub debuginfod_ca: Option<std::path::PathBuf>,
    /// Binaries to read before sampling starts, such as that of a command that is about to run.
    pub preload: Vec<std::path::PathBuf>,
    /// Has the kernel time the eBPF programs, which slows every one on the host a little.
    pub measure_cost: bool,
    /// Runs on kernels whose version is known for a deadlock.
    pub allow_unsafe_kernel: bool,
}

impl Options {
    pub const MAX_FREQUENCY: u32 = 20_000;

    pub fn new(target: Target, frequency: u32) -> Self {
        Self {
            target,
            frequency,
            modes: vec![Mode::Cpu],
            tasks: false,
            memory: false,
            memory_peak: false,
            request_labels: false,
            wait_targets: false,
            event: Event::CPU_CLOCK,
            cpus: CpuChoice::default(),
            interrupts: false,
            wall_budget: 0.003,
            labels: Vec::new(),
            rules: Vec::new(),
            service_from_env: false,
            kubernetes: None,
            max_cpu: None,
            max_memory: None,
            is_continuous: false,
            buffer_bytes: None,
            table_bytes: 64 << 20,
            symbols: SymbolOptions::default(),
            debuginfod_ca: None,
            preload: Vec::new(),
            measure_cost: false,
            allow_unsafe_kernel: false,
        }
    }

    /// The `host` label, before any rule.
    pub fn host(&self) -> String {
        let given = self
            .labels
            .iter()
            .rfind(|(name, _)| label::normalize(name) == label::HOST);
        given.map_or_else(host::name, |(_, value)| value.clone())
    }

    /// Leaves no cache room to pass [`Self::max_memory`] by itself.
    pub(crate) fn share_out_memory(&mut self) {
        if let Some(limit) = self.max_memory {
            self.table_bytes = self.table_bytes.min(limit / 2);
            self.symbols.memory_limit = self.symbols.memory_limit.min(limit.max(32 << 20));
        }
    }

    /// Whether threads are scanned. A task that has a thread is sampled with it.
    pub(crate) fn has_a_mode(&self) -> bool {
        !self.modes.is_empty() || self.tasks || self.memory
    }

    pub(crate) fn has_wall(&self) -> bool {
        self.modes.contains(&Mode::Wall) || self.tasks
    }

    /// Scans of threads and readings of parked tasks get equal parts of [`Self::wall_budget`].
    pub(crate) fn scan_budget(&self) -> f64 {
        self.wall_budget / if self.tasks { 2.0 } else { 1.0 }
    }

    /// The mean time between two samples of a running thread, in nanoseconds.
    pub(crate) fn period(&self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    pub(crate) fn measure(&self, mode: Mode) -> Measure {
        match mode {
            Mode::Wall => Measure::wall_clock(self.period()),
            Mode::Cpu if self.event == Event::CPU_CLOCK => Measure::cpu_clock(self.period()),
            // The kernel varies the period to keep the rate, so each sample has its own value.
            Mode::Cpu => Measure::counter(self.event.name(), 1),
        }
    }

    pub(crate) fn symbolizer(&self) -> Symbolizer {
        Symbolizer::trusting(self.symbols.clone(), self.debuginfod_ca.clone())
    }

    pub(crate) fn rules(&self) -> Rules {
        Rules::new(&self.labels, &self.rules)
    }

    pub(crate) fn for_kernel(&self, filter: Filter) -> anyhow::Result<Settings> {
        Ok(Settings {
            filter,
            has_rules: self.rules().selects(),
            has_wall: self.has_wall(),
            wait_targets: self.wait_targets,
            request_labels: self.request_labels,
            fault_period: self.memory.then(|| self.period() / 2),
            event: self.event,
            frequency: self.frequency,
            cpus: self.cpus.clone(),
            interrupts: self.interrupts,
            record_buffer_bytes: self.record_buffer_bytes(host::cpus::limit()?),
            event_buffer_bytes: self.event_buffer_bytes(),
            table_blocks: self.table_blocks(),
            measure_cost: self.measure_cost,
        })
    }

    /// A power of two, as the kernel requires.
    fn record_buffer_bytes(&self, cpus: u32) -> u32 {
        // Room for the stack copies of a few hundredths of a second, and never less than 2 MiB.
        let usual = (u64::from(cpus) * u64::from(self.frequency) * 4096).clamp(2 << 20, 32 << 20);
        // A look at 10,000 threads writes 2 MB at once.
        let usual = if self.has_wall() {
            usual.max(8 << 20)
        } else {
            usual
        };
        self.buffer_bytes
            .unwrap_or(usual)
            .clamp(32 << 10, 1 << 30)
            .next_power_of_two() as u32
    }

    /// The size of each CPU's ring of process events.
    fn event_buffer_bytes(&self) -> usize {
        let usual = 256 << 10;
        self.buffer_bytes
            .map_or(usual, |bytes| bytes / 4)
            .clamp(16 << 10, 4 * usual)
            .next_power_of_two() as usize
    }

    pub(crate) fn table_blocks(&self) -> u32 {
        (self.table_bytes / BLOCK_COST).clamp(1, 1 << 20) as u32
    }
}
