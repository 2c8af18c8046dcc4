//! Output files, which belong to whoever called sudo.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::Context;

fn create(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).truncate(true);
    // `fs.protected_regular` refuses `O_CREAT` on another user's file in /tmp, even to root.
    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => options.create(true).open(path),
        opened => opened,
    }
}

pub fn write_output(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let is_new = !path.exists();
        let mut file = create(path)?;
        if let Err(error) = hand_over(&file, path, is_new) {
            tracing::warn!("{} stays root's: {error}", path.display());
        }
        file.write_all(bytes)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A device, another user's file, and an older one that a link leads to all keep their owners.
fn hand_over(file: &File, path: &Path, is_new: bool) -> io::Result<()> {
    let Some((user, group)) = super::caller() else {
        return Ok(());
    };
    let (opened, named) = (file.metadata()?, fs::symlink_metadata(path)?);
    let is_direct = (named.dev(), named.ino(), 1) == (opened.dev(), opened.ino(), opened.nlink());
    if opened.is_file() && opened.uid() == 0 && (is_new || is_direct) {
        fchown(file, Some(user.as_raw()), Some(group.as_raw()))?;
    }
    Ok(())
}
