//! Makes programs of the object's functions, over maps that exist already. aya does that only
//! once for an object, with new maps and with every function that can be called.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::generated::{
    BPF_ALU64, BPF_F_SLEEPABLE, BPF_JMP, bpf_attach_type, bpf_cmd, bpf_insn, bpf_prog_type,
};
use aya_obj::{Function, Object, Program, ProgramSection};

use super::{OBJECT, syscall};

/// `r0 = 0` and `exit`.
const RETURN_ZERO: [u32; 2] = [BPF_ALU64 | 0xb0, BPF_JMP | 0x90];
/// The reason for a refusal, without a trace of every instruction.
const LOG_STATS: u32 = 4;
const LOG_BYTES: usize = 64 << 10;
/// With `PILOTLIGHT_LOG=trace`: the instructions that lead to it too.
const LOG_PATH: u32 = 1;
const PATH_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    PerfEvent,
    RawTracepoint,
    /// With the kernel's BTF id of `bpf_iter_task`. It may sleep.
    TaskIterator(u32),
}

pub(super) struct Linker {
    maps: HashMap<String, OwnedFd>,
}

/// The object, with some of its functions made into programs that have not been loaded yet.
pub(super) struct Linked {
    object: Object,
    types: OwnedFd,
}

impl Linker {
    /// Call it before any map is taken.
    pub fn new(ebpf: &Ebpf) -> Result<Self> {
        let maps = ebpf.maps().map(|(name, map)| match map {
            Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::ProgramArray(data)
            | Map::RingBuf(data) => Ok((name.into(), data.fd().as_fd().try_clone_to_owned()?)),
            _ => bail!("the map {name} is of an unexpected kind"),
        });
        let maps = maps.collect::<Result<_>>()?;
        Ok(Self { maps })
    }

    pub fn map(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let map = self.maps.get(name);
        Ok(map.with_context(|| format!("no map {name}"))?.as_fd())
    }

    /// Each of `entries` becomes a program. The functions that are left out only return 0.
    pub fn link(&self, entries: &[&str], is_left_out: impl Fn(&str) -> bool) -> Result<Linked> {
        let mut object = Object::parse(OBJECT)?;
        let features = aya::features().btf().context("the kernel takes no BTF")?;
        let types = object.fixup_and_sanitize_btf(features)?;
        let types = load_types(&types.context("the object has no BTF")?.to_bytes())?;
        object.programs.clear();
        for (&(section_index, address), function) in &mut object.functions {
            if is_left_out(&function.name) {
                function.instructions = RETURN_ZERO.map(instruction).into();
            } else if entries.contains(&function.name.as_str()) {
                (function.func_info.func_info.iter_mut()).for_each(|info| info.insn_off = 0);
                let program = Program {
                    license: object.license.clone(),
                    kernel_version: None,
                    // Linking does not look at it.
                    section: ProgramSection::RawTracePoint,
                    section_index,
                    address,
                };
                object.programs.insert(function.name.clone(), program);
            }
        }
        let code = object.functions.keys().map(|&(section, _)| section);
        let (code, maps) = (code.collect(), std::mem::take(&mut object.maps));
        let maps = (maps.iter()).map(|(name, map)| Ok((&**name, self.map(name)?.as_raw_fd(), map)));
        object.relocate_maps(maps.collect::<Result<Vec<_>>>()?.into_iter(), &code)?;
        object.relocate_calls(&code)?;
        Ok(Linked { object, types })
    }
}

fn instruction(code: u32) -> bpf_insn {
    bpf_insn {
        code: code as u8,
        _bitfield_align_1: [],
        _bitfield_1: bpf_insn::new_bitfield_1(0, 0),
        off: 0,
        imm: 0,
    }
}

fn load_types(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attributes = syscall::attributes();
    attributes.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attributes.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: the address and size are those of a slice, which is only read.
    unsafe { syscall::create(bpf_cmd::BPF_BTF_LOAD, &mut attributes) }
}

impl Linked {
    /// Has the verifier check one of the entries.
    pub fn load(&self, entry: &str, kind: Kind) -> Result<OwnedFd> {
        let program = self.object.programs.get(entry);
        let program = program.with_context(|| format!("no function {entry}"))?;
        let Function {
            instructions,
            func_info,
            func_info_rec_size,
            ..
        } = &self.object.functions[&program.function_key()];
        let (level, size) = match tracing::enabled!(tracing::Level::TRACE) {
            true => (LOG_STATS | LOG_PATH, PATH_BYTES),
            false => (LOG_STATS, LOG_BYTES),
        };
        let (functions, mut log) = (func_info.func_info_bytes(), vec![0; size]);

        let mut attributes = syscall::attributes();
        // SAFETY: any bytes are valid for each member of the union.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        let name = load.prog_name.iter_mut().rev().skip(1).rev();
        (name.zip(entry.bytes())).for_each(|(to, from)| *to = from as _);
        (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
        load.license = program.license.as_ptr() as u64;
        load.prog_btf_fd = self.types.as_raw_fd() as u32;
        (load.func_info, load.func_info_cnt) = (functions.as_ptr() as u64, func_info.len() as u32);
        load.func_info_rec_size = *func_info_rec_size as u32;
        (load.log_buf, load.log_size) = (log.as_mut_ptr() as u64, size as u32);
        load.log_level = level;
        load.prog_type = match kind {
            Kind::PerfEvent => bpf_prog_type::BPF_PROG_TYPE_PERF_EVENT,
            Kind::RawTracepoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
            Kind::TaskIterator(id) => {
                (load.attach_btf_id, load.prog_flags) = (id, BPF_F_SLEEPABLE);
                load.expected_attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
                bpf_prog_type::BPF_PROG_TYPE_TRACING
            }
        } as u32;

        let loaded = loop {
            // SAFETY: each address and size is that of a slice which outlives the call.
            match unsafe { syscall::create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) } {
                // The verifier gives up when a signal comes.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => break result,
            }
        };
        let log = CStr::from_bytes_until_nul(&log)?.to_string_lossy();
        let log = log.trim_end();
        tracing::debug!("{entry}, {} instructions: {log}", instructions.len());
        loaded.with_context(|| format!("the verifier's output for {entry} was {log:?}"))
    }
}
