//! Stands in for the kernel's programs and the pipeline, for one sample.

use std::fmt;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytemuck::Zeroable;
use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::memory::Memory;
use profiler_unwind::record::MAX_TEXT_BYTES;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{Code, MAX_STEPS, MAX_WORDS, Process, Thread, Walk};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::pipeline::raw::RawStack;
use crate::runtimes::{Runtime, Sources, Texts};

/// The binary that holds the runtime.
pub(super) const RUNTIME: BinaryId = BinaryId(1);

/// A stopped process, or what has been saved of one.
pub(super) trait Evidence {
    fn read(&self, address: u64, out: &mut [u8]) -> bool;

    fn code_at(&self, address: u64) -> Result<Code, Stop>;
}

/// What the kernel knows of a thread before the walk.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Start {
    /// [`TrapRegisters`](profiler_unwind::arch::TrapRegisters)
    pub registers: Vec<u64>,
    pub thread_pointer: u64,
    pub initial_sp: u64,
    pub executable: u64,
}

/// The interpreted part of a stack.
#[derive(Debug)]
pub struct Stack {
    /// From the root. `None` is a frame that has got no name.
    pub functions: Vec<Option<Function>>,
    /// Why the walk did not reach the root.
    pub flaw: Option<&'static str>,
    /// Whether a process's first sample would have other frames, and pass for complete.
    pub needs_hints: bool,
}

#[derive(Debug)]
pub struct Function {
    pub name: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.file {
            "" => write!(out, "{}", self.name),
            file => write!(out, "{} ({file}:{})", self.name, self.line),
        }
    }
}

struct Host<'a, E> {
    evidence: &'a E,
    info: &'static RuntimeInfo,
    words: Vec<u64>,
    texts: FxHashMap<u64, Vec<u8>>,
    hints: FxHashMap<u64, u64>,
}

impl<E: Evidence> Memory for Host<'_, E> {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.evidence.read(address, out)
    }
}

impl<E> Texts for Host<'_, E> {
    fn text(&self, key: u64) -> Option<&[u8]> {
        self.texts.get(&key).map(Vec::as_slice)
    }
}

impl<E: Evidence> Process for Host<'_, E> {
    fn code_at(&mut self, address: u64) -> Result<Code, Stop> {
        self.evidence.code_at(address)
    }

    fn push(&mut self, word: u64) -> Result<(), Stop> {
        let has_room = self.words.len() < MAX_WORDS;
        has_room
            .then(|| self.words.push(word))
            .ok_or(Stop::Truncated)
    }

    fn runtime(&self, binary: BinaryId) -> Option<&'static RuntimeInfo> {
        (binary == RUNTIME).then_some(self.info)
    }

    fn describe(&mut self, key: u64, address: u64, length: u64) {
        if length <= MAX_TEXT_BYTES as u64 {
            let mut bytes = vec![0; length as usize];
            if self.read_bytes(address, &mut bytes) {
                self.texts.entry(key).or_insert(bytes);
            }
        }
    }

    fn recall(&self, key: u64) -> Option<u64> {
        self.hints.get(&key).copied()
    }

    fn remember(&mut self, key: u64, value: u64) {
        self.hints.insert(key, value);
    }
}

/// The stack is walked twice, so that it has the hints of any sample but a process's first.
pub(super) fn run(
    evidence: &impl Evidence,
    runtime: &Arc<dyn Runtime>,
    start: &Start,
    pid: u32,
) -> Result<Stack> {
    let registers = bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&start.registers));
    let registers =
        registers.map_err(|_| anyhow!("the capture has the wrong number of registers"))?;
    let mut host = Host {
        evidence,
        info: Box::leak(Box::new(runtime.info())),
        words: Vec::new(),
        texts: FxHashMap::default(),
        hints: FxHashMap::default(),
    };
    let mut walk = Walk::zeroed();
    walk.thread = Thread {
        image: 1,
        pointer: start.thread_pointer,
        initial_sp: start.initial_sp,
        executable: start.executable,
        id: 1,
    };
    let [first, (stop, words)] = [(); 2].map(|()| {
        host.words.clear();
        walk.cursor.start(&registers);
        walk.restart();
        let stop = (0..MAX_STEPS).find_map(|_| walk.step(&mut host).err());
        let stop = Stop::from_code(walk.ending(stop.unwrap_or(Stop::Truncated)));
        (stop.unwrap_or(Stop::Truncated), host.words.clone())
    });

    let stack = RawStack {
        id: 1,
        stop,
        words: words.as_slice().into(),
    };
    let sources = Sources {
        time: 0,
        known_until: 0,
        memory: &host,
        texts: &host,
    };
    let (mut instance, mut functions) = (runtime.clone().attach(pid), Vec::new());
    for frame in stack.frames(Some(&**runtime)) {
        match (frame, instance.name(frame, &sources)) {
            (_, Some(named)) => functions.extend(named.iter().map(|frame| {
                let located = frame.statement.as_ref().map(|at| at.locate(frame));
                let frame = located.as_ref().unwrap_or(frame);
                Some(Function {
                    name: frame.function.clone(),
                    file: frame.file.clone(),
                    line: frame.line,
                })
            })),
            (Frame::Script(_), None) => functions.push(None),
            _ => {}
        }
    }
    functions.reverse();
    Ok(Stack {
        functions,
        flaw: (stop != Stop::Root).then(|| stop.reason()),
        needs_hints: first.0 == Stop::Root && first.1 != words,
    })
}
