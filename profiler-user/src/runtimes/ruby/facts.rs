//! Finds the variables and the code that the step needs, by way of the functions that Ruby exports.

use std::ops::Range;

use profiler_unwind::runtime::ruby::layout::{Layout, Offsets, classes};
use profiler_unwind::thread_local::ThreadLocal;
use serde::{Deserialize, Serialize};

use super::order::Landmarks;
use super::text::Text;
use super::{arch, versions};
use crate::binary::source::Source;
use crate::binary::tables;
use crate::runtimes::{Candidate, machine, thread_local};

const MAX_CODE_BYTES: u64 = 64 << 20;
const MAX_DESCRIPTION_BYTES: u64 = 256;

/// Addresses are relative. [`Layout`] explains most of these.
#[derive(Serialize, Deserialize)]
pub(in crate::runtimes) struct Facts {
    pub version: String,
    context: [u64; 3],
    library: [u16; 8],
    code: [u64; 2],
    symbols: u64,
    class_name_id: u64,
    vm: u64,
    shapes: u64,
    pub(super) landmarks: Landmarks,
    /// The file offsets of `coroutine_transfer`.
    pub switch: Range<u64>,
}

impl Facts {
    pub fn read(binary: &Candidate) -> Result<Self, String> {
        let description = binary.export("ruby_description").and_then(|text| {
            (binary.file).c_string(binary.elf.offset_of(text.start)?, MAX_DESCRIPTION_BYTES)
        });
        let version = description.and_then(|text| versions::parse(&String::from_utf8_lossy(&text)));
        let version = version.ok_or("it is Ruby, of a version that it does not tell")?;
        let offsets = versions::offsets(&version)?;
        Self::search(binary, &version, &offsets)
            .map_err(|what| format!("it is Ruby {version}, but its {what} cannot be found"))
    }

    /// An error names what is missing.
    fn search(binary: &Candidate, version: &str, offsets: &Offsets) -> Result<Self, &'static str> {
        let elf = &binary.elf;
        let segment = binary.code().next().ok_or("code")?;
        let bytes = (binary.file).bytes(segment.offset, segment.size, MAX_CODE_BYTES);
        let text = Text {
            start: segment.address,
            bytes: bytes.ok_or("code")?,
            functions: tables::functions(binary.file),
        };
        let export = |name| binary.export(name).ok_or(name);
        let relative = |at: Option<u64>, what| at.and_then(|at| elf.relative(at)).ok_or(what);

        let (mut class_name_id, mut vm, mut shapes) = (0, 0, 0);
        if offsets.classes == classes::MEMBERS {
            // A patch release may move the members of a class.
            let attached = export("rb_class_attached_object")?;
            if !text.loads_member(&attached, offsets.attached.into()) {
                return Err("layout of classes");
            }
        } else {
            let id = text.second_argument(&export("rb_mod_name")?);
            class_name_id = relative(id, "key to class names")?;
        }
        if offsets.classes == classes::SHAPE {
            vm = relative(Some(export("ruby_current_vm_ptr")?.start), "VM")?;
            shapes = (text.shapes(&export("rb_shape_get_shape_by_id")?)).ok_or("list of shapes")?;
        }
        let context = context(binary, &text).ok_or("thread-local ruby_current_ec")?;
        Ok(Self {
            version: version.into(),
            context: bytemuck::cast(context),
            library: bytemuck::cast(thread_local::library_of(binary)),
            code: [segment.offset, segment.size],
            symbols: relative(text.symbols(&export("rb_id2str")?), "table of symbols")?,
            class_name_id,
            vm,
            shapes,
            landmarks: landmarks(binary, &text).ok_or("interpreter loop")?,
            switch: (text.switch().and_then(|code| elf.offsets_of(&code))).unwrap_or_default(),
        })
    }

    pub fn layout(&self) -> Result<Layout, String> {
        Ok(Layout {
            context: bytemuck::cast(self.context),
            library: bytemuck::cast(self.library),
            code: self.code,
            symbols: self.symbols,
            class_name_id: self.class_name_id,
            vm: self.vm,
            shapes: self.shapes,
            offsets: versions::offsets(&self.version)?,
        })
    }
}

/// From 3.3 it is not exported, but `rb_profile_frames` starts by loading it.
fn context(binary: &Candidate, text: &Text) -> Option<ThreadLocal> {
    thread_local::find(binary, "ruby_current_ec").or_else(|| {
        let pair = text.first_thread_local(&binary.export("rb_profile_frames")?)?;
        (binary.elf.relocations(binary.file))
            .find(|entry| (entry.place, entry.kind) == (pair, arch::PAIR_SLOT))?;
        Some(arch::BY_PAIR(binary.elf.relative(pair)?, 0))
    })
}

fn landmarks(binary: &Candidate, text: &Text) -> Option<Landmarks> {
    let entry = binary.export("rb_vm_exec");
    let entry = entry.or_else(|| text.entry(&binary.export("rb_iseq_eval")?))?;
    let in_file = |parts: Vec<Range<u64>>| {
        let offsets = parts.iter().filter_map(|part| binary.elf.offsets_of(part));
        Some(Vec::from_iter(offsets)).filter(|parts| !parts.is_empty())
    };
    let whole = |function: Range<u64>| {
        let mut parts =
            machine::cold_parts(binary, &function, &machine::decode(binary, &function)?);
        parts.push(function);
        in_file(parts)
    };
    Some(Landmarks {
        interpreter: whole(text.interpreter(&entry)?)?,
        entry: whole(entry)?,
        calls: in_file(text.method_calls())?,
    })
}
