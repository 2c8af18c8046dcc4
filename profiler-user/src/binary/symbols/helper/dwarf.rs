//! Files, lines and inlined frames from DWARF, through blazesym.

use std::path::Path;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};

use super::copy;
use super::coverage::Coverage;
use super::debug_file::{ElfFile, descriptor_path};
use super::limits::MAPPINGS;
use super::table::source_name;
use crate::binary::symbols::{Symbol, demangle};

const MAX_INLINED: usize = 128;

pub struct Dwarf {
    /// `None` only while being dropped.
    resolver: Option<ElfResolver>,
    coverage: Option<Coverage>,
    pub copied_bytes: u64,
}

impl Dwarf {
    /// Compressed sections are unpacked in `folder`, if there is one and it has room. An error says
    /// why the DWARF cannot be used.
    pub fn open(
        file: &ElfFile,
        supplement: Option<&ElfFile>,
        memory: u64,
        folder: Option<&Path>,
    ) -> Result<Self, String> {
        let size = file.file.metadata().map_or(0, |metadata| metadata.len());
        let has_links = copy::links(file).next().is_some();
        let (linked_bytes, unpacked) = (u64::from(has_links) * size, copy::unpacked_bytes(file));
        let needed = (unpacked.saturating_add(linked_bytes))
            .saturating_add(supplement.map_or(0, copy::unpacked_bytes));
        if needed > memory / 3 {
            return Err(format!(
                "its DWARF needs {} MiB, over a third of the memory limit for symbols",
                needed >> 20
            ));
        }
        // The folder may be in memory, so a copy there counts as that.
        let disk_bytes = size.saturating_add(unpacked);
        let folder = folder.filter(|_| unpacked > 0 && disk_bytes <= memory / 3);
        let (copy, copied_bytes) = match folder.map(|it| copy::on_disk(it, file, size, supplement))
        {
            Some(Ok(copy)) => (Some(copy), disk_bytes),
            _ => {
                let copy = has_links.then(|| copy::in_memory(file, size, supplement));
                let explain = |error| format!("cannot copy its DWARF: {error}");
                (copy.transpose().map_err(explain)?, linked_bytes)
            }
        };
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
