//! The rules for generated code in the kernel. When the map is full, the oldest make way.

use std::collections::VecDeque;

use aya::maps::{HashMap, MapData};
use profiler_unwind::registered::Granule;

use super::Plain;

pub(crate) struct Granules {
    map: HashMap<MapData, u64, Plain<Granule>>,
    keys: VecDeque<u64>,
}

impl Granules {
    pub(super) fn new(map: HashMap<MapData, u64, Plain<Granule>>) -> Self {
        Self {
            map,
            keys: VecDeque::new(),
        }
    }

    /// Stores what `change` makes of the granule that is there, if any.
    pub fn update(&mut self, key: u64, change: impl FnOnce(Option<Granule>) -> Granule) {
        let old = self.map.get(&key, 0).ok().map(|old| old.0);
        if old.is_none() {
            if self.keys.len() >= Granule::CAPACITY as usize
                && let Some(oldest) = self.keys.pop_front()
            {
                let _ = self.map.remove(&oldest);
            }
            self.keys.push_back(key);
        }
        let _ = self.map.insert(key, Plain(change(old)), 0);
    }
}
