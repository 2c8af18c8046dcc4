//! The compact arrays and hash tables in which precompiled images list their methods.

/// The bytes of one section. Places in it are offsets.
#[derive(Clone, Copy)]
pub(super) struct Section<'a>(pub &'a [u8]);

/// An array's elements lie in trees of this many.
const BLOCK: u32 = 16;

impl Section<'_> {
    /// A little-endian number of `1 << size` bytes, in an array of them.
    fn fixed(self, start: usize, index: u32, size: u32) -> Option<usize> {
        let bytes = self.0.get(start + ((index as usize) << size)..)?;
        let bytes = bytes.get(..1 << size).filter(|_| size < 3)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// Takes a number whose lowest one-bits say how many more bytes it has. Gives its width too.
    fn varying(self, at: &mut usize) -> Option<(u32, u32)> {
        let length = self.0.get(*at)?.trailing_ones() + 1;
        let bytes = self
            .0
            .get(*at..*at + length as usize)
            .filter(|_| length <= 5)?;
        *at += bytes.len();
        let word = (bytes.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte));
        Some(match length {
            5 => ((word >> 8) as u32, 32),
            _ => ((word >> length) as u32, 7 * length),
        })
    }

    pub fn unsigned(self, at: &mut usize) -> Option<u32> {
        self.varying(at).map(|(value, _)| value)
    }

    fn signed(self, at: &mut usize) -> Option<i32> {
        let (value, bits) = self.varying(at)?;
        Some((value << (32 - bits)) as i32 >> (32 - bits))
    }

    /// As an array: how many elements it may have.
    pub fn length(self) -> u32 {
        let stated = self.unsigned(&mut 0).unwrap_or(0) >> 2;
        stated.min((self.0.len() as u32).saturating_mul(BLOCK))
    }

    /// As an array: where an element is, if it has one at this index.
    pub fn element(self, index: u32) -> Option<usize> {
        let mut start = 0;
        let header = self.unsigned(&mut start)?;
        (index < header >> 2).then_some(())?;
        let mut at = start + self.fixed(start, index / BLOCK, header & 3)?;
        for bit in [8, 4, 2, 1] {
            let mut next = at;
            let node = self.unsigned(&mut next)?;
            match (index & bit != 0, node & 3) {
                (true, 2 | 3) => at += node as usize >> 2,
                (false, 1 | 3) => at = next,
                // A tree with one element is cut short.
                (_, 0) if node >> 2 == index % BLOCK => return Some(next),
                _ => return None,
            }
        }
        Some(at)
    }

    /// As a hash table: where each of its values is.
    pub fn values(self) -> Option<Vec<usize>> {
        let header = u32::from(*self.0.first()?);
        let edge = |bucket| Some(1 + self.fixed(1, bucket, header & 3)?);
        let (mut at, end) = (edge(0)?, edge(1u32.checked_shl(header >> 2)?)?);
        let mut values = Vec::new();
        while at < end {
            // A byte of its hash comes first.
            at += 1;
            values.push(at.checked_add_signed(self.signed(&mut at)? as isize)?);
        }
        Some(values)
    }
}
