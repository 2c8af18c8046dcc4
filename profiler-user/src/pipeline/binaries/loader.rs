//! The thread that reads binaries, so that a large or slow one never holds up sampling.

use std::collections::HashSet;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use profiler_unwind::kernel::FileKey;

use super::file::{BinaryFile, Lease};
use super::late;
use super::open::Opened;
use crate::binary::tables::{self, CompileError, Compiled};
use crate::host::waker::Waker;
use crate::kernel::bpf::Walkers;
use crate::runtimes::{self, Candidate, Caveat};

/// Until a table is ready, each sample in its binary is a copy of a stack that has to wait. So a busy
/// host must not starve this thread. It stays behind the sampling thread.
const NICENESS: i32 = -5;

pub(super) struct Loaded {
    pub key: FileKey,
    pub file: BinaryFile,
    pub outcome: Outcome,
}

pub(super) enum Outcome {
    Compiled(Compiled),
    /// Another file with the same content had been compiled already.
    Known,
    /// It is no ELF file or precompiled assembly, so its code is like a JIT's.
    Data,
    Failed(String),
}

#[derive(Clone, Default)]
struct Contents(Arc<Mutex<HashSet<u128>>>);

impl Contents {
    fn lock(&self) -> MutexGuard<'_, HashSet<u128>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Loader {
    jobs: Sender<(Opened, Lease)>,
    done: Receiver<Loaded>,
    compiled: Contents,
}

impl Loader {
    /// The waker rings for each result.
    pub fn start(mut walkers: Walkers, waker: Waker) -> io::Result<Self> {
        let (jobs, queue) = channel::<(Opened, Lease)>();
        // One table at a time waits to be installed, which bounds memory.
        let (results, done) = std::sync::mpsc::sync_channel(1);
        let compiled = Contents::default();
        let known = compiled.clone();
        std::thread::Builder::new()
            .name("loader".into())
            .spawn(move || {
                // It takes CAP_SYS_NICE, and is only a help.
                let _ =
                    rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
                for (opened, lease) in queue {
                    let key = opened.key;
                    let mut file = BinaryFile::read(opened, lease);
                    let outcome = compile(&mut file, &known, &mut walkers);
                    if results.send(Loaded { key, file, outcome }).is_err() {
                        return;
                    }
                    waker.wake();
                }
            })?;
        Ok(Self {
            jobs,
            done,
            compiled,
        })
    }

    pub(super) fn submit(&self, opened: Opened, lease: Lease) {
        // The thread ends only when `self` is dropped.
        let _ = self.jobs.send((opened, lease));
    }

    pub(super) fn next_result(&self) -> Option<Loaded> {
        self.done.try_recv().ok()
    }

    /// This content is to be compiled again if it comes back.
    pub(super) fn forget(&self, content: u128) {
        self.compiled.lock().remove(&content);
    }
}

fn compile(file: &mut BinaryFile, known: &Contents, walkers: &mut Walkers) -> Outcome {
    let Some(held) = &file.held else {
        return Outcome::Failed("cannot read the file".into());
    };
    if !known.lock().insert(held.content) {
        return Outcome::Known;
    }
    let read = || {
        let binary = Candidate::new(&held.file);
        let detected = binary.as_ref().and_then(runtimes::detect);
        if let Some(step) = binary.as_ref().and_then(runtimes::foretold_step) {
            // A refusal is reported when the runtime itself is met.
            let _ = walkers.require_beside(step, || ());
        }
        drop(binary);
        let caveat = match detected {
            Some(Ok(runtime)) => {
                let step = runtime.info().step_name();
                let compile = || tables::compile(&held.file, &runtime.marks());
                let doubt = Caveat::of_runtime(&*runtime).map(Arc::new);
                match walkers.require_beside(step, compile) {
                    Ok(compiled) => return Ok((compiled?, Some(runtime), doubt)),
                    Err(why) => Some(Caveat::of_refusal(step, &why)),
                }
            }
            Some(Err(caveat)) => Some(caveat),
            None => None,
        };
        tables::compile(&held.file, &[]).map(|compiled| (compiled, None, caveat.map(Arc::new)))
    };
    match std::panic::catch_unwind(AssertUnwindSafe(read)) {
        Ok(_) if file.object().is_none() => Outcome::Failed("it changed while being read".into()),
        Ok(Ok((compiled, runtime, caveat))) => {
            file.late = runtime.as_deref().and_then(late::layout);
            (file.runtime, file.caveat) = (runtime, caveat);
            Outcome::Compiled(compiled)
        }
        Ok(Err(CompileError::NotElf)) => Outcome::Data,
        Ok(Err(error)) => Outcome::Failed(error.to_string()),
        Err(_) => Outcome::Failed("its unwind information could not be compiled".into()),
    }
}
