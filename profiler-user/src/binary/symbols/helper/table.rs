//! An ELF symbol table, indexed by address. Names stay in the file until they are asked for.
//!
//! blazesym reads these tables too, but it lets a sizeless symbol name whatever follows it, picks
//! any one of several aliases, and rejects names that are not UTF-8.

use std::rc::Rc;

use object::elf;
use rustc_hash::FxHashMap;

use crate::binary::elf::{Elf, Entry as Symbol, Section, SymbolTable};
use crate::binary::source::Source;

const MAX_NAME: u64 = 64 << 10;
/// Identical code folding can give thousands of names to one address.
const MAX_ALIASES: usize = 32;
/// How far back to look for a function that encloses later, shorter symbols.
const MAX_NESTED: usize = 64;

/// A large program has hundreds of thousands, so it takes two words.
#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    /// Twice the size, plus one if it is local.
    size_and_scope: u32,
    name: u32,
}

pub struct Table {
    source: Rc<dyn Source>,
    symbols: SymbolTable,
    entries: Vec<Entry>,
    /// Whether every function is listed, so that a sizeless one must end at the next symbol.
    /// Stripping local symbols (`strip -x`, `ld -x`) and MiniDebugInfo both leave holes.
    exhaustive: bool,
}

impl Table {
    /// Reads the table of one kind, `SHT_SYMTAB` or `SHT_DYNSYM`. `None` if it names no code.
    pub fn read(source: Rc<dyn Source>, elf: &Elf, kind: u32) -> Option<Self> {
        let symbols = elf.symbols(kind)?;
        let (mut entries, mut has_files, mut count) = (Vec::new(), false, 0);
        // On arm64, `$x` and `$d` say where code and data start. They name nothing.
        let mut by_name = FxHashMap::default();
        let mut is_mapping = |symbol: &Symbol| {
            let read = || {
                symbols
                    .name(&source, symbol.name, MAX_NAME)
                    .is_some_and(|name| {
                        matches!(
                            name[..],
                            [b'$', b'x' | b'd'] | [b'$', b'x' | b'd', b'.', ..]
                        )
                    })
            };
            symbol.is_local
                && symbol.kind == elf::STT_NOTYPE
                && *by_name.entry(symbol.name).or_insert_with(read)
        };
        for symbol in symbols.entries(&source) {
            has_files |= symbol.kind == elf::STT_FILE;
            entries.extend(Entry::new(&symbol, elf).filter(|_| !is_mapping(&symbol)));
            count += 1;
        }
        (count == symbols.count()).then_some(())?;
        entries.sort_unstable_by_key(|entry| (entry.address, entry.is_local(), entry.name));
        entries.shrink_to_fit();
        // A program of one assembly file has neither local functions nor sizes.
        let has_locals = entries.iter().any(|entry| entry.is_local());
        let has_sizes = entries.iter().any(|entry| entry.size() > 0);
        let exhaustive = kind == elf::SHT_SYMTAB && has_files && (has_locals || !has_sizes);
        (!entries.is_empty()).then_some(Self {
            source,
            symbols,
            exhaustive,
            entries,
        })
    }

    /// The name of the function at an address, still mangled.
    pub fn find(&self, address: u64, elf: &Elf) -> Option<String> {
        let before = &self.entries[..self.entries.partition_point(|e| e.address <= address)];
        let nearest = before.last()?.address;
        let covers = |entry: &&Entry| address - entry.address < entry.size();
        let sized = before.iter().rev().take(MAX_NESTED).find(covers);
        let start = sized.map_or(nearest, |entry| entry.address);
        let aliases = before[before.partition_point(|entry| entry.address < start)..]
            .iter()
            .take_while(|entry| entry.address == start)
            .take(MAX_ALIASES);
        let name = aliases
            .filter(|entry| match sized {
                Some(_) => covers(entry),
                None => entry.size() == 0 && self.reaches(before, address, elf),
            })
            .filter_map(|entry| Some((entry.is_local(), self.name(entry)?)))
            .min_by_key(|(local, name)| {
                let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
                (*local, underscores, name.len(), name.clone())
            });
        name.map(|(_, name)| name)
    }

    /// Whether the last of the symbols `before` an address, being sizeless, reaches that far.
    fn reaches(&self, before: &[Entry], address: u64, elf: &Elf) -> bool {
        let Some(start) = before.last().map(|entry| entry.address) else {
            return false;
        };
        // A label inside a function ends with that function.
        let is_label = (before.iter().rev().take(MAX_NESTED))
            .any(|entry| start - entry.address < entry.size());
        // The sections of a debug file are not those of the binary, so go by address.
        let holds = |section: &Section, at: u64| at.wrapping_sub(section.address) < section.size;
        let same_section = (elf.sections.iter().filter(|section| section.is_code()))
            .any(|section| holds(section, start) && holds(section, address));
        same_section && (address == start || self.exhaustive && !is_label)
    }

    fn name(&self, entry: &Entry) -> Option<String> {
        let bytes = self.symbols.name(&self.source, entry.name, MAX_NAME)?;
        let name = String::from_utf8_lossy(&bytes);
        Some(source_name(&name).to_owned()).filter(|name| !name.is_empty())
    }
}

impl Entry {
    fn new(symbol: &Symbol, elf: &Elf) -> Option<Self> {
        let is_code = matches!(
            symbol.kind,
            elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE
        );
        (is_code && elf.sections.get(usize::from(symbol.section))?.is_code()).then_some(Self {
            address: symbol.address,
            size_and_scope: u32::try_from(symbol.size).ok()?.checked_mul(2)?
                | u32::from(symbol.is_local),
            name: symbol.name,
        })
    }

    fn size(&self) -> u64 {
        (self.size_and_scope / 2).into()
    }

    fn is_local(&self) -> bool {
        self.size_and_scope % 2 == 1
    }
}

/// Drops a symbol version, and the suffixes that compilers give to pieces and copies of a function.
pub fn source_name(symbol: &str) -> &str {
    const SUFFIXES: [&str; 10] = [
        "cold",
        "constprop",
        "isra",
        "llvm",
        "localalias",
        "lto_priv",
        "part",
        "specialized",
        "warm",
        "__uniq",
    ];
    let mut name = symbol.split_once('@').map_or(symbol, |(name, _)| name);
    loop {
        let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let unnumbered = unnumbered.strip_suffix('.').unwrap_or(name);
        match unnumbered.rsplit_once('.') {
            Some((base, suffix)) if !base.is_empty() && SUFFIXES.contains(&suffix) => name = base,
            _ => return name,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::source_name;

    #[test]
    fn compiler_suffixes_and_versions_are_dropped() {
        for (symbol, name) in [
            ("parse.cold", "parse"),
            ("parse2.part.0.constprop.12.cold", "parse2"),
            ("_ZL4spinv.isra.0", "_ZL4spinv"),
            ("_ZL4spinv.llvm.668.warm", "_ZL4spinv"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            (".cold", ".cold"),
        ] {
            assert_eq!(source_name(symbol), name);
        }
    }
}
