//! The libraries that a program is likely to load. One of them may be an interpreter, and a sample
//! in any other has interpreted frames only if that library has been read.
//!
//! This only says what to read ahead. A wrong guess costs some time, and gives no wrong frame.

use std::collections::VecDeque;
use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH};

use crate::binary::elf::Elf;
use crate::runtimes;

const MAX_LIBRARIES: usize = 96;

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
        let texts = |tag| elf.dynamic_texts(file, tag).take(MAX_LIBRARIES);
        let multiarch = format!("/usr/lib/{ARCH}-linux-gnu");
        let system = [&multiarch, "/usr/lib64", "/usr/lib"].map(Path::new);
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
                let mut paths =
                    (own.chain(system)).map(|folder| folder.join(OsStr::from_bytes(&name)));
                if let Some(path) = paths.find(|path| path.is_file()) {
                    let launched = runtimes::launched_by(&name).map(|it| path.with_file_name(it));
                    self.found.extend(launched.filter(|path| path.is_file()));
                    self.found.push_back(path);
                }
                self.names.push(name);
            }
        }
        Some(())
    }

    pub fn pop(&mut self) -> Option<PathBuf> {
        self.found.pop_front()
    }
}
