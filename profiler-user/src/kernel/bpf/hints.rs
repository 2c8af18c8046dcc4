//! What the kernel's steps remember from one sample to the next. Any of it may be forgotten.

use aya::maps::{HashMap, MapData};

pub(crate) struct Hints(pub(super) HashMap<MapData, u64, u64>);

impl Hints {
    pub fn get(&self, key: u64) -> Option<u64> {
        self.0.get(&key, 0).ok()
    }

    pub fn set(&mut self, key: u64, value: u64) {
        let _ = self.0.insert(key, value, 0);
    }
}
