//! Reading a profiled process's memory.

use bytemuck::Pod;

/// Another process's memory, or a copy of some of it. Whatever is read is untrusted.
pub trait Memory {
    /// Fills all of `out`, or returns false and leaves it unspecified.
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool;

    #[inline(always)]
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read_bytes(address, bytemuck::bytes_of_mut(&mut value))
            .then_some(value)
    }

    /// Reads a word whose neighbours above are likely to be read next.
    #[inline(always)]
    fn read_stack(&self, address: u64) -> Option<u64> {
        self.read(address)
    }
}

/// Bytes that lie at the address zero.
impl Memory for &[u8] {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        let found = (self.get(address as usize..)).and_then(|rest| rest.get(..out.len()));
        found.map(|found| out.copy_from_slice(found)).is_some()
    }
}
