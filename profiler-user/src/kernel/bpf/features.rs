//! What this kernel can do. Its version does not say: RHEL 9 calls itself 5.14, and has the eBPF of a
//! much later one.

use std::fmt;

use anyhow::{Result, bail};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use profiler_unwind::kernel::Field;

use super::btf::KernelTypes;
use super::faults;

/// The helpers that every walk calls, and that came late. The first is the newest.
const HELPERS: [(&str, BpfHelper); 2] = [
    ("bpf_loop", BpfHelper::BPF_FUNC_loop),
    ("bpf_task_pt_regs", BpfHelper::BPF_FUNC_task_pt_regs),
];
/// The functions that wall mode needs. A sleeping program cannot be tried without its target.
const FOR_WALL: [&str; 3] = [
    "bpf_iter_task",
    "bpf_copy_from_user_task",
    "bpf_get_task_stack",
];
const WALL_FIELDS: [Field; 2] = [Field::TaskState, Field::TaskRunTime];
const MEMORY_FIELDS: [Field; 8] = [
    Field::MmFlags,
    Field::MmResident,
    Field::CounterValue,
    Field::CounterEnd,
    Field::TaskFaultsDisabled,
    Field::RoomLength,
    Field::StateController,
    Field::ControllerName,
];

/// The names of things that the kernel lacks.
#[derive(Default)]
pub(crate) struct Lacks(Vec<String>);

impl Lacks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Lacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this kernel lacks {}", self.0.join(", "))
    }
}

/// What single modes lack. Tasks mode needs what wall mode does.
pub(crate) struct Features {
    pub wall: Lacks,
    pub memory: Lacks,
}

impl Features {
    /// Fails if the kernel lacks what every mode needs.
    pub fn probe(kernel: &KernelTypes) -> Result<Self> {
        let (mut all, mut wall, mut memory) = <(Lacks, Lacks, Lacks)>::default();
        for &index in &kernel.missing {
            let is_among = |fields: &[Field]| fields.iter().any(|&it| it as usize == index);
            let lacks = match () {
                () if is_among(&WALL_FIELDS) => &mut wall,
                () if is_among(&MEMORY_FIELDS) => &mut memory,
                () => &mut all,
            };
            lacks.0.push(Field::PATHS[index][0].into());
        }
        // An error, as for want of a privilege, is reported when the programs are loaded.
        let is_refused =
            |helper| is_helper_supported(ProgramType::PerfEvent, helper).is_ok_and(|is| !is);
        let refused = HELPERS.iter().filter(|(_, helper)| is_refused(*helper));
        all.0
            .extend(refused.map(|(name, _)| format!("the helper {name}")));
        if !all.is_empty() {
            bail!(
                "{all}: Pilotlight needs what Linux has from 6.1 on, or an update for this kernel"
            );
        }
        let functions = FOR_WALL
            .iter()
            .filter(|name| kernel.function(name).is_none());
        wall.0.extend(functions.map(ToString::to_string));
        let tracepoints = faults::tracepoints().filter(|name| !kernel.has_tracepoint(name));
        memory
            .0
            .extend(tracepoints.map(|name| format!("the tracepoint {name}")));
        Ok(Self { wall, memory })
    }
}
