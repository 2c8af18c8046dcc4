//! Interpreters that publish their frames as `include/pilotlight_frames.h` says.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::ScriptWords;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::published::{Layout, Published, text_keys};

use super::{Candidate, Detection, Reader, Runtime, ScriptFrame, Sources};
use crate::tables::Mark;

const MAGIC: [u8; 12] = *b"pilotlight\0\0";
const VERSION: u32 = 1;

pub(super) fn detect(binary: &Candidate) -> Detection {
    let anchor = binary.elf.section(".pilotlight_frames")?.address;
    if binary.read::<[u8; 12]>(anchor)? != MAGIC {
        return None;
    }
    let version: u32 = binary.read(anchor.checked_add(12)?)?;
    if version != VERSION {
        return Some(Err(format!(
            "it publishes frames by version {version} of the contract, and this Pilotlight knows version {VERSION}"
        )));
    }
    let layout = Layout {
        top_offset: binary.relative(anchor.checked_add(16)?)?,
    };
    let code = binary.code().map(|code| Mark {
        range: code.offset..code.offset.saturating_add(code.size),
        mark: 1,
    });
    Some(Ok(Arc::new(Publisher {
        layout,
        marks: code.collect(),
    })))
}

struct Publisher {
    layout: Layout,
    marks: Vec<Mark>,
}

impl Runtime for Publisher {
    fn description(&self) -> String {
        format!("an interpreter that publishes its frames (version {VERSION})")
    }

    fn language(&self) -> Language {
        Language::Other
    }

    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new::<Published>(&self.layout)
    }

    fn marks(&self) -> Vec<Mark> {
        self.marks.clone()
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::new(Published)
    }
}

impl Reader for Published {
    fn read(&mut self, frame: ScriptWords, sources: &Sources) -> Option<Vec<ScriptFrame>> {
        let [key, start_line, _] = frame.words;
        let [function, file] = text_keys(key).map(|key| sources.text(key));
        Some(vec![ScriptFrame {
            function: function?,
            file: file?,
            line: frame.small as u32,
            start_line: start_line as u32,
            position: None,
        }])
    }
}
