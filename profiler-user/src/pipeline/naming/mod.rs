//! The thread that gives raw samples their names and labels, and builds the profile.

mod allocators;
mod builder;
mod caveats;
mod functions;
mod generated;
mod go_heap;
mod holder;
mod labels;
mod locations;
mod names;
mod recent;
mod relay;
mod resident;
mod schedulers;
mod wait_kinds;
mod waits;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use profiler_model::{Measure, Profile};

use self::builder::Builder;
use self::names::Names;
use self::resident::Resident;
use crate::host;
use crate::pipeline::memory::report::Report;
use crate::pipeline::monitor::Tally;
use crate::pipeline::options::Options;
use crate::pipeline::raw::Batch;

/// The most samples that wait for their names, at about 100 bytes each.
const MAX_BACKLOG: u64 = 200_000;

pub(crate) type Reply = tokio::sync::oneshot::Sender<Vec<Profile>>;

enum Message {
    Batch(Box<Batch>),
    Memory(Box<Report>),
    Cut(Reply),
}

/// The sampling thread's end of the queue.
pub(crate) struct Outbox {
    queue: Sender<Message>,
    pub tally: Arc<Tally>,
}

impl Outbox {
    pub fn send(&self, mut batch: Batch) {
        if self.tally.received.load(Relaxed) - self.tally.named.load(Relaxed) > MAX_BACKLOG {
            let dropped = std::mem::take(&mut batch.samples);
            batch.lose(
                "naming fell behind",
                dropped.iter().map(|raw| raw.count).sum(),
            );
        }
        self.tally
            .received
            .fetch_add(batch.samples.len() as u64, Relaxed);
        self.tally
            .lost
            .fetch_add(batch.lost.iter().map(|(_, count)| count).sum(), Relaxed);
        self.tally.excluded.fetch_add(batch.excluded, Relaxed);
        if batch.before.len() + batch.after.len() + batch.samples.len() + batch.lost.len() > 0
            || !batch.jit.is_empty()
            || !batch.remarks.is_empty()
            || batch.shed
            || batch.renew
        {
            // If the thread has died, joining it says so.
            let _ = self.queue.send(Message::Batch(batch.into()));
        }
    }

    /// Starts the first profile's window now.
    pub fn begin(&self) {
        self.cut(tokio::sync::oneshot::channel().0);
    }

    /// Its profiles come with the next cut.
    pub fn report(&self, report: Report) {
        let _ = self.queue.send(Message::Memory(report.into()));
    }

    pub fn cut(&self, reply: Reply) {
        let _ = self.queue.send(Message::Cut(reply));
    }
}

/// What the thread leaves when the [`Outbox`] is dropped.
pub(crate) struct Last {
    pub profiles: Vec<Profile>,
    pub helper_time: Duration,
    pub helper_memory: u64,
}

/// An empty profile for each event whose samples bring their own
/// [amounts](crate::pipeline::extra::Extra::amount), in the order in which they are given out.
fn own_events(options: &Options) -> Vec<Profile> {
    let mut blanks = Vec::new();
    if options.tasks {
        blanks.push(Profile::new(Measure::tasks(options.period())));
    }
    blanks
}

pub(crate) fn start(
    options: &Options,
    notes: &[String],
    tally: Arc<Tally>,
) -> io::Result<(Outbox, JoinHandle<Last>)> {
    let (queue, messages) = channel();
    let outbox = Outbox {
        queue,
        tally: tally.clone(),
    };
    let messages = relay::start(messages, options)?;
    let mut names = Names::new(options.symbolizer());
    let of_threads = (options.modes.iter()).map(|&mode| Builder::new(options, mode, notes));
    let of_events = (own_events(options).into_iter()).map(|it| Builder::of_event(options, it));
    let mut builders: Vec<_> = of_threads.chain(of_events).collect();
    let mut resident = options.memory.then(|| Resident::new(options));
    let cut = |builders: &mut [Builder], resident: &mut Option<Resident>| -> Vec<Profile> {
        let of_memory = resident.iter_mut().flat_map(Resident::cut);
        (builders.iter_mut().map(Builder::cut).chain(of_memory)).collect()
    };
    let cpus = options.cpus.clone();
    let thread = std::thread::Builder::new()
        .name("naming".into())
        .spawn(move || {
            cpus.avoid_spared();
            let mut has_read_binaries = false;
            for message in messages {
                match message {
                    Message::Cut(reply) => {
                        drop(reply.send(cut(&mut builders, &mut resident)));
                        if std::mem::take(&mut has_read_binaries) {
                            host::release_memory();
                        }
                    }
                    Message::Memory(report) => {
                        if let Some(resident) = &mut resident {
                            resident.settle(*report);
                        }
                    }
                    Message::Batch(mut batch) => {
                        let count = batch.samples.len() as u64;
                        has_read_binaries |= !batch.before.is_empty();
                        names.apply(batch.before);
                        if names.refresh() {
                            builders.iter_mut().for_each(Builder::forget_stacks);
                            resident.iter_mut().for_each(Resident::forget_stacks);
                        }
                        if let Some(resident) = &mut resident {
                            resident.take_from(&mut batch.samples, &mut names);
                        }
                        for builder in &mut builders {
                            let added = builder.add(&batch.samples, &batch.lost, &mut names);
                            tally.profiled.fetch_add(added, Relaxed);
                            builder.add_notes(&batch.notes);
                            builder.add_remarks(&batch.remarks);
                        }
                        names.apply(batch.after);
                        if batch.shed {
                            names.shed();
                            host::release_memory();
                        } else if batch.renew {
                            names.renew();
                        }
                        names.account(&tally);
                        tally.named.fetch_add(count, Relaxed);
                    }
                }
            }
            let (helper_time, helper_memory) = names.helper_cost();
            Last {
                profiles: cut(&mut builders, &mut resident),
                helper_time,
                helper_memory,
            }
        })?;
    Ok((outbox, thread))
}
