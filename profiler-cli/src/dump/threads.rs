//! Each thread's last stack, and the threads that gave none.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use anyhow::Context;
use profiler_collector::{api, text, top_of};
use profiler_model::{Ending, Language, Profile, Sample, Stack, Tables, label};
use serde::Serialize;

/// A lock's holder is looked for once a waiter has been seen, so it may take this many profiles.
const PROFILES_FOR_HOLDER: usize = 4;

/// What is shown beside a script's frames.
#[derive(Clone, Copy)]
pub struct Shown {
    pub native: bool,
    pub kernel: bool,
}

#[derive(Serialize)]
pub struct Dump {
    pub pid: u32,
    pub name: String,
    /// The main thread comes first.
    pub threads: Vec<Thread>,
    pub notes: BTreeSet<String>,
    /// What most of the threads' time went to, in the last profile that had any.
    #[serde(skip)]
    pub summary: String,
    #[serde(skip)]
    profiles: usize,
}

#[derive(Default, Serialize)]
pub struct Thread {
    pub id: u32,
    pub name: String,
    pub state: String,
    /// What it waits for, if it is asleep.
    pub wait: Option<Wait>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Why frames are missing.
    pub incomplete: Option<String>,
    /// Why there is no stack.
    pub unseen: Option<&'static str>,
    /// Of two samples a complete one is better, and then a later one.
    #[serde(skip)]
    rank: Option<(bool, Option<u64>)>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Wait {
    pub kind: String,
    pub target: Option<String>,
    /// The id of the thread that holds the lock, and an outline of its stack at that time.
    pub holder: Option<u32>,
    pub holder_stack: Option<String>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: Option<String>,
    /// OpenTelemetry's `profile.frame.type`.
    pub kind: String,
    pub inlined: bool,
}

/// The kernel's name for a thread, and the letter of its state.
fn status(pid: u32, thread: u32) -> Option<(String, char)> {
    let stat = fs::read(format!("/proc/{pid}/task/{thread}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.into(), rest.chars().next()?))
}

fn has_ended(pid: u32, thread: u32) -> bool {
    status(pid, thread).is_none_or(|(_, state)| matches!(state, 'Z' | 'X'))
}

impl Dump {
    /// Lists the threads. Those that start later are left out.
    pub fn start(pid: u32) -> anyhow::Result<Self> {
        let tasks = fs::read_dir(format!("/proc/{pid}/task"));
        let tasks = tasks.with_context(|| format!("process {pid} has exited"))?;
        let ids = (tasks.flatten()).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let name = |id| status(pid, id).map(|(name, _)| name).unwrap_or_default();
        let mut threads = Vec::from_iter(ids.map(|id| Thread {
            id,
            name: name(id),
            ..Thread::default()
        }));
        threads.sort_by_key(|thread| (thread.id != pid, thread.id));
        Ok(Self {
            pid,
            name: name(pid),
            threads,
            notes: BTreeSet::new(),
            summary: String::new(),
            profiles: 0,
        })
    }

    pub fn add(&mut self, mut profile: Profile, shown: Shown) {
        profile.hide_runtime_frames();
        let tables = &profile.tables;
        let rank = |it: &Sample| Some((tables[it.stack].ending == Ending::Complete, it.timestamp));
        let mut best = HashMap::<u32, &Sample>::new();
        for sample in &profile.samples {
            let id = profile.label(sample, label::THREAD_ID);
            if let Some(id) = id.and_then(|id| id.parse().ok()) {
                let known = best.entry(id).or_insert(sample);
                *known = std::cmp::max_by_key(*known, sample, |it| rank(it));
            }
        }
        for thread in &mut self.threads {
            let Some(&sample) = best.get(&thread.id).filter(|it| rank(it) >= thread.rank) else {
                continue;
            };
            let text = |name| profile.label(sample, name).unwrap_or_default().into();
            let known = |name| profile.label(sample, name).map(String::from);
            let stack = &tables[sample.stack];
            *thread = Thread {
                id: thread.id,
                name: text(label::THREAD_NAME),
                state: text(label::STATE),
                wait: known(label::WAIT_KIND).map(|kind| Wait {
                    kind,
                    target: known(label::WAIT_TARGET),
                    holder: known(label::WAIT_HOLDER_ID).and_then(|id| id.parse().ok()),
                    holder_stack: known(label::WAIT_HOLDER),
                }),
                frames: frames(tables, stack, shown),
                incomplete: match stack.ending {
                    Ending::Complete => None,
                    Ending::Truncated => Some("truncated".into()),
                    Ending::Incomplete(reason) => Some(tables[reason].into()),
                },
                unseen: None,
                rank: rank(sample),
            };
        }
        self.notes.extend(profile.notes.clone());
        self.profiles += 1;
        if profile.total() > 0 {
            self.summary = text::main_waits(&top_of(profile, &api::Query::default()));
        }
    }

    /// Whether more samples would add nothing.
    pub fn is_settled(&self) -> bool {
        let is_complete = |thread: &Thread| matches!(thread.rank, Some((true, _)));
        let lacks_holder = |it: &Wait| matches!(&*it.kind, "lock" | "gil") && it.holder.is_none();
        let mut waits = self.threads.iter().filter_map(|it| it.wait.as_ref());
        (self.profiles >= PROFILES_FOR_HOLDER || !waits.any(lacks_holder))
            && (self.threads.iter()).all(|it| is_complete(it) || has_ended(self.pid, it.id))
    }

    /// Adds what only `/proc` can tell.
    pub fn finish(&mut self) {
        for thread in &mut self.threads {
            let state = match status(self.pid, thread.id).map(|(_, state)| state) {
                None | Some('Z' | 'X') => "ended",
                Some('T' | 't') => "stopped",
                Some('R') => "runnable",
                Some('D') => "io",
                Some(_) => "sleeping",
            };
            if thread.rank.is_none() {
                thread.unseen = Some(match state {
                    "ended" => "it ended before its stack was read",
                    _ => "no sample of it arrived",
                });
            }
            // Wall mode counts a stopped thread as sleeping.
            if thread.rank.is_none() || (state, &*thread.state) == ("stopped", "sleeping") {
                thread.state = state.into();
            }
        }
    }
}

fn frames(tables: &Tables, stack: &Stack, shown: Shown) -> Vec<Frame> {
    let has_script = (stack.locations.iter()).any(|&id| tables[id].language.is_script());
    let locations = (stack.locations.iter()).filter(|&&id| match tables[id].language {
        Language::Native => shown.native || !has_script,
        Language::Kernel => shown.kernel || !has_script,
        _ => true,
    });
    let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let frames = locations.flat_map(|&id| {
        tables.places(id, true).map(move |frame| Frame {
            function: frame.name.into_owned(),
            file: known(frame.file),
            line: (frame.line > 0).then_some(frame.line),
            module: (tables[id].module).and_then(|module| known(&tables[tables[module].path])),
            kind: tables.frame_type(id).into(),
            inlined: frame.inlined,
        })
    });
    frames.collect()
}
