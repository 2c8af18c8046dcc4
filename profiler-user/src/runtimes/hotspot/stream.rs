//! HotSpot's compressed numbers, which Pack200 calls UNSIGNED5.
//!
//! A byte below 192 is a number's last. Each further one counts 64 times as much: `200 3` is
//! 200 + 3 * 64. Newer releases keep the zero byte out, by adding one to each.

const LAST_BELOW: u8 = 192;

pub(super) struct Stream<'a> {
    bytes: &'a [u8],
    excluded: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], avoids_zero: bool) -> Self {
        let excluded = avoids_zero.into();
        Self { bytes, excluded }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << (6 * place));
            if byte < LAST_BELOW {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1) as i32 ^ -((number & 1) as i32))
    }
}
