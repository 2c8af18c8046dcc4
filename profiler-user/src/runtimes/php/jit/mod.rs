//! The line of a frame that is running code of OPcache's JIT.
//!
//! The JIT keeps no table of lines, and stores a frame's opline only before a call that may need
//! it. But its code is full of clues: the slots of variables, literals, the kind of arithmetic, and
//! now and then an opline's address. Those around the sampled instruction are lined up with the
//! function's bytecode:
//!
//! ```text
//! load  $sum        0009 T6 = MUL $sum, 31       line 8
//! multiply by 31    0009
//! divide      <-    0011 T6 = MOD T7, 1000003    line 8
//! store $sum        0012 ASSIGN $sum, T6         line 8
//! test  1           0013 T6 = BW_AND $i, 1       line 9
//! ```
//!
//! This needs none of the JIT's own structures. It does need the code to follow the bytecode, and
//! from 8.4 only that of a trace does.

mod align;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod bytecode;
#[cfg(test)]
mod tests;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::php::Compiled;

use self::bytecode::Bytecode;

/// What an instruction gives away of the opline that it was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
enum Clue {
    /// A variable, by its offset in the frame.
    Reads(u64),
    Writes(u64),
    /// A literal, its address, or the address of an opline.
    Names(u64),
    UsesThis,
    Returns,
    PreparesCall,
    PassesArgument,
    Computes(Arithmetic),
    ChecksOverflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
enum Arithmetic {
    Sum,
    Difference,
    Product,
    Quotient,
    Remainder,
    Comparison,
}

/// The code around an instruction, as far as it runs in the same frame.
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
enum Surroundings {
    /// A callee has given the frame back, and the frame has done nothing since.
    Returning,
    Clues {
        /// In the order in which they run. The instruction's own come last.
        before: Vec<Clue>,
        after: Vec<Clue>,
        /// Whether the instruction is a call that has not returned.
        is_calling: bool,
        /// Whether a guard nearby leads to a trace's exit.
        is_trace: bool,
    },
}

/// `None` where the clues fit no line, or more than one. `reorders` is for a JIT that moves code
/// about in a whole function.
pub(super) fn line(frame: &Compiled, reorders: bool, memory: &impl Memory) -> Option<u32> {
    let code = Bytecode::read(frame.opcodes, frame.count, memory)?;
    if let Some(line) = only((0..frame.count).map(|opline| code.line(opline))) {
        return Some(line);
    }
    let stored = frame.stored.filter(|&opline| opline < frame.count);
    match arch::surroundings(frame.address, memory)? {
        Surroundings::Returning => Some(code.line(stored?)),
        Surroundings::Clues { is_trace, .. } if reorders && !is_trace => None,
        Surroundings::Clues {
            before,
            after,
            is_calling,
            ..
        } => align::line(&code, &before, &after, stored.filter(|_| is_calling)),
    }
}

/// The line that all of these are.
fn only(mut lines: impl Iterator<Item = u32>) -> Option<u32> {
    let first = lines.next()?;
    lines.all(|line| line == first).then_some(first)
}

/// Takes the bytes for a function's oplines and literals, and for its code.
pub(in crate::runtimes) fn fuzz(bytes: &[u8]) {
    let margin = vec![0; 2 * arch::REACH as usize];
    let memory = [bytes, &margin, bytes, &margin].concat();
    let start = bytes.len() + margin.len();
    for offset in (0..bytes.len()).step_by(1 + bytes.len() / 8) {
        let frame = Compiled {
            opcodes: 0,
            count: (bytes.len() / 64).min(64),
            stored: Some(offset % 8),
            address: (start + offset) as u64,
        };
        line(&frame, false, &memory.as_slice());
    }
}
