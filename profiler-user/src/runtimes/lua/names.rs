//! A Lua function has no name of its own. It goes by the place that its caller took it from:
//!
//! ```text
//! GETUPVAL 2 cart        the last instruction before the call that writes register 2
//! GETFIELD 2 2 "total"   is this one, so the callee is `total`
//! LOADI    3 10
//! CALL     2
//! ```

use profiler_unwind::memory::Memory;

use super::opcodes::{Dialect, Effect, Key};
use super::proto::Proto;

/// A compiler's chain of copies is one long.
const MAX_COPIES: usize = 4;

/// The name of what the last of `position` instructions calls.
pub(super) fn callee(proto: &Proto, position: usize, memory: &impl Memory) -> Option<String> {
    let (code, dialect) = (proto.code(position, memory)?, proto.row.dialect);
    let (&call, before) = code.split_last()?;
    match dialect.effect(call) {
        Effect::Iterate if dialect != Dialect::Lua51 => return Some("for iterator".into()),
        Effect::Call | Effect::Iterate => {}
        _ => return dialect.metamethod(call),
    }
    let origin = |code, register| origin(proto, code, register, memory);
    match origin(before, dialect.a(call))? {
        Origin::Local(name) => proto.string(name, memory),
        Origin::Made(_, Effect::Upvalue(number)) => proto.upvalue(number, memory),
        Origin::Made(_, Effect::Constant(number) | Effect::Field(Key::Constant(number))) => {
            proto.constant(number, memory)
        }
        Origin::Made(at, Effect::Field(Key::Register(key))) => match origin(&code[..at], key)? {
            Origin::Made(_, Effect::Constant(number)) => proto.constant(number, memory),
            _ => None,
        },
        Origin::Made(..) => None,
    }
}

enum Origin {
    /// A variable, by the address of its name.
    Local(u64),
    /// The instruction with this number.
    Made(usize, Effect),
}

/// Where the value comes from that a register has after `code`.
fn origin(
    proto: &Proto,
    mut code: &[u32],
    mut register: u32,
    memory: &impl Memory,
) -> Option<Origin> {
    let dialect = proto.row.dialect;
    for _ in 0..MAX_COPIES {
        if let Some(name) = proto.locals(code.len(), memory)?.get(register as usize) {
            return Some(Origin::Local(*name));
        }
        let at = writer(dialect, code, register)?;
        match dialect.effect(code[at]) {
            Effect::Move(from) if from < register => (code, register) = (&code[..at], from),
            Effect::DistantConstant => {
                let number = dialect.operands(*code.get(at + 1)?);
                return Some(Origin::Made(at, Effect::Constant(number)));
            }
            effect => return Some(Origin::Made(at, effect)),
        }
    }
    None
}

/// The last instruction that writes a register, unless a jump may pass over it.
fn writer(dialect: Dialect, code: &[u32], register: u32) -> Option<usize> {
    let (mut found, mut landing, mut is_capturing) = (None, 0, false);
    for (at, &word) in code.iter().enumerate() {
        let (a, effect) = (dialect.a(word), dialect.effect(word));
        let is_capture =
            is_capturing && a == 0 && matches!(effect, Effect::Move(_) | Effect::Upvalue(_));
        is_capturing = is_capture || effect == Effect::Closure;
        let writes = match effect {
            Effect::Jump(distance) => {
                let target = (at + 1).checked_add_signed(distance as isize);
                landing = landing.max(target.filter(|&it| it <= code.len()).unwrap_or(0));
                false
            }
            Effect::Nothing => false,
            Effect::Nil(last) => (a..=last).contains(&register),
            Effect::Call => register >= a,
            Effect::Iterate => register >= a + 2,
            _ => register == a && !is_capture,
        };
        if writes {
            found = (at >= landing).then_some(at);
        }
    }
    found
}
