//! Follows the VM's code, to tell for each instruction where the innermost Lua frame is.
//!
//! The base is in `x19`, which callees keep. It is elsewhere while a frame is made or left, and after
//! a call that may have moved the stack. The VM's one unwind rule is also false in its prologues,
//! its epilogue and its small helpers.

use profiler_unwind::runtime::luajit::{C_FRAME_BYTES, mark};

use super::super::stretches;
use super::{BASE, COROUTINE, GLOBALS, PC, load, store};
use crate::binary::aarch64::{BYTES, FP, Instruction, LINK, Op, SP};

/// `lua_State.base` and `lua_State.top`
const BASE_AT: i32 = 32;
const TOP_AT: i32 = 40;
const FRAME: i64 = C_FRAME_BYTES as i64;
/// The exit handler saves every register.
const EXIT_FRAME: i64 = 512;
/// The instructions from a call to the load of the base.
const MAX_RUN: usize = 8;
/// The register that has the last base while the next is worked out.
const PREVIOUS: u8 = 17;

/// How much of a C frame there is.
const NO_FRAME: u8 = mark::OUTSIDE;
const ROOM: u8 = mark::OUTSIDE + 1;
const RECORD: u8 = mark::OUTSIDE + 2;
const WHOLE: u8 = mark::OUTSIDE + (C_FRAME_BYTES / 8) as u8;

/// How things stand before an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    /// One of [`mark`].
    place: u8,
    /// Whether the coroutine has the base too, and whether [`PREVIOUS`] has.
    is_saved: bool,
    has_copy: bool,
}

fn state(place: u8) -> State {
    State {
        place,
        is_saved: false,
        has_copy: false,
    }
}

fn adds(step: &Instruction, to: u8, from: u8) -> Option<i64> {
    match step.op {
        Op::Add { amount, .. } if step.op == (Op::Add { to, from, amount }) => Some(amount),
        _ => None,
    }
}

fn stores_link(step: &Instruction) -> bool {
    store(step, PC, BASE) == Some(-8)
}

fn target(step: &Instruction) -> Option<usize> {
    match step.op {
        Op::Jump(target) | Op::Branch(target) => usize::try_from(target / BYTES).ok(),
        _ => None,
    }
}

/// For code that nothing in the VM jumps to. The helpers come after the handler of trace exits.
fn entry(code: &[Instruction], is_late: bool) -> State {
    let mut opening = code.iter().filter(|step| step.op != Op::Hint).take(2);
    let Some(first) = opening.next() else {
        return state(mark::BETWEEN);
    };
    let moves_stack = |step: &Instruction| step.writes(SP) || step.writes(FP);
    state(match adds(first, SP, SP) {
        Some(amount) if amount == -EXIT_FRAME => mark::EXIT,
        Some(_) => NO_FRAME,
        // An error has been thrown without the system's unwinder.
        None if moves_stack(first) && !is_late => mark::BETWEEN,
        None if load(first, PC, GLOBALS).is_some() => mark::BETWEEN,
        None if load(first, COROUTINE, SP).is_some() && is_late => mark::FETCHING,
        None if is_late => NO_FRAME,
        None => mark::RUNNING,
    })
}

impl State {
    /// Gives the first instruction its mark, and moves past it.
    fn pass(&mut self, code: &[Instruction], is_late: bool) -> u8 {
        let step = &code[0];
        let has_base = self.place == mark::RUNNING || self.place == mark::FETCHING;
        let mark = match self.place {
            _ if has_base
                && step
                    .load()
                    .is_some_and(|it| (it.base, it.moves) == (PC, Some(4))) =>
            {
                mark::FETCHING
            }
            _ if has_base && step.is_call() && self.is_saved => mark::SAVED,
            _ if has_base && step.is_call() => mark::KEPT,
            WHOLE if step.is_call() && is_late => mark::CALLBACK,
            place => place,
        };
        // A call after which the base is read again may have moved the stack.
        let reads_base = |step: &Instruction| load(step, BASE, COROUTINE) == Some(BASE_AT);
        if mark == mark::SAVED
            && code[1..]
                .iter()
                .take_while(|it| it.is_plain())
                .any(reads_base)
        {
            self.place = mark::SAVED;
        } else if mark == mark::CALLBACK {
            self.place = mark::CALLBACK;
        }
        if !self.follow_stack(step) {
            self.follow_base(step);
        }
        mark
    }

    /// Tells whether the instruction makes or leaves a frame.
    fn follow_stack(&mut self, step: &Instruction) -> bool {
        self.place = match (self.place, adds(step, SP, SP)) {
            (mark::EXIT, _) if matches!(step.op, Op::Jump(_)) => mark::FETCHING,
            (mark::EXIT, _) => mark::EXIT,
            (NO_FRAME, Some(amount)) if amount == -FRAME => ROOM,
            (NO_FRAME, _) => NO_FRAME,
            (ROOM, Some(FRAME)) => NO_FRAME,
            (ROOM, _) if store(step, LINK, SP).is_some() => RECORD,
            (ROOM, _) => ROOM,
            (RECORD, _) if step.writes(FP) => WHOLE,
            (_, Some(_)) => mark::SHIFTED,
            _ if load(step, LINK, SP).is_some() => ROOM,
            _ if load(step, BASE, SP).is_some() => WHOLE,
            _ => return false,
        };
        true
    }

