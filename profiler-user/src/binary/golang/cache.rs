//! Turns many small reads into few system calls, in a fixed amount of memory.

use std::cell::RefCell;

use crate::binary::source::Source;

const BLOCK: u64 = 4096;
const SLOTS: usize = 61;

#[derive(Clone, Default)]
struct Slot {
    block: Option<u64>,
    bytes: Vec<u8>,
}

pub struct Cached<S> {
    source: S,
    slots: RefCell<Vec<Slot>>,
}

impl<S: Source> Cached<S> {
    pub fn new(source: S) -> Self {
        let slots = RefCell::new(vec![Slot::default(); SLOTS]);
        Self { source, slots }
    }
}

impl<S: Source> Source for Cached<S> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let mut slots = self.slots.borrow_mut();
        let mut done = 0;
        while done < buffer.len() {
            let at = offset.saturating_add(done as u64);
            let block = at / BLOCK;
            let slot = &mut slots[block as usize % SLOTS];
            if slot.block.replace(block) != Some(block) {
                slot.bytes.resize(BLOCK as usize, 0);
                let count = self.source.read_some(block * BLOCK, &mut slot.bytes);
                slot.bytes.truncate(count);
            }
            match slot.bytes.read_some(at % BLOCK, &mut buffer[done..]) {
                0 => break,
                count => done += count,
            }
        }
        done
    }
}
