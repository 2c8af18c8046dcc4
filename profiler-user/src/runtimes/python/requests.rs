//! Where a build of CPython keeps the arguments of a call, and their names.

use profiler_unwind::request::plan::Python;
use profiler_unwind::runtime::python::layout::{calls, part};

use super::{Interpreter, Recognised};
use crate::runtimes::Candidate;

/// A version, `offsetof` its frames' `localsplus`, and whether its tuples keep their hash.
const ROWS: &[(&str, u16, bool)] = &[
    ("3.9.", 360, false),
    ("3.10.", 352, false),
    ("3.11.", 72, false),
    ("3.12.", 72, false),
    ("3.13.", 72, false),
    ("3.14.", 80, true),
];
/// `co_varnames`, where a frame is an object.
const OLD_NAMES_AT: u16 = 72;
/// `co_localsplusnames` lies this far before `co_filename`.
const NAMES_BEFORE_FILE: u16 = 16;

pub(in crate::runtimes) fn request_source(binary: &Candidate) -> Option<Python> {
    let interpreter = Interpreter::new(Interpreter::examine(binary)?.ok()?).ok()?;
    let (version, layout) = (interpreter.version.to_string(), interpreter.build.layout);
    let &(_, locals, has_hash) = ROWS.iter().find(|row| version.starts_with(row.0))?;
    let is_old = layout.threads.calls == calls::ONE_FRAME;
    Some(Python {
        object: layout.object,
        locals,
        local_names: match is_old {
            true => OLD_NAMES_AT,
            false => u16::from(layout.code.parts[part::FILE]).checked_sub(NAMES_BEFORE_FILE)?,
        },
        items: u16::from(layout.object.ob_size) + if has_hash { 16 } else { 8 },
        has_old_keys: is_old.into(),
    })
}
