//! What the stages draw on.

use super::environments::Environments;
use super::history::History;
use super::instances::Instances;
use super::stacks::Stacks;
use crate::kernel::bpf::Hints;
use crate::pipeline::binaries::Binaries;

/// What outlives a sample, by when it dies: an epoch, a process or a binary.
pub(super) struct Known {
    pub stacks: Stacks,
    pub history: History,
    pub environments: Environments,
    pub instances: Instances,
    pub binaries: Binaries,
    pub hints: Hints,
}
