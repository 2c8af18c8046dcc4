//! Builds one profile after another from raw samples.

use profiler_model::{Ending, LabelsId, Measure, Mode, Profile, Sample, StackId, Window};
use profiler_unwind::frame::Frame;
use profiler_unwind::stop::Stop;
use profiler_unwind::{mix, record};
use rustc_hash::FxHashMap;

use super::caveats::Caveats;
use super::functions;
use super::generated::Late;
use super::labels::Labels;
use super::locations::Locations;
use super::names::Names;
use super::schedulers::Schedulers;
use super::waits::WaitLabels;
use crate::host;
use crate::pipeline::extra::{ExtraLabels, Remark};
use crate::pipeline::options::Options;
use crate::pipeline::raw::{LOST_IN_SCAN, RawSample};
use crate::runtimes::Unread;

/// Times are cut to 66 µs. The bits below would be noise that no compression removes.
const TIME_MASK: u64 = !0xffff;

const OVER_BUDGET: &str = "Some stacks were cut short, since walking them at this rate would take \
    over half of a CPU. A lower rate gives them whole.";

/// The IDs of a user stack, with the names of its interpreted and generated frames, and of a
/// kernel stack.
type Pair = (record::StackId, record::StackId);

pub(super) struct Builder {
    profile: Profile,
    /// What each profile starts as.
    blank: Profile,
    /// Takes the samples that have an amount of its event, in place of those that have none.
    has_own_samples: bool,
    notes: Vec<String>,
    labels: Labels,
    extended: FxHashMap<(LabelsId, ExtraLabels), LabelsId>,
    locations: Locations,
    stacks: FxHashMap<Pair, (StackId, Option<Unread>)>,
    waits: WaitLabels,
    late: Late,
    caveats: Caveats,
    schedulers: Schedulers,
    warned_of_compat: bool,
}

fn pair(raw: &RawSample) -> Pair {
    let scripts = raw.scripts.as_ref().map_or(0, |scripts| scripts.id);
    let generated = raw.generated.as_ref().map_or(0, |generated| generated.id);
    let task = (raw.extra.task.as_ref()).map_or(0, |task| mix(task.outer.id, task.kept as u64));
    (
        raw.user.as_ref().map_or(0, |user| user.id) ^ scripts ^ generated ^ task,
        raw.sample.kernel_stack,
    )
}

fn empty(blank: &Profile, start: u64) -> Profile {
    Profile {
        window: Window { start, end: start },
        ..blank.clone()
    }
}

impl Builder {
    /// `notes` go on every profile.
    pub fn new(options: &Options, mode: Mode, notes: &[String]) -> Self {
        Self {
            has_own_samples: false,
            notes: notes.to_vec(),
            ..Self::of_event(options, Profile::new(options.measure(mode)))
        }
    }

    /// For the samples that have an amount of the event of `blank`.
    pub fn of_event(options: &Options, blank: Profile) -> Self {
        Self {
            profile: empty(&blank, host::time::unix()),
            blank,
            has_own_samples: true,
            notes: Vec::new(),
            labels: Labels::new(options.rules()),
            extended: FxHashMap::default(),
            locations: Locations::default(),
            stacks: FxHashMap::default(),
            waits: WaitLabels::default(),
            late: Late::default(),
            caveats: Caveats::default(),
            schedulers: Schedulers::default(),
            warned_of_compat: false,
        }
    }

    /// Returns the profile so far, and starts the next.
    pub fn cut(&mut self) -> Profile {
        let now = host::time::unix();
        self.profile.window.end = self.profile.window.end.max(now);
        self.notes
            .iter()
            .for_each(|note| self.profile.add_note(note));
        self.late.apply(&mut self.profile);
        std::mem::take(&mut self.caveats).apply(&mut self.profile);
        std::mem::take(&mut self.schedulers).apply(&mut self.profile);
        self.labels.clear();
        self.waits = WaitLabels::default();
        self.extended = FxHashMap::default();
        self.forget_stacks();
        let next = empty(&self.blank, now);
        std::mem::replace(&mut self.profile, next)
    }

    pub fn add_notes(&mut self, notes: &[String]) {
        notes.iter().for_each(|note| self.profile.add_note(note));
    }

    pub fn add_remarks(&mut self, remarks: &[(&str, Remark)]) {
        for (event, remark) in remarks {
            match remark {
                _ if *event != self.blank.measure.event => {}
                Remark::Note(note) => self.profile.add_note(note),
                Remark::Lost(reason, count) => self.profile.add_lost(reason, *count),
            }
        }
    }

    pub fn forget_stacks(&mut self) {
        self.stacks = FxHashMap::default();
        self.locations = Locations::default();
    }

