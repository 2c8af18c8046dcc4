//! The libraries that a program is likely to load. One of them may be an interpreter, and a sample
//! in any other has interpreted frames only if that library has been read.
//!
//! This only says what to read ahead. A wrong guess costs some time, and gives no wrong frame.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_STRTAB};

use crate::binary::elf::Elf;
use crate::binary::source::Source;

const SYSTEM_FOLDERS: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
const MAX_LIBRARIES: usize = 96;
const MAX_PATH: u64 = 4096;

/// Finds what a program needs, then what that needs, and so on. Each name counts once.
#[derive(Default)]
pub(super) struct Needed {
    names: Vec<Vec<u8>>,
    /// Those of all files so far, which is more than the dynamic linker would search.
    folders: Vec<PathBuf>,
    found: VecDeque<PathBuf>,
}

impl Needed {
    /// Takes in the libraries that `file`, which is at `path`, names itself.
    pub fn add(&mut self, file: &File, path: &Path) -> Option<()> {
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
        for list in texts(DT_RUNPATH).chain(texts(DT_RPATH)) {
            let list = String::from_utf8_lossy(&list)
                .replace("${ORIGIN}", &origin)
                .replace("$ORIGIN", &origin);
            for folder in list.split(':').map(PathBuf::from) {
                if self.folders.len() < MAX_LIBRARIES && !self.folders.contains(&folder) {
                    self.folders.push(folder);
                }
            }
        }
        for name in texts(DT_NEEDED) {
            if self.names.len() < MAX_LIBRARIES && !self.names.contains(&name) {
                let own = self.folders.iter().map(PathBuf::as_path);
                let mut paths = (own.chain(SYSTEM_FOLDERS.map(Path::new)))
                    .map(|folder| folder.join(OsStr::from_bytes(&name)));
                self.found.extend(paths.find(|path| path.is_file()));
                self.names.push(name);
            }
        }
        Some(())
    }

    pub fn pop(&mut self) -> Option<PathBuf> {
        self.found.pop_front()
    }
}
