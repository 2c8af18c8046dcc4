//! Says, for each executable mapping of a process, whether it can be unwound and named.

use anyhow::{Context, Result};

use super::{Finding, Verdict};
use crate::Options;
use crate::binaries::{Image, Lease, open};
use crate::bpf::Prober;
use crate::processes::{Mapping, Process, procfs};
use crate::runtimes::{self, Candidate};
use crate::symbols::{ObjectRef, Symbolizer};
use crate::tables::{self, CompileError};

/// Below this share of code with unwind rows, stacks will often end early.
const GOOD_COVERAGE: f64 = 0.8;
/// Where the kernel's own half of the address space starts, with the vsyscall page in it.
const KERNEL_START: u64 = 1 << 63;

pub(super) fn examine(pid: u32, prober: &Prober, options: &Options) -> Result<Vec<Finding>> {
    let process =
        procfs::read(pid, pid).with_context(|| format!("cannot read /proc/{pid}/maps"))?;
    let name = process
        .executable
        .as_deref()
        .unwrap_or("a kernel thread, with kernel frames only");
    let mut findings = vec![Finding::new(Verdict::Fine, format!("process {pid}"), name)];
    let mut symbolizer = Symbolizer::new(options.symbols.clone());
    for mapping in process
        .space
        .iter()
        .filter(|mapping| mapping.addresses.start < KERNEL_START)
    {
        findings.push(examine_mapping(
            &process,
            mapping,
            prober,
            &mut symbolizer,
            options,
        ));
    }
    Ok(findings)
}

fn examine_mapping(
    process: &Process,
    mapping: &Mapping,
    prober: &Prober,
    symbolizer: &mut Symbolizer,
    options: &Options,
) -> Finding {
    let Some(mapped) = mapping.file() else {
        let subject = format!(
            "[anonymous] {:x}-{:x}",
            mapping.addresses.start, mapping.addresses.end
        );
        let text = "unwind: by frame pointer, if the code keeps one\nnames: none, since no file holds this code";
        return Finding::new(Verdict::Limited, subject, text);
    };
    let subject = mapped.path.to_string_lossy();
    let image = open::open(process, mapping, mapped, None, prober)
        .map(|file| Image::read(file, Lease::default()));
    let Some(object) = image.as_ref().and_then(Image::object) else {
        let text = "unwind: no, and names: none, since the file cannot be opened. \
                    A deleted library takes CAP_CHECKPOINT_RESTORE";
        return Finding::new(Verdict::Limited, subject, text);
    };
    let (unwinds, how) = unwinding(&object, options);
    let naming = symbolizer.describe(&object);
    let verdict = if unwinds && naming.is_complete() {
        Verdict::Fine
    } else {
        Verdict::Limited
    };
    let text = format!("unwind: {how}\nnames: {naming}");
    match Candidate::new(object.file).and_then(|binary| runtimes::detect(&binary)) {
        None => Finding::new(verdict, subject, text),
        Some(Ok(runtime)) => Finding::new(
            verdict,
            subject,
            format!("{text}\nruntime: {}", runtime.description()),
        ),
        Some(Err(why)) => Finding::new(
            Verdict::Limited,
            subject,
            format!("{text}\nruntime: not supported: {why}"),
        ),
    }
}

fn unwinding(object: &ObjectRef, options: &Options) -> (bool, String) {
    let compiled = match tables::compile(object.file, &[]) {
        Ok(compiled) => compiled,
        Err(CompileError::NotElf) => return (false, "by frame pointer: not an ELF file".into()),
        Err(error) => return (false, format!("no: {error}")),
    };
    if compiled.blocks.len() > options.table_blocks() as usize {
        return (
            false,
            "no: its table is larger than the default --table-memory".into(),
        );
    }
    let sources: Vec<_> = (compiled.sources.iter())
        .map(|source| match &source.error {
            None => source.name.to_owned(),
            Some(error) => format!("not {} ({error})", source.name),
        })
        .collect();
    let covered = format!(
        "{:.0}% of the code has rows, from {}",
        compiled.coverage() * 100.0,
        sources.join(", ")
    );
    match compiled.coverage() >= GOOD_COVERAGE {
        true => (true, format!("yes: {covered}")),
        false if sources.is_empty() => (
            false,
            "by frame pointer only: it has no .eh_frame or .debug_frame".into(),
        ),
        false => (
            false,
            format!("partly: {covered}; the rest needs frame pointers"),
        ),
    }
}