    /// Returns the count of the samples that it took.
    pub fn add(&mut self, samples: &[RawSample], lost: &[(&str, u64)], names: &mut Names) -> u64 {
        let is_wall = self.profile.measure.mode == Mode::Wall;
        let own_event = (self.has_own_samples).then(|| self.blank.measure.event.clone());
        // Tasks on threads come from the same samples as wall time.
        for (reason, count) in lost
            .iter()
            .filter(|(reason, _)| is_wall || (own_event.is_none() && *reason != LOST_IN_SCAN))
        {
            self.profile.add_lost(reason, *count);
        }
        if is_wall {
            (samples.iter()).for_each(|raw| self.schedulers.see_thread(raw, names));
        }
        let samples = samples.iter().filter(|raw| match raw.extra.amount {
            Some((event, _)) => own_event.as_deref() == Some(event),
            None => own_event.is_none() && (is_wall || raw.sample.state == record::state::RUNNING),
        });
        let holders = samples.clone().filter_map(RawSample::holder);
        let new: FxHashMap<Pair, &RawSample> = (holders.chain(samples.clone()))
            .map(|raw| (pair(raw), raw))
            .filter(|(pair, _)| !self.stacks.contains_key(pair))
            .collect();
        self.locations
            .prepare(new.values().copied(), names, &mut self.profile.tables);
        for (pair, raw) in new {
            let user = raw.user_frames();
            let stack = self.add_stack(raw, &user, names);
            if is_wall && own_event.is_none() {
                self.schedulers.see_stack(raw, &user, names);
            }
            self.stacks
                .insert(pair, (stack, self.caveats.examine(raw, &user, names)));
        }

        let to_unix = host::time::unix_offset();
        for raw in samples.clone() {
            let time = raw.sample.time.wrapping_add(to_unix) & TIME_MASK;
            // A sample that waited for a binary can be older than the profile that it lands in.
            self.profile.window = self.profile.window.union(Window {
                start: time,
                end: time + 1,
            });
            let process = self.labels.of_process(raw, &mut self.profile.tables);
            let labels = self.labels_of(raw, is_wall);
            let stack_of = |raw: &RawSample| self.stacks[&pair(raw)].0;
            let labels =
                (self.waits).extend(labels, raw, stack_of, &mut self.profile.tables, names);
            let value = match self.profile.measure.unit.as_str() {
                _ if is_wall => raw.wall_time,
                Measure::NANOSECONDS => raw.weight,
                _ => raw.sample.period,
            };
            let (stack, unread) = self.stacks[&pair(raw)];
            self.late.watch(raw, &self.profile);
            self.caveats.watch(unread, &self.profile);
            self.profile.samples.push(Sample {
                stack,
                process,
                labels,
                timestamp: Some(time),
                value: raw.extra.amount.map_or(value, |(_, amount)| amount),
                count: raw.count,
            });
        }
        samples.map(|raw| raw.count).sum()
    }

    fn labels_of(&mut self, raw: &RawSample, with_state: bool) -> LabelsId {
        let tables = &mut self.profile.tables;
        let thread = match raw.extra.amount {
            Some(_) if raw.sample.tid == 0 => LabelsId::EMPTY,
            _ => self.labels.of_thread(raw, with_state, tables),
        };
        let Some(extra) = &raw.extra.labels else {
            return thread;
        };
        let known = self.extended.entry((thread, extra.clone()));
        *known.or_insert_with(|| {
            let own = (tables.labels(thread)).map(|(name, value)| (name.into(), value.into()));
            let all: Vec<_> = own.chain(extra.iter().cloned()).collect();
            tables.add_labels(all)
        })
    }

    fn add_stack(&mut self, raw: &RawSample, user: &[Frame], names: &Names) -> StackId {
        let tables = &mut self.profile.tables;
        let mut locations = self.locations.of(raw, user, names, tables);
        let outer = raw.extra.task.as_ref().map(|task| &task.outer);
        for frame in outer.iter().flat_map(|outer| &outer.frames) {
            let location = functions::location(frame, tables);
            locations.push(tables.add_location(location));
        }
        let kernel_stop = raw.kernel.as_ref().map_or(Stop::Root, |kernel| kernel.stop);
        let stop = raw.user.as_ref().map_or(Stop::Root, |user| user.stop);
        let stop = outer.and_then(|outer| outer.stop).unwrap_or(stop);
        if stop == Stop::Compat && !std::mem::replace(&mut self.warned_of_compat, true) {
            let pid = raw.sample.pid;
            tracing::warn!("process {pid} runs 32-bit code: such processes get kernel frames only");
        }
        if stop == Stop::OverBudget {
            self.profile.add_note(OVER_BUDGET);
        }
        let tables = &mut self.profile.tables;
        let ending = match if stop == Stop::Root {
            kernel_stop
        } else {
            stop
        } {
            Stop::Root => Ending::Complete,
            Stop::Truncated => Ending::Truncated,
            stop => Ending::Incomplete(tables.add_string(stop.reason())),
        };
        tables.add_stack(locations, ending)
    }
}
