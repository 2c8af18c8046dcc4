//! The runtime that one binary holds.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::RuntimeInfo;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tasks::TaskReader;
use super::{Candidate, Instance, Unread};
use crate::binary::tables::Mark;

pub(crate) trait Runtime: Send + Sync {
    /// Its name and version, for people.
    fn description(&self) -> String;

    /// Why its frames may be wrong or missing, if it is read by a layout that has not been run:
    /// "it is Name 1.2, which is untested". It becomes a note of the profile.
    fn doubt(&self) -> Option<String> {
        None
    }

    /// That of frames which get no name.
    fn language(&self) -> Language;

    /// What the kernel's step needs.
    fn info(&self) -> RuntimeInfo;

    /// The code at which the step is to be called.
    fn marks(&self) -> Vec<Mark>;

    /// Called when a process is first sampled in it, on the sampling thread. The process may have
    /// ended by then. Neither this nor the instance may block.
    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance>;

    /// A reader for one process, if this runtime has tasks that can be read. This must be quick.
    fn tasks(&self) -> Option<Box<dyn TaskReader>> {
        None
    }

    /// Whether its step reads only the stack and what lasts as long as the code, so that the agent
    /// may take it over a copy of the stack.
    fn can_walk_late(&self) -> bool {
        false
    }

    /// The name of the native function at a file offset, if the runtime's own tables have one. It is
    /// asked where the binary's symbols have none.
    fn function_at(&self, _offset: u64) -> Option<&str> {
        None
    }

    /// Whether a native function of this binary only passes calls on. Such frames, and those with
    /// no name, are hidden by default when they lead to an interpreted frame.
    fn is_dispatch(&self, _function: &str) -> bool {
        false
    }

    /// What one of the runtime's own threads is for, from its name or that of one of its outermost
    /// functions. It becomes the root of the stacks that have no frame of the program.
    fn job(&self, _name: &str) -> Option<&'static str> {
        None
    }

    /// Moves this binary's script frames to their places, if the step could not tell those.
    /// `frames` are leaf first, and `is_whole` if they reach the root.
    fn arrange(&self, frames: Vec<Frame>, _binary: BinaryId, _is_whole: bool) -> Vec<Frame> {
        frames
    }
}

/// The [doubt](Runtime::doubt) of a version that has run on x86-64 alone, unless it `has_run`.
pub(super) fn doubt_on_arm64(runtime: &dyn Runtime, has_run: bool) -> Option<String> {
    let is_untested = cfg!(target_arch = "aarch64") && !has_run;
    is_untested.then(|| {
        format!(
            "it is {}, which is untested on arm64",
            runtime.description()
        )
    })
}

/// How a runtime is found in a binary. An error says which one it is and why it is not supported;
/// such a binary gets native frames only.
pub(super) trait Recognised: Runtime + Sized + 'static {
    /// The frames that go unread after an error.
    const UNREAD: Unread;
    /// If it is often linked into a larger program: the functions of which one is on the stack
    /// whenever a script runs. After an error, the rest of that program lacks no frames.
    const ENTRIES: &'static [&'static str] = &[];
    /// The starts of the names of its libraries, if it can list its frames without the native stack
    /// or walks generated code.
    const LIBRARIES: &'static [&'static str] = &[];
    /// Libraries that load it as a program starts, each with the path to it or to a library that it
    /// always uses, from their folder or one above.
    const LAUNCHERS: &'static [(&'static str, &'static str)] = &[];

    /// All that is read from the binary. A capture keeps this in the binary's place, so the rows of
    /// offsets for each version belong in [`Self::new`], where a replay checks them.
    type Facts: Serialize + DeserializeOwned;

    /// `None` if the binary is not this runtime. Most are not, so that answer has to be quick.
    fn examine(binary: &Candidate) -> Option<Result<Self::Facts, String>>;

    fn new(facts: Self::Facts) -> Result<Self, String>;

    /// The name of its step, if the binary is a program that is about to load it from some unknown
    /// place. The verifier takes longer than a runtime takes to start.
    fn foretold_by(_binary: &Candidate) -> Option<&'static str> {
        None
    }
}

/// Some runtime's [`Recognised::Facts`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedFacts {
    pub(super) name: String,
    facts: serde_json::Value,
}

type Found<T = Arc<dyn Runtime>> = Result<T, String>;

/// A [`Recognised`] type, as a value for the list.
pub(super) struct InBinary {
    pub unread: Unread,
    pub entries: &'static [&'static str],
    pub libraries: &'static [&'static str],
    pub launchers: &'static [(&'static str, &'static str)],
    pub detect: fn(&Candidate) -> Option<Found>,
    pub foretold_by: fn(&Candidate) -> Option<&'static str>,
    pub save: fn(&Candidate) -> Option<Found<SavedFacts>>,
    pub restore: fn(&SavedFacts) -> Found,
}

impl InBinary {
    pub const fn of<R: Recognised>() -> Self {
        Self {
            unread: R::UNREAD,
            entries: R::ENTRIES,
            libraries: R::LIBRARIES,
            launchers: R::LAUNCHERS,
            detect: |binary| Some(R::examine(binary)?.and_then(shared::<R>)),
            foretold_by: R::foretold_by,
            save: |binary| {
                Some(R::examine(binary)?.and_then(|facts| {
                    Ok(SavedFacts {
                        name: R::UNREAD.name.into(),
                        facts: serde_json::to_value(facts).map_err(|error| error.to_string())?,
                    })
                }))
            },
            restore: |saved| {
                shared::<R>(R::Facts::deserialize(&saved.facts).map_err(|error| error.to_string())?)
            },
        }
    }
}

fn shared<R: Recognised>(facts: R::Facts) -> Found {
    Ok(Arc::new(R::new(facts)?))
}
