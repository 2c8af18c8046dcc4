//! One PHP process. Its frames are named from the strings that the kernel has copied.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::{Frame, ScriptWords};
use profiler_unwind::runtime::php::{Compiled, flag, mark, text_keys};

use super::{jit, service};
use crate::runtimes::cache::Cache;
use crate::runtimes::{Changes, Functions, Instance, NamedFrame, Sources, Update};

const CACHE_BYTES: usize = 1 << 20;

pub(super) struct Attached {
    pid: u32,
    is_cli: bool,
    /// See [`jit::line`].
    reorders: bool,
    /// Of the frames that were sampled in JIT code.
    lines: Cache<ScriptWords, u32>,
}

impl Attached {
    pub fn new(pid: u32, is_cli: bool, reorders: bool) -> Self {
        let lines = Cache::new(CACHE_BYTES);
        Self {
            pid,
            is_cli,
            reorders,
            lines,
        }
    }

    fn line(&mut self, frame: ScriptWords, sources: &Sources) -> u32 {
        let Some(compiled) = Compiled::of(&frame) else {
            return frame.words[1] as u32;
        };
        self.lines.get(&frame).unwrap_or_else(|| {
            let line = jit::line(&compiled, self.reorders, sources).unwrap_or(0);
            self.lines.put(frame, line, 0);
            line
        })
    }
}

impl Instance for Attached {
    /// OPcache compiles into memory that a server's workers share, and other JITs into their own.
    fn refresh(&mut self, changes: &Changes) -> Vec<Update> {
        let shared = changes.new_code().filter(|code| code.is_shared);
        let claims = shared.map(|code| Update::Claim {
            addresses: code.addresses,
            mark: mark::JIT,
        });
        claims.collect()
    }

    fn heap_bytes(&self) -> usize {
        self.lines.bytes()
    }

    fn renew(&mut self) {
        self.lines.renew();
    }

    fn service_name(&self) -> Option<String> {
        service::name(self.pid, self.is_cli)
    }

    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let is = |flag| frame.small & flag != 0;
        if is(flag::JIT_LOOP) {
            return Some(Functions::default());
        }
        let [key, lines, _] = frame.words;
        let [name, class, file] = text_keys(key).map(|key| text(sources.bytes(key)?));
        let file: Arc<str> = if is(flag::INTERNAL) {
            "".into()
        } else {
            file?.into()
        };
        let function = match (is(flag::CODE), is(flag::METHOD)) {
            (true, _) if is(flag::OUTERMOST) => "{main}".into(),
            (true, _) => file.clone(),
            (false, true) => method(&class?, &name?).into(),
            (false, false) => name?.into(),
        };
        Some(Arc::new([NamedFrame {
            function,
            file,
            line: self.line(frame, sources),
            start_line: (lines >> 32) as u32,
            language: Language::Php,
            position: None,
            statement: None,
        }]))
    }
}

/// The text of a `zend_string`, given from its hash onwards, unless the two disagree.
fn text(string: &[u8]) -> Option<String> {
    let (stored, rest) = string.split_first_chunk()?;
    let (length, bytes) = rest.split_first_chunk()?;
    let stored = u64::from_le_bytes(*stored);
    if u64::from_le_bytes(*length) != bytes.len() as u64 || (stored != 0 && stored != hash(bytes)) {
        return None;
    }
    // An anonymous class's name goes on after a NUL, with where it was declared.
    let shown = bytes.split(|&byte| byte == 0).next()?;
    Some(String::from_utf8_lossy(shown).into())
}

/// `zend_inline_hash_func`, where `char` is signed.
fn hash(bytes: &[u8]) -> u64 {
    let add = |hash: u64, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte as i8 as u64);
    bytes.iter().fold(5381, add) | 1 << 63
}

fn method(class: &str, name: &str) -> String {
    // From 8.4 a closure's name says where it is. Before, it only repeats the namespace.
    if name.starts_with("{closure:") {
        name.into()
    } else if name.ends_with("\\{closure}") {
        format!("{class}::{{closure}}")
    } else {
        format!("{class}::{name}")
    }
}
