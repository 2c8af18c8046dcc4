//! A cache that is bounded in bytes.

use std::hash::Hash;

use lru::LruCache;

const ENTRY_BYTES: usize = 128;

struct Entry<V> {
    value: V,
    bytes: usize,
    /// Since the last renewal.
    is_used: bool,
}

pub(super) struct Cache<K, V> {
    entries: LruCache<K, Entry<V>>,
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
        let entry = self.entries.get_mut(key)?;
        entry.is_used = true;
        Some(entry.value.clone())
    }

    /// The newest value is always kept, so that a large one is not read again for every frame.
    pub fn put(&mut self, key: K, value: V, bytes: usize) {
        let entry = Entry {
            value,
            bytes: bytes + ENTRY_BYTES,
            is_used: true,
        };
        self.bytes += entry.bytes;
        self.bytes -= self.entries.put(key, entry).map_or(0, |old| old.bytes);
        while self.bytes > self.limit && self.entries.len() > 1 {
            self.forget_oldest();
        }
    }

    /// Forgets the values that have not been used since the last call.
    pub fn renew(&mut self) {
        while self.entries.peek_lru().is_some_and(|(_, old)| !old.is_used) {
            self.forget_oldest();
        }
        (self.entries.iter_mut()).for_each(|(_, entry)| entry.is_used = false);
    }

    fn forget_oldest(&mut self) {
        self.bytes -= self.entries.pop_lru().map_or(0, |(_, old)| old.bytes);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
