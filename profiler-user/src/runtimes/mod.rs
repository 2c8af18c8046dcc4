//! Language runtimes: recognising one in a binary, and naming the frames that its step pushes.

mod candidate;
mod caveat;
mod machine;
mod php;
mod published;
mod python;
mod scripts;
pub(crate) mod source_maps;
mod symbols;
pub(crate) mod unread;
mod v8;

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{BinaryId, Frame, ScriptWords};
use profiler_unwind::runtime::RuntimeInfo;

pub(crate) use self::candidate::Candidate;
pub(crate) use self::caveat::{Caveat, Unread};
pub(crate) use self::scripts::{Interpreter, Scripts, Sources};
use crate::tables::Mark;

/// `None` if the binary is not this runtime. An error says which one it is and why it is not
/// supported; such a binary gets native frames only.
pub(crate) type Detection = Option<Result<Arc<dyn Runtime>, String>>;

type Detector = fn(&Candidate) -> Detection;

/// Each with the frames that go unread if it answers with an error.
const DETECTORS: &[(Detector, Unread)] = &[
    (published::detect, Unread::interpreted("published")),
    (php::detect, Unread::interpreted("PHP")),
    (python::detect, Unread::interpreted("Python")),
    (v8::detect, Unread::compiled("JavaScript")),
];

/// `None` for a binary that holds no runtime, and whose native frames are all that there is.
pub(crate) fn detect(candidate: &Candidate) -> Option<Result<Arc<dyn Runtime>, Caveat>> {
    let known = DETECTORS.iter().find_map(|&(detect, unread)| {
        Some(detect(candidate)?.map_err(|why| Caveat::new(Some(unread), why)))
    });
    known.or_else(|| (Caveat::of_go(candidate).or_else(|| unread::detect(candidate))).map(Err))
}

/// One binary's runtime.
pub(crate) trait Runtime: Send + Sync {
    /// Its name and version, for people.
    fn description(&self) -> String;

    fn language(&self) -> Language;

    /// What the kernel's step needs.
    fn info(&self) -> RuntimeInfo;

    /// The code at which the step is to be called.
    fn marks(&self) -> Vec<Mark>;

    fn reader(&self) -> Box<dyn Reader>;

    /// Whether a native function of this binary only passes calls on. Such frames, and those with
    /// no name, are hidden by default when they lead to an interpreted frame.
    fn is_dispatch(&self, _function: &str) -> bool {
        false
    }

    /// Moves this binary's script frames to their places, if the step could not tell those.
    /// `frames` are leaf first, and `is_whole` if they reach the root.
    fn arrange(&self, _frames: &[Frame], _binary: BinaryId, _is_whole: bool) -> Option<Vec<Frame>> {
        None
    }

    /// A better name for a running process's service than the interpreter's.
    fn service_name(&self, _pid: u32) -> Option<String> {
        None
    }
}

/// Names one runtime's frames, on the sampling thread. It has to be quick, and to bound its caches.
pub(crate) trait Reader {
    /// The frame's functions, innermost first. With none, the frame is left out.
    /// `None` if they cannot be told for certain; the next such sample asks again.
    fn read(&mut self, frame: ScriptWords, sources: &Sources) -> Option<Vec<ScriptFrame>>;
}

/// A place in a function of the interpreted program. Unknown numbers are 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScriptFrame {
    pub function: Arc<str>,
    pub file: Arc<str>,
    pub line: u32,
    pub start_line: u32,
    /// If the rest is that of compiled code, which a source map may lead back from.
    pub position: Option<source_maps::Position>,
}
