//! One runtime in one process.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::instance::InstanceData;
use profiler_unwind::record::Sample;

use super::dotnet::Statement;
use super::source_maps::Position;
use super::{JitSample, Recall, Sources};
use crate::binary::symbols::demangle;
use crate::process::{Backing, Mapping, Process};

/// It is dropped after its process has ended or called `exec`, or to save memory. Then the next
/// sample makes another, so it holds nothing that cannot be found again.
pub(crate) trait Instance {
    /// The functions of a frame, as they were at [`Sources::time`].
    ///
    /// `None` if it cannot tell them for certain: the next sample asks again, or the next runtime is
    /// asked. With no functions, a script frame is left out, and generated code stays without a name.
    /// A stack's script frames are asked for in one go, leaf first, and equal ones only once.
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions>;

    /// Called once after attaching, and then when the process has mapped code or has been sampled in
    /// generated code. Returns what the kernel's step is to be told.
    fn refresh(&mut self, _changes: &Changes) -> Vec<Update> {
        Vec::new()
    }

    /// Whether [`Self::refresh`] is due for another reason: it has learnt something for the step.
    fn has_news(&self) -> bool {
        false
    }

    /// What it holds. All of a thread's instances share one limit.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// Forgets what has not been used since the last call.
    fn renew(&mut self) {}

    /// A better name for the process's service than the interpreter's.
    fn service_name(&self) -> Option<String> {
        None
    }

    /// The name that the program has given to the sample's thread, where the kernel's may differ.
    fn thread_name(&mut self, _sample: &Sample, _recall: Recall) -> Option<Arc<str>> {
        None
    }

    /// For a runtime of generated code: the monotonic time at which [`Self::poll`] is due, if ever.
    fn next_poll(&self) -> Option<u64> {
        None
    }

    fn poll(&mut self) {}

    /// For the same: what to tell the operator.
    fn status(&self) -> Status {
        Status::default()
    }
}

/// What has happened to a process since its instances were last refreshed.
#[derive(Default)]
pub(crate) struct Changes<'a> {
    /// At first, and after events have been lost: all of its code, and the time since which that has
    /// been as it is, apart from later `remaps`.
    pub whole: Option<(&'a Process, u64)>,
    /// In order of time.
    pub remaps: &'a [&'a Remap],
    /// Only runtimes of generated code are told of these.
    pub samples: &'a [&'a JitSample],
}

impl Changes<'_> {
    /// The code that is new to the instance, oldest first. Each takes the place of what it overlaps.
    pub fn new_code(&self) -> impl Iterator<Item = Remap> {
        let whole = self.whole.into_iter().flat_map(|(process, since)| {
            (process.space.iter()).map(move |mapping| Remap::new(since, process.pid, mapping))
        });
        let since = self.whole.map_or(0, |(_, since)| since);
        let later = self.remaps.iter().filter(move |remap| remap.time >= since);
        whole.chain(later.map(|&remap| remap.clone()))
    }
}

/// A range of a process's memory became executable.
#[derive(Clone)]
pub(crate) struct Remap {
    pub pid: u32,
    pub time: u64,
    pub addresses: Range<u64>,
    pub file: Option<PathBuf>,
    pub is_shared: bool,
}

impl Remap {
    pub fn new(time: u64, pid: u32, mapping: &Mapping) -> Self {
        Self {
            pid,
            time,
            addresses: mapping.addresses.clone(),
            file: mapping.file().map(|file| file.path.clone()),
            is_shared: mapping.backing == Backing::Shared,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Update {
    /// Replaces what the step sees as [`Visit::instance`](profiler_unwind::runtime::Visit::instance).
    Data(InstanceData),
    /// Has the step called in this generated code, until other code is mapped over any of it.
    Claim { addresses: Range<u64>, mark: u8 },
}

#[derive(Default)]
pub(crate) struct Status {
    /// Where its names come from, if it has any.
    pub source: Option<String>,
    /// Whether the program was asked to write that source.
    pub is_log: bool,
    /// Why the source is not used, or not all of it.
    pub trouble: Option<String>,
}

/// One frame's functions: the innermost first, and then those that it was inlined into.
pub(crate) type Functions = Arc<[NamedFrame]>;

/// A place in a function of the profiled program. What is unknown is 0 or empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NamedFrame {
    pub function: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
    pub start_line: u32,
    pub language: Language,
    /// If the rest is that of compiled code, which a source map may lead back from.
    pub position: Option<Position>,
    /// In .NET, what a PDB may give the file and the line of.
    pub statement: Option<Statement>,
}

impl NamedFrame {
    pub fn new(function: impl Into<Arc<str>>, language: Language) -> Self {
        Self {
            function: function.into(),
            file: Arc::default(),
            line: 0,
            start_line: 0,
            language,
            position: None,
            statement: None,
        }
    }

    /// From a name as a generator of code has written it.
    pub fn demangled(written: &[u8], language: Language) -> Self {
        Self::new(demangle(&String::from_utf8_lossy(written)), language)
    }

    pub fn bytes(&self) -> usize {
        const OVERHEAD: usize = 96;
        size_of::<Self>() + OVERHEAD + self.function.len() + self.file.len()
    }
}
