//! All the sources of names for one binary, and the order in which they are tried.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::debug_file::{ElfFile, Finder};
use super::dwarf::Dwarf;
use super::table::Table;
use crate::binary::elf::Elf;
use crate::binary::golang::GoTable;
use crate::binary::source::Source;
use crate::binary::symbols::protocol::{Effort, Place, Question};
use crate::binary::symbols::{Naming, Symbol, demangle};

pub const CHANGED: &str = "the file has been overwritten since it was loaded";
const MAX_MINI_DEBUG_INFO: u64 = 32 << 20;

/// What shows that a file was written to.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    content: (u64, i64, i64),
}

impl Stamp {
    fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            inode: (metadata.dev(), metadata.ino()),
            content: (metadata.len(), metadata.mtime(), metadata.mtime_nsec()),
        })
    }
}

enum DwarfState {
    Absent,
    /// The file that holds it, and its supplement.
    Unread(ElfFile, Option<ElfFile>),
    Read(Dwarf),
    Unusable(String),
}

pub struct Binary {
    own: ElfFile,
    debug: Option<ElfFile>,
    stamps: [Option<Stamp>; 2],
    go: Option<GoTable<Rc<File>>>,
    /// Best first.
    tables: Vec<(Naming, Table)>,
    dwarf: DwarfState,
    /// The addresses of each function with an unwind entry, ascending. Read on demand.
    functions: Option<Vec<Range<u64>>>,
    effort: Effort,
    had_download: bool,
    memory: u64,
    scratch: Option<PathBuf>,
}

impl Binary {
    pub fn open(
        file: File,
        root: Option<OwnedFd>,
        question: &Question,
        memory: u64,
    ) -> Result<Self, &'static str> {
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let own = ElfFile::new(file, path(&question.path).into())
            .ok_or("the file is not 64-bit ELF, or is cut short")?;
        if question.build_id.is_some()
            && own.elf.build_id.is_some()
            && question.build_id != own.elf.build_id
        {
            return Err(CHANGED);
        }
        let finder = Finder { root };
        let debug = (!own.has_dwarf())
            .then(|| finder.debug_file(&own, question.downloaded.as_deref().map(path)))
            .flatten();

        let mut tables = own_tables(own.file.clone(), &own.elf);
        if let Some(debug) = &debug
            && !matches!(tables.first(), Some((Naming::SymbolTable, _)))
            && let Some(table) = Table::read(debug.file.clone(), &debug.elf, SHT_SYMTAB)
        {
            tables.push((Naming::SymbolTable, table));
            tables.sort_by_key(|(naming, _)| *naming != Naming::SymbolTable);
        }
        let holder = debug.as_ref().unwrap_or(&own);
        let dwarf = if question.effort == Effort::Full && holder.has_dwarf() {
            DwarfState::Unread(holder.clone(), finder.supplement(holder))
        } else {
            DwarfState::Absent
        };
        Ok(Self {
            stamps: stamps(&own, debug.as_ref()),
            go: (!own.elf.is_debug_only())
                .then(|| GoTable::find(own.file.clone(), &own.elf))
                .flatten(),
            own,
            debug,
            tables,
            dwarf,
            functions: None,
            effort: question.effort,
            had_download: question.downloaded.is_some(),
            memory,
            scratch: question.scratch.as_deref().map(|it| path(it).into()),
        })
    }

    /// Whether opening the binary again would give the same.
    pub fn still_answers(&self, question: &Question) -> bool {
        self.effort == question.effort
            && (self.had_download || question.downloaded.is_none())
            && self.stamps == stamps(&self.own, self.debug.as_ref())
    }

    /// Whether `file` is the one that was opened, with other content by now.
    pub fn was_rewritten_as(&self, file: &File) -> bool {
        (self.stamps[0].zip(Stamp::of(file)))
            .is_some_and(|(then, now)| then.inode == now.inode && then.content != now.content)
    }

    pub fn name(&mut self, offsets: &[u64]) -> Vec<Place> {
        if offsets.is_empty() && self.go.is_none() {
            // The question is about the binary itself, and DWARF counts only if it can be read.
            self.dwarf();
        }
        offsets.iter().map(|&offset| self.place(offset)).collect()
    }

    fn place(&mut self, offset: u64) -> Place {
        let symbols = self.frames(offset);
        let go = self.go.as_ref().zip(self.own.elf.address_of(offset));
        Place {
            wrappers: go
                .map(|(go, address)| go.wrappers(address))
                .unwrap_or_default(),
            start: symbols
                .is_none()
                .then(|| self.function_start(offset))
                .flatten(),
            symbols: symbols.unwrap_or_default(),
        }
    }

    fn frames(&mut self, offset: u64) -> Option<Vec<Symbol>> {
        let elf = &self.own.elf;
        let address = elf.address_of(offset)?;
        if let Some(frames) = self.go.as_ref().and_then(|go| go.frames(address)) {
            return Some(frames);
        }
        let name = (self.tables.iter()).find_map(|(_, table)| table.find(address, elf));
        let detailed = (self.dwarf()).and_then(|dwarf| dwarf.find(address, name.as_deref()));
        detailed.or_else(|| {
            Some(vec![Symbol {
                name: demangle(&name?).into_owned(),
                ..Symbol::default()
            }])
        })
    }

    /// The file offset of the function that holds an offset.
    fn function_start(&mut self, offset: u64) -> Option<u64> {
        let ElfFile { file, elf, .. } = &self.own;
        let address = elf.address_of(offset)?;
        let functions =
            (self.functions).get_or_insert_with(|| crate::binary::tables::functions(file));
        let before = functions.partition_point(|function| function.start <= address);
        let function = functions[..before].last()?;
        elf.offset_of(function.start)
            .filter(|_| address < function.end)
    }

    fn dwarf(&mut self) -> Option<&Dwarf> {
        if let DwarfState::Unread(file, supplement) = &self.dwarf {
            self.dwarf = Dwarf::open(
                file,
                supplement.as_ref(),
                self.memory,
                self.scratch.as_deref(),
            )
            .map_or_else(DwarfState::Unusable, DwarfState::Read);
        }
        match &self.dwarf {
            DwarfState::Read(dwarf) => Some(dwarf),
            _ => None,
        }
    }

    pub fn uses_dwarf(&self) -> bool {
        matches!(self.dwarf, DwarfState::Read(_))
    }

    /// Memory that is ours but does not show in our resident size.
    pub fn copied_bytes(&self) -> u64 {
        match &self.dwarf {
            DwarfState::Read(dwarf) => dwarf.copied_bytes,
            _ => 0,
        }
    }

    pub fn naming(&self) -> Naming {
        let table = (self.tables.first()).map_or(Naming::Stripped, |(naming, _)| naming.clone());
        match (&self.dwarf, &self.debug) {
            _ if self.go.is_some() => Naming::GoTable,
            (DwarfState::Unusable(reason), _) => table.reduced(reason),
            (_, Some(debug)) => Naming::DebugFile(debug.path.to_string_lossy().into_owned()),
            (DwarfState::Absent, None) => table,
            (_, None) => Naming::Dwarf,
        }
    }
}

