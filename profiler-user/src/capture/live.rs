//! Takes a capture. It stops the process with `ptrace`, which the profiler itself never does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, CodeWord};
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::Code;

use super::spans::Spans;
use super::walk::{self, Evidence, RUNTIME, Start};
use super::{Capture, FORMAT, arch};
use crate::binary::tables::{self, Compiled, Mark};
use crate::process::{Process, procfs, read_memory};
use crate::runtimes::{self, Candidate};

/// Notes all that it is asked.
struct Stopped {
    process: Process,
    /// The runtime's binary, and the code that it marks.
    runtime: (PathBuf, Vec<Mark>),
    tables: RefCell<BTreeMap<PathBuf, (BinaryId, Option<Compiled>)>>,
    code: RefCell<BTreeMap<u64, (u64, Option<u64>)>>,
    bytes: RefCell<BTreeMap<u64, u8>>,
}

impl Evidence for Stopped {
    fn read(&self, address: u64, out: &mut [u8]) -> bool {
        let is_read = read_memory(self.process.pid, address, out);
        if is_read {
            self.bytes
                .borrow_mut()
                .extend((address..).zip(out.iter().copied()));
        }
        is_read
    }

    fn code_at(&self, address: u64) -> Result<Code, Stop> {
        let mapping = self.process.space.find(address).ok_or(Stop::NotCode)?;
        let (word, rule) = match mapping.file() {
            None => (CodeWord::anonymous(address), Some(Rule::NO_ROW)),
            Some(mapped) => {
                let mut tables = self.tables.borrow_mut();
                let (id, marks) = match mapped.path == self.runtime.0 {
                    true => (RUNTIME, &self.runtime.1[..]),
                    false => (BinaryId(RUNTIME.0 + 1 + tables.len() as u32), &[][..]),
                };
                let compile = || tables::compile(&File::open(&mapped.path).ok()?, marks).ok();
                let (id, table) = tables
                    .entry(mapped.path.clone())
                    .or_insert_with(|| (id, compile()));
                let offset = mapping.file_offset(address);
                (
                    CodeWord::native(*id, offset),
                    table.as_ref().map(|it| it.find(offset.0)),
                )
            }
        };
        self.code
            .borrow_mut()
            .insert(address, (word.0, rule.map(bytemuck::cast)));
        Ok(Code { word, rule })
    }
}

pub(super) fn take(pid: u32, backtrace: Vec<String>) -> Result<Capture> {
    let mut start = stop(pid).with_context(|| format!("cannot stop process {pid}"))?;
    let process = procfs::read(pid)?;
    let found = process.space.iter().find_map(|mapping| {
        let path = &mapping.file()?.path;
        Some((
            mapping,
            runtimes::save(&Candidate::new(&File::open(path).ok()?)?)?,
        ))
    });
    let (mapping, saved) = found.context("the process runs no runtime that has a step")?;
    let path = mapping.file().context("it is in no file")?.path.clone();
    start.base = Some(mapping.addresses.start.wrapping_sub(mapping.offset));
    let saved = saved.map_err(|why| anyhow!(why))?;
    let runtime = runtimes::restore(&saved).map_err(|why| anyhow!(why))?;
    let stopped = Stopped {
        process,
        runtime: (path, runtime.marks()),
        tables: RefCell::default(),
        code: RefCell::default(),
        bytes: RefCell::default(),
    };
    walk::run(&stopped, &runtime, &start, pid)?;
    Ok(Capture {
        format: FORMAT,
        architecture: std::env::consts::ARCH.into(),
        description: runtime.description(),
        backtrace,
        runtime: saved,
        start,
        code: stopped.code.into_inner(),
        memory: Spans::of(&stopped.bytes.into_inner()),
    })
}

fn stop(pid: u32) -> Result<Start> {
    for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
        // SAFETY: neither request takes a pointer.
        let status = unsafe { libc::ptrace(request, pid, 0usize, 0usize) };
        ensure!(status == 0, io::Error::last_os_error());
    }
    // SAFETY: it may be given no place for the status.
    let waited = unsafe { libc::waitpid(pid as i32, std::ptr::null_mut(), libc::__WALL) };
    ensure!(waited > 0, io::Error::last_os_error());
    let (registers, thread_pointer) = arch::registers(pid)?;
    let field = |number| procfs::stat_field(pid, number).context("cannot read its /proc/PID/stat");
    Ok(Start {
        registers,
        thread_pointer,
        executable: field(26)?,
        initial_sp: field(28)?,
        base: None,
    })
}
