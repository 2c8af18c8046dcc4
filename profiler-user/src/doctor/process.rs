//! Says, for each executable mapping of a process, whether it can be unwound and named.

use anyhow::{Context, Result};

use super::{Finding, Verdict};
use crate::binary::symbols::{ObjectRef, Symbolizer};
use crate::binary::tables::{self, CompileError};
use crate::kernel::bpf::Prober;
use crate::pipeline::binaries::{BinaryFile, Lease, open};
use crate::pipeline::generated;
use crate::pipeline::options::Options;
use crate::process::{Mapping, Process, procfs};
use crate::runtimes::{self, Candidate, Caveat};

/// Below this share of code with unwind rows, stacks will often end early.
const GOOD_COVERAGE: f64 = 0.8;
/// Where the kernel's own half of the address space starts. It may show a page of its own there.
const KERNEL_START: u64 = 1 << 63;

pub(super) fn examine(pid: u32, prober: &Prober, options: &Options) -> Result<Vec<Finding>> {
    let process = procfs::read(pid).with_context(|| format!("cannot read /proc/{pid}/maps"))?;
    let name = process
        .executable
        .as_deref()
        .unwrap_or("a kernel thread, with kernel frames only");
    let mut findings = vec![Finding::new(Verdict::Fine, format!("process {pid}"), name)];
    let mut symbolizer = options.symbolizer();
    let mut unfiled = Vec::new();
    for mapping in process
        .space
        .iter()
        .filter(|mapping| mapping.addresses.start < KERNEL_START)
    {
        match examine_mapping(&process, mapping, prober, &mut symbolizer, options) {
            Some(finding) => findings.push(finding),
            None => unfiled.push(mapping),
        }
    }
    findings.extend(examine_generated(pid, &unfiled));
    Ok(findings)
}

/// One finding for all of them, since a JIT may have thousands.
fn examine_generated(pid: u32, mappings: &[&Mapping]) -> Option<Finding> {
    let subject = match mappings {
        [] => return None,
        [only] => format!(
            "[anonymous] {:x}-{:x}",
            only.addresses.start, only.addresses.end
        ),
        _ => format!("[anonymous] {} mappings", mappings.len()),
    };
    let (verdict, names) = match generated::examine(pid) {
        (true, names) => (Verdict::Fine, names),
        (false, names) => (Verdict::Limited, names),
    };
    let text = format!("unwind: by frame pointer, if the code keeps one\nnames: {names}");
    Some(Finding::new(verdict, subject, text))
}

/// `None` for generated code, which is whatever lies in no ELF binary.
fn examine_mapping(
    process: &Process,
    mapping: &Mapping,
    prober: &Prober,
    symbolizer: &mut Symbolizer,
    options: &Options,
) -> Option<Finding> {
    let mapped = mapping.file()?;
    let subject = mapped.path.to_string_lossy();
    let binary_file = open::open(process, mapping, mapped, None, prober)
        .map(|file| BinaryFile::read(file, Lease::default()));
    let Some(object) = binary_file.as_ref().and_then(BinaryFile::object) else {
        let text = "unwind: no, and names: none, since the file cannot be opened. \
                    A deleted library takes CAP_CHECKPOINT_RESTORE";
        return Some(Finding::new(Verdict::Limited, subject, text));
    };
    let (unwinds, how) = unwinding(&object, options)?;
    let naming = symbolizer.describe(&object);
    let verdict = if unwinds && naming.is_complete() {
        Verdict::Fine
    } else {
        Verdict::Limited
    };
    let text = format!("unwind: {how}\nnames: {naming}");
    Some(
        match Candidate::new(object.file).and_then(|binary| runtimes::detect(&binary)) {
            None => Finding::new(verdict, subject, text),
            Some(Ok(runtime)) => Finding::new(
                verdict,
                subject,
                format!("{text}\nruntime: {}", runtime.description()),
            ),
            Some(Err(Caveat { why, .. })) => Finding::new(
                Verdict::Limited,
                subject,
                format!("{text}\nruntime: not supported: {why}"),
            ),
        },
    )
}

fn unwinding(object: &ObjectRef, options: &Options) -> Option<(bool, String)> {
    let compiled = match tables::compile(object.file, &[]) {
        Ok(compiled) => compiled,
        Err(CompileError::NotElf) => return None,
        Err(error) => return Some((false, format!("no: {error}"))),
    };
    if compiled.blocks.len() > options.table_blocks() as usize {
        return Some((
            false,
            "no: its table is larger than the default --table-memory".into(),
        ));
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
    Some(match compiled.coverage() >= GOOD_COVERAGE {
        true => (true, format!("yes: {covered}")),
        false if sources.is_empty() => (
            false,
            "by frame pointer only: it has no .eh_frame or .debug_frame".into(),
        ),
        false => (
            false,
            format!("partly: {covered}; the rest needs frame pointers"),
        ),
    })
}
