//! Where each version of CPython keeps its coroutines' frames and asyncio's tasks.
//!
//! Offsets are those of a build with the GIL. Without it, an object's header is longer and the
//! rest moves down by as much.

use std::fs::File;

use crate::binary::elf::Elf;
use crate::binary::source::Source;

#[derive(Clone, Copy)]
pub(super) struct Coroutines {
    /// `gi_frame_state` and `gi_iframe`. The three kinds of generator start alike.
    pub state: u64,
    pub frame: u64,
    /// In the frame: `localsplus`. Its stack's top is an index into those, unless it is a pointer.
    pub locals: u64,
    pub top_is_pointer: bool,
    /// Whether the state tells an `await` from a plain `yield`. Otherwise the next instruction does.
    pub marks_await: bool,
}

/// `TaskObj`, which is in no header. A `FutureObj` starts alike.
#[derive(Clone, Copy)]
pub(super) struct TaskFields {
    pub size: u64,
    pub state: u64,
    /// `task_coro`. `task_fut_waiter` is the word before it.
    pub coroutine: u64,
}

/// The circular lists of tasks, one for each thread and one for the threads that have ended.
#[derive(Clone, Copy)]
pub(super) struct Lists {
    pub node: u64,
    pub interpreter_head: u64,
    pub thread_head: u64,
    pub thread_running: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub coroutines: Coroutines,
    /// The `WeakSet` of tasks in `asyncio.tasks`.
    pub set: &'static str,
    /// `None` where the module `_asyncio` describes its tasks, and keeps them in lists.
    pub task: Option<TaskFields>,
}

const V3_11: Layout = Layout {
    coroutines: Coroutines {
        state: 75,
        frame: 80,
        locals: 72,
        top_is_pointer: false,
        marks_await: false,
    },
    set: "_all_tasks",
    task: Some(TaskFields {
        size: 176,
        state: 88,
        coroutine: 136,
    }),
};

const V3_12: Layout = Layout {
    coroutines: Coroutines {
        state: 67,
        frame: 72,
        ..V3_11.coroutines
    },
    set: "_scheduled_tasks",
    ..V3_11
};

const V3_13: Layout = Layout {
    coroutines: Coroutines {
        marks_await: true,
        ..V3_12.coroutines
    },
    task: Some(TaskFields {
        size: 144,
        state: 96,
        coroutine: 120,
    }),
    ..V3_12
};

const V3_14: Layout = Layout {
    coroutines: Coroutines {
        locals: 80,
        top_is_pointer: true,
        ..V3_13.coroutines
    },
    task: None,
    ..V3_13
};

pub(super) const ROWS: &[(u8, Layout)] = &[(11, V3_11), (12, V3_12), (13, V3_13), (14, V3_14)];

/// Reads `Py_AsyncioModuleDebugOffsets`, whose offsets count the object's header as it is.
pub(super) fn described(file: &File, longer_header: u64) -> Option<(TaskFields, Lists)> {
    let mut words = [0_u64; 13];
    let offset = Elf::parse(file)?.section(".AsyncioDebug")?.offset;
    file.fill(offset, bytemuck::cast_slice_mut(&mut words))?;
    let [
        size,
        _,
        _,
        is_task,
        _,
        coroutine,
        node,
        _,
        interpreter_head,
        ..,
    ] = words;
    let [.., thread_running, thread_head] = words;
    let task = TaskFields {
        size: size.checked_sub(longer_header)?,
        // `task_is_task` follows the state.
        state: is_task.checked_sub(longer_header + 4)?,
        coroutine: coroutine.checked_sub(longer_header)?,
    };
    let lists = Lists {
        node,
        interpreter_head,
        thread_head,
        thread_running,
    };
    Some((task, lists))
}
