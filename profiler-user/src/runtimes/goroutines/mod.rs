//! Goroutines that have no thread.
//!
//! `runtime.allgs` lists every `g`, and a parked one has saved its stack pointer and its place.
//! From there the function table gives the size of each frame, as it does for Go's own tracebacks.
//! The `g` is read before and after its stack, and if anything differs the stack is dropped.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod goroutine;
mod program;
mod starts;

use std::rc::Rc;
use std::sync::Arc;

use profiler_unwind::frame::BinaryId;
use profiler_unwind::memory::Memory;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::MAX_STEPS;

use self::goroutine::{Goroutine, Status};
pub(crate) use self::program::Program;
use self::starts::Creators;
use super::tasks::{Census, Chain, Parked, Subject, TaskReader, Wait, draw};
use crate::process::Remote;

/// At 2 KiB of stack each, these would take a terabyte.
const MAX_GOROUTINES: u64 = 1 << 29;
/// A stack is read in pieces of this size. Most have less.
const PIECE_BYTES: u64 = 8 << 10;
const MAIN_GOROUTINE: u64 = 1;

/// The start of a wait reason, a part of the name of a function on the stack, and the kind of wait.
/// The first row that fits is taken.
const KINDS: &[(&str, &str, &str)] = &[
    ("sync.Mutex", "", "lock"),
    ("sync.RWMutex", "", "lock"),
    ("sync.Cond", "", "condition"),
    ("sync.WaitGroup", "", "task"),
    ("semacquire", "sync.(*WaitGroup)", "task"),
    ("semacquire", "", "lock"),
    ("chan ", "", "channel"),
    ("select", "", "channel"),
    ("coroutine", "", "task"),
    ("sleep", "", "timer"),
    ("IO wait", "net.(*netFD)", "socket"),
    ("IO wait", "os.(*File)", "stream"),
];

pub(crate) struct Reader {
    program: Rc<Program>,
    creators: Creators,
    has_news: bool,
}

impl TaskReader for Reader {
    fn read(&mut self, subject: &Subject, census: &mut Census) {
        self.read_from(&Remote(subject.pid), subject, census);
        if std::mem::take(&mut self.has_news) {
            census.starts = Some(Arc::new(self.creators.clone()));
        }
    }
}

impl Reader {
    pub fn new(program: Rc<Program>) -> Self {
        Self {
            creators: Creators::new(program.landmarks.clone()),
            has_news: true,
            program,
        }
    }

    fn read_from(
        &mut self,
        memory: &impl Memory,
        subject: &Subject,
        census: &mut Census,
    ) -> Option<()> {
        let program = &*self.program;
        let bias = subject.base.wrapping_add(program.landmarks.to_offset);
        // The list only grows, and the runtime publishes a new array before its length.
        let count: u64 = memory.read(program.list.allglen.wrapping_add(bias))?;
        let array: u64 = memory.read(program.list.allgptr.wrapping_add(bias))?;
        let (drawn, weight) = draw((count <= MAX_GOROUTINES).then_some(count)?, subject.limit);
        let mut stack = Stack::default();
        for index in drawn {
            let address = memory.read(array.wrapping_add(8 * index));
            let read = || program.fields.read(memory, address?);
            let Some(g) = read() else {
                census.moved += 1;
                continue;
            };
            let entry = g.entry.wrapping_sub(bias);
            if g.status == Status::Unused || program.landmarks.is_system(entry) {
                continue;
            }
            let creator = (g.id != MAIN_GOROUTINE)
                .then(|| program.step(g.created_at.wrapping_sub(bias).wrapping_sub(1)))
                .flatten();
            let add_creator = |chain: &mut Chain| {
                (creator.iter()).try_for_each(|step| chain.push(&step.as_creator))
            };
            if let Some(entry) = program.step(entry) {
                let mut beyond = Chain::default();
                let _ = add_creator(&mut beyond);
                self.has_news |= self.creators.learn(&entry.function, beyond);
            }
            if g.status == Status::OnThread {
                continue;
            }
            let mut chain = Chain::default();
            let walked = stack.walk(memory, program, &g, bias, &mut chain);
            let request = subject.request(memory, |it| it.start_at_goroutine(address.unwrap_or(0)));
            if read() != Some(g) {
                census.moved += 1;
                continue;
            }
            if let Err(stop) = walked.and_then(|()| add_creator(&mut chain)) {
                chain.end(stop);
            }
            census.parked.push(Parked {
                wait: wait(program, &g, &chain),
                chain,
                request,
                weight,
            });
        }
        Some(())
    }
}

fn wait(program: &Program, g: &Goroutine, chain: &Chain) -> Option<Wait> {
    let reason = program.reasons.get(g.reason as usize);
    let reason = reason.cloned().unwrap_or_default();
    let has = |part| chain.functions().any(|it| it.function.contains(part));
    let row = (KINDS.iter()).find(|(start, part, _)| reason.starts_with(start) && has(*part));
    (g.status == Status::Waiting && &*reason != "preempted").then(|| Wait {
        kind: row.map_or("unknown", |row| row.2),
        reason,
    })
}

/// A goroutine's registers at one of its frames.
struct Frame {
    sp: u64,
    /// The return address, on an architecture that has a register for it, if that is known.
    #[cfg_attr(target_arch = "x86_64", allow(dead_code))]
    link: Option<u64>,
}

/// The piece of a goroutine's stack that was read last.
#[derive(Default)]
struct Stack {
    start: u64,
    bytes: Vec<u8>,
}

impl Stack {
    fn walk(
        &mut self,
        memory: &impl Memory,
        program: &Program,
        g: &Goroutine,
        bias: u64,
        chain: &mut Chain,
    ) -> Result<(), Stop> {
        self.bytes.clear();
        let (sp, link, mut pc) = (g.sp, Some(g.link), g.pc);
        let mut frame = Frame { sp, link };
        // Any other address follows a call, and may belong to the next line.
        let mut is_exact = pc == g.entry;
        for depth in 0..MAX_STEPS {
            let address = pc.wrapping_sub(bias).wrapping_sub((!is_exact).into());
            let step = program.step(address).ok_or(Stop::NotCode)?;
            if step.is_root {
                return Ok(());
            } else if !step.is_wrapper || depth == 0 {
                chain.push(&step.place)?;
            }
            let caller = arch::leave(&mut frame, &step, |at| self.word(memory, at, g.stack_end));
            (pc, is_exact) = (caller.ok_or(Stop::UnreadableStack)?, step.is_injected);
        }
        Err(Stop::Truncated)
    }

    fn word(&mut self, memory: &impl Memory, address: u64, end: u64) -> Option<u64> {
        if let Some(word) = self.bytes.as_slice().read(address.wrapping_sub(self.start)) {
            return Some(word);
        }
        let size = end.checked_sub(address)?.min(PIECE_BYTES);
        self.start = address;
        self.bytes.resize(size as usize, 0);
        memory.read_bytes(address, &mut self.bytes).then_some(())?;
        self.bytes.as_slice().read(0)
    }
}

/// Reads any bytes as a Go program, and then as the memory of a process that runs it.
pub(super) fn fuzz(bytes: &[u8]) {
    if let Ok(program) = Program::read(bytes.to_vec(), BinaryId::NONE) {
        Reader::new(program.into()).read_from(&bytes, &Subject::example(), &mut Census::default());
    }
}