fn stamps(own: &ElfFile, debug: Option<&ElfFile>) -> [Option<Stamp>; 2] {
    [Some(own), debug].map(|file| Stamp::of(&file?.file))
}

/// The tables in the binary itself, best first. Exported names come last even beside a full table,
/// which `strip --keep-symbol` may have left nearly empty.
fn own_tables(source: Rc<dyn Source>, elf: &Elf) -> Vec<(Naming, Table)> {
    let full = Table::read(source.clone(), elf, SHT_SYMTAB);
    let mini = full.is_none().then(|| mini_debug_info(&*source, elf));
    [
        (Naming::SymbolTable, full),
        (Naming::MiniDebugInfo, mini.flatten()),
        (Naming::ExportedOnly, Table::read(source, elf, SHT_DYNSYM)),
    ]
    .into_iter()
    .filter_map(|(naming, table)| Some((naming, table?)))
    .collect()
}

/// An xz-compressed ELF file with the functions that the binary does not export.
fn mini_debug_info(source: &dyn Source, elf: &Elf) -> Option<Table> {
    let packed = (elf.section(".gnu_debugdata")?).bytes(source, MAX_MINI_DEBUG_INFO)?;
    let stream = xz2::stream::Stream::new_stream_decoder(4 * MAX_MINI_DEBUG_INFO, 0).ok()?;
    let mut bytes = Vec::new();
    xz2::bufread::XzDecoder::new_stream(&packed[..], stream)
        .take(MAX_MINI_DEBUG_INFO)
        .read_to_end(&mut bytes)
        .ok()?;
    bytes.shrink_to_fit();
    let inner = Elf::parse(&bytes)?;
    Table::read(Rc::new(bytes), &inner, SHT_SYMTAB)
}

/// Reads the symbol tables of any bytes, and returns how many of a spread of offsets get a name.
pub fn fuzz_binary(bytes: &[u8]) -> usize {
    let Some(elf) = Elf::parse(bytes) else {
        return 0;
    };
    let tables = own_tables(Rc::new(bytes.to_vec()), &elf);
    (0..bytes.len() as u64)
        .step_by(bytes.len() / 512 + 1)
        .filter_map(|offset| elf.address_of(offset))
        .filter_map(|address| (tables.iter()).find_map(|(_, table)| table.find(address, &elf)))
        .filter(|name| !demangle(name).is_empty())
        .count()
}
