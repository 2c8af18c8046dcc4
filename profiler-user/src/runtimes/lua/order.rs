//! Deals a state's calls out among its loops.
//!
//! The step pushes all of them at the first loop that it meets. A loop runs one group of calls, of
//! which the outermost is `FRESH`. Leaf first:
//!
//! ```text
//! pushed   [loop] less sort rank main   luaV_execute auxsort   [loop] luaV_execute
//! dealt           less                  luaV_execute auxsort   sort rank main   luaV_execute
//! ```
//!
//! Groups and loops are matched from the root, since the innermost group is there before its loop
//! and gone before it. Only a coroutine may have groups at its root that have no loop: a yield has
//! dropped the native frames of those.

use std::ops::Range;

use profiler_unwind::frame::{BinaryId, Frame, ScriptWords};
use profiler_unwind::runtime::lua::{STATES, flag};

use crate::runtimes::dealing::lies_in;

/// Places count the frames that are not this binary's script frames.
#[derive(Default)]
struct Thread {
    start: usize,
    calls: Vec<ScriptWords>,
    loops: Vec<usize>,
    is_coroutine: bool,
}

/// Drops the innermost call if it has run no instruction: the sample is its caller's. Lua 5.2 marks
/// such a call as `FRESH` for a while, though it gets no loop, and a tail call frees upvalues then.
pub(super) fn drop_unstarted(frames: &mut Vec<Frame>, binary: BinaryId) {
    let innermost = frames.iter().enumerate().find_map(|(at, frame)| {
        let small = frame.script().filter(|words| words.binary == binary)?.small;
        (small & (flag::CHAIN | flag::LOOP) == 0).then_some((at, small))
    });
    if let Some((at, small)) = innermost
        && small & flag::C == 0
        && small >> flag::BITS == 0
    {
        frames.remove(at);
    }
}

/// `resume` holds the file offsets of `lua_resume`.
pub(super) fn arrange(
    frames: &[Frame],
    binary: BinaryId,
    is_whole: bool,
    resume: &Range<u64>,
) -> Vec<Frame> {
    let (mut others, mut threads) = (Vec::new(), Vec::<Thread>::new());
    // Which of `threads` has each of the step's numbers, and whose marker came last.
    let (mut numbered, mut current) = ([0; STATES], 0);
    for &frame in frames {
        let Some(words) = frame.script().filter(|words| words.binary == binary) else {
            if let Some(thread) = threads.get_mut(current) {
                thread.is_coroutine |= lies_in(&frame, binary, resume);
            }
            others.push(frame);
            continue;
        };
        let number = (words.small >> flag::BITS) as usize % STATES;
        if words.small & flag::CHAIN != 0 {
            numbered[number] = threads.len();
            threads.push(Thread {
                start: others.len(),
                ..Thread::default()
            });
        }
        let is_marker = words.small & (flag::CHAIN | flag::LOOP) != 0;
        if is_marker {
            current = numbered[number];
        }
        match threads.get_mut(current) {
            Some(thread) if words.small & flag::LOOP != 0 => thread.loops.push(others.len()),
            Some(thread) if !is_marker => thread.calls.push(words),
            _ => {}
        }
    }

    let mut placed = Vec::new();
    for (index, thread) in threads.iter().enumerate() {
        thread.deal(index == 0, is_whole, &mut placed);
    }
    placed.sort_by_key(|&(place, _)| place);
    let (mut placed, mut all) = (placed.into_iter().peekable(), Vec::new());
    for place in 0..=others.len() {
        while let Some((_, words)) = placed.next_if(|it| it.0 == place) {
            all.push(Frame::Script(words));
        }
        all.extend(others.get(place));
    }
    all
}

impl Thread {
    fn deal(&self, is_innermost: bool, is_whole: bool, placed: &mut Vec<(usize, ScriptWords)>) {
        let groups = Vec::from_iter(self.calls.split_inclusive(|it| it.small & flag::FRESH != 0));
        let surplus = groups.len() as isize - self.loops.len() as isize;
        // How many groups lie inside the innermost loop's. Below zero, that loop is about to end.
        let ahead = match is_whole {
            true if !self.is_coroutine => surplus,
            true => surplus.min(self.guess_ahead(is_innermost)),
            false => self.guess_ahead(is_innermost),
        };
        for (index, group) in (0..).zip(groups) {
            let place = match (usize::try_from(index - ahead), self.loops.last()) {
                (Ok(index), Some(last)) => *self.loops.get(index).unwrap_or(last),
                (Err(_), Some(_)) if is_innermost => 0,
                _ => self.start,
            };
            placed.extend(group.iter().map(|&words| (place, words)));
        }
    }

    /// What the innermost call says of that by itself.
    fn guess_ahead(&self, is_innermost: bool) -> isize {
        let is_in_loop = self.loops.first() == Some(&0);
        match self.calls.first().filter(|_| is_innermost) {
            Some(call) if is_in_loop => -isize::from(call.small & flag::C != 0),
            Some(call) => (call.small & flag::FRESH != 0 && call.small >> flag::BITS == 0).into(),
            None => 0,
        }
    }
}
