//! Keeps the stacks of page faults for as long as their pages last, and builds the profiles of memory.

use profiler_model::{
    Copier, Ending, Language, Location, Measure, Mode, Profile, Sample, StackId, Tables, Window,
};
use profiler_unwind::record::state;
use profiler_unwind::resident::{self, OomKill};
use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators;
use super::builder::Builder;
use super::go_heap;
use super::labels::Labels;
use super::names::Names;
use crate::host;
use crate::pipeline::memory::report::{Kind, Owner, Report, Snapshot};
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;
use crate::process::rules::task_name;

const HELD: &str = "resident:inuse_space";
const GROWTH: &str = "resident:alloc_space";
const FIRST_TOUCH: &str = "Memory is charged to the stack that touched a page first. An allocator \
    may since have given that page to other code.";
/// The tables of stacks are rebuilt when they have doubled, and have at least this size.
const MIN_COMPACTED_BYTES: usize = 256 << 10;
const LAG: u64 = 100 * host::time::MILLISECOND;

pub(super) struct Resident {
    /// Names the faults since the last report. Its samples have these tickets.
    recent: Builder,
    tickets: Vec<u64>,
    notes: Vec<String>,
    tables: Tables,
    stacks: FxHashMap<u64, StackId>,
    compacted_bytes: usize,
    labels: Labels,
    is_continuous: bool,
    finished: Vec<Profile>,
    growth: Growth,
}

/// Counts each fault once. One just before a report may not be known until the next.
#[derive(Default)]
struct Growth {
    /// Of the last report: its start, and the tickets that it has counted.
    since: u64,
    counted: FxHashSet<u64>,
}

impl Growth {
    fn take_new(&mut self, owners: impl Iterator<Item = Owner>, since: u64) -> FxHashSet<u64> {
        let is_new = |ticket: &u64| *ticket >= self.since && !self.counted.contains(ticket);
        let new = FxHashSet::from_iter(owners.filter_map(Owner::ticket).filter(is_new));
        (self.since, self.counted) = (since, new.clone());
        new
    }
}

impl Resident {
    pub fn new(options: &Options) -> Self {
        Self {
            recent: Builder::new(options, Mode::Cpu, &[]),
            tickets: Vec::new(),
            notes: Vec::new(),
            tables: Tables::default(),
            stacks: FxHashMap::default(),
            compacted_bytes: 0,
            labels: Labels::new(options.rules()),
            is_continuous: options.is_continuous,
            finished: Vec::new(),
            growth: Growth::default(),
        }
    }

    pub fn forget_stacks(&mut self) {
        self.recent.forget_stacks();
    }

    /// Takes the samples of faults out of `samples`.
    pub fn take_from(&mut self, samples: &mut Vec<RawSample>, names: &mut Names) {
        let is_fault = |raw: &mut RawSample| raw.sample.state == resident::STATE;
        let mut faults = Vec::from_iter(samples.extract_if(.., is_fault));
        for RawSample { sample, .. } in &mut faults {
            sample.state = state::RUNNING;
            self.tickets.push(resident::ticket(sample.time, sample.cpu));
        }
        self.recent.add(&faults, &[], names);
    }

    /// The profiles of the last report. That of the memory which is held comes last.
    pub fn cut(&mut self) -> Vec<Profile> {
        std::mem::take(&mut self.finished)
    }

    pub fn settle(&mut self, mut report: Report) {
        let snapshots = report.snapshots.take();
        let holdings = snapshots.iter().flatten().flat_map(|it| &it.holdings);
        let mut live = FxHashSet::from_iter(std::mem::take(&mut report.live));
        live.extend(holdings.filter_map(|it| it.owner.ticket()));
        self.stacks.retain(|ticket, _| live.contains(ticket));
        let mut recent = self.recent.cut();
        // The record of a fault follows its sample, and may not have been read yet.
        let is_wanted = |ticket: u64| live.contains(&ticket) || ticket + LAG > report.until;
        let wanted = (self.tickets.drain(..).zip(&recent.samples)).filter(|it| is_wanted(it.0));
        let mut shown = FxHashMap::default();
        let wanted = Vec::from_iter(wanted.map(|(ticket, sample)| {
            let hide = || allocators::hide(sample.stack, &mut recent.tables);
            (ticket, *shown.entry(sample.stack).or_insert_with(hide))
        }));
        let mut copier = Copier::new(&recent.tables, &mut self.tables);
        (self.stacks).extend(
            wanted
                .into_iter()
                .map(|(ticket, it)| (ticket, copier.stack(it))),
        );
        self.notes.extend(recent.notes);
        if self.tables.heap_bytes() > MIN_COMPACTED_BYTES.max(2 * self.compacted_bytes) {
            let old = std::mem::take(&mut self.tables);
            let mut copier = Copier::new(&old, &mut self.tables);
            (self.stacks.values_mut()).for_each(|stack| *stack = copier.stack(*stack));
            self.compacted_bytes = self.tables.heap_bytes();
        }
        if let Some(snapshots) = snapshots {
            self.finish(&snapshots, report);
        }
    }

