//! The step over memory that is nothing but plausible junk, and texts at the edges of pages.

extern crate std;

use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::texts::{MAX_BYTES, Texts};
use super::*;
use crate::arch::MIN_PAGE_BYTES;
use crate::memory::Memory;
use crate::runtime::Site;
use crate::walk::{Code, MAX_FRAMES};

const WORDS: u64 = 64;

/// Memory at the address zero, and the lengths of what has been described of it.
struct Bytes<'a>(&'a [u8], Vec<u64>);

impl Memory for Bytes<'_> {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.0.read_bytes(address, out)
    }
}

impl Process for Bytes<'_> {
    fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
        Err(Stop::NotCode)
    }

    fn push(&mut self, _: u64) -> Result<(), Stop> {
        Ok(())
    }

    fn describe(&mut self, _: u64, _: u64, length: u64) {
        self.1.push(length);
    }
}

fn visit<'a, T>(
    (process, frames): (&mut Bytes<'a>, &mut u32),
    steps: u32,
    step: impl FnOnce(&mut Visit<Bytes<'a>>) -> T,
) -> T {
    step(&mut Visit {
        site: &Site {
            steps,
            ..Zeroable::zeroed()
        },
        cursor: &Zeroable::zeroed(),
        thread: &Zeroable::zeroed(),
        is_first: steps == 0,
        has_guessed: false,
        process,
        frames,
    })
}

/// Pointers into the memory itself, the tags of contexts and of values, and anything else.
fn word() -> impl Strategy<Value = u64> {
    let tags = [0, 1, 9, 0x2b, 0x89, 9 << 32, 13 << 32, (12 | 1 << 25) << 32];
    prop_oneof![
        6 => (0..WORDS).prop_map(|index| index * 8),
        4 => prop::sample::select(tags.to_vec()),
        1 => any::<u64>(),
    ]
}

/// The key and the length of a text that ends `room` bytes before the end of memory.
fn measure(text: &[u8], room: usize, filler: u8) -> Result<(u64, u64), Stop> {
    let mut memory = std::vec![filler; 3 * MIN_PAGE_BYTES as usize];
    let start = memory.len() - room - text.len() - 1;
    memory[start..][..text.len()].copy_from_slice(text);
    memory[start + text.len()] = 0;
    let (mut process, mut texts) = (Bytes(&memory, Vec::new()), Texts::zeroed());
    texts.addresses[2] = start as u64;
    visit((&mut process, &mut 0), 0, |visit| {
        while !texts.are_measured() {
            texts.advance(visit)?;
        }
        texts.describe(visit);
        Ok(())
    })?;
    Ok((texts.key, process.1[2]))
}

#[test]
fn all_evals_have_one_file() {
    let first = measure(b"(eval 1)", 100, 1).unwrap();
    assert_eq!(first.1, EVAL_FILE.len() as u64);
    assert_eq!(measure(b"(eval 22)[a.pl:3]", 100, 2), Ok(first));
    assert_eq!(measure(b"(evaluated)", 100, 1).unwrap().1, 11);
}

#[test]
fn a_text_with_no_end_is_refused() {
    let long = std::vec![b'a'; 2 * MAX_BYTES as usize];
    assert_eq!(measure(&long, 0, 1), Err(Stop::RuntimeUnreadable));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_key_is_made_of_the_text_alone(text in prop::collection::vec(1..=255u8, 1..200), room in 0..5000usize, filler: u8) {
        let (key, length) = measure(&text, 100, filler).unwrap();
        prop_assert_eq!(length, text.len() as u64);
        prop_assert_eq!(measure(&text, 203, !filler), Ok((key, length)));
        prop_assert_eq!(measure(&text, room, filler).unwrap().1, length);
        let mut other = text.clone();
        let changed = &mut other[room % text.len()];
        *changed = *changed % 255 + 1;
        prop_assert_ne!(measure(&other, 100, filler).unwrap().0, key);
    }

    #[test]
    fn junk_stays_within_the_limits(words in prop::collection::vec(word(), WORDS as usize), is_new: bool) {
        let mut layout = Layout::zeroed();
        (layout.statement, layout.stack) = (16, 24);
        let is_new = u8::from(is_new);
        layout.offsets = bytemuck::cast([40, 8, 16, 24, 32, is_new, is_new, is_new * 32]);
        let (mut state, mut frames) = (Contexts::zeroed(), 0);
        state.start(0);
        let mut process = Bytes(bytemuck::cast_slice(&words), Vec::new());
        let end = (0..1 << 20).find_map(|steps| {
            let step = |visit: &mut Visit<Bytes>| state.step(&layout, visit);
            Some(visit((&mut process, &mut frames), steps, step)).filter(|next| !matches!(next, Ok(Next::Again)))
        });
        prop_assert!(matches!(end, Some(Ok(Next::Dispatch) | Err(Stop::Truncated | Stop::RuntimeUnreadable))));
        prop_assert!(frames <= MAX_FRAMES && process.1.iter().all(|&length| length < 2 * MAX_BYTES));
    }
}
