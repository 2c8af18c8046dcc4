//! From a `futex` call to the lock behind it, and from a lock to its owner.
//!
//! | Waits for | Operation and value | The futex lies at | Owner |
//! |---|---|---|---|
//! | `pthread_mutex_t` | `WAIT` 2; `WAIT_BITSET` 2 with a timeout | +0 | `__owner`, +8 |
//! | A robust one; one that inherits priority | `WAIT` with the top bit; `LOCK_PI` | +0 | the same |
//! | `pthread_rwlock_t` that a writer has | `WAIT_BITSET` 3 | +8 or +12 | `__cur_writer`, +24 |
//! | CPython's `_gil_runtime_state` | `WAIT_BITSET` | in `cond` or `switch_cond` | `last_holder`, +8 |
//!
//! Other things look the same. So an owner counts only once that thread has been seen to hold the
//! lock, and the waiter's stack is that of the C library or of Python.

use bytemuck::{Pod, Zeroable};

use super::call;
use crate::arch::{MUTEX_WORDS, USER_ADDRESS_BITS, is_thread_id};
use crate::memory::Memory;
/// The key of the hint that has a thread's [name as the owner](Lock::owner) of an interpreter's lock.
pub use crate::runtime::python::state_key as owner_hint;

const WAIT: u64 = 0;
const LOCK_PI: u64 = 6;
const WAIT_BITSET: u64 = 9;
const LOCK_PI2: u64 = 13;
const PRIVATE: u64 = 128;
const HAS_WAITERS: u32 = 1 << 31;

/// The words that are read of what lies before a futex.
pub const WINDOW_WORDS: usize = 15 + MUTEX_WORDS;
/// How many words before its futex a GIL may start. `cond` is at 4, and `switch_cond` a mutex
/// past 10. Within each, `__g_signals` is at 5, or at 4 from glibc 2.41.
const GIL_DISTANCES: [usize; 4] = [9, 8, WINDOW_WORDS, WINDOW_WORDS - 1];

/// The address of the two words that name a lock's owner, under a tag for their form. Zero is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Lock(pub u64);

impl Lock {
    pub const NONE: Self = Self(0);
    const TAG_SHIFT: u32 = 60;
    const MUTEX: u64 = 1;
    const READERS_WRITER: u64 = 2;
    const INTERPRETER: u64 = 3;

    #[inline(always)]
    const fn new(tag: u64, address: u64) -> Self {
        Self(tag << Self::TAG_SHIFT | address & ((1 << Self::TAG_SHIFT) - 1))
    }

    /// Whether its owner is named by [`owner_hint`], and not by a thread's id.
    #[inline(always)]
    pub const fn is_of_interpreter(self) -> bool {
        self.0 >> Self::TAG_SHIFT == Self::INTERPRETER
    }

    /// A thread's id in its own PID namespace, or the address of its `PyThreadState`. Zero if none.
    #[inline(always)]
    pub fn owner(self, memory: &impl Memory) -> u64 {
        let Some([first, second]) = memory.read::<[u64; 2]>(Self::new(0, self.0).0) else {
            return 0;
        };
        let (id, users) = (second & u64::from(u32::MAX), second >> 32);
        match self.0 >> Self::TAG_SHIFT {
            // The locks of malloc and stdio have other things where `__nusers` would be. While
            // the futex is 1, the owner keeps no one waiting that it knows of.
            Self::MUTEX if (1..1 << 14).contains(&users) && first as u32 != 1 => id,
            Self::READERS_WRITER if users <= 1 => id,
            // `locked`
            Self::INTERPRETER if second as u32 == 1 => first,
            _ => 0,
        }
    }
}

/// What a `futex` call with these first arguments looks like, as one of [`call`], and its lock.
#[inline(always)]
pub fn examine(
    [address, operation, value]: [u64; 3],
    window: &mut [u64; WINDOW_WORDS],
    memory: &impl Memory,
) -> (u32, Lock) {
    let (value, word) = (value as u32, address & !7);
    let mutex = Lock::new(Lock::MUTEX, address);
    match operation % PRIVATE {
        WAIT if value == 2 || value & HAS_WAITERS != 0 => return (call::MUTEX, mutex),
        LOCK_PI | LOCK_PI2 => return (call::MUTEX, mutex),
        WAIT_BITSET => {}
        _ => return (call::FUTEX, Lock::NONE),
    }
    if operation & PRIVATE == 0 {
        if is_thread_id(address, memory) {
            return (call::JOIN, Lock::NONE);
        }
    } else if let Some(gil) = find_gil(word, window, memory) {
        return (call::GIL, Lock::new(Lock::INTERPRETER, gil.wrapping_add(8)));
    }
    match value {
        2 => (call::OTHER_LOCK, mutex),
        3 => (
            call::OTHER_LOCK,
            Lock::new(Lock::READERS_WRITER, word.wrapping_add(8)),
        ),
        _ => (call::FUTEX, Lock::NONE),
    }
}

/// A GIL starts with `interval`, `last_holder` and `locked`, in every version from 3.9 on.
#[inline(always)]
fn find_gil(word: u64, window: &mut [u64; WINDOW_WORDS], memory: &impl Memory) -> Option<u64> {
    let start = word.wrapping_sub(size_of_val(window) as u64);
    (memory.read_bytes(start, bytemuck::bytes_of_mut(window))).then_some(())?;
    // A condition variable's `__wrefs` counts its waiters by eights, above three flags.
    let references = window[WINDOW_WORDS - 1] >> 32;
    (references >= 8 && references & 0xfff0_0005 == 0).then_some(())?;
    for distance in GIL_DISTANCES {
        let at = WINDOW_WORDS - distance;
        let (interval, holder, locked) = (window[at], window[at + 1], window[at + 2]);
        if (1..1 << 32).contains(&interval)
            && (1 << 16..1 << USER_ADDRESS_BITS).contains(&holder)
            && holder % 8 == 0
            && locked <= 1
        {
            return Some(start.wrapping_add(8 * at as u64));
        }
    }
    None
}
