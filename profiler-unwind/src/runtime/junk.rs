//! Runs a step over a small memory that is full of junk, for property tests.

extern crate std;

use std::vec::Vec;

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Next, Runtime, Site, Visit};
use crate::arch::{Cursor, TrapRegisters};
use crate::memory::Memory;
use crate::stop::Stop;
use crate::walk::{Code, MAX_FRAMES, MAX_STEPS, Process};

const WORDS: usize = 128;

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Mostly pointers into the memory itself, and the words that the step looks for.
pub fn memory(known: &'static [u64]) -> impl Strategy<Value = Vec<u64>> {
    let word = prop_oneof![
        8 => (0..WORDS as u64).prop_map(|index| index * 8),
        4 => prop::sample::select(known),
        1 => Just(u64::MAX),
        1 => any::<u64>(),
    ];
    prop::collection::vec(word, WORDS)
}

/// Its words start at the address zero.
struct Words(Vec<u64>);

impl Memory for Words {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        bytemuck::cast_slice::<_, u8>(&self.0).read_bytes(address, out)
    }
}

impl Process for Words {
    fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
        Err(Stop::NotCode)
    }

    fn push(&mut self, _: u64) -> Result<(), Stop> {
        Ok(())
    }
}

/// Visits one frame, whose registers are the first words. Returns whether the visit has ended
/// within the limits of a walk. A step that panics fails the test.
pub fn ends<R: Runtime>(layout: &R::Layout, memory: Vec<u64>, mark: u8) -> bool {
    let mut cursor = Cursor::zeroed();
    let registers = &bytemuck::cast_slice(&memory)[..size_of::<TrapRegisters>()];
    cursor.start(&bytemuck::pod_read_unaligned(registers));
    let (mut state, mut frames, mut process) = (R::State::zeroed(), 0, Words(memory));
    let has_ended = (0..MAX_STEPS).any(|steps| {
        let mut visit = Visit {
            site: &Site {
                mark: mark.into(),
                end: cursor.sp().wrapping_add(16),
                steps,
                ..Zeroable::zeroed()
            },
            cursor: &cursor,
            thread: &Zeroable::zeroed(),
            is_first: steps == 0,
            has_guessed: false,
            process: &mut process,
            frames: &mut frames,
        };
        !matches!(R::step(layout, &mut state, &mut visit), Ok(Next::Again))
    });
    has_ended && frames <= MAX_FRAMES
}
