//! The step over memory that is nothing but plausible junk.

extern crate std;

use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::memory::Memory;
use crate::walk::{Code, MAX_FRAMES, MAX_STEPS};

const WORDS: u64 = 64;

struct Junk(Vec<u64>);

impl Memory for Junk {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        bytemuck::cast_slice::<_, u8>(&self.0).read_bytes(address, out)
    }
}

impl Process for Junk {
    fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
        Err(Stop::NotCode)
    }

    fn push(&mut self, _: u64) -> Result<(), Stop> {
        Ok(())
    }

    fn describe(&mut self, _: u64, _: u64, length: u64) {
        assert!(length <= crate::record::MAX_TEXT_BYTES as u64);
    }
}

/// Pointers into the memory itself, the tags that PHP's structures have, and anything else.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        6 => (0..WORDS).prop_map(|index| index * 8),
        4 => prop::sample::select(&[0, 1, 2, 6 << 32, 8 | 1 << 24, u64::MAX][..]),
        1 => any::<u64>(),
    ]
}

#[test]
fn a_compiled_frame_keeps_its_numbers() {
    for (count, stored, expected) in [
        (4095, 4094, (4095, Some(4094))),
        (9, 0, (9, Some(0))),
        (9, u64::MAX, (9, None)),
        (4096, 3, (0, None)),
    ] {
        let small = flag::METHOD | Compiled::small(count, stored);
        let header = crate::frame::ScriptWords::header::<3>(crate::frame::BinaryId(1), small);
        let words = [header, 0, 7 << 32 | 500, 1000];
        let frame = crate::frame::decode(&words).find_map(|frame| frame.script());
        let found = Compiled::of(&frame.unwrap()).unwrap();
        assert_eq!((found.count, found.stored), expected);
        assert_eq!((found.opcodes, found.address), (1000, 1500));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn junk_stays_within_the_limits(words in prop::collection::vec(word(), WORDS as usize), mark in 0..3u64, is_thread_safe: bool) {
        let mut layout = Layout { frameless: 8, ..Layout::zeroed() };
        layout.offsets = Offsets { opcodes: 24, opcode_count: 32, file: 40, ..layout.offsets };
        if is_thread_safe {
            layout.block = ThreadLocal::by_key(8);
            layout.library = CLibrary { key_count: u16::MAX, keys_at: 0, ..crate::arch::GLIBC };
        }
        let (mut state, mut frames, mut process) = (State::zeroed(), 0, Junk(words));
        for steps in 0..MAX_STEPS {
            let mut visit = Visit {
                has_guessed: false,
                site: &crate::runtime::Site { mark, steps, ..Zeroable::zeroed() },
                cursor: &Zeroable::zeroed(),
                thread: &Zeroable::zeroed(),
                is_first: steps == 0,
                process: &mut process,
                frames: &mut frames,
            };
            match Php::step(&layout, &mut state, &mut visit) {
                Ok(Next::Again) => continue,
                Ok(_) => prop_assert!(state.chain.is_done()),
                Err(stop) => prop_assert!(matches!(stop, Stop::Truncated | Stop::RuntimeUnreadable | Stop::RuntimeUnread)),
            }
            break;
        }
        prop_assert!(frames <= MAX_FRAMES);
    }
}
