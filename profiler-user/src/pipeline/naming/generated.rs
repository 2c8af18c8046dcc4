//! Frames in generated code. A thread ahead of the naming thread names them, since that one may be
//! busy with a large binary while the code is dropped.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use profiler_model::{Language, Line, Location, LocationId, Profile, Tables};
use rustc_hash::FxHashMap;

use super::Message;
use super::holder::Holder;
use super::locations::kernel_addresses;
use crate::pipeline::options::Options;
use crate::pipeline::raw::{Batch, RawSample};
use crate::runtimes::jit::bpf::Programs;
use crate::runtimes::jit::{Generated, Jit, Name, Names, News, Sighting};

const MODULE: &str = "[anonymous]";
/// How the stubs of CPython's `-X perf` are named. Each repeats the Python frame that it leads to.
const PYTHON_TRAMPOLINE: &str = "py::";
/// As the sampling thread's.
const NICENESS: i32 = -10;

/// Passes messages on in their order, with [`RawSample::generated`] filled in.
pub(super) fn relay(
    messages: Receiver<Message>,
    options: &Options,
) -> io::Result<Receiver<Message>> {
    let (queue, relayed) = channel();
    let (mut jit, mut programs) = (Jit::new(), Programs::default());
    let (cpus, mut holder) = (options.cpus.clone(), Holder::new(options.is_continuous));
    let run = move || {
        cpus.avoid_spared();
        // It takes CAP_SYS_NICE, and is only a help.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        loop {
            match messages.recv_timeout(jit.patience().unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Timeout) => jit.poll(),
                Ok(Message::Batch(mut batch)) => {
                    programs.catch_up(&batch.jit);
                    name(&mut batch, &mut jit);
                    name_programs(&mut batch.samples, &mut programs);
                    if let Some(due) = holder.add(*batch) {
                        queue.send(Message::Batch(due.into())).ok()?;
                    }
                }
                cut => {
                    // The first cut comes just before sampling starts.
                    programs.catch_up(&News::default());
                    let mut rest = holder.take();
                    rest.notes.extend(jit.cut());
                    queue.send(Message::Batch(rest.into())).ok()?;
                    queue.send(cut.ok()?).ok()?;
                }
            }
        }
    };
    std::thread::Builder::new()
        .name("jit".into())
        .spawn::<_, Option<()>>(run)?;
    Ok(relayed)
}

fn name(batch: &mut Batch, jit: &mut Jit) {
    let (sightings, samples): (Vec<_>, Vec<_>) = (batch.samples.iter_mut())
        .filter_map(|raw| Some((Sighting::of(&raw.sample, &raw.user.as_ref()?.words)?, raw)))
        .unzip();
    let news = std::mem::take(&mut batch.jit);
    let names = jit.name(news, &Vec::from_iter(&sightings));
    for (raw, generated) in samples.into_iter().zip(names) {
        raw.generated = generated;
    }
}

fn name_programs(samples: &mut [RawSample], programs: &mut Programs) {
    for raw in samples {
        let addresses = raw.kernel.iter().flat_map(|stack| kernel_addresses(stack));
        let names = programs.name(addresses, raw.sample.time);
        if !names.is_empty() {
            let generated = Generated::with_kernel(raw.generated.as_deref(), names);
            raw.generated = Some(Arc::new(generated));
        }
    }
}

/// `leads_to_script` says whether an interpreted frame lies on its leaf side.
pub(super) fn location(
    raw: &RawSample,
    address: u64,
    leads_to_script: bool,
    tables: &mut Tables,
) -> LocationId {
    let generated = raw.generated.as_ref();
    if let Some(name) = generated.and_then(|generated| generated.names.get(address)) {
        return named_location(name, leads_to_script, tables);
    }
    let module = Some(tables.add_module(MODULE, ""));
    tables.add_location(Location {
        module,
        address,
        language: Language::Jit,
        ..Location::default()
    })
}

/// It has no address, which would only tell apart the same frame in different processes.
fn named_location(name: &Name, leads_to_script: bool, tables: &mut Tables) -> LocationId {
    let function = tables.add_function(&name.function, &name.file, 0);
    let line = name.line;
    tables.add_location(Location {
        lines: vec![Line { function, line }],
        language: name.language,
        runtime_internal: leads_to_script && name.function.starts_with(PYTHON_TRAMPOLINE),
        ..Location::default()
    })
}

/// The samples of a profile, by their places in it, that may yet get more names.
#[derive(Default)]
pub(super) struct Late(Vec<(usize, Arc<OnceLock<Names>>)>);

impl Late {
    /// Call this just before the sample is added to the profile.
    pub fn watch(&mut self, raw: &RawSample, profile: &Profile) {
        let late = raw.generated.as_ref().and_then(|found| found.late.clone());
        self.0
            .extend(late.map(|late| (profile.samples.len(), late)));
    }

    /// Gives the samples the names that have come for them.
    pub fn apply(&mut self, profile: &mut Profile) {
        let (tables, mut renamed) = (&mut profile.tables, FxHashMap::default());
        let watched = std::mem::take(&mut self.0);
        for (place, late) in &watched {
            let (Some(sample), Some(names)) = (profile.samples.get_mut(*place), late.get()) else {
                continue;
            };
            let known = renamed.entry((sample.stack, Arc::as_ptr(late)));
            sample.stack = *known.or_insert_with(|| {
                let mut stack = tables[sample.stack].clone();
                let mut leads_to_script = false;
                for id in &mut stack.locations {
                    let old = &tables[*id];
                    leads_to_script |= old.language == Language::Python;
                    let is_unnamed = old.language == Language::Jit && old.lines.is_empty();
                    if let Some(name) = names.get(old.address).filter(|_| is_unnamed) {
                        *id = named_location(name, leads_to_script, tables);
                    }
                }
                tables.add_stack(stack.locations, stack.ending)
            });
        }
    }
}
