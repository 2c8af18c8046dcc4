//! The libraries that a program is likely to load, where an interpreter may be.
//!
//! This only says what to read ahead. A wrong guess costs some time, and no frame.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRTAB};

use crate::symbols::elf::Elf;
use crate::symbols::source::Source;

const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
const MAX_LIBRARIES: usize = 32;
const MAX_PATH: u64 = 4096;

/// Those that `file`, which is at `path`, names itself.
pub(super) fn libraries(file: &File, path: &Path) -> Option<Vec<PathBuf>> {
    let elf = Elf::parse(file)?;
    let strings = elf.offset_of(elf.dynamic_value(file, DT_STRTAB)?)?;
    let texts = |tag| {
        let offsets = elf
            .dynamic_values(file, tag)
            .into_iter()
            .take(MAX_LIBRARIES);
        offsets.filter_map(move |offset| file.c_string(strings.checked_add(offset)?, MAX_PATH))
    };
    let origin = path.parent()?.to_string_lossy();
    let own = texts(DT_RUNPATH).chain(texts(DT_RPATH));
    let own = own.map(|list| {
        String::from_utf8_lossy(&list)
            .replace("${ORIGIN}", &origin)
            .replace("$ORIGIN", &origin)
    });
    let own = Vec::from_iter(own);
    let find = |name: Vec<u8>| {
        let folders = own
            .iter()
            .flat_map(|list| list.split(':'))
            .chain(SYSTEM_FOLDERS);
        folders
            .map(|folder| Path::new(folder).join(OsStr::from_bytes(&name)))
            .find(|path| path.is_file())
    };
    Some(texts(DT_NEEDED).filter_map(find).collect())
}
