//! Tells from a thread's stack whether it runs a task: one of its frames is a task's coroutine.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::runtimes::NamedFrame;
use crate::runtimes::tasks::{Beyond, Chain, OnThread, Starts, TaskStack};

const MAX_FUNCTIONS: usize = 4096;

/// A function's name, file and first line.
type Key = (Arc<str>, Arc<str>, u32);

fn key(frame: &NamedFrame) -> Key {
    (frame.function.clone(), frame.file.clone(), frame.start_line)
}

/// The functions that have been seen as the outermost coroutine of a task.
#[derive(Clone, Default)]
pub(super) struct Roots(FxHashMap<Key, Beyond>);

impl Roots {
    /// Returns whether that was news.
    pub fn learn(&mut self, root: &NamedFrame, awaiters: Chain) -> bool {
        if let Some(known) = self.0.get_mut(&key(root)) {
            return known.agree_with(&awaiters);
        } else if self.0.len() >= MAX_FUNCTIONS {
            self.0.clear();
        }
        self.0.insert(key(root), Beyond(awaiters.into()));
        true
    }
}

impl Starts for Roots {
    fn find(&self, stack: &OnThread) -> Option<TaskStack> {
        let names = stack.names?;
        let mut frames = stack.frames.iter().enumerate().rev();
        frames.find_map(|(index, frame)| {
            let function = names.get(&frame.script()?)?.as_ref()?.last()?;
            Some(TaskStack {
                kept: index + 1,
                outer: self.0.get(&key(function))?.0.clone(),
            })
        })
    }
}
