//! The compiler's map from a method's machine code to its IL.

use crate::binary::source::Source;

const MAX_BYTES: u64 = 1 << 20;
/// IL offsets are stored plus 3. The numbers below that are an epilogue, a prologue, and no place.
const IL_BIAS: u32 = 3;
const EPILOGUE: u32 = 0;
const PROLOGUE: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Encoding {
    /// Up to .NET 9: three numbers for each entry.
    Nibbles,
    /// From .NET 10: fields whose widths come first.
    Packed,
}

/// Numbers in nibbles, the lower of each byte first. A nibble has three bits, the highest first, and
/// a fourth that says whether more follow.
struct Nibbles<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Nibbles<'_> {
    fn number(&mut self) -> Option<u32> {
        let mut value = 0u32;
        loop {
            let nibble = self.bytes.get(self.at / 2)? >> (self.at % 2 * 4);
            self.at += 1;
            value = value.checked_mul(8)? | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
    }
}

/// Offsets in machine code that ascend, each with the stored IL offset from there on.
#[derive(Debug, Default)]
pub(crate) struct Bounds(Vec<(u32, u32)>);

impl Bounds {
    /// Reads debug information, which starts with the sizes of its bounds and of its variables.
    pub fn read(source: &dyn Source, start: u64, encoding: Encoding) -> Option<Self> {
        let mut head = [0; 12];
        let count = source.read_some(start, &mut head);
        let (bytes, at) = (&head[..count], 0);
        let mut head = Nibbles { bytes, at };
        let (size, _) = (head.number()?, head.number()?);
        let start = start.checked_add(head.at.div_ceil(2) as u64)?;
        let bytes = &source.bytes(start, size.into(), MAX_BYTES)?;
        let mut nibbles = Nibbles { bytes, at };
        let count = nibbles.number()? as usize;
        let (mut bounds, mut native) = (Vec::new(), 0u32);
        let mut add = |step: u32, il: u32, is_call: bool| {
            native = native.saturating_add(step);
            // A call's own entry is an extra, and does not end the statement's.
            bounds.extend((!is_call).then_some((native, il)));
        };
        match encoding {
            Encoding::Nibbles => {
                for _ in 0..count {
                    add(
                        nibbles.number()?,
                        nibbles.number()?,
                        nibbles.number()? & 16 != 0,
                    );
                }
            }
            Encoding::Packed => {
                let mut width = || nibbles.number().filter(|&n| n < 32).map(|n| n as usize + 1);
                let (step_bits, il_bits) = (width()?, width()?);
                let mut at = 8 * nibbles.at.div_ceil(2);
                let mut take = |bits: usize| {
                    let held = bytes.get(at / 8..(at + bits).div_ceil(8))?.iter().rev();
                    let word =
                        held.fold(0u64, |word, &byte| word << 8 | u64::from(byte)) >> (at % 8);
                    at += bits;
                    Some((word & ((1 << bits) - 1)) as u32)
                };
                for _ in 0..count {
                    let is_call = take(2)? & 1 != 0;
                    add(take(step_bits)?, take(il_bits)?, is_call);
                }
            }
        }
        bounds.shrink_to_fit();
        Some(Self(bounds))
    }

    /// `None` in code that stands for no statement.
    pub fn il_offset(&self, native: u32) -> Option<u32> {
        let before = &self.0[..self.0.partition_point(|&(start, _)| start <= native)];
        match before.iter().rfind(|&&(_, il)| il != EPILOGUE)?.1 {
            PROLOGUE => Some(0),
            il => il.checked_sub(IL_BIAS),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
