//! The data folder: its lock, where each thing lives, and what has been set aside as damaged.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use profiler_model::Window;

use super::lock;
use super::part::overlap;

/// The window of damage whose time is unknown.
pub(super) const ALL_TIME: Window = Window {
    start: 0,
    end: u64::MAX,
};
/// No collector counts this far, so a log or a mark with a higher number is none of its own.
pub(super) const MAX_LOG_NUMBER: u64 = 1 << 62;
const MAX_NOTES: usize = 10;

pub(super) struct Folder {
    root: PathBuf,
    _lock: File,
    /// Entries of `damaged/` that could not be made yet, as on a full disk.
    unsaved: Mutex<Vec<String>>,
}

/// Adds a file's name to an error.
pub(super) fn blame(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Makes the names in a folder durable.
pub(super) fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// A file's content, or more than `limit` bytes of it, however large it has become.
pub(super) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether a failure to read is the file's own, and will not pass.
pub(super) fn is_lasting(error: &io::Error) -> bool {
    error.kind() == ErrorKind::IsADirectory
}

/// The names in a folder, sorted.
pub(super) fn names(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(blame(folder))? {
        names.extend(entry?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}

impl Folder {
    /// Creates what is missing, takes the lock, and removes unfinished segments.
    pub fn open(root: &Path) -> io::Result<Self> {
        let root = std::path::absolute(root)?;
        let missing = root.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&root)?;
        let lock = File::create(root.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another collector is using it"),
            TryLockError::Error(error) => error,
        })?;
        let folder = Self {
            root,
            _lock: lock,
            unsaved: Mutex::default(),
        };
        folder.restore()?;
        folder
            .root
            .ancestors()
            .take(missing + 1)
            .try_for_each(sync)?;
        for name in names(&folder.drafts())? {
            let path = folder.drafts().join(name);
            fs::remove_dir_all(&path).map_err(blame(&path))?;
        }
        Ok(folder)
    }

    /// Creates the folders that are missing.
    pub fn restore(&self) -> io::Result<()> {
        for path in [self.logs(), self.segments(), self.drafts(), self.damaged()] {
            if !path.is_dir() {
                fs::create_dir_all(&path).map_err(blame(&path))?;
                sync(&self.root)?;
            }
        }
        Ok(())
    }

    pub fn acknowledged(&self) -> PathBuf {
        self.root.join("acknowledged")
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("log")
    }

    pub fn log(&self, number: u64) -> PathBuf {
        self.logs().join(format!("{number:010}.log"))
    }

    /// In rising order.
    pub fn log_numbers(&self) -> io::Result<Vec<u64>> {
        let numbers = names(&self.logs())?.into_iter().filter_map(|name| {
            let number = name.strip_suffix(".log")?.parse().ok()?;
            (number <= MAX_LOG_NUMBER && self.log(number).ends_with(name)).then_some(number)
        });
        Ok(numbers.collect())
    }

    pub fn segments(&self) -> PathBuf {
        self.root.join("segments")
    }

    /// Where segments are written, before one rename makes them count.
    pub fn drafts(&self) -> PathBuf {
        self.root.join("drafts")
    }

    fn damaged(&self) -> PathBuf {
        self.root.join("damaged")
    }

    /// Moves or links `path` to where the operator can look at it. Its new name holds the time
    /// of the samples that are missing. If that fails, an empty file takes the name.
    pub fn keep_damaged(
        &self,
        path: &Path,
        window: Window,
        transfer: fn(&Path, &Path) -> io::Result<()>,
    ) {
        let name = path.file_name().unwrap_or_default().display();
        let name = format!("{name}@{}-{}", window.start, window.end);
        let kept = self.damaged().join(&name);
        match transfer(path, &kept) {
            Ok(()) => tracing::error!("set aside as {}", kept.display()),
            Err(error) => {
                tracing::error!("cannot set {} aside: {error}", path.display());
                lock(&self.unsaved).push(name);
                // The next flush tries again.
                let _ = self.save_damage();
            }
        }
    }

    /// Returns once a restart would still know of all damage.
    pub fn save_damage(&self) -> io::Result<()> {
        self.restore()?;
        let mut unsaved = lock(&self.unsaved);
        while let Some(name) = unsaved.last() {
            let path = self.damaged().join(name);
            if !path.exists() {
                File::create_new(&path).map_err(blame(&path))?;
            }
            unsaved.pop();
        }
        sync(&self.damaged())
    }

    /// What to tell a query about the damage in its range.
    pub fn damage_notes(&self, range: Window) -> io::Result<Vec<String>> {
        let mut all = lock(&self.unsaved).clone();
        match names(&self.damaged()) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            saved => all.extend(saved?),
        }
        let notes = all.iter().filter_map(|name| {
            let (name, window) = name.split_once('@')?;
            let (start, end) = window.split_once('-')?;
            let window = Window { start: start.parse().ok()?, end: end.parse().ok()? };
            overlap(window, range).then(|| {
                format!("Samples may be missing: {name} is damaged or gone; see damaged/ in the collector's data folder.")
            })
        });
        Ok(notes.take(MAX_NOTES).collect())
    }
}
