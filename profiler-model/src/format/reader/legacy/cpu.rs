//! The CPU profile of gperftools, in words of the profiled machine's size and byte order:
//!
//! ```text
//! 0 3 VERSION MICROSECONDS 0      the header; version 1 is Java's
//! COUNT DEPTH ADDRESS...          for each stack, leaf first
//! 0 1 0                           the end, after which the memory map follows as text
//! ```

use super::builder::{Builder, Frame};
use crate::format::reader::{bytes, check_depth};

const CUT_SHORT: &str =
    "the CPU profile has no end mark: did the program exit before it was written?";

#[derive(Clone, Copy)]
struct Words<'a> {
    rest: &'a [u8],
    size: usize,
    is_little_endian: bool,
}

impl Words<'_> {
    fn take(&mut self) -> Result<u64, &'static str> {
        let bytes = self.rest.split_off(..self.size).ok_or(CUT_SHORT)?.iter();
        let push = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
        Ok(match self.is_little_endian {
            true => bytes.rfold(0, push),
            false => bytes.fold(0, push),
        })
    }

    /// A count and its addresses, or `None` at the end mark.
    fn row(&mut self) -> Result<Option<(u64, Vec<u64>)>, String> {
        let (count, depth) = (self.take()?, self.take()?);
        check_depth(depth.try_into().unwrap_or(usize::MAX))?;
        let addresses = (0..depth).map(|_| self.take());
        let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
        Ok((count > 0 || addresses != [0]).then_some((count, addresses)))
    }

    /// Old versions left the signal's trampoline between the leaf and its caller. It shows as one
    /// address in second place of every stack, above different callers, and aligned as the start
    /// of a function is.
    fn has_trampoline(mut self) -> bool {
        const LEAST_ROWS: usize = 16;
        let (mut rows, mut first, mut callers_differ) = (0, None, false);
        while let Ok(Some((_, addresses))) = self.row() {
            let (second, caller) = (addresses.get(1).copied(), addresses.get(2).copied());
            let first = *first.get_or_insert((second, caller));
            if second != first.0 || second.is_none_or(|address| address % 16 != 0) {
                return false;
            }
            callers_differ |= caller != first.1;
            rows += 1;
        }
        rows >= LEAST_ROWS && callers_differ
    }
}

/// The pprof message, or `None` if the file does not start with the header.
pub(in crate::format::reader) fn convert(file: &[u8]) -> Result<Option<Vec<u8>>, String> {
    for (size, is_little_endian) in [(8, true), (4, true), (8, false), (4, false)] {
        let mut words = Words {
            rest: file,
            size,
            is_little_endian,
        };
        if let [Ok(0), Ok(3), Ok(version @ 0..=1), Ok(microseconds), Ok(0)] =
            [(); 5].map(|()| words.take())
        {
            let period = microseconds.checked_mul(1000);
            let period = period.ok_or("the period is too long")?;
            return samples(words, period, version == 1).map(Some);
        }
    }
    Ok(None)
}

fn samples(mut words: Words<'_>, period: u64, is_java: bool) -> Result<Vec<u8>, String> {
    let mut builder = Builder::default();
    let types = [("samples", "count"), ("cpu", "nanoseconds")];
    let types = &types[..if period > 0 { 2 } else { 1 }];
    let has_trampoline = !is_java && words.has_trampoline();
    while let Some((count, mut addresses)) = words.row()? {
        if has_trampoline {
            addresses.remove(1);
        }
        let values = [count, count.saturating_mul(period)];
        builder.sample(&frames(&addresses, is_java), &values[..types.len()], &[])?;
    }
    let trailer = bytes::utf8(words.rest);
    for (_, line) in bytes::lines(&trailer) {
        builder.trailer(line)?;
    }
    builder.finish(types, period)
}

fn frames(addresses: &[u64], is_java: bool) -> Vec<Frame<'static>> {
    let (Some((&leaf, callers)), false) = (addresses.split_first(), is_java) else {
        return Vec::from_iter(addresses.iter().copied().map(Frame::at));
    };
    // The signal gives the leaf's address, and a walk through the signal's frame gives it again.
    let callers = callers.strip_prefix(&[leaf]).unwrap_or(callers);
    let callers = callers.iter().copied().map(Frame::returning_to);
    Vec::from_iter([Frame::at(leaf)].into_iter().chain(callers))
}
