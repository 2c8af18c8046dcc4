//! The line table against a plain list, and the frames' reader over plausible junk.

extern crate std;

use std::vec;
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::context::Context;
use super::layout::Offsets;
use super::lines::Lookup;
use super::object::kind;
use super::*;
use crate::memory::Memory;
use crate::walk::{Code, MAX_FRAMES};

const WORDS: usize = 96;

/// Its words start at the address zero.
struct Words(Vec<u64>);

impl Memory for Words {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        Memory::read_bytes(&bytemuck::cast_slice::<_, u8>(&self.0), address, out)
    }
}

impl Process for Words {
    fn describe(&mut self, _: u64, _: u64, length: u64) {
        assert!(length <= crate::record::MAX_TEXT_BYTES as u64);
    }

    fn push(&mut self, _: u64) -> Result<(), Stop> {
        Ok(())
    }

    fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
        Err(Stop::NoTable)
    }
}

/// A `succ_index_table` with a run for each `true`.
fn ranks(starts: &[bool]) -> Vec<u64> {
    let before = |end: usize| starts.iter().take(end).filter(|&&it| it).count() as u64;
    let mut words = vec![0; 6];
    for position in 0..54 {
        words[position / 9] |= before(position + 1) << (position % 9 * 7);
    }
    for block in (54..starts.len()).step_by(512) {
        let within = |word: usize| (before(block + 64 * word) - before(block)) << (9 * (word - 1));
        words.extend([before(block), (1..8).map(within).sum()]);
        let bit = |at: usize| u64::from(starts.get(at) == Some(&true));
        let word = |start: usize| (0..64).map(|at| bit(start + at) << at).sum::<u64>();
        words.extend((0..8).map(|index| word(block + 64 * index)));
    }
    words
}

/// Pointers into the memory itself, the flags of objects and environments, and anything else.
fn word() -> impl Strategy<Value = u64> {
    const KINDS: &[u64] = &[
        kind::CLASS,
        kind::CLASS | 1 << 12,
        kind::STRING,
        kind::ARRAY,
        kind::MOVED,
        kind::METHOD_ENTRY,
        kind::SEQUENCE,
        u64::MAX,
    ];
    const ENVIRONMENTS: &[u64] = &[0x1111_0003, 0x2222_0021, 0x5555_0083, 0x7888_0001];
    prop_oneof![
        8 => (0..WORDS as u64).prop_map(|index| index * 8),
        4 => prop::sample::select(KINDS),
        2 => prop::sample::select(ENVIRONMENTS),
        1 => any::<u64>(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_position_has_the_line_of_its_run(
        mut starts in prop::collection::vec(any::<bool>(), 1..1300),
        chosen: prop::sample::Index,
    ) {
        starts[0] = true;
        let (position, mut words) = (chosen.index(starts.len()), ranks(&starts));
        let runs = |starts: &[bool]| starts.iter().filter(|&&it| it).count();
        let lookup = Lookup {
            records: 8 * words.len() as u64,
            count: runs(&starts) as u64,
            ranks: 0,
            position: position as u64,
        };
        // Two records take three words. The line of each is its number.
        words.extend((1..=lookup.count).step_by(2).flat_map(|line| [line, (line + 1) << 32, 0]));
        prop_assert_eq!(lookup.line(&Words(words)), Some(runs(&starts[..=position]) as u32));
    }

    #[test]
    fn junk_stays_within_the_limits(words in prop::collection::vec(word(), WORDS), classes in 0..3u8) {
        let offsets = Offsets { frame_bytes: 8, embedded_text: 16, singleton_bit: 12, classes, ..Offsets::default() };
        let layout = Layout { offsets, ..Layout::zeroed() };
        let (mut reader, mut frames, mut process) = (Frames::zeroed(), 0, Words(words));
        let mut visit = Visit {
            process: &mut process,
            frames: &mut frames,
            is_first: false,
            has_guessed: false,
            site: &Zeroable::zeroed(),
            thread: &Zeroable::zeroed(),
            cursor: &Zeroable::zeroed(),
        };
        for start in 0..WORDS as u64 {
            let context: Context = bytemuck::cast([0, WORDS as u64, 8 * start, 0]);
            reader.start(&context, &layout, &visit);
            // Junk may have cycles, which the walk's limit on steps ends.
            let stop = (0..200).find_map(|_| match reader.is_done() {
                true => Some(Stop::Root),
                false => reader.step(&layout, &mut visit).err(),
            });
            prop_assert!(matches!(stop, None | Some(Stop::Root | Stop::RuntimeUnreadable)));
        }
        prop_assert!(frames <= MAX_FRAMES);
    }
}
