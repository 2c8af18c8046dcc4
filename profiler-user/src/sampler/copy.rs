//! A copy of part of a thread's stack.

use std::rc::Rc;

use profiler_unwind::memory::Memory;
use rustc_hash::FxHashSet;

/// Pages by address. Those that were not resident leave gaps.
#[derive(Default)]
pub(super) struct StackCopy(Vec<(u64, Rc<[u8]>)>);

/// The distinct pages of the copies that wait. A thread's outer frames seldom change, so most
/// of one copy is also in the next.
#[derive(Default)]
pub(super) struct PagePool {
    pages: FxHashSet<Rc<[u8]>>,
    bytes: usize,
}

impl StackCopy {
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        self.0.push((address, bytes.into()));
    }
}

impl PagePool {
    /// Makes `copy` use pages that are here already, and counts the others.
    pub fn share(&mut self, copy: &mut StackCopy, other_bytes: usize) {
        self.bytes += other_bytes + size_of_val(&*copy.0);
        for (_, page) in &mut copy.0 {
            match self.pages.get(page) {
                Some(same) => *page = same.clone(),
                None => {
                    self.bytes += page.len();
                    self.pages.insert(page.clone());
                }
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Memory for StackCopy {
    fn read_bytes(&self, mut address: u64, mut out: &mut [u8]) -> bool {
        while !out.is_empty() {
            let found = self.0.iter().find_map(|(start, page)| {
                page.get(address.checked_sub(*start)? as usize..)
                    .filter(|rest| !rest.is_empty())
            });
            let Some(bytes) = found else { return false };
            let (part, rest) = out.split_at_mut(bytes.len().min(out.len()));
            part.copy_from_slice(&bytes[..part.len()]);
            (address, out) = (address.wrapping_add(part.len() as u64), rest);
        }
        true
    }
}
