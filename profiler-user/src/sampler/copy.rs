//! A copy of part of a thread's stack.

use profiler_unwind::memory::Memory;

/// Runs of bytes by address. Pages that were not resident leave gaps.
#[derive(Default)]
pub(super) struct StackCopy(Vec<(u64, Vec<u8>)>);

impl StackCopy {
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        match self.0.last_mut() {
            Some((start, run)) if start.wrapping_add(run.len() as u64) == address => {
                run.extend_from_slice(bytes);
            }
            _ => self.0.push((address, bytes.to_vec())),
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, run)| run.capacity()).sum()
    }
}

impl Memory for StackCopy {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        let found = self.0.iter().find_map(|(start, run)| {
            run.get(address.checked_sub(*start)? as usize..)?
                .get(..out.len())
        });
        found.map(|bytes| out.copy_from_slice(bytes)).is_some()
    }
}