    fn finish(&mut self, snapshots: &[Snapshot], mut report: Report) {
        let to_unix = host::time::unix_offset();
        let window = |start: u64, end: u64| Window {
            start: start.wrapping_add(to_unix),
            end: end.wrapping_add(to_unix),
        };
        let whole = window(report.since, report.until);
        if let Some(go) = report.go_heaps.take().map(|pending| pending.wait()) {
            let labels = &mut self.labels;
            let profiles = go_heap::profiles(&go.snapshots, whole, self.is_continuous, labels);
            self.finished.extend(profiles);
            report.notes.extend(go.notes);
        }
        let owners = snapshots.iter().flat_map(|it| &it.holdings);
        let new = self
            .growth
            .take_new(owners.map(|it| it.owner), report.since);
        let is_new = |owner| matches!(owner, Owner::Fault(ticket) if new.contains(&ticket));
        let growth = self.profile(GROWTH, whole, snapshots.iter(), is_new);
        let mut held = if self.is_continuous {
            // A level is of the moment at which its window starts.
            for (snapshot, kill) in snapshots.iter().filter_map(|it| Some((it, it.kill?))) {
                let moment = window(kill.time, kill.time);
                let last = self.profile(HELD, moment, [snapshot].into_iter(), |_| true);
                self.finished.push(last);
            }
            let living = snapshots.iter().filter(|it| it.kill.is_none());
            self.profile(HELD, window(report.until, report.until), living, |_| true)
        } else {
            let mut held = self.profile(HELD, whole, snapshots.iter(), |_| true);
            held.notes.extend(snapshots.iter().filter_map(kill_note));
            held.notes.push(growth_note(&growth));
            held
        };
        for note in report.notes.iter().chain(&std::mem::take(&mut self.notes)) {
            held.add_note(note);
        }
        (report.lost.iter()).for_each(|&(reason, count)| held.add_lost(reason, count));
        self.finished.extend([growth, held]);
    }

    fn profile<'a>(
        &mut self,
        event: &str,
        window: Window,
        snapshots: impl Iterator<Item = &'a Snapshot>,
        is_wanted: impl Fn(Owner) -> bool,
    ) -> Profile {
        let mut profile = Profile::new(Measure {
            unit: Measure::BYTES.into(),
            ..Measure::counter(event, 1)
        });
        profile.window = window;
        profile.add_note(FIRST_TOUCH);
        self.labels.clear();
        for snapshot in snapshots {
            let mut sums = FxHashMap::<(StackId, Kind), (u64, u64)>::default();
            for holding in snapshot.holdings.iter().filter(|it| is_wanted(it.owner)) {
                let stack = self.stack_of(holding.owner);
                let sum = sums.entry((stack, holding.kind)).or_default();
                *sum = (sum.0 + holding.bytes, sum.1 + 1);
            }
            if sums.is_empty() {
                continue;
            }
            let tables = &mut profile.tables;
            let process = self.labels.of_process(&snapshot.process, tables);
            let kill = snapshot.kill.filter(|_| event == HELD);
            let labels = Kind::ALL.map(|kind| tables.add_labels(labels_of(kind, kill)));
            let samples = sums.iter().map(|(&(stack, kind), &(value, count))| Sample {
                stack,
                process,
                labels: labels[kind as usize],
                timestamp: None,
                value,
                count,
            });
            profile.samples.extend(samples);
        }
        let mut copier = Copier::new(&self.tables, &mut profile.tables);
        (profile.samples.iter_mut()).for_each(|it| it.stack = copier.stack(it.stack));
        for note in allocators::cautions(&profile) {
            profile.add_note(note);
        }
        profile
    }

    fn stack_of(&mut self, owner: Owner) -> StackId {
        let name = match owner {
            Owner::Fault(ticket) => match self.stacks.get(&ticket) {
                Some(&stack) if !self.tables[stack].locations.is_empty() => return stack,
                _ => "[stack not known]",
            },
            Owner::Before => "[resident before profiling began]",
            Owner::Parent => "[inherited at fork]",
            Owner::NoFault => "[no page fault sampled]",
            Owner::Unchecked => "[not checked before the process ended]",
        };
        let function = self.tables.add_function(name, "", 0);
        let location = (self.tables).add_location(Location::named(function, 0, Language::Native));
        self.tables.add_stack(vec![location], Ending::Complete)
    }
}

/// A label without a value is no label.
fn labels_of(kind: Kind, kill: Option<OomKill>) -> [(&'static str, String); 3] {
    let limit = kill
        .filter(|it| it.limit > 0)
        .map(|it| it.limit.to_string());
    [
        ("memory_kind", kind.name().into()),
        ("oom_kill", kill.map_or("", |_| "true").into()),
        ("memory_limit", limit.unwrap_or_default()),
    ]
}

fn kill_note(snapshot: &Snapshot) -> Option<String> {
    let (kill, name) = (
        snapshot.kill?,
        task_name(&snapshot.process.sample.process_name),
    );
    let limit = match kill.limit {
        0 => String::new(),
        bytes => format!(
            " Its cgroup's limit was {}.",
            Measure::show(bytes, Measure::BYTES)
        ),
    };
    Some(format!(
        "The OOM killer ended process {} ({name:?}).{limit}",
        kill.pid
    ))
}

fn growth_note(growth: &Profile) -> String {
    let seconds = growth.window.duration() as f64 / 1e9;
    let [bytes, rate] = [growth.total(), (growth.total() as f64 / seconds) as u64]
        .map(|bytes| Measure::show(bytes, Measure::BYTES));
    format!(
        "{bytes} of this was first touched in the {seconds:.1} s of the recording: {rate} a second."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_that_misses_its_report_is_growth_in_the_next_and_only_there() {
        let mut growth = Growth::default();
        for (since, held, expected) in [
            (100, &[150][..], &[150][..]),
            (200, &[150, 199, 250], &[199, 250]),
            (300, &[150, 199, 250], &[]),
            (400, &[150, 199, 250], &[]),
        ] {
            let new = growth.take_new(held.iter().copied().map(Owner::Fault), since);
            assert_eq!(new, FxHashSet::from_iter(expected.iter().copied()));
        }
    }
}
