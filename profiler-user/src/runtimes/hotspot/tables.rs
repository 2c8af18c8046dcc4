//! The tables in which HotSpot describes its structs, as far as its file has them.
//!
//! The file has each row's names, and the addresses of static members. The offsets of other members
//! are written as the library is loaded, so only their places are known here.

use std::collections::BTreeMap;

use object::elf::SHT_SYMTAB;
use profiler_unwind::runtime::hotspot::{Field, Layout};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Version;
use crate::binary::source::Source;
use crate::runtimes::Candidate;

pub(super) const STRUCTS: &str = "gHotSpotVMStructs";
const TYPES: &str = "gHotSpotVMTypes";
/// It is in no table, and a stripped library lacks it.
pub(super) const STUB_LIST: &str = "_ZN12StubCodeDesc5_listE";

/// `VMStructEntry` is its type, its name, the member's type, whether that is static, its offset and
/// its address. `VMTypeEntry` starts with its name, and ends in its size.
const STRUCT_ROW: u64 = 48;
const IS_STATIC_AT: u64 = 24;
const OFFSET_AT: u64 = 32;
const ADDRESS_AT: u64 = 40;
const TYPE_ROW: u64 = 40;
const SIZE_AT: u64 = 32;
const MAX_ROWS: u64 = 4096;
const MAX_NAME_BYTES: u64 = 256;

/// Older names, and those of the newest release, which are used here.
#[rustfmt::skip]
const RENAMED: &[(&str, &str)] = &[
    ("CodeBlob::_code_begin", "CodeBlob::_code_offset"),
    ("CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset"),
    ("CompiledMethod::_deopt_mh_handler_begin", "nmethod::_deopt_mh_handler_offset"),
    ("CompiledMethod::_method", "nmethod::_method"),
    ("CompressedOops::_narrow_oop._base", "CompressedOops::_base"),
    ("CompressedOops::_narrow_oop._shift", "CompressedOops::_shift"),
    ("ConstMethod::_flags", "ConstMethod::_flags._flags"),
    ("Flag::_addr", "JVMFlag::_addr"),
    ("Flag::_name", "JVMFlag::_name"),
    ("Flag::flags", "JVMFlag::flags"),
    ("Flag::numFlags", "JVMFlag::numFlags"),
    ("Flag", "JVMFlag"),
    ("GenericGrowableArray::_len", "GrowableArrayBase::_len"),
    ("JavaThread::_osthread", "Thread::_osthread"),
    ("Symbol::_identity_hash", "Symbol::_hash_and_refcount"),
    ("SystemDictionary::_well_known_klasses[SystemDictionary::Object_klass_knum]", CLASSES),
    ("vmClasses::_klasses[static_cast<int>(vmClassID::Object_klass_knum)]", CLASSES),
    ("Universe::_narrow_oop._base", "CompressedOops::_base"),
    ("Universe::_narrow_oop._shift", "CompressedOops::_shift"),
    ("nmethod::_deoptimize_mh_offset", "nmethod::_deopt_mh_handler_offset"),
    ("nmethod::_deoptimize_offset", "nmethod::_deopt_handler_offset"),
];
/// The array of the classes that the VM knows by name.
pub(super) const CLASSES: &str = "vmClasses::_klasses";

/// Besides the step's. No frame gets a name without these.
const NEEDED: &str = "ConstMethod::_constMethod_size ConstMethod::_flags._flags HeapBlock::Header::_used \
    PcDesc::_pc_offset PcDesc::_scope_decode_offset Symbol::_body Symbol::_length nmethod::_method \
    nmethod::_scopes_pcs_offset";
/// Those that only some releases have, or that frames can do without.
const OTHERS: &str = "AbstractInterpreter::_code Array<u1>::_data Array<u2>::_data CodeBlob::_mutable_data \
    CodeBlob::_relocation_size CodeCache::_heap CodeCache::_heaps CompiledMethod::_scopes_data_begin \
    CompressedOops::_base CompressedOops::_shift ConstantPool::_source_file_name_index InstanceKlass::_constants \
    InstanceKlass::_fieldinfo_stream InstanceKlass::_fields InstanceKlass::_java_fields_count \
    InstanceKlass::_source_debug_extension InstanceKlass::_source_file_name_index JVMFlag::_addr JVMFlag::_name \
    JVMFlag::flags JVMFlag::numFlags JavaThread::_next JavaThread::_threadObj Klass::_layout_helper \
    OSThread::_pthread_id OopHandle::_obj StubRoutines::_call_stub_return_address Thread::_osthread \
    Threads::_thread_list ThreadsList::_length ThreadsList::_threads ThreadsSMRSupport::_java_thread_list \
    nmethod::_dependencies_offset nmethod::_immutable_data nmethod::_metadata_offset nmethod::_scopes_data_offset \
    vmClasses::_klasses";
const SIZES: &str = "ConstMethod ConstantPool HeapBlock JVMFlag PcDesc nmethod";

