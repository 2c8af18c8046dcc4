//! The recent profiles, the choice of what to show of them, and the text that results.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Result;
use profiler_collector::{api, text, top_of};
use profiler_model::{Measure, Mode, Profile, label};

use crate::record::NO_TASKS;

/// The heading names this many.
const BUSIEST_PROCESSES: usize = 5;
/// The screen has room for this many, and the last table for all.
const NOTES_ON_SCREEN: usize = 2;

/// Those that the heading and the tables use.
const KEPT_LABELS: &[&str] = &[
    label::PROCESS_NAME,
    label::STATE,
    label::WAIT_KIND,
    label::WAIT_TARGET,
    label::WAIT_REASON,
    label::WAIT_HOLDER,
];

pub struct Table {
    subject: String,
    intervals: usize,
    /// One for each interval, oldest first.
    recent: VecDeque<Profile>,
    params: api::Query,
    /// A heading, and the rows for `params`.
    answer: Option<(String, api::TopAnswer)>,
}

impl Table {
    pub fn new(subject: String, intervals: usize, params: api::Query) -> Self {
        Self {
            subject,
            intervals,
            recent: VecDeque::new(),
            params,
            answer: None,
        }
    }

    /// Moves the window on by one interval.
    pub fn push(&mut self, profiles: Vec<Profile>) -> Result<()> {
        self.recent
            .drain(..(self.recent.len() + 1).saturating_sub(self.intervals));
        self.extend_last(profiles)
    }

    /// Adds what is left at the end, which is less than an interval and displaces none.
    pub fn extend_last(&mut self, profiles: Vec<Profile>) -> Result<()> {
        for mut profile in profiles {
            profile.hide_runtime_frames();
            profile.keep_labels(KEPT_LABELS);
            profile.aggregate();
            self.recent.push_back(profile);
        }
        self.analyse()
    }

    pub fn press(&mut self, key: u8) -> Result<()> {
        let params = &mut self.params;
        match key {
            b't' if params.sort == "total" => params.sort.clear(),
            b't' => params.sort = "total".into(),
            b'l' => params.lines ^= true,
            b'n' => params.no_native ^= true,
            b'k' => params.no_kernel ^= true,
            b'm' => params.only_mine ^= true,
            _ => return Ok(()),
        }
        self.analyse()
    }

    pub fn keys(&self) -> String {
        let params = &self.params;
        let switches = [
            ("t by total", params.sort == "total"),
            ("l lines", params.lines),
            ("n native", !params.no_native),
            ("k kernel", !params.no_kernel),
            ("m only mine", params.only_mine),
        ];
        let mark = |is_on| if is_on { 'x' } else { ' ' };
        let switches = switches.map(|(name, is_on)| format!("[{}] {name}  ", mark(is_on)));
        switches.concat() + "q quit"
    }

    fn analyse(&mut self) -> Result<()> {
        let mut profiles = self.recent.iter();
        let Some(mut merged) = profiles.next().cloned() else {
            return Ok(());
        };
        profiles.try_for_each(|profile| merged.merge(profile))?;
        merged.aggregate();
        let params = api::Query {
            limit: u32::MAX,
            ..self.params.clone()
        };
        self.answer = Some((heading(&self.subject, &merged), top_of(merged, &params)));
        Ok(())
    }

    /// With up to `rows` functions, unless a limit was given.
    pub fn text(&self, rows: usize) -> String {
        self.render(self.limit().unwrap_or(rows), usize::MAX)
    }

    /// With as many functions as leave the whole within `height` lines.
    pub fn fitted(&self, height: usize) -> String {
        let limits = Vec::from_iter(1..=height.min(self.limit().unwrap_or(height)));
        let fits = |&limit: &usize| self.render(limit, NOTES_ON_SCREEN).lines().count() <= height;
        self.render(limits.partition_point(fits).max(1), NOTES_ON_SCREEN)
    }

    fn limit(&self) -> Option<usize> {
        (self.params.limit > 0).then_some(self.params.limit as usize)
    }

    fn render(&self, limit: usize, notes: usize) -> String {
        let Some((heading, answer)) = &self.answer else {
            return format!("Sampling {}...\n", text::plain(&self.subject));
        };
        let notes = answer.notes.iter().take(notes);
        let notes = String::from_iter(notes.map(|note| format!("note: {}\n", text::plain(note))));
        let rows = match (answer.total, answer.measure.as_ref()) {
            (0, Some(measure)) if measure.mode == Mode::Cpu.to_string() => {
                "Nothing ran. --mode wall shows where threads wait.\n".into()
            }
            (0, Some(measure)) if measure.event == Measure::TASKS => format!("note: {NO_TASKS}\n"),
            _ => text::top(answer, self.params.lines, limit),
        };
        format!("{heading}{notes}\n{rows}")
    }
}

fn heading(subject: &str, profile: &Profile) -> String {
    let seconds = Duration::from_nanos(profile.window.duration()).as_secs_f64();
    let mut by_process = BTreeMap::<&str, u64>::new();
    for sample in &profile.samples {
        let name = profile
            .label(sample, label::PROCESS_NAME)
            .unwrap_or_default();
        *by_process.entry(name).or_default() += profile.measure.amount(sample.value);
    }
    let total = by_process.values().sum::<u64>() as f64;
    let rate = total / seconds.max(f64::EPSILON);
    let load = match (profile.measure.mode, profile.measure.amount_unit()) {
        _ if profile.measure.is_of_tasks() => format!("{:.1} tasks", rate / 1e9),
        (Mode::Wall, _) => format!("{:.1} threads", rate / 1e9),
        (_, Measure::NANOSECONDS) => format!("{:.2} cores", rate / 1e9),
        _ => format!("{rate:.0} {} a second", profile.measure.event),
    };
    let mut lines = vec![
        format!("The last {seconds:.1} s of {subject}: {load}"),
        profile.quality().to_string(),
    ];
    let mut processes = Vec::from_iter(by_process);
    if processes.len() > 1 {
        processes.sort_by_key(|&(_, amount)| Reverse(amount));
        let shares = (processes.iter().take(BUSIEST_PROCESSES))
            .map(|(name, amount)| format!("{name} {:.0}%", 100.0 * *amount as f64 / total));
        lines.push(format!("Processes: {}", Vec::from_iter(shares).join(", ")));
    }
    lines.iter().map(|line| text::plain(line) + "\n").collect()
}
