//! Finishes, over a copy of the stack, the walks that the kernel had to leave.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, CodeWord};
use profiler_unwind::kernel::FileKey;
use profiler_unwind::memory::Memory;
use profiler_unwind::record::MAX_TEXT_BYTES;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{self, Code, MAX_STEPS, MAX_WORDS};

use super::copy::{PagePool, StackCopy};
use super::inbox::Rest;
use crate::binary::source::{InMemory, Source};
use crate::pipeline::binaries::Binaries;
use crate::pipeline::raw::{Batch, RawSample, RawStack};
use crate::process::{Process, read_memory};
use crate::runtimes::JitSample;

/// The most memory for stack copies that wait for a binary.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// What the kernel has left of a walk, and the process as it was then.
pub(super) struct HandedOver {
    pub rest: Box<Rest>,
    pub process: Process,
}

/// Each sample that it is given comes out in some batch: at once, or when its binaries are loaded.
#[derive(Default)]
pub(super) struct Finisher {
    waiting: Vec<Unfinished>,
    pages: PagePool,
    /// What runtimes' steps have described, by key.
    pub texts: Vec<(u64, Vec<u8>)>,
    /// How many it has been given.
    pub count: u64,
}

impl Finisher {
    pub fn finish(
        &mut self,
        raw: RawSample,
        walk: HandedOver,
        binaries: &mut Binaries,
        batch: &mut Batch,
    ) {
        self.count += 1;
        // The walk will end in the executable, which may be deleted by the time that it gets there.
        binaries.preload_executable(&walk.process);
        self.advance(Unfinished::new(raw, walk), binaries, batch);
    }

    /// Call this when more binaries have been loaded.
    pub fn resume(&mut self, binaries: &mut Binaries, batch: &mut Batch) {
        self.pages = PagePool::default();
        for unfinished in std::mem::take(&mut self.waiting) {
            self.advance(unfinished, binaries, batch);
        }
    }

    pub fn give_up(&mut self, batch: &mut Batch) {
        let waiting = self.waiting.drain(..);
        batch
            .samples
            .extend(waiting.map(|it| it.end(Stop::Handover)));
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    fn advance(&mut self, mut unfinished: Unfinished, binaries: &mut Binaries, batch: &mut Batch) {
        match unfinished.advance(binaries, &mut self.texts) {
            Stop::Handover if self.pages.bytes() < MAX_WAITING_BYTES => {
                let other_bytes = size_of::<Unfinished>() + size_of::<Rest>();
                self.pages.share(&mut unfinished.rest.copy, other_bytes);
                let so_far = JitSample::of(&unfinished.sample.sample, &unfinished.words);
                batch.jit.early.extend(so_far);
                self.waiting.push(unfinished);
            }
            stop => batch.samples.push(unfinished.end(stop)),
        }
    }
}

/// A sample that may have to wait for several binaries in turn.
struct Unfinished {
    sample: RawSample,
    rest: Box<Rest>,
    /// As it was when the sample was taken.
    process: Process,
    words: Vec<u64>,
    /// What the kernel said of the next frame's file.
    expected: Option<FileKey>,
    is_repeated: bool,
}

impl Unfinished {
    fn new(sample: RawSample, HandedOver { rest, process }: HandedOver) -> Self {
        let words = sample
            .user
            .as_ref()
            .map(|stack| stack.words.to_vec())
            .unwrap_or_default();
        Self {
            expected: Some(rest.handover.file),
            sample,
            rest,
            process,
            words,
            is_repeated: false,
        }
    }

    /// Walks as far as the loaded binaries allow. [`Stop::Handover`] means "not yet".
    fn advance(&mut self, binaries: &mut Binaries, texts: &mut Vec<(u64, Vec<u8>)>) -> Stop {
        let stop = self.walk(binaries, texts);
        if stop == Stop::Handover || !self.can_do_better(binaries) {
            return stop;
        }
        let handover = &mut self.rest.handover;
        handover.walk.cursor = handover.leaf;
        handover.walk.restart();
        self.words.clear();
        self.is_repeated = true;
        self.walk(binaries, texts)
    }

