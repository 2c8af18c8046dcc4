//! Locks in forms that the end-to-end tests do not meet, and things that only look like locks.

use profiler_unwind::mix;
use profiler_unwind::wait::call;
use profiler_unwind::wait::lock::{WINDOW_WORDS, examine};

const AT: u64 = 256;
const WAIT: u64 = 0x80;
const WAIT_BITSET: u64 = 0x89;

/// The call and the owner, for a futex this far into `words`.
fn seen(words: &[u64], offset: u64, operation: u64, value: u64) -> (u32, u64) {
    let memory = [&[0; AT as usize / 8], words, &[0; 8]].concat();
    let memory: &[u8] = bytemuck::cast_slice(&memory);
    let arguments = [AT.wrapping_add(offset), operation, value];
    let (call, lock) = examine(arguments, &mut [0; WINDOW_WORDS], &memory);
    (call, lock.owner(&memory))
}

#[test]
fn only_a_contended_pthread_mutex_has_an_owner() {
    for (what, words, owner) in [
        ("a mutex", [2, 1 << 32 | 77], 77),
        ("one that was taken in passing", [1, 1 << 32 | 77], 0),
        ("an arena with fast chunks", [2, 1], 0),
        ("a stream", [1 << 32 | 2, 0x7f12_0000_0740], 0),
    ] {
        assert_eq!(seen(&words, 0, WAIT, 2), (call::MUTEX, owner), "{what}");
    }
}

#[test]
fn a_gil_is_found_with_either_layout_of_its_condition_variable() {
    const STATE: u64 = 0x5555_0000_1000;
    for (condition, signals) in [(4, 5), (4, 4), (15, 5), (15, 4)] {
        let mut gil = [0; 26];
        gil[..3].copy_from_slice(&[5000, STATE, 1]);
        let futex = 8 * (condition + signals) as u64 + 4;
        assert_eq!(seen(&gil, futex, WAIT_BITSET, 0), (call::FUTEX, 0));
        // One waiter, on the monotonic clock.
        gil[condition + signals - 1] = 10 << 32;
        assert_eq!(seen(&gil, futex, WAIT_BITSET, 0), (call::GIL, STATE));
        gil[2] = 0;
        assert_eq!(seen(&gil, futex, WAIT_BITSET, 0), (call::GIL, 0));
    }
}

#[test]
fn noise_is_no_gil_at_any_address() {
    for seed in 0..20_000 {
        let words = Vec::from_iter((0..32).map(|index| mix(seed, index + 1)));
        let offset = mix(seed, 100) >> (mix(seed, 101) % 64);
        let (call, _) = seen(&words, offset, WAIT_BITSET, seed % 4);
        assert!(matches!(call, call::FUTEX | call::OTHER_LOCK), "{seed}");
    }
}
