//! Interpreters that publish their frames, and programs that publish labels, as
//! `include/pilotlight_frames.h` says.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::instance::InstanceData;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::published::{Layout, Published, text_keys};
use profiler_unwind::thread_local::ThreadLocal;
use serde::{Deserialize, Serialize};

use super::{
    Candidate, Changes, Functions, Instance, NamedFrame, Recognised, Runtime, Sources, Unread,
    Update, thread_local,
};
use crate::binary::tables::Mark;

const MAGIC: [u8; 12] = *b"pilotlight\0\0";

/// The version in the section for frames or for labels, and the thread-local that it leads to.
fn anchor(
    binary: &Candidate,
    what: &str,
    variable: &str,
) -> Option<(u32, Result<ThreadLocal, String>)> {
    let anchor = binary.elf.section(&format!(".pilotlight_{what}"))?.address;
    (binary.read::<[u8; 12]>(anchor)? == MAGIC).then_some(())?;
    let version: u32 = binary.read(anchor.checked_add(12)?)?;
    let found = match version {
        1 => Ok(ThreadLocal::by_distance(
            binary.elf.relative(anchor.checked_add(16)?)?,
            0,
        )),
        2 => thread_local::find(binary, variable)
            .ok_or_else(|| format!("it publishes {what}, but does not export {variable}")),
        _ => Err(format!(
            "it publishes {what} by version {version} of the contract, and this Pilotlight knows versions 1 and 2"
        )),
    };
    Some((version, found))
}

/// `None` unless the binary publishes labels.
pub(super) fn labels(binary: &Candidate) -> Option<Result<ThreadLocal, String>> {
    Some(anchor(binary, "labels", "pilotlight_labels")?.1)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Publisher {
    version: u32,
    /// A [`Layout`].
    layout: [u64; 5],
    marks: Vec<Mark>,
}

impl Recognised for Publisher {
    const UNREAD: Unread = Unread::interpreted("published");
    type Facts = Self;

    fn examine(binary: &Candidate) -> Option<Result<Self, String>> {
        let (version, top) = anchor(binary, "frames", "pilotlight_top")?;
        let library = thread_local::library_of(binary);
        let marks = binary.code().map(|code| Mark {
            range: code.offset..code.offset.saturating_add(code.size),
            mark: 1,
        });
        Some(top.map(|top| Self {
            version,
            layout: bytemuck::cast(Layout { top, library }),
            marks: marks.collect(),
        }))
    }

    fn new(facts: Self) -> Result<Self, String> {
        Ok(facts)
    }
}

impl Runtime for Publisher {
    fn description(&self) -> String {
        format!(
            "an interpreter that publishes its frames (version {})",
            self.version
        )
    }

    fn language(&self) -> Language {
        Language::Other
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Published>(&bytemuck::cast(self.layout))
    }

    fn marks(&self) -> Vec<Mark> {
        self.marks.clone()
    }

    fn attach(self: Arc<Self>, _: u32) -> Box<dyn Instance> {
        Box::new(Attached(bytemuck::cast(self.layout)))
    }
}

struct Attached(Layout);

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let [key, start_line, _] = frame.words;
        let [function, file] = text_keys(key).map(|key| sources.text(key));
        Some(Arc::new([NamedFrame {
            file: file?,
            line: frame.small as u32,
            start_line: start_line as u32,
            ..NamedFrame::new(function?, Language::Other)
        }]))
    }

    /// Tells the step of a C library that is not the one which the binary names.
    fn refresh(&mut self, changes: &Changes) -> Vec<Update> {
        let library = (changes.new_code())
            .take_while(|_| self.0.top.needs_library())
            .find_map(|code| thread_local::library_called(code.file?.file_name()?.as_bytes()))
            .filter(|library| *library != self.0.library);
        Vec::from_iter(library.map(|library| Update::Data(InstanceData::new(&library))))
    }
}
