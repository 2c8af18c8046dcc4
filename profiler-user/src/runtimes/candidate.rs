//! A newly loaded binary, as the detectors see it.

use std::fs::File;

use object::elf::PF_X;

use crate::symbols::elf::{Elf, Segment};
use crate::symbols::source::Source;

pub(crate) struct Candidate<'a> {
    pub file: &'a File,
    pub elf: Elf,
}

impl<'a> Candidate<'a> {
    pub fn new(file: &'a File) -> Option<Self> {
        Some(Self {
            file,
            elf: Elf::parse(file)?,
        })
    }

    pub fn code(&self) -> impl Iterator<Item = &Segment> {
        self.elf
            .segments
            .iter()
            .filter(|segment| segment.flags & PF_X != 0)
    }

    /// Turns a link-time address into one that a step adds to its site's `base`.
    pub fn relative(&self, address: u64) -> Option<u64> {
        let code = self.code().next()?;
        Some(address.wrapping_sub(code.address).wrapping_add(code.offset))
    }

    /// The file's data at a link-time address.
    pub fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.file.fill(
            self.elf.offset_of(address)?,
            bytemuck::bytes_of_mut(&mut value),
        )?;
        Some(value)
    }
}
