//! Call paths as they are shown: root first, by name, with equal ones summed.
//!
//! Every format but pprof starts from these, so all of them agree.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Options;
use crate::analysis::Ownership;
use crate::{Frame, Language, Profile, StrId, label};

/// One step of a call path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Step {
    pub name: String,
    /// The file and line, when lines were asked for and there is one.
    pub source: Option<(String, u32)>,
    pub kind: Kind,
    /// These are set only by [`Paths::with_marks`]. The middle two are the function's identity.
    pub marks: Marks,
    pub origin: String,
    pub start_line: u32,
    pub mine: bool,
}

/// What tells apart the calls of one function, for a reader who can show it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Marks {
    pub inlined: bool,
    /// [`Profile::hide_runtime_frames`] would remove it.
    pub runtime: bool,
    /// The frame's type, if that is no [`Language`].
    pub foreign: Option<StrId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Kind {
    Code(Language),
    Process,
    /// Stands in for frames that are missing.
    #[default]
    Marker,
}

impl Step {
    fn code(frame: Frame<'_>, options: Options, marks: Marks) -> Self {
        let has_line = options.lines && frame.line > 0 && !frame.file.is_empty();
        Self {
            name: frame.name.into_owned(),
            source: has_line.then(|| (frame.file.to_owned(), frame.line)),
            kind: Kind::Code(frame.language),
            marks,
            ..Self::default()
        }
    }

    /// `name`, or `name (file:line)`.
    pub fn label(&self) -> String {
        match &self.source {
            Some((file, line)) => format!("{} ({file}:{line})", self.name),
            None => self.name.clone(),
        }
    }

    /// The label, with `_[k]` after that of a kernel frame.
    pub fn marked_label(&self) -> String {
        let kernel = self.kind == Kind::Code(Language::Kernel);
        self.label() + if kernel { "_[k]" } else { "" }
    }
}

pub(super) struct Paths {
    /// Sorted by name.
    pub steps: Vec<Step>,
    /// Indices into `steps`, root first, with the sum of their samples' values. No path is empty.
    pub values: BTreeMap<Vec<usize>, u64>,
}

impl Paths {
    pub fn new(profile: &Profile, options: Options) -> Self {
        Self::build(profile, options, None)
    }

    /// Also keeps steps apart that differ only in their [`Marks`] or their origin.
    pub fn with_marks(profile: &Profile, options: Options, ownership: &Ownership) -> Self {
        Self::build(profile, options, Some(ownership))
    }

    fn build(profile: &Profile, options: Options, ownership: Option<&Ownership>) -> Self {
        let (tables, marked) = (&profile.tables, ownership.is_some());
        let mut sums: FxHashMap<_, u64> = FxHashMap::default();
        for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
            let process = tables.label(sample.process, label::PROCESS_NAME);
            let process =
                process.or_else(|| tables.label(sample.process, label::PROCESS_EXECUTABLE_NAME));
            let sum = sums.entry((process, sample.stack)).or_default();
            *sum = sum.saturating_add(sample.value);
        }

        let mut steps = IndexSet::<Step, FxBuildHasher>::default();
        let mut expanded: FxHashMap<_, Vec<usize>> = FxHashMap::default();
        let mut paths = Vec::new();
        for ((process, stack), value) in sums {
            let stack = &tables[stack];
            let mut add = |name, kind| {
                steps
                    .insert_full(Step {
                        name,
                        kind,
                        ..Step::default()
                    })
                    .0
            };
            let mut path = Vec::from_iter(process.map(|name| add(name.to_owned(), Kind::Process)));
            path.extend(
                tables
                    .ending_marker(stack.ending)
                    .map(|name| add(name, Kind::Marker)),
            );
            if path.is_empty() && stack.locations.is_empty() {
                path.push(add("[no stack]".into(), Kind::Marker));
            }
            let may_hide = marked && tables.has_own_frames(stack);
            for &location in stack.locations.iter().rev() {
                let foreign = tables.foreign_type(location).filter(|_| marked);
                let runtime = may_hide && tables[location].runtime_internal;
                path.extend_from_slice(expanded.entry((location, runtime)).or_insert_with(|| {
                    let frames = tables.places(location, options.lines).map(|frame| {
                        let inlined = marked && frame.inlined;
                        Step::code(
                            frame,
                            options,
                            Marks {
                                inlined,
                                runtime,
                                foreign,
                            },
                        )
                    });
                    let mut frames = Vec::from_iter(frames);
                    if let Some(ownership) = ownership {
                        let more = tables
                            .identities(location)
                            .zip(ownership.of(tables, location));
                        for (step, (function, mine)) in frames.iter_mut().zip(more) {
                            step.origin = function.origin.into();
                            (step.start_line, step.mine) = (function.start_line, mine);
                        }
                    }
                    let frames = frames.into_iter().rev();
                    frames.map(|step| steps.insert_full(step).0).collect()
                }));
            }
            paths.push((path, value));
        }
        Self::sorted(steps.into_iter().collect(), paths)
    }

    /// Numbers the steps in order of name, so that output does not depend on the order of samples.
    fn sorted(steps: Vec<Step>, paths: Vec<(Vec<usize>, u64)>) -> Self {
        let mut steps: Vec<_> = steps.into_iter().zip(0..).collect();
        steps.sort_unstable();
        let mut ranks = vec![0; steps.len()];
        for (rank, &(_, index)) in steps.iter().enumerate() {
            ranks[index] = rank;
        }
        let mut values = BTreeMap::<_, u64>::new();
        for (path, value) in paths {
            let sum = values
                .entry(path.into_iter().map(|step| ranks[step]).collect())
                .or_default();
            *sum = sum.saturating_add(value);
        }
        Self {
            steps: steps.into_iter().map(|(step, _)| step).collect(),
            values,
        }
    }
}
