//! Caps how many different words may stand in each place: after one prefix of a path, or as the
//! value of one label.
//!
//! The first few words of a place are taken as they come. The rest of its room is for words that
//! turn up again and again, so that a busy or a slow URL gets its name among any number of rare ones.

use std::num::NonZeroUsize;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What stands for the words that found no room.
pub(super) const OTHER: &str = "{other}";
/// A word is frequent if it is seen this often before as many others as below have been refused.
const FREQUENT: u8 = 3;
const REMEMBERED_REFUSALS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// A hash of the words that lead to it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Place(u64);

impl Place {
    pub fn after(self, word: &str) -> Self {
        Self(xxh3_64_with_seed(word.as_bytes(), self.0))
    }
}

/// How many words are taken as they come, and how many in all.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub free: usize,
    pub most: usize,
}

pub(super) struct Vocabulary {
    /// For all places together.
    room: Room,
    /// By the place after it: each word's own place, and whether it was seen since the last renewal.
    words: FxHashMap<Place, (Place, bool)>,
    counts: FxHashMap<Place, usize>,
    refused: LruCache<Place, u8, FxBuildHasher>,
    /// How often a word has been refused.
    pub refusals: u64,
}

impl Vocabulary {
    pub fn new(room: Room) -> Self {
        let mut refused = LruCache::unbounded_with_hasher(FxBuildHasher);
        refused.resize(REMEMBERED_REFUSALS);
        Self {
            room,
            words: FxHashMap::default(),
            counts: FxHashMap::default(),
            refused,
            refusals: 0,
        }
    }

    /// The place after the word, if it may stand in this one.
    pub fn admit(&mut self, place: Place, word: &str, room: Room) -> Option<Place> {
        let next = place.after(word);
        if let Some((_, is_used)) = self.words.get_mut(&next) {
            *is_used = true;
            return Some(next);
        }
        let (here, all) = (
            self.counts.get(&place).map_or(0, |it| *it),
            self.words.len(),
        );
        if here >= room.free || all >= self.room.free {
            let seen = self.refused.get_or_insert_mut(next, || 0);
            *seen = seen.saturating_add(1);
            if *seen < FREQUENT || here >= room.most || all >= self.room.most {
                self.refusals += 1;
                return None;
            }
            self.refused.pop(&next);
        }
        *self.counts.entry(place).or_default() += 1;
        self.words.insert(next, (place, true));
        Some(next)
    }

    /// Frees the room of the words that have not been seen since the last call.
    pub fn renew(&mut self) {
        (self.words).retain(|_, (_, is_used)| std::mem::take(is_used));
        self.counts.clear();
        for (place, _) in self.words.values() {
            *self.counts.entry(*place).or_default() += 1;
        }
    }
}
