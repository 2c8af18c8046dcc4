//! Decodes V8's frame translations: for each exit from optimised code, the frames of the interpreter
//! that it would be replaced with.
//!
//! A translation is a list of operations, each a byte and some numbers. The first says how many
//! frames follow, and how far back a model lies: an earlier translation, from which runs of
//! operations are copied, each to its own place in the list.

use super::tables::unsigned;

/// `TranslationOpcode`: the two kinds of interpreted frame come first, then two of builtins.
const INTERPRETED_FRAMES: u8 = 2;
const JAVASCRIPT_FRAMES: u8 = 4;
/// Frames hold registers, and objects that were never allocated. No real one comes near this.
const MAX_OPERATIONS: usize = 1 << 14;

/// A function's place in the code's literals, and the offset of its bytecode: -1 on entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub function: u32,
    pub bytecode: i32,
}

/// Its code, and its first three numbers.
type Operation = (u8, [u64; 3]);

pub(super) struct Translations<'a> {
    table: &'a [u8],
    /// How many numbers each operation has. The last is the one that copies.
    operands: &'a [u8],
    /// The last model: where it starts, where its unread part does, and what has been read.
    model: (usize, &'a [u8], Vec<Operation>),
}

impl<'a> Translations<'a> {
    pub fn new(table: &'a [u8], operands: &'a [u8]) -> Self {
        let model = (0, table, Vec::new());
        Self {
            table,
            operands,
            model,
        }
    }

    /// The interpreted frames of the translation that starts at `start`, outermost first.
    pub fn frames(&mut self, start: usize) -> Option<Vec<Frame>> {
        let mut bytes = self.table.get(start..)?;
        let (_, [back, _, count]) = operation(&mut bytes, self.operands)?;
        let model = start.checked_sub(usize::try_from(back).ok()?)?;
        if self.model.0 != model {
            self.model = (model, &self.table[model..], Vec::new());
        }
        let (mut frames, mut left, mut copies) = (Vec::new(), signed(count)?, 0);
        for index in 1..MAX_OPERATIONS {
            if left == 0 {
                return Some(frames);
            }
            let mut own = None;
            if copies == 0 {
                let (code, numbers) = operation(&mut bytes, self.operands)?;
                // The codes that are left over are short for that many copies.
                match usize::from(code).checked_sub(self.operands.len()) {
                    Some(count) => copies = count as u64,
                    None if usize::from(code) + 1 == self.operands.len() => copies = numbers[0],
                    None => own = Some((code, numbers)),
                }
            }
            let (code, [bytecode, function, _]) = match own {
                Some(own) => own,
                None => {
                    copies = copies.checked_sub(1).filter(|_| back != 0)?;
                    self.in_model(index)?
                }
            };
            left = left.checked_sub((code < JAVASCRIPT_FRAMES).into())?;
            if code < INTERPRETED_FRAMES {
                frames.push(Frame {
                    function: signed(function)?.try_into().ok()?,
                    bytecode: signed(bytecode)?,
                });
            }
        }
        None
    }

    fn in_model(&mut self, index: usize) -> Option<Operation> {
        let (_, rest, known) = &mut self.model;
        while known.len() <= index {
            known.push(operation(rest, self.operands)?);
        }
        Some(known[index])
    }
}

fn operation(bytes: &mut &[u8], operands: &[u8]) -> Option<Operation> {
    let (code, mut numbers) = (*bytes.split_off_first()?, [0; 3]);
    for index in 0..operands
        .get(usize::from(code))
        .map_or(0, |&count| count.into())
    {
        let number = unsigned(bytes)?;
        if let Some(kept) = numbers.get_mut::<usize>(index) {
            *kept = number;
        }
    }
    Some((code, numbers))
}

/// The lowest bit is the sign.
fn signed(number: u64) -> Option<i32> {
    let size = i32::try_from(number >> 1).ok()?;
    Some(if number & 1 == 0 { size } else { -size })
}
