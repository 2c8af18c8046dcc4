//! The checks of optimised code. Each that fails leads to an exit, which knows its origin.
//!
//! Newer releases pack exits into a stream of chunks, in LEB128 numbers. The two bits of an origin's
//! tag say that it is the one before (0), adds to its index (1), or also has a new call (2):
//!
//! ```text
//! kind, flags, the origin to exit to, the check's own origin, two sums, and then
//! DFG: a register, a profile and a recovery, as the flags say
//! FTL: the distance from the last exit's code, a count, and where so many values are
//! ```

use gimli::{EndianSlice, LittleEndian, Reader};
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::jsc::layout::{Compiled, tier};

use super::arch::{EXIT_BYTES, JUMP_END};
use super::origins::{CHECKPOINT_BITS, Origin, array, fixed, vector};
use super::versions::{Exits, Row};

const CHUNK_EXITS: usize = 16;
/// In `DFG::CommonData`, from `codeOrigins` to `m_jumpReplacements`.
const ORIGINS_TO_PATCHES: u64 = 88;

/// The offset at which its last instruction ends, and the origin of its check.
pub(super) type Exit = (u32, Origin);

/// An `OSRExit` has ten words: the origin is the third, and its jump is the sixth or the ninth.
fn arrays(code: &Compiled, at: u64, memory: &impl Memory) -> Option<Vec<Exit>> {
    let (exits, jump) = if code.tier == tier::FTL {
        let (buffer, count) = vector(at, memory)?;
        (array(buffer, count, memory)?, 8)
    } else {
        (fixed(memory.read(at)?, memory)?, 5)
    };
    let each = |exit: [u64; 10]| {
        let end = u32::try_from(exit[jump].wrapping_add(JUMP_END).wrapping_sub(code.start)).ok()?;
        Some((end, Origin::unpack(exit[2], memory)?))
    };
    Some(exits.into_iter().filter_map(each).collect())
}

struct Stream<'a>(EndianSlice<'a, LittleEndian>);

impl Stream<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.read_u8().ok()
    }

    fn number(&mut self) -> Option<i64> {
        self.0.read_sleb128().ok()
    }

    /// A call and a `BytecodeIndex`.
    fn origin(&mut self, tag: u64, (call, index): (u64, u32)) -> Option<(u64, u32)> {
        let call = match tag & 3 {
            0 => return Some((call, index)),
            1 => call,
            _ => self.0.read_u64().ok()?,
        };
        Some((call, index.wrapping_add(self.number()? as u32)))
    }

    fn skip_dfg(&mut self, flags: u64, own: (u64, u32)) -> Option<()> {
        let has = |bit: u32| flags >> bit & 1 != 0;
        has(5).then(|| self.byte());
        has(6).then(|| self.number());
        if has(7) {
            self.byte()?;
            self.origin(flags >> 8, own)?;
            self.number()?;
        }
        has(10).then(|| self.number());
        Some(())
    }

    /// Each `B3::ValueRep` is a kind and one number. A register's is a byte.
    fn skip_values(&mut self) -> Option<()> {
        for _ in 0..self.0.read_uleb128().ok()? {
            match self.byte()? {
                7 | 8 => self.byte().map(drop)?,
                9..=11 => self.number().map(drop)?,
                _ => return None,
            }
        }
        Some(())
    }
}

/// The origins in one chunk, each with where its code starts if it is FTL's. `None` unless they
/// take up just these bytes.
pub(super) fn chunk(bytes: &[u8], is_ftl: bool) -> Option<Vec<(u32, Origin)>> {
    let mut stream = Stream(EndianSlice::new(bytes, LittleEndian));
    let (mut exits, mut target, mut start) = (Vec::new(), (0, 0), 0u32);
    while !stream.0.is_empty() {
        (exits.len() < CHUNK_EXITS).then_some(())?;
        stream.byte()?;
        let flags = stream.0.read_uleb128().ok()?;
        target = stream.origin(flags, target)?;
        let (call, index) = stream.origin(flags >> 2, target)?;
        stream.number().and(stream.number())?;
        if is_ftl {
            start = start.wrapping_add(stream.number()? as u32);
            stream.skip_values()?;
        } else {
            stream.skip_dfg(flags, (call, index))?;
        }
        let bytecode = index >> CHECKPOINT_BITS;
        exits.push((start, Origin { call, bytecode }));
    }
    Some(exits)
}

fn streams(code: &Compiled, at: u64, memory: &impl Memory) -> Option<Vec<Exit>> {
    let [bytes, starts, _, _, first]: [u64; 5] = memory.read(at)?;
    let bytes: Vec<u8> = fixed(bytes, memory)?;
    let mut starts: Vec<u32> = fixed(starts, memory)?;
    starts.push(bytes.len() as u32);
    let (is_ftl, mut exits) = (code.tier == tier::FTL, Vec::new());
    for (number, range) in starts.windows(2).enumerate() {
        let found = chunk(bytes.get(range[0] as usize..range[1] as usize)?, is_ftl);
        for (index, (start, origin)) in found.into_iter().flatten().enumerate() {
            // DFG's lie one after the other.
            let before = EXIT_BYTES * (number * CHUNK_EXITS + index) as u64;
            let start = match is_ftl {
                true => start.into(),
                false => first.wrapping_sub(code.start).wrapping_add(before),
            };
            exits.push((start.wrapping_add(EXIT_BYTES) as u32, origin));
        }
    }
    Some(exits)
}

/// In the order of their code.
pub(super) fn read(code: &Compiled, row: &Row, memory: &impl Memory) -> Vec<Exit> {
    let at = (code.object).wrapping_add(row.exits_at[usize::from(code.tier == tier::FTL)]);
    let found = match row.exits {
        Exits::Arrays => arrays(code, at, memory),
        Exits::Streams => streams(code, at, memory),
    };
    let mut exits = found.unwrap_or_default();
    exits.sort_by_key(|exit| exit.0);
    exits
}

/// Each `JumpReplacement`: the offset of an instruction, and that of the exit that may take its place.
pub(super) fn patches(code: &Compiled, row: &Row, memory: &impl Memory) -> Option<Vec<[u32; 2]>> {
    let at = row.origins[usize::from(code.tier == tier::FTL)] + ORIGINS_TO_PATCHES;
    let storage = memory.read(code.object.wrapping_add(at))?;
    let all = fixed::<[u64; 2]>(storage, memory)?.into_iter();
    let offsets = all.map(|pair| pair.map(|address| address.wrapping_sub(code.start)));
    let own = offsets.filter(|pair| pair.iter().all(|&offset| offset < code.size));
    Some(own.map(|pair| pair.map(|offset| offset as u32)).collect())
}
