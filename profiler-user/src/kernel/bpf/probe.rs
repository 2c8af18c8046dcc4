//! Asks the kernel programs how they see this process, and the files that it has open.

use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{Array, MapData};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use memmap2::MmapOptions;
use profiler_unwind::kernel::Probe;

use super::{Plain, program};

pub(crate) struct Prober {
    pub(super) ebpf: Rc<Ebpf>,
    pub(super) answer: Array<MapData, Plain<Probe>>,
}

impl Prober {
    fn run(&self, address: u64) -> Result<Probe> {
        let program: &RawTracePoint = program(&self.ebpf, "probe")?;
        // Another thread's change to the mapping tree can spoil a search.
        for _ in 0..3 {
            let mut options = RawTracePointRunOptions::new();
            options.args[0] = address;
            program.test_run(options)?;
            let Plain(answer) = self.answer.get(&0, 0)?;
            if answer.start != 0 {
                return Ok(answer);
            }
        }
        anyhow::bail!("no mapping was found at {address:#x}")
    }

    /// Proves, on answers that we know, that the programs read this kernel's structs correctly.
    pub(super) fn check_self(&self) -> Result<Probe> {
        const ADVICE: &str = "the programs misread this kernel's structures: update Pilotlight";
        let own = self.run(Self::run as *const () as u64).context(ADVICE)?;
        ensure!(
            own.pid == rustix::thread::gettid().as_raw_pid() as u64,
            ADVICE
        );
        Ok(own)
    }

    /// The file's key, among other things. Only the kernel can tell, since under overlayfs a
    /// mapping has another inode than the open file.
    pub fn identify(&self, file: &File) -> Result<Probe> {
        // SAFETY: the mapping is never read, so changes to the file cannot matter.
        let mapping = unsafe { MmapOptions::new().len(1).map_copy_read_only(file)? };
        self.run(mapping.as_ptr() as u64)
    }
}
