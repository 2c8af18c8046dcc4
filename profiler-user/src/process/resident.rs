//! How much of a process is resident, and which of its pages are, as `/proc` tells.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;

use super::procfs;

/// Bytes, in the order of [`Resident`](profiler_unwind::resident::Resident).
pub(crate) type Sizes = [u64; 4];

/// An entry of `pagemap`.
#[derive(Clone, Copy)]
pub(crate) struct Page(pub u64);

impl Page {
    pub const PRESENT: u64 = 1 << 63;
    pub const SWAPPED: u64 = 1 << 62;
    /// Of a file, or shared memory.
    pub const FILE: u64 = 1 << 61;
    /// Mapped only once, which the zero page never is.
    pub const EXCLUSIVE: u64 = 1 << 56;

    pub fn is(self, bit: u64) -> bool {
        self.0 & bit != 0
    }
}

/// A process that had an address space a moment ago.
pub(crate) struct Space {
    task: u32,
    pub sizes: Sizes,
}

impl Space {
    /// `None` for a kernel thread, and for a process that has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let of_task = |task| sizes(task).map(|sizes| Self { task, sizes });
        of_task(pid).or_else(|| of_task(procfs::living_thread(pid)))
    }

    /// The pages with these numbers, unless the process ends meanwhile. It reads the sizes again.
    pub fn pages(&mut self, numbers: impl Iterator<Item = u64>) -> Option<Vec<Page>> {
        let file = File::open(format!("/proc/{}/pagemap", self.task)).ok()?;
        let read = |number: u64| {
            let mut entry = [0; 8];
            // Past the end of the address space there is nothing to read, as in a dead process.
            let _ = file.read_exact_at(&mut entry, number.saturating_mul(8));
            Page(u64::from_ne_bytes(entry))
        };
        let pages = numbers.map(read).collect();
        self.sizes = sizes(self.task)?;
        file.read_exact_at(&mut [0; 8], 0).ok()?;
        Some(pages)
    }
}

fn sizes(task: u32) -> Option<Sizes> {
    let mut bytes = Vec::with_capacity(2048);
    let mut file = File::open(format!("/proc/{task}/status")).ok()?;
    file.read_to_end(&mut bytes).ok()?;
    // A task's name may hold anything but a raw line break.
    let kib = |name: &str| {
        let rest = &bytes[memchr::memmem::find(&bytes, name.as_bytes())? + name.len()..];
        let digits = rest.trim_ascii_start().split(|&byte| byte == b' ').next()?;
        str::from_utf8(digits).ok()?.parse::<u64>().ok()
    };
    let [file, anonymous, swapped, shared] =
        ["\nRssFile:", "\nRssAnon:", "\nVmSwap:", "\nRssShmem:"].map(kib);
    Some([file?, anonymous?, swapped?, shared?].map(|kib| kib << 10))
}

/// The kernel's name for a process, as samples have it.
pub(crate) fn name(pid: u32) -> Option<[u8; 16]> {
    let mut bytes = fs::read(format!("/proc/{pid}/comm")).ok()?;
    bytes.pop();
    bytes.truncate(15);
    bytes.resize(16, 0);
    bytes.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host;

    #[test]
    fn a_page_is_present_once_it_is_written() {
        let page = host::page_bytes();
        let mut memory = memmap2::MmapMut::map_anon(2 * page as usize).unwrap();
        memory[0] = 1;
        let first = memory.as_ptr() as u64 / page;
        let mut space = Space::of(std::process::id()).unwrap();
        let pages = space.pages([first, first + 1, 1 << 52].into_iter());
        let present = pages.unwrap().into_iter().map(|it| it.is(Page::PRESENT));
        assert!(present.eq([true, false, false]));
        assert!(space.sizes[0] > 0 && space.sizes[1] > 0);
    }
}
