//! Copies of a file with DWARF, changed for blazesym.
//!
//! It follows a file's links to other files by itself, and in our root. So in a copy they are hidden,
//! or point to a descriptor. It also unpacks compressed sections onto the heap, for good. Unpacked
//! into a copy on disk, they take memory only while they are read.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{CompressionHeader64, SHF_COMPRESSED, SectionHeader64};
use rustix::fs::{MemfdFlags, memfd_create};

use super::debug_file::{ElfFile, descriptor_path};
use crate::binary::elf::{Section, read_array, unpacked};

const SUPPLEMENT_LINK: &str = ".gnu_debugaltlink";
const LINKS: [&str; 3] = [".gnu_debuglink", SUPPLEMENT_LINK, ".debug_sup"];

type Header = SectionHeader64<LE>;

pub fn links(file: &ElfFile) -> impl Iterator<Item = &Section> {
    (LINKS.iter()).flat_map(|name| file.elf.sections_starting_with(name))
}

fn packed(file: &ElfFile) -> impl Iterator<Item = (&Section, CompressionHeader64<LE>)> {
    (file.elf.sections_starting_with(".debug_"))
        .filter(|section| section.flags & u64::from(SHF_COMPRESSED) != 0)
        .filter_map(|section| Some((section, read_array(&file.file, section.offset, 1)?.pop()?)))
}

/// The size of the file's compressed sections, once they are unpacked.
pub fn unpacked_bytes(file: &ElfFile) -> u64 {
    let sizes = packed(file).map(|(_, header)| header.ch_size.get(LE));
    sizes.fold(0, u64::saturating_add)
}

/// Of the first `size` bytes, without links.
pub fn in_memory(file: &ElfFile, size: u64, supplement: Option<&ElfFile>) -> io::Result<File> {
    let copy = File::from(memfd_create("dwarf", MemfdFlags::CLOEXEC)?);
    write_without_links(&copy, file, size, supplement)?;
    Ok(copy)
}

/// The same, and unpacked. It has no name in the folder, and so goes when the helper does.
pub fn on_disk(
    folder: &Path,
    file: &ElfFile,
    size: u64,
    supplement: Option<&ElfFile>,
) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    let copy = options.custom_flags(libc::O_TMPFILE).open(folder)?;
    write_without_links(&copy, file, size, supplement)?;
    for (section, header) in packed(file) {
        let mut original = reopen(file)?;
        let start = section.offset + size_of_val(&header) as u64;
        original.seek(SeekFrom::Start(start))?;
        let (format, size) = (header.ch_type.get(LE), header.ch_size.get(LE));
        let Some(content) = unpacked(format, original, size)? else {
            continue;
        };
        replace(&copy, section, content)?;
        let flags = (section.flags & !u64::from(SHF_COMPRESSED)).to_le_bytes();
        set(&copy, section, offset_of!(Header, sh_flags), &flags)?;
    }
    Ok(copy)
}

/// The agent shares the position of the descriptor that it sent.
fn reopen(file: &ElfFile) -> io::Result<File> {
    File::open(descriptor_path(&*file.file))
}

fn write_without_links(
    mut copy: &File,
    file: &ElfFile,
    size: u64,
    supplement: Option<&ElfFile>,
) -> io::Result<()> {
    io::copy(&mut reopen(file)?.take(size), &mut copy)?;
    let kept = file.elf.section(SUPPLEMENT_LINK).zip(supplement);
    for link in links(file) {
        match kept {
            Some((section, supplement)) if section.header_offset == link.header_offset => {
                let mut target = (descriptor_path(&*supplement.file) + "\0").into_bytes();
                target.extend(supplement.elf.build_id.iter().flatten());
                replace(copy, link, &target[..])?;
            }
            _ => set(copy, link, offset_of!(Header, sh_name), &[0; 4])?,
        }
    }
    Ok(())
}

/// Gives a section new content, at the end of the copy.
fn replace(mut copy: &File, section: &Section, mut content: impl Read) -> io::Result<()> {
    let offset = copy.stream_position()?;
    let place = [offset, io::copy(&mut content, &mut copy)?].map(u64::to_le_bytes);
    let offset_and_size = offset_of!(Header, sh_offset);
    set(copy, section, offset_and_size, place.as_flattened())
}

fn set(copy: &File, section: &Section, field: usize, bytes: &[u8]) -> io::Result<()> {
    copy.write_all_at(bytes, section.header_offset + field as u64)
}
