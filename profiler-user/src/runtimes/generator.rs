//! A process that generates code, and its samples in that code.

use std::rc::Rc;

use profiler_unwind::frame::{self, Frame};
use profiler_unwind::record::Sample;

use super::Unread;
use super::logs::Target;
use super::writer::Writer;
use crate::process::{Process, procfs};

/// What the runtimes of generated code are attached to.
pub(crate) struct Generator {
    pub pid: u32,
    /// `None` if it had ended before it could be read.
    pub(super) target: Option<Rc<Target>>,
    pub(super) writer: Writer,
}

impl Generator {
    /// Returns its mappings too. `seen` is a monotonic time at which the process ran.
    pub fn open(pid: u32, seen: u64) -> (Self, Process) {
        let mapped = procfs::read(pid);
        let target = Target::open(pid, seen).map(Rc::new);
        let mapped = mapped.ok().filter(|_| target.is_some()).unwrap_or_default();
        let writer = (mapped.space.iter())
            .find_map(|mapping| Writer::of_file(&mapping.file()?.path))
            .unwrap_or(Writer::Unknown);
        (
            Self {
                pid,
                target,
                writer,
            },
            mapped,
        )
    }

    pub fn is_alive(&self) -> bool {
        self.target.as_deref().is_some_and(Target::is_alive)
    }

    /// The frames that a stack in its code lacks.
    pub fn unread(&self) -> Option<Unread> {
        self.writer.unread()
    }

    /// What a profile with its code has to say.
    pub fn remark(&self) -> Option<&'static str> {
        self.writer.remark()
    }

    /// What to do about frames that have no name.
    pub fn remedy(&self, has_log: bool) -> &'static str {
        match self.writer {
            _ if self.target.is_none() => "it ended before it could be read",
            writer if has_log && !matches!(writer, Writer::Jvm | Writer::Dotnet) => {
                "its perf map or jitdump does not list them, or not yet"
            }
            writer => writer.advice(),
        }
    }
}

/// A sample whose stack has generated code.
pub(crate) struct JitSample {
    pub pid: u32,
    pub image: u64,
    pub time: u64,
    /// Sorted, and each once.
    pub addresses: Vec<u64>,
}

/// The address of a frame in generated code. A gap looks like one, and has none.
pub(crate) fn generated_address(frame: Frame) -> Option<u64> {
    match frame {
        Frame::Anonymous { address } if frame != Frame::GAP => Some(address),
        _ => None,
    }
}

impl JitSample {
    pub fn of(sample: &Sample, words: &[u64]) -> Option<Self> {
        let mut addresses: Vec<_> = frame::decode(words).filter_map(generated_address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        (!addresses.is_empty()).then_some(Self {
            pid: sample.pid,
            image: sample.image,
            time: sample.time,
            addresses,
        })
    }
}