#[derive(Serialize, Deserialize)]
pub(super) struct Tables {
    /// The address of a static member, or of another's offset, from the library's base.
    places: BTreeMap<String, u32>,
    sizes: BTreeMap<String, u16>,
    /// The names in `places` that this release has under older ones.
    renamed: Vec<String>,
}

/// The library's data, as the loader would relocate it for the address zero.
struct Relocated<'a> {
    binary: &'a Candidate<'a>,
    pointers: FxHashMap<u64, u64>,
}

impl Relocated<'_> {
    fn pointer(&self, address: u64) -> Option<u64> {
        let found = self.pointers.get(&address).copied();
        found
            .or_else(|| self.binary.read(address))
            .filter(|&it| it != 0)
    }

    fn text(&self, pointer_at: u64) -> Option<String> {
        let offset = self.binary.elf.offset_of(self.pointer(pointer_at)?)?;
        String::from_utf8(self.binary.file.c_string(offset, MAX_NAME_BYTES)?).ok()
    }

    /// The address and the first name of each row. A row with no name ends the table.
    fn rows(&self, table: &str, bytes: u64) -> Option<impl Iterator<Item = (u64, String)>> {
        let start = self.pointer(self.binary.export(table)?.start)?;
        start.checked_add(MAX_ROWS * bytes)?;
        let rows = (0..MAX_ROWS).map(move |index| start + index * bytes);
        Some(rows.map_while(|row| Some((row, self.text(row)?))))
    }
}

fn newest(name: &str) -> &str {
    let row = RENAMED.iter().find(|row| row.0 == name);
    row.map_or(name, |row| row.1)
}

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|it| it == name)
}

impl Tables {
    pub fn read(binary: &Candidate) -> Option<Self> {
        let relative = (binary.elf.relocations(binary.file)).filter(|it| it.symbol == 0);
        let pointers = relative.map(|it| (it.place, it.addend)).collect();
        let data = Relocated { binary, pointers };
        let from_base = |address| u32::try_from(binary.elf.relative(address)?).ok();
        let (mut places, mut renamed) = (BTreeMap::new(), Vec::new());
        for (row, owner) in data.rows(STRUCTS, STRUCT_ROW)? {
            let own = format!("{owner}::{}", data.text(row + 8)?);
            let name = newest(&own);
            if Field::NAMES.contains(&name) || has(NEEDED, name) || has(OTHERS, name) {
                let address = match binary.read::<u32>(row + IS_STATIC_AT)? {
                    0 => row + OFFSET_AT,
                    _ => data.pointer(row + ADDRESS_AT)?,
                };
                places.insert(name.to_owned(), from_base(address)?);
                renamed.extend((name != own).then(|| name.to_owned()));
            }
        }
        let stubs = binary.search(SHT_SYMTAB, &[STUB_LIST]).into_iter();
        places.extend(stubs.filter_map(|(name, list)| Some((name, from_base(list.start)?))));
        let sizes = (data.rows(TYPES, TYPE_ROW)?)
            .filter(|(_, name)| has(SIZES, newest(name)))
            .filter_map(|(row, name)| Some((newest(&name).into(), binary.read(row + SIZE_AT)?)));
        let sizes = sizes.collect();
        Some(Self {
            places,
            sizes,
            renamed,
        })
    }

    pub fn place(&self, name: &str) -> Option<u32> {
        self.places.get(name).copied()
    }

    pub fn size(&self, name: &str) -> Option<u16> {
        self.sizes.get(name).copied().filter(|&size| size != 0)
    }

    /// An error is the name of what is missing.
    pub fn layout(&self, version: &Version) -> Result<Layout, &'static str> {
        let place = |name| self.place(name).ok_or(name);
        let size = |name| self.size(name).ok_or(name);
        let is_old = |field: Field| {
            self.renamed
                .iter()
                .any(|it| it == Field::NAMES[field as usize])
        };
        NEEDED
            .split(' ')
            .try_for_each(|name| place(name).map(drop))?;
        size("PcDesc")?;
        let heaps = place("CodeCache::_heaps");
        let mut layout = Layout {
            cells: Default::default(),
            heaps: heaps.or_else(|_| place("CodeCache::_heap"))?,
            interpreter: place("AbstractInterpreter::_code")?,
            call_stub_return: place("StubRoutines::_call_stub_return_address")?,
            block_bytes: size("HeapBlock")?,
            compiled_bytes: size("nmethod")?,
            body_bytes: size("ConstMethod")?,
            pool_bytes: size("ConstantPool")?,
            has_heap_list: heaps.is_ok().into(),
            has_pointers: is_old(Field::BlobCode).into(),
            has_mirror: version.has_mirror.into(),
            // The count of references has the low half.
            hash_at: if is_old(Field::SymbolHash) { 0 } else { 2 },
        };
        for (cell, name) in layout.cells.iter_mut().zip(Field::NAMES) {
            *cell = place(name)?;
        }
        Ok(layout)
    }
}
