//! What a binary's frames lack, in the words that profiles and `doctor` share.

use std::ops::Range;

use profiler_unwind::frame::FileOffset;

use super::{Candidate, Runtime};
use crate::binary::golang::{self, Doubt};

/// Why the stacks that pass through a binary say less than the program's own backtrace would.
#[derive(Debug)]
pub(crate) struct Caveat {
    /// `None` if no frames are known to be missing.
    pub unread: Option<Unread>,
    pub why: String,
    /// The file offsets of the code that it concerns. With none, that is all of the binary.
    pub code: Vec<Range<u64>>,
}

/// A kind of frames that is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Unread {
    /// As in "Tcl frames".
    pub name: &'static str,
    /// Its generated code has a frame for each call, so a perf map or a jitdump makes up for them.
    pub is_mended_by_names: bool,
}

impl Unread {
    pub const fn interpreted(name: &'static str) -> Self {
        Self {
            name,
            is_mended_by_names: false,
        }
    }

    pub const fn compiled(name: &'static str) -> Self {
        Self {
            name,
            is_mended_by_names: true,
        }
    }
}

impl Caveat {
    pub(super) fn new(unread: Option<Unread>, why: String) -> Self {
        Self {
            unread,
            why,
            code: Vec::new(),
        }
    }

    /// Of a runtime whose step this kernel does not take.
    pub fn of_refusal(step: &'static str, why: &str) -> Self {
        let why = format!("the kernel has refused the code that reads them: {why}");
        Self::new(Some(Unread::interpreted(step)), why)
    }

    /// See [`Runtime::doubt`].
    pub fn of_runtime(runtime: &dyn Runtime) -> Option<Self> {
        let why = runtime.doubt()?;
        Some(Self::new(
            None,
            format!("{why}, so its frames may be wrong or missing"),
        ))
    }

    pub(super) fn of_go(binary: &Candidate) -> Option<Self> {
        Some(match golang::doubt(binary.file, &binary.elf)? {
            Doubt::Unchecked(why) => Self::new(
                None,
                format!("{why}, so its frames may be wrong or missing"),
            ),
            Doubt::NoTable(why) => Self::new(
                None,
                format!(
                    "{why}; its function table is not read, so names and lines need its symbols and DWARF"
                ),
            ),
            Doubt::NoInlinedCalls(why) => Self::new(
                Some(Unread::interpreted("inlined Go")),
                format!("{why}; the records of its inlined calls were not found"),
            ),
        })
    }

    pub fn concerns(&self, offset: FileOffset) -> bool {
        self.code.is_empty() || self.code.iter().any(|code| code.contains(&offset.0))
    }

    /// For a profile in which the binary is called `file`.
    pub fn note(&self, file: &str) -> String {
        let (file, why) = (file.escape_debug(), &self.why);
        match self.unread {
            Some(Unread { name, .. }) => format!("{name} frames are not read in {file}: {why}"),
            None => format!("{file} is not fully supported: {why}"),
        }
    }
}
