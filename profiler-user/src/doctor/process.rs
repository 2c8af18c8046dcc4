//! Says, for each executable mapping of a process, whether it can be unwound and named.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use profiler_model::Language;

use super::{Finding, Verdict};
use crate::binary::symbols::{ObjectRef, Symbolizer};
use crate::binary::tables::{self, CompileError};
use crate::kernel::bpf::Prober;
use crate::pipeline::binaries::{BinaryFile, Lease, open};
use crate::pipeline::generated;
use crate::pipeline::options::Options;
use crate::process::{MappedFile, Mapping, Process, procfs};
use crate::runtimes::{self, Candidate, Caveat};

/// Below this share of code with unwind rows, stacks will often end early.
const GOOD_COVERAGE: f64 = 0.8;
/// Where the kernel's own half of the address space starts. It may show a page of its own there.
const KERNEL_START: u64 = 1 << 63;

const INSTALL_SYMBOLS: &str =
    "to name their functions, install the debug packages of these files or set DEBUGINFOD_URLS";
const GRANT_CAPABILITY: &str =
    "if these files have been deleted or replaced, opening them takes CAP_CHECKPOINT_RESTORE";

/// Each remedy, and the names of the files that it would mend. Then the runtime, if any, that
/// needs none for its generated code.
#[derive(Default)]
struct Advice(BTreeMap<&'static str, Vec<String>>, Option<String>);

impl Advice {
    fn add(&mut self, remedy: &'static str, file: &MappedFile) {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        self.0.entry(remedy).or_default().push(name.into());
    }

    fn findings(self) -> impl Iterator<Item = Finding> {
        (self.0.into_iter()).map(|(remedy, files)| {
            let text = format!("{remedy}:\n{}", files.join(", "));
            Finding::new(Verdict::Limited, "advice", text)
        })
    }
}

pub(super) fn examine(pid: u32, prober: &Prober, options: &Options) -> Result<Vec<Finding>> {
    let process = procfs::read(pid).with_context(|| format!("cannot read /proc/{pid}/maps"))?;
    let name = process
        .executable
        .as_deref()
        .unwrap_or("a kernel thread, with kernel frames only");
    let mut findings = vec![Finding::new(Verdict::Fine, format!("process {pid}"), name)];
    let mut symbolizer = options.symbolizer();
    let (mut unfiled, mut advice) = (Vec::new(), Advice::default());
    // A file's code may lie in several mappings.
    let mut is_binary = HashMap::new();
    for mapping in process
        .space
        .iter()
        .filter(|mapping| mapping.addresses.start < KERNEL_START)
    {
        let examine = || {
            examine_mapping(
                &process,
                mapping,
                prober,
                &mut symbolizer,
                options,
                &mut advice,
            )
            .map(|finding| findings.push(finding))
            .is_some()
        };
        let file = mapping.file().map(|file| (&file.path, file.inode));
        if !*is_binary.entry(file).or_insert_with(examine) {
            unfiled.push(mapping);
        }
    }
    findings.extend(examine_generated(pid, &unfiled, advice.1.as_deref()));
    findings.extend(advice.findings());
    Ok(findings)
}

/// One finding for all of them, since a JIT may have thousands.
fn examine_generated(pid: u32, mappings: &[&Mapping], runtime: Option<&str>) -> Option<Finding> {
    let subject = match mappings {
        [] => return None,
        [only] => format!(
            "[anonymous] {:x}-{:x}",
            only.addresses.start, only.addresses.end
        ),
        _ => format!("[anonymous] {} mappings", mappings.len()),
    };
    if let Some(runtime) = runtime {
        let text = format!("unwind and names: from {runtime}");
        return Some(Finding::new(Verdict::Fine, subject, text));
    }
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
    advice: &mut Advice,
) -> Option<Finding> {
    let mapped = mapping.file()?;
    let subject = mapped.path.to_string_lossy();
    let binary_file = open::open(process, mapping, mapped, None, prober)
        .map(|file| BinaryFile::read(file, Lease::default()));
    let Some(object) = binary_file.as_ref().and_then(BinaryFile::object) else {
        advice.add(GRANT_CAPABILITY, mapped);
        let text = "unwind: no, and names: none, since the file cannot be opened";
        return Some(Finding::new(Verdict::Limited, subject, text));
    };
    let (unwinds, how) = unwinding(&object, options)?;
    let naming = symbolizer.describe(&object);
    if naming.needs_debug_file() && !mapped.is_vdso() {
        advice.add(INSTALL_SYMBOLS, mapped);
    }
    let verdict = if unwinds && naming.is_complete() {
        Verdict::Fine
    } else {
        Verdict::Limited
    };
    let text = format!("unwind: {how}\nnames: {naming:#}");
    Some(
        match Candidate::new(object.file).and_then(|binary| runtimes::detect(&binary)) {
            None => Finding::new(verdict, subject, text),
            Some(Ok(runtime)) => {
                let description = runtime.description();
                if runtime.language() == Language::Dotnet {
                    advice.1 = Some(description.clone());
                }
                let (verdict, said) = match Caveat::of_runtime(&*runtime) {
                    Some(Caveat { why, .. }) => (Verdict::Limited, why),
                    None => (verdict, description),
                };
                Finding::new(verdict, subject, format!("{text}\nruntime: {said}"))
            }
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
