//! A copy of part of a thread's stack.

use std::rc::Rc;

use profiler_unwind::memory::Memory;
use profiler_unwind::record::PAGE_BYTES;
use rustc_hash::{FxHashMap, FxHashSet};

/// A page has one line for each bit of a `u64`.
const LINE_BYTES: usize = PAGE_BYTES / 64;
/// A page with more changed lines than this is kept whole, and later ones are compared with it.
const MAX_CHANGED_LINES: u32 = 12;

/// Pages that were not resident leave gaps.
#[derive(Default)]
pub(super) struct StackCopy {
    pages: Vec<Page>,
    is_shared: bool,
}

struct Page {
    address: u64,
    base: Rc<[u8]>,
    /// The lines that differ from `base`, and their bytes.
    changed: u64,
    changes: Box<[u8]>,
}

/// The pages of the copies that wait. A thread's outer frames change little, so most of one copy is
/// also in the next.
#[derive(Default)]
pub(super) struct PagePool {
    /// The last page that was kept whole, by its address in the target.
    latest: FxHashMap<u64, Rc<[u8]>>,
    counted: FxHashSet<*const u8>,
    bytes: usize,
}

impl StackCopy {
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        self.pages.push(Page {
            address,
            base: bytes.into(),
            changed: 0,
            changes: Box::default(),
        });
    }
}

impl Page {
    /// Keeps only what differs from `base`, if that is little.
    fn rebase(&mut self, base: &Rc<[u8]>) -> Option<()> {
        (base.len() == self.base.len() && base.len() <= PAGE_BYTES).then_some(())?;
        let (mut changed, mut changes) = (0u64, Vec::new());
        if *base != self.base {
            let lines = self.base.chunks(LINE_BYTES).zip(base.chunks(LINE_BYTES));
            for (index, (own, _)) in lines.enumerate().filter(|(_, (own, old))| own != old) {
                changed |= 1 << index;
                (changed.count_ones() <= MAX_CHANGED_LINES).then_some(())?;
                changes.extend_from_slice(own);
            }
        }
        (self.base, self.changed, self.changes) = (base.clone(), changed, changes.into());
        Some(())
    }

    /// Some of the bytes from this address on, if it is in the page.
    fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let at = usize::try_from(address.checked_sub(self.address)?).ok()?;
        let rest = self.base.get(at..).filter(|rest| !rest.is_empty())?;
        if self.changed == 0 {
            return Some(rest);
        }
        let (bit, within) = (1 << (at / LINE_BYTES), at % LINE_BYTES);
        let length = rest.len().min(LINE_BYTES - within);
        if self.changed & bit == 0 {
            return Some(&rest[..length]);
        }
        let earlier = (self.changed & (bit - 1)).count_ones() as usize;
        Some(&self.changes[earlier * LINE_BYTES + within..][..length])
    }
}

impl PagePool {
    /// Makes `copy` use what is here already, and counts the rest.
    pub fn share(&mut self, copy: &mut StackCopy, other_bytes: usize) {
        let is_new = !std::mem::replace(&mut copy.is_shared, true);
        copy.pages.shrink_to_fit();
        self.bytes += other_bytes + size_of_val(&*copy.pages);
        for page in &mut copy.pages {
            if is_new && let Some(latest) = self.latest.get(&page.address) {
                page.rebase(latest);
            }
            if self.counted.insert(page.base.as_ptr()) {
                self.bytes += page.base.len();
                self.latest.insert(page.address, page.base.clone());
            }
            self.bytes += page.changes.len();
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Memory for StackCopy {
    fn read_bytes(&self, mut address: u64, mut out: &mut [u8]) -> bool {
        while !out.is_empty() {
            let found = self.pages.iter().find_map(|page| page.bytes_at(address));
            let Some(bytes) = found else { return false };
            let (part, rest) = out.split_at_mut(bytes.len().min(out.len()));
            part.copy_from_slice(&bytes[..part.len()]);
            (address, out) = (address.wrapping_add(part.len() as u64), rest);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_that_differ_little_take_little_room_and_read_back_whole() {
        const START: u64 = 0x7000;
        let mut random = fastrand::Rng::with_seed(1);
        let mut stack = vec![0; 8 * PAGE_BYTES - 24];
        random.fill(&mut stack);
        let (mut pool, mut kept) = (PagePool::default(), Vec::new());
        for _ in 0..200 {
            for _ in 0..8 {
                let at = random.usize(..stack.len());
                stack[at] = random.u8(..);
            }
            let mut copy = StackCopy::default();
            for (address, page) in (START..).step_by(PAGE_BYTES).zip(stack.chunks(PAGE_BYTES)) {
                copy.add(address, page);
            }
            pool.share(&mut copy, 0);
            kept.push((copy, stack.clone()));
        }
        assert!(pool.bytes() < 200 * stack.len() / 4, "{}", pool.bytes());

        let mut again = PagePool::default();
        for (copy, expected) in &mut kept {
            again.share(copy, 0);
            let from = random.usize(..100);
            let mut bytes = vec![0; expected.len() - from];
            assert!(copy.read_bytes(START + from as u64, &mut bytes));
            assert_eq!(bytes, expected[from..]);
            assert!(!copy.read_bytes(START + from as u64 + 1, &mut bytes));
        }
        assert_eq!(again.bytes(), pool.bytes());
    }
}
