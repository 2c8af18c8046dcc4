//! The unwind tables in the kernel's maps. This is their only copy: the agent reads them here too.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, FileOffset};
use profiler_unwind::kernel::{Binary, BlockKey, FileKey};
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::table::Block;

use rustc_hash::FxHashMap;

use super::{Plain, take};

pub(crate) struct Tables {
    files: HashMap<MapData, Plain<FileKey>, Plain<Binary>>,
    blocks: HashMap<MapData, Plain<BlockKey>, Plain<Block>>,
    runtimes: HashMap<MapData, Plain<BinaryId>, Plain<RuntimeInfo>>,
    /// A search takes three system calls, and the same callers come up in stack after stack.
    found: FxHashMap<(BinaryId, FileOffset), Rule>,
}

impl Tables {
    pub const MAX_FILES: u32 = 8192;

    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            files: take(ebpf, "FILES")?,
            blocks: take(ebpf, "BLOCKS")?,
            runtimes: take(ebpf, "RUNTIMES")?,
            found: FxHashMap::default(),
        })
    }

    /// Adds all of the blocks, or none.
    pub fn add_blocks(&mut self, binary: BinaryId, blocks: &[Block]) -> Result<()> {
        for (index, block) in (0..).zip(blocks) {
            if let Err(error) =
                self.blocks
                    .insert(Plain(BlockKey { binary, index }), Plain(*block), 0)
            {
                self.remove(binary, index);
                return Err(error.into());
            }
        }
        Ok(())
    }

    pub fn add_runtime(&mut self, binary: BinaryId, info: RuntimeInfo) -> Result<()> {
        Ok(self.runtimes.insert(Plain(binary), Plain(info), 0)?)
    }

    /// Removes a binary's `count` blocks, and its runtime if it has one.
    pub fn remove(&mut self, binary: BinaryId, count: u32) {
        let _ = self.runtimes.remove(&Plain(binary));
        for index in 0..count {
            let _ = self.blocks.remove(&Plain(BlockKey { binary, index }));
        }
    }

    /// From now on the kernel unwinds through this file by itself.
    pub fn bind(&mut self, file: FileKey, binary: Binary) -> Result<()> {
        Ok(self.files.insert(Plain(file), Plain(binary), 0)?)
    }

    pub fn unbind(&mut self, file: FileKey) {
        let _ = self.files.remove(&Plain(file));
    }

    pub fn find(&mut self, binary: Binary, offset: FileOffset) -> Option<Rule> {
        const MAX_FOUND: usize = 8192;
        if let Some(&rule) = self.found.get(&(binary.id, offset)) {
            return Some(rule);
        }
        if self.found.len() >= MAX_FOUND {
            self.found.clear();
        }
        let rule = self.search(binary, offset)?;
        self.found.insert((binary.id, offset), rule);
        Some(rule)
    }

    fn search(&self, binary: Binary, offset: FileOffset) -> Option<Rule> {
        binary.table.find(offset.0, |index| {
            let block = self.blocks.get(
                &Plain(BlockKey {
                    binary: binary.id,
                    index,
                }),
                0,
            );
            block.ok().map(|block| Box::new(block.0))
        })
    }
}
