//! The series and symbols of the segments that were read last, up to a fixed size.

use std::any::{Any, TypeId};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lru::LruCache;

use super::super::lock;

type Entries = LruCache<(PathBuf, TypeId), (Arc<dyn Any + Send + Sync>, usize)>;

pub(crate) struct Cache {
    entries: Mutex<Entries>,
    max_bytes: usize,
}

impl Cache {
    /// More than this gains little.
    const MAX_BYTES: usize = 256 << 20;

    pub fn new(share: usize) -> Self {
        Self {
            entries: Mutex::new(LruCache::unbounded()),
            max_bytes: share.min(Self::MAX_BYTES),
        }
    }

    /// A segment's one value of type `T`. `load` gives it and its size.
    pub(super) fn get<T: Any + Send + Sync>(
        &self,
        segment: &Path,
        load: impl FnOnce() -> io::Result<(T, usize)>,
    ) -> io::Result<Arc<T>> {
        let key = (segment.to_owned(), TypeId::of::<T>());
        let known = lock(&self.entries).get(&key).map(|entry| entry.0.clone());
        if let Some(known) = known.and_then(|known| known.downcast().ok()) {
            return Ok(known);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        if bytes > self.max_bytes {
            return Ok(value);
        }
        let mut entries = lock(&self.entries);
        entries.put(key, (value.clone(), bytes));
        let mut total: usize = entries.iter().map(|(_, entry)| entry.1).sum();
        while total > self.max_bytes
            && let Some((_, (_, bytes))) = entries.pop_lru()
        {
            total -= bytes;
        }
        Ok(value)
    }

    pub(super) fn forget<T: Any>(&self, segment: &Path) {
        lock(&self.entries).pop(&(segment.to_owned(), TypeId::of::<T>()));
    }
}
