//! HotSpot: recognises `libjvm.so` by the tables that it keeps for debuggers.

mod classes;
mod flow;
mod instance;
mod methods;
mod objects;
mod scopes;
mod service;
mod smap;
mod stream;
mod tables;
#[cfg(test)]
mod tests;
mod threads;
mod vm;

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::runtime::hotspot::{HotSpot, Layout};
use profiler_unwind::runtime::{OWNER_MARK, RuntimeInfo};
use serde::{Deserialize, Serialize};

use self::instance::Attached;
use self::tables::Tables;
use super::{Candidate, Instance, Recognised, Runtime, Unread};
use crate::binary::tables::Mark;

const MAX_TEXT_BYTES: u64 = 32 << 20;
const MAX_RELEASE_BYTES: usize = 64;

/// What the tables do not say of a release.
struct Version {
    java: u32,
    /// An interpreted frame has a word for its class's mirror.
    has_mirror: bool,
    /// No byte of a compressed number is zero.
    avoids_zero: bool,
    /// The description of a stub has a number before its addresses.
    numbers_stubs: bool,
    /// The elements of an array of bytes follow its length at once, and not at the next word.
    packs_arrays: bool,
}

#[rustfmt::skip]
const VERSIONS: &[Version] = &[
    Version { java: 8, has_mirror: false, avoids_zero: false, numbers_stubs: true, packs_arrays: false },
    Version { java: 11, has_mirror: true, avoids_zero: false, numbers_stubs: false, packs_arrays: false },
    Version { java: 17, has_mirror: true, avoids_zero: false, numbers_stubs: false, packs_arrays: false },
    Version { java: 21, has_mirror: true, avoids_zero: true, numbers_stubs: false, packs_arrays: false },
    Version { java: 25, has_mirror: true, avoids_zero: true, numbers_stubs: false, packs_arrays: true },
];

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    /// As in `17.0.15+6`. Java 8 has HotSpot's own, as in `25.412-b08`.
    release: String,
    tables: Tables,
    marks: Vec<Mark>,
}

pub(super) struct Jvm {
    version: &'static Version,
    tables: Tables,
    layout: Layout,
    marks: Vec<Mark>,
}

/// From the line that a crash report starts with: `… Server VM (RELEASE) for linux-amd64 JRE …`.
fn release(binary: &Candidate) -> Option<String> {
    let texts = binary
        .elf
        .section(".rodata")?
        .bytes(binary.file, MAX_TEXT_BYTES)?;
    let before = &texts[..memchr::memmem::find(&texts, b") for linux-")?];
    let release = before.rsplit(|&byte| byte == b'(').next()?;
    Some(String::from_utf8_lossy(release.get(..MAX_RELEASE_BYTES).unwrap_or(release)).into())
}

fn java_version(release: &str) -> Option<u32> {
    let (first, rest) = release.split_at(
        release
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(release.len()),
    );
    // HotSpot 25.0-b70 came with Java 8. Newer releases have a plus before their build's number.
    let has_own_numbers = rest.starts_with('.') && rest.contains("-b") && !rest.contains('+');
    (first.parse::<u32>().ok()?).checked_sub(if has_own_numbers { 17 } else { 0 })
}

impl Recognised for Jvm {
    const UNREAD: Unread = Unread::compiled("Java");
    const LIBRARIES: &'static [&'static str] = &["libjvm.so"];
    const LAUNCHERS: &'static [(&'static str, &'static str)] = &[
        ("libjli.so", "server/libjvm.so"),
        ("libjli.so", "libjava.so"),
        ("libjli.so", "libjimage.so"),
        ("libjli.so", "libnio.so"),
        ("libjli.so", "libzip.so"),
        ("libjli.so", "jre/lib/aarch64/server/libjvm.so"),
        ("libjli.so", "jre/lib/amd64/server/libjvm.so"),
        ("libjli.so", "jre/lib/amd64/libjava.so"),
        ("libjli.so", "jre/lib/amd64/libzip.so"),
    ];
    type Facts = Facts;

    fn examine(binary: &Candidate) -> Option<Result<Facts, String>> {
        binary.export(tables::STRUCTS)?;
        let marks = binary.code().map(|code| Mark {
            range: code.offset..code.offset.saturating_add(code.size),
            mark: OWNER_MARK,
        });
        let facts = (release(binary).zip(Tables::read(binary))).map(|(release, tables)| Facts {
            release,
            tables,
            marks: marks.collect(),
        });
        Some(facts.ok_or_else(|| {
            "HotSpot's release or the tables of its structs are not in its file".into()
        }))
    }

    fn new(facts: Facts) -> Result<Self, String> {
        let (release, java) = (facts.release.escape_debug(), java_version(&facts.release));
        let Some(version) = VERSIONS.iter().find(|row| Some(row.java) == java) else {
            let known = Vec::from_iter(VERSIONS.iter().map(|row| row.java.to_string()));
            return Err(format!(
                "HotSpot {release} is not that of Java {}",
                known.join(", ")
            ));
        };
        let layout = (facts.tables.layout(version))
            .map_err(|name| format!("the tables of HotSpot {release} lack {name}"))?;
        Ok(Self {
            version,
            tables: facts.tables,
            layout,
            marks: facts.marks,
        })
    }
}

impl Runtime for Jvm {
    fn description(&self) -> String {
        format!("Java {} (HotSpot)", self.version.java)
    }

    fn doubt(&self) -> Option<String> {
        super::doubt_on_arm64(self, self.version.java >= 17)
    }

    fn language(&self) -> Language {
        Language::Java
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<HotSpot>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.marks.clone()
    }

    fn attach(self: Arc<Self>, pid: u32) -> Box<dyn Instance> {
        Box::new(Attached::new(pid, self))
    }

    fn job(&self, name: &str) -> Option<&'static str> {
        threads::job(name)
    }

    fn is_dispatch(&self, function: &str) -> bool {
        ["JavaCalls::", "os::os_exception_wrapper"]
            .iter()
            .any(|start| function.starts_with(start))
    }
}

/// Runs the readers of HotSpot's streams, code and names over the same bytes.
pub fn fuzz(bytes: &[u8]) {
    for avoids_zero in [false, true] {
        methods::lines(stream::Stream::new(bytes, avoids_zero));
        classes::streamed_fields(stream::Stream::new(bytes, avoids_zero));
    }
    let steps = super::machine::flow(bytes);
    let records = steps.iter().step_by(5).map(|step| (step.0, step.0));
    flow::infer(&steps, &Vec::from_iter(records));
    let text = String::from_utf8_lossy(bytes);
    smap::CallSites::parse(&text).original(bytes.len() as u32);
    let mut parts = text.split(' ');
    let mut next = || parts.next().unwrap_or_default();
    profiler_model::java::function(next(), next(), next());
    service::name(text.split('\0'));
}
