//! Follows a task's coroutines. A suspended one has what it awaits on top of its stack.

use std::rc::Rc;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::python::layout::Frame;
use profiler_unwind::walk::MAX_FRAMES;

use super::heap::{Class, Heap, Kind};
use super::layout::Coroutines;

/// `stacktop` or `stackpointer`, in a frame.
const TOP: u64 = 64;
/// The low bits of a `_PyStackRef`.
const TAG: u64 = 3;
const EXECUTING: i8 = 0;
/// Suspended in an `await` or, where that is not marked, in any way.
const SUSPENDED: i8 = -1;
/// The least argument of the `RESUME` that follows an `await` or a `yield from`.
const RESUME_AFTER_DELEGATION: u8 = 2;
/// Python's own limit on recursion is far lower, unless a program has raised it.
const MAX_DEPTH: usize = 16 * MAX_FRAMES as usize;
const MAX_AWAITERS: usize = 64;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Link {
    Frame {
        address: u64,
        code: u64,
        /// The address of an instruction. Zero while it runs.
        position: u64,
        /// Which thread's copy of the bytecode that is in.
        copy: u32,
    },
    /// An awaitable of this type, whose frames are not Python's.
    Opaque(Rc<str>),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum State {
    New,
    Running,
    /// The loop has yet to come to it.
    Ready,
    Waiting(Class),
}

#[derive(PartialEq, Eq)]
pub(super) struct Trace {
    pub state: State,
    /// The innermost first. Of a running task, only the outermost.
    pub own: Vec<Link>,
    /// Those of the task that awaits it, of the one that awaits that, and so on.
    pub above: Vec<Link>,
    /// There are more above.
    pub is_cut: bool,
}

pub(super) struct Tracer<'a, M> {
    pub heap: &'a Heap<'a, M>,
    pub coroutines: Coroutines,
    pub frame: Frame,
}

impl<M: Memory> Tracer<'_, M> {
    /// `None` if the task has ended, or makes no sense.
    pub fn trace(&self, mut address: u64) -> Option<Trace> {
        let heap = self.heap;
        let task = heap.task(address)?;
        let (own, state) = self.links(task.coroutine)?;
        let state = match state {
            State::Ready if task.waits_for != 0 => {
                let class = heap.class(task.waits_for)?;
                let is_native = matches!(class.kind, Kind::Task | Kind::Future);
                match is_native && !heap.is_pending(task.waits_for) {
                    true => State::Ready,
                    false => State::Waiting(class),
                }
            }
            state => state,
        };
        let (mut above, mut awaiters) = (Vec::new(), 0);
        let mut is_cut = false;
        while let Some((parent, future)) = heap.awaiter(address) {
            is_cut = awaiters == MAX_AWAITERS || above.len() > MAX_FRAMES as usize;
            if is_cut {
                break;
            }
            let task = heap.task(parent).filter(|it| it.waits_for == future)?;
            let (links, state) = self.links(task.coroutine)?;
            (state == State::Ready).then(|| above.extend(links))?;
            (address, awaiters) = (parent, awaiters + 1);
        }
        Some(Trace {
            state,
            own,
            above,
            is_cut,
        })
    }

    /// [`State::Ready`] stands for any suspension here.
    fn links(&self, mut object: u64) -> Option<(Vec<Link>, State)> {
        let (heap, layout, mut links) = (self.heap, self.coroutines, Vec::new());
        let memory = heap.objects.memory;
        let frame_at = heap.at(0, layout.frame);
        let mut bytes = vec![0; (frame_at + layout.locals) as usize];
        let mut state = State::Ready;
        for _ in 0..MAX_DEPTH {
            // One read gives the type and the frame, unless a smaller object ends a mapping.
            let has_frame = memory.read_bytes(object, &mut bytes);
            let copied = bytes.as_slice();
            let class = match has_frame {
                true => heap.class_at(copied.read(heap.objects.object.ob_type.into())?)?,
                false => heap.class(object)?,
            };
            let next = match class.kind {
                Kind::Coroutine | Kind::Generator => {
                    let word = |at: u64| copied.read::<u64>(frame_at + at);
                    let status: i8 = copied.read(heap.at(0, layout.state))?;
                    let has_started = status >= SUSPENDED - i8::from(layout.marks_await);
                    state = match status {
                        _ if !has_frame => return None,
                        EXECUTING if links.is_empty() => State::Running,
                        EXECUTING.. => return None,
                        _ if !has_started && links.is_empty() => State::New,
                        // What was awaited has ended, and a new coroutine has its address.
                        _ if !has_started => return None,
                        _ => State::Ready,
                    };
                    let position = word(self.frame.position.into())?;
                    links.push(Link::Frame {
                        address: object.wrapping_add(frame_at),
                        code: word(self.frame.code.into())? & !TAG,
                        position: if status == EXECUTING { 0 } else { position },
                        copy: match self.frame.tlbc_index {
                            0 => 0,
                            at => copied.read(frame_at + u64::from(at))?,
                        },
                    });
                    let delegates = status == SUSPENDED
                        && (layout.marks_await
                            || class.kind == Kind::Coroutine
                            || memory.read::<u8>(position.wrapping_add(3))?
                                >= RESUME_AFTER_DELEGATION);
                    let top = match layout.top_is_pointer {
                        true => word(TOP)?,
                        false => (object.wrapping_add(frame_at + layout.locals))
                            .wrapping_add(8 * u64::from(word(TOP)? as u32)),
                    };
                    match delegates {
                        true => Some(memory.read::<u64>(top.wrapping_sub(8))? & !TAG),
                        false => None,
                    }
                }
                Kind::Driver => Some(heap.member(object, 16)?),
                Kind::FutureIterator => None,
                _ => {
                    links.push(Link::Opaque(class.name));
                    None
                }
            };
            let Some(next) = next else {
                links.reverse();
                return Some((links, state));
            };
            object = next;
        }
        None
    }
}
