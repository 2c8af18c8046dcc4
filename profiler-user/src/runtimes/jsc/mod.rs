//! JavaScriptCore: recognising it in WebKit's library and in Bun.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod code;
mod exits;
mod expressions;
mod functions;
mod instance;
mod interpreter;
mod origins;
#[cfg(test)]
mod tests;
mod versions;

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::runtime::jsc::Jsc;
use profiler_unwind::runtime::jsc::layout::{Layout, mark};
use profiler_unwind::runtime::{OWNER_MARK, RuntimeInfo};
use serde::{Deserialize, Serialize};

use self::instance::Attached;
use self::interpreter::Interpreter;
use self::versions::{Expressions, Product, Row};
use super::{Candidate, Instance, Recognised, Runtime, Unread, machine, unread};
use crate::binary::tables::Mark;

/// From a `CodeBlock`'s unlinked code to its instructions.
const LINKS_BYTES: u16 = 24;

/// Ranges are file offsets.
#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    product: Product,
    release: [u32; 3],
    code: Range<u64>,
    interpreter: Range<u64>,
    resuming: Vec<Range<u64>>,
    /// See [`Interpreter::members`].
    members: [u8; 2],
}

fn release(binary: &Candidate) -> Option<Option<(Product, [u32; 3])>> {
    if binary.elf.section(".bun").is_some() {
        let banner = binary.constant_from("Bun v", |it| versions::of_bun(it).is_some())?;
        return Some(versions::of_bun(&banner).map(|release| (Product::Bun, release)));
    }
    binary.export("JSGlobalContextCreate")?;
    let [major, minor, patch] = ["major", "minor", "micro"].map(|part| {
        let function = binary.export(&format!("jsc_get_{part}_version"))?;
        u32::try_from(machine::first_operand(&machine::decode(
            binary, &function,
        )?)?)
        .ok()
    });
    let numbers = || Some((Product::WebKit, [major?, minor?, patch?]));
    Some(numbers())
}

impl Facts {
    fn read(binary: &Candidate, product: Product, release: [u32; 3]) -> Result<Self, String> {
        versions::row(product, release)?;
        let largest = binary.code().max_by_key(|segment| segment.size);
        let code = largest.map_or(0..0, |it| it.offset..it.offset.saturating_add(it.size));
        let (start, found) = Interpreter::find(binary.file, &code).ok_or_else(|| {
            let title = versions::title(product, release);
            format!("it is {title}, but its interpreter cannot be found")
        })?;
        let in_file = |it: Range<usize>| start + it.start as u64..start + it.end as u64;
        Ok(Self {
            product,
            release,
            code,
            interpreter: in_file(0..found.size),
            resuming: found.resuming.into_iter().map(in_file).collect(),
            members: found.members,
        })
    }
}

pub(super) struct Engine {
    facts: Facts,
    row: &'static Row,
}

impl Recognised for Engine {
    const UNREAD: Unread = unread::JAVASCRIPTCORE;
    const LIBRARIES: &'static [&'static str] = &["libjavascriptcoregtk"];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        Some(match release(binary)? {
            Some((product, release)) => Facts::read(binary, product, release),
            None => Err("it is a JavaScriptCore that does not say its version".into()),
        })
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let row = versions::row(facts.product, facts.release)?;
        let links = row.offsets.links;
        if facts.members.map(u16::from) != [links, links + LINKS_BYTES] {
            let title = versions::title(facts.product, facts.release);
            return Err(format!("it is {title}, but was built with another layout"));
        }
        Ok(Self { facts, row })
    }
}

impl Runtime for Engine {
    fn description(&self) -> String {
        let title = versions::title(self.facts.product, self.facts.release);
        format!("{title} (JavaScriptCore)")
    }

    fn doubt(&self) -> Option<String> {
        let title = versions::title(self.facts.product, self.facts.release);
        (self.facts.release != self.row.release)
            .then(|| format!("it is {title}, which is untested"))
    }

    fn language(&self) -> Language {
        Language::JavaScript
    }

    fn info(&self) -> RuntimeInfo {
        let sized = |range: &Range<u64>| [range.start, range.end.wrapping_sub(range.start)];
        RuntimeInfo::new::<Jsc>(&Layout {
            code: sized(&self.facts.code),
            interpreter: sized(&self.facts.interpreter),
            offsets: self.row.offsets,
        })
    }

    fn marks(&self) -> Vec<Mark> {
        let (whole, mut marks) = (&self.facts.interpreter, Vec::new());
        let mut add = |range, mark| marks.push(Mark { range, mark });
        let mut done = whole.start;
        for part in &self.facts.resuming {
            add(done..part.start, mark::INTERPRETER);
            add(part.clone(), mark::RESUMING);
            done = part.end;
        }
        add(done..whole.end, mark::INTERPRETER);
        // A stack may have no interpreted frame. Only an executable is known to own generated code.
        if self.facts.product == Product::WebKit {
            add(self.facts.code.start..whole.start, OWNER_MARK);
            add(whole.end..self.facts.code.end, OWNER_MARK);
        }
        marks.sort_by_key(|mark| mark.range.start);
        marks.retain(|mark| !mark.range.is_empty());
        marks
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self.row))
    }

    fn job(&self, name: &str) -> Option<&'static str> {
        match name {
            "JITWorker" => Some("JIT compiler [JavaScriptCore]"),
            "HeapHelper" | "CollectorThread" => Some("garbage collector [JavaScriptCore]"),
            _ => None,
        }
    }
}

/// Takes the same bytes for a binary, for each table, and for a process with its objects at zero.
pub fn fuzz(bytes: &[u8]) {
    Interpreter::find(&bytes, &(0..bytes.len() as u64));
    versions::of_bun(&String::from_utf8_lossy(bytes));
    let words = bytes.chunks_exact(4).map(bytemuck::pod_read_unaligned);
    let words = Vec::from_iter(words);
    for kind in [Expressions::Lines, Expressions::Offsets] {
        expressions::decode(&words, words.len() / 2, kind);
    }
    for is_ftl in [false, true] {
        exits::chunk(bytes, is_ftl);
    }
    instance::fuzz(bytes);
}
