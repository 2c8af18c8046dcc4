//! Files, lines and inlined frames from DWARF, through blazesym.
//!
//! blazesym follows a file's links to other files by itself, and in our root. So a file with such
//! links is given to it as a copy in memory, in which they are hidden or point to a descriptor.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use object::LittleEndian as LE;
use object::elf::{CompressionHeader64, SHF_COMPRESSED, SectionHeader64};
use rustix::fs::{MemfdFlags, memfd_create};

use super::coverage::Coverage;
use super::debug_file::{ElfFile, descriptor_path};
use super::limits::MAPPINGS;
use super::table::source_name;
use crate::binary::elf::{Section, read_array};
use crate::binary::symbols::{Symbol, demangle};

const SUPPLEMENT_LINK: &str = ".gnu_debugaltlink";
const LINKS: [&str; 3] = [".gnu_debuglink", SUPPLEMENT_LINK, ".debug_sup"];
const MAX_INLINED: usize = 128;

pub struct Dwarf {
    /// `None` only while being dropped.
    resolver: Option<ElfResolver>,
    coverage: Option<Coverage>,
    pub copied_bytes: u64,
}

impl Dwarf {
    /// An error says why the DWARF cannot be used.
    pub fn open(file: &ElfFile, supplement: Option<&ElfFile>, memory: u64) -> Result<Self, String> {
        let has_links = links(file).next().is_some();
        let size = file.file.metadata().map_or(0, |metadata| metadata.len());
        let copied_bytes = if has_links { size } else { 0 };
        let needed = (inflated_bytes(file).saturating_add(copied_bytes))
            .saturating_add(supplement.map_or(0, inflated_bytes));
        if needed > memory / 3 {
            return Err(format!(
                "its DWARF needs {} MiB, over a third of the memory limit for symbols",
                needed >> 20
            ));
        }
        let copy = (has_links.then(|| copy_without_links(file, size, supplement)))
            .transpose()
            .map_err(|error| format!("cannot copy its DWARF: {error}"))?;
        let path = descriptor_path(copy.as_ref().unwrap_or(&file.file));
        // A failed attempt unmaps the file, as does a drop.
        let _no_release = MAPPINGS.lock();
        let resolver = ElfResolver::open_with_debug_dirs(path, [""; 0])
            .map_err(|error| format!("its DWARF is unreadable: {error:#}"))?;
        Ok(Self {
            resolver: Some(resolver),
            coverage: Coverage::read(file),
            copied_bytes,
        })
    }

    /// The frames at an address, innermost first. `name` is what a symbol table calls the outermost
    /// one, and wins: DWARF has `__GI___libc_malloc` for `malloc`, and often lacks namespaces.
    pub fn find(&self, address: u64, name: Option<&str>) -> Option<Vec<Symbol>> {
        let is_covered = self.coverage.as_ref().is_none_or(|it| it.holds(address));
        let resolver = self.resolver.as_ref().filter(|_| is_covered)?;
        let find = |address| {
            let found = resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined);
            found.ok()?.ok()
        };
        let found = find(address)?;
        // Without a size or a line, this is blazesym's guess from a sizeless symbol.
        let trusted = found.size.is_some() || found.code_info.is_some();
        let name = name.or(trusted.then(|| source_name(found.name)))?;
        let mut outermost = symbol(name, found.code_info.as_deref());
        if found.size.is_some() && outermost.line.is_some() {
            let entry = find(found.addr).map(|entry| symbol("", entry.code_info.as_deref()));
            let entry = entry.filter(|entry| entry.file == outermost.file);
            outermost.start_line = entry.and_then(|entry| entry.line);
        }
        let inlined = (found.inlined.iter().rev().take(MAX_INLINED))
            .filter(|call| !call.name.is_empty())
            .map(|call| symbol(&call.name, call.code_info.as_ref()));
        (!name.is_empty()).then(|| inlined.chain([outermost]).collect())
    }
}

impl Drop for Dwarf {
    fn drop(&mut self) {
        let _no_release = MAPPINGS.lock();
        self.resolver = None;
    }
}

fn symbol(name: &str, place: Option<&CodeInfo>) -> Symbol {
    Symbol {
        name: demangle(name).into_owned(),
        file: (place.filter(|place| !place.file.is_empty()))
            .map(|place| place.to_path().to_string_lossy().into_owned()),
        line: place.and_then(|place| place.line).filter(|&line| line > 0),
        ..Symbol::default()
    }
}

fn links(file: &ElfFile) -> impl Iterator<Item = &Section> {
    (LINKS.iter()).flat_map(|name| file.elf.sections_starting_with(name))
}

/// The heap that the file's compressed sections will take.
fn inflated_bytes(file: &ElfFile) -> u64 {
    (file.elf.sections_starting_with(".debug_"))
        .filter(|section| section.flags & u64::from(SHF_COMPRESSED) != 0)
        .filter_map(|section| read_array(&file.file, section.offset, 1)?.pop())
        .map(|header: CompressionHeader64<LE>| header.ch_size.get(LE))
        .fold(0, u64::saturating_add)
}

fn copy_without_links(file: &ElfFile, size: u64, supplement: Option<&ElfFile>) -> io::Result<File> {
    let mut copy = File::from(memfd_create("dwarf", MemfdFlags::CLOEXEC)?);
    // Opened anew, because the agent shares the position of the descriptor that it sent.
    let original = File::open(descriptor_path(&*file.file))?;
    let end = io::copy(&mut original.take(size), &mut copy)?;

    let kept = file.elf.section(SUPPLEMENT_LINK).zip(supplement);
    for link in links(file) {
        let field = |offset: usize| link.header_offset + offset as u64;
        match kept {
            Some((section, supplement)) if section.header_offset == link.header_offset => {
                let mut target = (descriptor_path(&*supplement.file) + "\0").into_bytes();
                target.extend(supplement.elf.build_id.iter().flatten());
                copy.write_all(&target)?;
                let place = [end, target.len() as u64].map(u64::to_le_bytes);
                let offset_and_size = field(offset_of!(SectionHeader64<LE>, sh_offset));
                copy.write_all_at(place.as_flattened(), offset_and_size)?;
            }
            _ => copy.write_all_at(&[0; 4], field(offset_of!(SectionHeader64<LE>, sh_name)))?,
        }
    }
    Ok(copy)
}
