//! Helps the kernel with processes whose walks fail in generated code, or have to guess there.
//!
//! Such a process may have registered unwind data for the code. And if its interpreter is a library
//! that no walk has reached, the kernel has to be told where that is.

use std::num::NonZeroUsize;

use lru::LruCache;
use profiler_unwind::frame;
use profiler_unwind::instance::Owner;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{interpreter_key, owner_key};
use rustc_hash::FxHashSet;

use super::history::History;
use crate::kernel::bpf::Hints;
use crate::pipeline::binaries::Binaries;
use crate::pipeline::raw::RawSample;
use crate::pipeline::registered::{Registered, Wanted};
use crate::process::Process;
use crate::runtimes;

const REMEMBERED_PROCESSES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_ADDRESSES: usize = 256;
/// The pause between two tries for one process doubles from the first to the last, in nanoseconds.
const FIRST_PAUSE: u64 = 20_000_000;
const LAST_PAUSE: u64 = 8_000_000_000;
/// While guesses take all walks to the root, there is less to gain.
const PAUSE_WHILE_COMPLETE: u64 = 8;

#[derive(Default)]
struct Case {
    pid: u32,
    /// In generated code, since the last try.
    addresses: FxHashSet<u64>,
    has_failed: bool,
    tried_at: u64,
    pause: u64,
}

pub(super) struct Unwalked {
    /// By image.
    cases: LruCache<u64, Case>,
    /// The images that have been noticed since the last round.
    fresh: FxHashSet<u64>,
    registered: Registered,
}

impl Unwalked {
    pub fn new(registered: Registered) -> Self {
        let mut cases = LruCache::unbounded();
        cases.resize(REMEMBERED_PROCESSES);
        Self {
            cases,
            fresh: FxHashSet::default(),
            registered,
        }
    }

    pub fn notice(&mut self, raw: &RawSample) {
        let outermost = raw.scripts.as_ref().and_then(|scripts| scripts.outermost);
        let has_jit = outermost.is_some_and(|(_, has_jit)| has_jit);
        let (sample, Some(stack)) = (&raw.sample, raw.user.as_ref().filter(|_| !has_jit)) else {
            return;
        };
        let has_failed = matches!(
            stack.stop,
            Stop::NotCode
                | Stop::NoFramePointer
                | Stop::UnreadableStack
                | Stop::UnsupportedRule
                | Stop::LostRegister
                | Stop::NoTable
                | Stop::Skipped
                | Stop::NoProgress
        );
        let mut addresses = frame::decode(&stack.words)
            .filter_map(runtimes::generated_address)
            .peekable();
        if has_failed || addresses.peek().is_some() {
            let case = self.cases.get_or_insert_mut(sample.image, Case::default);
            (case.pid, case.has_failed) = (sample.pid, case.has_failed | has_failed);
            let room = MAX_ADDRESSES - case.addresses.len();
            case.addresses.extend(addresses.take(room));
            self.fresh.insert(sample.image);
        }
    }

    /// Acts on what has been noticed, for the processes whose turn has come.
    pub fn help(
        &mut self,
        now: u64,
        history: &mut History,
        binaries: &mut Binaries,
        hints: &mut Hints,
    ) {
        for image in self.fresh.drain() {
            let Some(case) = self.cases.peek_mut(&image) else {
                continue;
            };
            let pause = case.pause
                * if case.has_failed {
                    1
                } else {
                    PAUSE_WHILE_COMPLETE
                };
            if now - case.tried_at < pause {
                continue;
            }
            (case.tried_at, case.pause) = (now, (2 * case.pause).clamp(FIRST_PAUSE, LAST_PAUSE));
            if std::mem::take(&mut case.has_failed)
                && hints.get(interpreter_key(image)).is_none()
                && let Some(process) = history.process(case.pid, None)
            {
                introduce_runtimes(image, process, binaries, hints);
            }
            if !case.addresses.is_empty() {
                self.registered.look_for(Wanted {
                    pid: case.pid,
                    image,
                    addresses: std::mem::take(&mut case.addresses).into_iter().collect(),
                });
            }
        }
    }
}

/// Tells the kernel of a runtime that can list its frames by itself, and of one that walks
/// generated code.
fn introduce_runtimes(image: u64, process: &Process, binaries: &mut Binaries, hints: &mut Hints) {
    for mapping in process.space.iter() {
        let Some(file) = mapping.file() else {
            continue;
        };
        let binary = (runtimes::is_named_like_one(&file.path))
            .then(|| binaries.resolve(process, mapping, file, None));
        let Some(runtime) = binaries.file(file).and_then(|it| it.runtime.as_ref()) else {
            continue;
        };
        let mut offer = |key, value| {
            if hints.get(key).is_none() {
                hints.set(key, value);
            }
        };
        if runtime.info().has_chain() {
            offer(interpreter_key(image), mapping.addresses.start);
        }
        if let Some(binary) = binary.flatten().filter(|_| runtime.info().has_jit()) {
            let base = mapping.addresses.start.wrapping_sub(mapping.offset);
            offer(
                owner_key(image),
                bytemuck::cast(Owner::new(binary.id, base)),
            );
        }
    }
}