    fn follow_base(&mut self, step: &Instruction) {
        let reads_frame = step.load().is_some_and(|it| it.base == BASE);
        match self.place {
            WHOLE | mark::CALLBACK if reads_frame => *self = state(mark::RUNNING),
            WHOLE | mark::CALLBACK => {}
            // The way back from an FFI callback.
            _ if load(step, PC, GLOBALS).is_some() => self.place = mark::BETWEEN,
            mark::BETWEEN if store(step, BASE, COROUTINE).is_some() => self.place = mark::CALLBACK,
            _ if store(step, BASE, COROUTINE) == Some(BASE_AT) => self.is_saved = true,
            _ if stores_link(step) => *self = state(mark::RUNNING),
            _ if step.writes(BASE) => *self = state(self.place_of_new_base(step)),
            // `pcall` returns, and the pc is already its own link.
            _ if load(step, PC, PREVIOUS).is_some() => self.place = mark::PREVIOUS,
            mark::FETCHING if step.writes(PC) => self.place = mark::RUNNING,
            mark::PREVIOUS if step.writes(PREVIOUS) => self.place = mark::BETWEEN,
            _ if step.writes(PREVIOUS) => self.has_copy = adds(step, PREVIOUS, BASE) == Some(0),
            _ => {}
        }
    }

    fn place_of_new_base(self, step: &Instruction) -> u8 {
        let is_sum = step.opcode() == super::Opcode::ADD;
        match (adds(step, BASE, BASE), load(step, BASE, COROUTINE)) {
            (_, Some(BASE_AT)) => mark::RUNNING,
            // The last function of the C frame has returned.
            (Some(-16), _) => WHOLE,
            (Some(8), _) | (_, Some(TOP_AT)) if self.is_saved => mark::SAVED,
            (Some(8), _) => mark::RETURNING,
            _ if is_sum && (self.has_copy || self.place == mark::PREVIOUS) => mark::PREVIOUS,
            _ if is_sum || step.load().is_some() => mark::BETWEEN,
            // It is moved down to a caller, or is taken from another register.
            _ => mark::RUNNING,
        }
    }
}

/// Marks the instructions at which the base and the pc are already those that a call will store.
fn mark_calls(code: &[Instruction], marks: &mut [u8]) {
    let mut sources = vec![Vec::new(); code.len()];
    for (index, step) in code.iter().enumerate() {
        // Where a branch leads to a call, the pc may be no link on the other path.
        let next = match step.is_last() {
            true => target(step),
            false => Some(index + 1),
        };
        if let Some(sources) = next.and_then(|next| sources.get_mut(next)) {
            sources.push(index);
        }
    }
    let mut pending = Vec::from_iter((0..code.len()).filter(|&it| stores_link(&code[it])));
    while let Some(index) = pending.pop() {
        if std::mem::replace(&mut marks[index], mark::CALLING) != mark::CALLING {
            let keeps_both = |&&it: &&usize| !code[it].writes(BASE) && !code[it].writes(PC);
            pending.extend(sources[index].iter().filter(keeps_both));
        }
    }
}

/// The length and mark of each stretch of the code, and where FFI callbacks enter it, if they can.
/// `None` if a call from C does not make the C frame that the step expects.
pub(super) fn marks(code: &[Instruction]) -> Option<(Vec<(u32, u8)>, u64)> {
    let grows_by = |bytes: i64| move |step: &Instruction| adds(step, SP, SP) == Some(-bytes);
    let exit = code.iter().position(grows_by(EXIT_FRAME))?;
    code[..exit].iter().position(grows_by(FRAME))?;
    let callback = code[exit..].iter().position(grows_by(FRAME));
    let (mut states, mut marks) = (vec![None::<State>; code.len()], vec![0; code.len()]);
    for first in 0..code.len() {
        let mut pending = Vec::new();
        if states[first].is_none() {
            pending.push((first, entry(&code[first..], first > exit)));
        }
        while let Some((index, mut state)) = pending.pop() {
            // Where paths meet, the coroutine has the base only if it has on all of them.
            match states.get(index) {
                Some(None) => {}
                Some(Some(known))
                    if known.is_saved && !state.is_saved && known.place == state.place => {}
                _ => continue,
            }
            states[index] = Some(state);
            let step = &code[index];
            marks[index] = state.pass(&code[index..code.len().min(index + MAX_RUN)], index > exit);
            pending.extend(target(step).map(|index| (index, state)));
            // A call that throws may come just before a function.
            let starts_function = |next: &Instruction| {
                step.is_call()
                    && (index > exit && state.place != mark::CALLBACK && state.place != mark::EXIT
                        || adds(next, SP, SP).is_some())
            };
            if !step.is_last() && !code.get(index + 1).is_some_and(starts_function) {
                pending.push((index + 1, state));
            }
        }
    }
    mark_calls(code, &mut marks);
    let callback = callback.map_or(0, |index| code[exit + index].ip());
    Some((
        stretches(marks.into_iter().map(|mark| (BYTES as u32, mark))),
        callback,
    ))
}
