//! The names of functions and of their files, as `debug.getinfo` gives them.

use profiler_model::Language;
use profiler_unwind::frame::ScriptWords;
use profiler_unwind::runtime::luajit::{Name, STRING_CHUNK, kind};

use crate::runtimes::{NamedFrame, Texts};

/// In `varinfo`, one byte from 1 on stands for each of these.
const HIDDEN_LOCALS: [&str; 6] = [
    "(for index)",
    "(for limit)",
    "(for step)",
    "(for generator)",
    "(for state)",
    "(for control)",
];

pub(super) fn of(frame: ScriptWords, texts: &dyn Texts) -> Option<NamedFrame> {
    let ([chunk, lines, key], name) = (frame.words, Name(frame.small));
    let (line, start_line) = (lines as u32, (lines >> 32) as u32);
    let file = match chunk {
        0 => "".into(),
        STRING_CHUNK => "[string]".into(),
        key => file(texts.text(key)?),
    };
    let called = match name.kind() {
        kind::CONSTANT => Some(texts.text(key)?),
        kind::UPVALUE => (texts.text(key)?.split(|&byte| byte == 0)).nth(name.operand().into()),
        kind::LOCAL => local(texts.text(key)?, name.operand(), name.position()),
        kind::OPERATOR => metamethod(name.operand()).map(str::as_bytes),
        _ => None,
    };
    let function = match called.filter(|called| !called.is_empty()) {
        _ if name.is_main_chunk() => "main chunk".into(),
        Some(called) => String::from_utf8_lossy(called),
        None if chunk == 0 => "[C]".into(),
        None => format!("{file}:{start_line}").into(),
    };
    Some(NamedFrame {
        file: file.into(),
        line,
        start_line,
        ..NamedFrame::new(function.as_ref(), Language::LuaJit)
    })
}

fn file(name: &[u8]) -> String {
    match name {
        [b'@' | b'=', name @ ..] => String::from_utf8_lossy(name).into(),
        _ => "[string]".into(),
    }
}

/// Each local has a name, the distance from the last one's first bytecode to its own, and the count
/// of bytecodes that it lives for. Those that are alive have the slots, in order.
pub(super) fn local(mut names: &[u8], slot: u8, position: u64) -> Option<&[u8]> {
    let (mut start, mut alive) = (0u64, 0);
    loop {
        let hidden = HIDDEN_LOCALS.get(usize::from(names.first()?.checked_sub(1)?));
        let length = hidden.map_or_else(|| memchr::memchr(0, names), |_| Some(0))?;
        let name = hidden.map_or(&names[..length], |name| name.as_bytes());
        let mut numbers = gimli::EndianSlice::new(&names[length + 1..], gimli::LittleEndian);
        let mut number = || gimli::leb128::read::unsigned(&mut numbers).ok();
        start = (start.checked_add(number()?)).filter(|&start| start <= position)?;
        if position - start < number()? {
            if alive == slot {
                return Some(name);
            }
            alive += 1;
        }
        names = numbers.slice();
    }
}

/// The metamethod that an opcode may call.
fn metamethod(opcode: u8) -> Option<&'static str> {
    const ARITHMETIC: [&str; 5] = ["__add", "__sub", "__mul", "__div", "__mod"];
    Some(match opcode {
        0 | 1 => "__lt",
        2 | 3 => "__le",
        4..=11 => "__eq",
        20 => "__unm",
        21 => "__len",
        22..=36 => ARITHMETIC[usize::from(opcode - 22) % ARITHMETIC.len()],
        37 => "__pow",
        38 => "__concat",
        54 | 56..=59 => "__index",
        55 | 60..=64 => "__newindex",
        _ => return None,
    })
}