    /// Whether the walk passed generated code before its runtime was loaded, and that part of the
    /// stack can be walked again. Managed code may run before the table of .NET's library is ready.
    fn can_do_better(&self, binaries: &Binaries) -> bool {
        let Rest { handover, copy, .. } = &*self.rest;
        !self.is_repeated
            && handover.walk.is_worth_repeating()
            && copy.read::<u64>(handover.leaf.sp()).is_some()
            && binaries.late_owner(&self.process).is_some()
    }

    fn walk(&mut self, binaries: &mut Binaries, texts: &mut Vec<(u64, Vec<u8>)>) -> Stop {
        let mut copied = Copied {
            copy: &self.rest.copy,
            process: &self.process,
            words: &mut self.words,
            expected: &mut self.expected,
            binaries,
            texts,
            image: self.sample.sample.image,
            is_visiting: false,
        };
        for _ in 0..MAX_STEPS {
            copied.is_visiting = self.rest.handover.walk.visiting() != 0;
            match self.rest.handover.walk.step(&mut copied) {
                Ok(()) => {}
                Err(Stop::UnreadableStack) => return Stop::BeyondCopy,
                Err(stop) => {
                    return Stop::from_code(self.rest.handover.walk.ending(stop)).unwrap_or(stop);
                }
            }
        }
        Stop::Truncated
    }

    fn end(self, stop: Stop) -> RawSample {
        let seed = self.sample.sample.user_stack ^ stop as u64;
        let id = self
            .words
            .iter()
            .fold(seed, |id, &word| profiler_unwind::mix(id, word))
            | 1;
        let user = Some(Arc::new(RawStack {
            id,
            stop,
            words: self.words.into(),
        }));
        RawSample {
            user,
            ..self.sample
        }
    }
}

struct Copied<'a> {
    copy: &'a StackCopy,
    process: &'a Process,
    words: &'a mut Vec<u64>,
    expected: &'a mut Option<FileKey>,
    binaries: &'a mut Binaries,
    texts: &'a mut Vec<(u64, Vec<u8>)>,
    image: u64,
    /// Only a runtime's step may read the process as it is now.
    is_visiting: bool,
}

impl Memory for Copied<'_> {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.copy.read_bytes(address, out)
            || (self.is_visiting && read_memory(self.process.pid, address, out))
            || self.read_code(address, out).is_some()
    }
}

impl Copied<'_> {
    /// The instructions around a return address say where a fiber starts.
    fn read_code(&self, address: u64, out: &mut [u8]) -> Option<()> {
        let mapping = self.process.space.find(address)?;
        let file = self.binaries.opened(mapping.file()?)?;
        file.read_exact_at(out, mapping.file_offset(address).0).ok()
    }
}

impl walk::Process for Copied<'_> {
    fn code_at(&mut self, address: u64) -> Result<Code, Stop> {
        let anonymous = Code {
            word: CodeWord::anonymous(address),
            rule: Some(Rule::NO_ROW),
        };
        let mapping = self.process.space.find(address).ok_or(Stop::NotCode)?;
        let expected = self.expected.take();
        let Some(file) = mapping.file() else {
            return Ok(anonymous);
        };
        let binary = self
            .binaries
            .resolve(self.process, mapping, file, expected)
            .ok_or(Stop::Handover)?;
        if binary.id == BinaryId::NONE {
            return Ok(anonymous);
        }
        let offset = mapping.file_offset(address);
        Ok(Code {
            word: CodeWord::native(binary.id, offset),
            rule: self.binaries.rule(binary, offset),
        })
    }

    fn push(&mut self, word: u64) -> Result<(), Stop> {
        (self.words.len() < MAX_WORDS)
            .then(|| self.words.push(word))
            .ok_or(Stop::Truncated)
    }

    fn runtime(&self, binary: BinaryId) -> Option<&'static RuntimeInfo> {
        self.binaries.late_runtime(binary)
    }

    fn recall(&self, key: u64) -> Option<u64> {
        (key == walk::owner_key(self.image)).then_some(())?;
        self.binaries.late_owner(self.process).map(bytemuck::cast)
    }

    fn describe(&mut self, key: u64, address: u64, length: u64) {
        let text = InMemory::at(&*self, 0).bytes(address, length, MAX_TEXT_BYTES as u64);
        self.texts.extend(text.map(|text| (key, text)));
    }
}
