//! The step over a stack that is laid out by hand, and over the same with junk written into it.

extern crate std;

use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::arch::{Cursor, TrapRegisters};
use crate::memory::Memory;
use crate::runtime::Site;
use crate::walk::{Code, MAX_FRAMES, MAX_STEPS};

const WORDS: usize = 160;
const C_FRAME: u64 = 64;
const COROUTINE: u64 = 160;
const SLOTS: u64 = 256;
const FUNCTION: u64 = 384;
const PROTOTYPE: u64 = 448;
const BYTECODE: u64 = PROTOTYPE + 104;
const CHUNK: u64 = 640;
const GLOBALS: u64 = 704;
const TRACE: u64 = 768;
const SNAPSHOT: u64 = 896;
const CODE: u64 = 1024;
const BASE: u64 = SLOTS + 56;

struct Fake {
    memory: Vec<u64>,
    pushed: Vec<u64>,
}

impl Memory for Fake {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        bytemuck::cast_slice::<_, u8>(&self.memory).read_bytes(address, out)
    }
}

impl Process for Fake {
    fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
        Err(Stop::NotCode)
    }

    fn push(&mut self, word: u64) -> Result<(), Stop> {
        self.pushed.push(word);
        Ok(())
    }

    fn recall(&self, _: u64) -> Option<u64> {
        Some(GLOBALS)
    }
}

/// A function from line 10, whose instructions 1 to 3 are on lines 11 to 13. C has called it, and
/// it has called itself on line 12. Its trace has inlined one more such call.
fn memory() -> Vec<u64> {
    let function = FUNCTION | !8 << 47;
    let (call, pc) = (BYTECODE + 12, BYTECODE + 16);
    let mut memory = std::vec![0; WORDS];
    let mut put = |address: u64, words: &[u64]| {
        memory[address as usize / 8..][..words.len()].copy_from_slice(words);
    };
    put(C_FRAME + 16, &[COROUTINE]);
    put(COROUTINE + 8, &[6 << 8, GLOBALS, 0, BASE, 0, 0, SLOTS]);
    put(COROUTINE + 80, &[C_FRAME]);
    put(SLOTS + 16, &[function, 16 | 5, 0, function, call]);
    put(FUNCTION + 8, &[8 << 8, 0, 0, BYTECODE]);
    put(PROTOTYPE + 8, &[7 << 8 | 5 << 32]);
    put(PROTOTYPE + 64, &[CHUNK, 10 | 4 << 32, BYTECODE + 24]);
    // FUNCF, KNIL 1, CALL 1, KSHORT, RET, and their lines.
    put(
        BYTECODE,
        &[89 | 0x12c << 32, 0x142 | 41 << 32, 75, 0x04_03_02_01],
    );
    put(CHUNK + 8, &[4 << 8, 2 << 32, 0x6140]);
    put(GLOBALS, &[1, COROUTINE, BASE, GLOBALS + 24, TRACE]);
    put(TRACE + 8, &[1 << 16, 0, 0, SNAPSHOT + 48]);
    put(TRACE + 48, &[SNAPSHOT, SNAPSHOT + 12]);
    put(TRACE + 80, &[64 << 32, CODE]);
    put(SNAPSHOT, &[0, 1 << 16 | 0x0401_0000 << 32, pc << 8 | 3]);
    put(SNAPSHOT + 56, &[call]);
    memory
}

/// Visits one frame, and gives the lines of what was pushed.
fn visit(memory: Vec<u64>, mark: u64, pc: u64) -> (Result<Next, Stop>, Vec<u32>) {
    let layout = Layout {
        current: 8,
        trace_base: 16,
        traces: 24,
        ..Layout::default()
    };
    let mut cursor = Cursor::zeroed();
    cursor.start(&TrapRegisters {
        rip: CODE,
        rsp: if mark == 0 { C_FRAME - 16 } else { C_FRAME },
        rdx: BASE,
        rbx: pc,
        r14: GLOBALS,
        ..Default::default()
    });
    let (mut state, mut frames, pushed) = (State::zeroed(), 0, Vec::new());
    let mut process = Fake { memory, pushed };
    let last = (0..MAX_STEPS).find_map(|steps| {
        let mut visit = Visit {
            has_guessed: false,
            site: &Site {
                mark,
                steps,
                ..Zeroable::zeroed()
            },
            cursor: &cursor,
            thread: &Zeroable::zeroed(),
            is_first: steps == 0,
            process: &mut process,
            frames: &mut frames,
        };
        let next = LuaJit::step(&layout, &mut state, &mut visit);
        (!matches!(next, Ok(Next::Again))).then_some(next)
    });
    let lines = process.pushed.chunks(4).map(|words| words[2] as u32);
    (last.unwrap_or(Err(Stop::Truncated)), lines.collect())
}

#[test]
fn the_innermost_frame_is_where_the_mark_says() {
    for (mark, pc, expected) in [
        (mark::RUNNING, BYTECODE + 16, &[13, 12][..]),
        (mark::FETCHING, BYTECODE + 16, &[14, 12]),
        (mark::SAVED, 0, &[0, 12]),
        // It is returning.
        (mark::RUNNING, BYTECODE + 12, &[12]),
        (mark::GENERATED, 0, &[13, 12, 12][..]),
    ] {
        let (next, lines) = visit(memory(), mark.into(), pc);
        if mark == mark::GENERATED {
            assert!(matches!(next, Ok(Next::Switch { sp: C_FRAME, .. })));
        } else {
            assert!(matches!(next, Ok(Next::Dispatch)), "{mark}: {next:?}");
        }
        assert_eq!(lines, expected, "{mark}");
    }
}

#[test]
fn frames_that_no_c_frame_is_left_for_make_the_stack_incomplete() {
    let mut memory = memory();
    memory[COROUTINE as usize / 8 + 7] -= 16;
    let (next, _) = visit(memory, mark::RUNNING.into(), BYTECODE + 16);
    assert_eq!(next.err(), Some(Stop::RuntimeUnreadable));
}

/// Pointers into the memory itself, links, and anything else.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        4 => (0..WORDS as u64).prop_map(|index| index * 8),
        2 => 0..64u64,
        1 => Just(u64::MAX),
        1 => any::<u64>(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn junk_stays_within_the_limits(
        junk in prop::collection::vec((0..WORDS, word()), 1..24),
        mark in prop_oneof![Just(0), Just(Site::GAP), 0..32u64],
        pc in prop_oneof![word(), BYTECODE..BYTECODE + 24],
    ) {
        let mut memory = memory();
        junk.into_iter().for_each(|(index, word)| memory[index] = word);
        let (next, lines) = visit(memory, mark, pc);
        prop_assert!(matches!(next, Ok(_) | Err(Stop::RuntimeUnreadable)), "{next:?}");
        prop_assert!(lines.len() <= MAX_FRAMES as usize);
    }
}
