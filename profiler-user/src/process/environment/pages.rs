//! Many small reads from a few pages, at one system call for each page.

use profiler_unwind::memory::Memory;
use rustc_hash::FxHashMap;

use crate::host;

pub(super) struct Pages<'a, M> {
    memory: &'a M,
    /// By address. One that could not be read is empty.
    read: FxHashMap<u64, Vec<u8>>,
    max_bytes: u64,
}

impl<'a, M: Memory> Pages<'a, M> {
    /// Once `max_bytes` have been read, every other page seems absent.
    pub fn new(memory: &'a M, max_bytes: u64) -> Self {
        Self {
            memory,
            read: FxHashMap::default(),
            max_bytes,
        }
    }

    /// From `address` to the end of its page.
    fn rest(&mut self, address: u64) -> Option<&[u8]> {
        let size = host::page_bytes();
        let (start, within) = (address - address % size, (address % size) as usize);
        if !self.read.contains_key(&start) && (self.read.len() as u64) < self.max_bytes / size {
            let mut page = vec![0; size as usize];
            if !self.memory.read_bytes(start, &mut page) {
                page = Vec::new();
            }
            self.read.insert(start, page);
        }
        let rest = self.read.get(&start)?.get(within..);
        rest.filter(|rest| !rest.is_empty())
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.rest(address)?.first_chunk()?))
    }

    /// Up to `limit` bytes, as far as a NUL and with it.
    pub fn string(&mut self, address: u64, limit: usize) -> Vec<u8> {
        let mut text: Vec<u8> = Vec::new();
        while text.len() < limit
            && text.last() != Some(&0)
            && let Some(rest) = self.rest(address.wrapping_add(text.len() as u64))
        {
            let rest = &rest[..rest.len().min(limit - text.len())];
            let length = memchr::memchr(0, rest).map_or(rest.len(), |end| end + 1);
            text.extend_from_slice(&rest[..length]);
        }
        text
    }
}
