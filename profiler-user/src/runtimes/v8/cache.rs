//! A cache that is bounded in bytes.

use std::hash::Hash;

use lru::LruCache;

const ENTRY_BYTES: usize = 128;

pub(super) struct Cache<K, V> {
    entries: LruCache<K, (V, usize)>,
    bytes: usize,
    limit: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(limit: usize) -> Self {
        Self {
            entries: LruCache::unbounded(),
            bytes: 0,
            limit,
        }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        self.entries.get(key).map(|(value, _)| value.clone())
    }

    /// The newest value is always kept, so that a large one is not read again for every frame.
    pub fn put(&mut self, key: K, value: V, bytes: usize) {
        let bytes = bytes + ENTRY_BYTES;
        self.bytes += bytes;
        self.bytes -= self.entries.put(key, (value, bytes)).map_or(0, |old| old.1);
        while self.bytes > self.limit && self.entries.len() > 1 {
            self.bytes -= self.entries.pop_lru().map_or(0, |(_, old)| old.1);
        }
    }
}
