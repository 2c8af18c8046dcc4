//! What the steps are told of each process: its runtimes' data, and their ranges of code.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use profiler_unwind::frame::BinaryId;
use profiler_unwind::instance::{CodeRange, CodeRanges, InstanceData};

use super::{Plain, take};

/// A write that fails leaves the steps to go by the binary alone.
pub(crate) struct InstanceMaps {
    data: HashMap<MapData, u64, Plain<InstanceData>>,
    ranges: HashMap<MapData, u64, Plain<CodeRanges>>,
}

impl InstanceMaps {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            data: take(ebpf, "INSTANCES")?,
            ranges: take(ebpf, "CODE_RANGES")?,
        })
    }

    pub fn set_data(&mut self, image: u64, binary: BinaryId, data: Option<InstanceData>) {
        let key = InstanceData::key(image, binary);
        if data.is_none_or(|data| self.data.insert(key, Plain(data), 0).is_err()) {
            let _ = self.data.remove(&key);
        }
    }

    /// `ranges` are in ascending order, and do not overlap.
    pub fn set_ranges(&mut self, image: u64, ranges: &[CodeRange]) {
        let table = Plain(CodeRanges::new(ranges.iter().copied()));
        if ranges.is_empty() || self.ranges.insert(image, table, 0).is_err() {
            let _ = self.ranges.remove(&image);
        }
    }
}
