//! Names for binaries that are known only by their build id, as on a collector.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::{ObjectRef, Symbol, SymbolOptions, Symbolizer, open_regular};
use crate::binary::elf::Elf;

const MAX_ENTRIES: usize = 200_000;
/// The folders are listed again after this time, or after this many times what listing them took.
const LEAST_REST: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 20;
/// A debuginfod server is asked again for what it lacked.
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// A file's inode, size and time of change.
type Stamp = [u64; 4];

#[derive(Clone)]
struct Entry {
    stamp: Stamp,
    /// Empty if it has none, or is no ELF file.
    build_id: Vec<u8>,
    has_code: bool,
    has_dwarf: bool,
}

/// Folders of binaries and debug files under any names, and debuginfod servers.
pub struct Archive {
    symbolizer: Symbolizer,
    folders: Vec<PathBuf>,
    files: FxHashMap<PathBuf, Entry>,
    by_id: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    next_listing: Instant,
    next_retry: Instant,
}

impl Archive {
    /// `ca` is as for [`Symbolizer::trusting`].
    pub fn new(folders: Vec<PathBuf>, options: SymbolOptions, ca: Option<PathBuf>) -> Self {
        Self {
            symbolizer: Symbolizer::trusting(options, ca),
            folders,
            files: FxHashMap::default(),
            by_id: FxHashMap::default(),
            next_listing: Instant::now(),
            next_retry: Instant::now() + RETRY_AFTER,
        }
    }

    /// Looks for new files, and asks for those that the folders lack. Never waits for a server.
    pub fn request(&mut self, build_ids: &[Vec<u8>]) {
        let now = Instant::now();
        if now >= self.next_listing && !build_ids.is_empty() {
            self.list();
            self.next_listing = Instant::now() + LEAST_REST.max(now.elapsed() * REST_FACTOR);
        }
        let Some(servers) = &mut self.symbolizer.debuginfod else {
            return;
        };
        if now >= self.next_retry {
            servers.forget_requests();
            self.next_retry = now + RETRY_AFTER;
        }
        for id in build_ids {
            if !self.by_id.contains_key(id) && servers.cached(id).is_none() {
                servers.request(id);
            }
        }
    }

    pub fn is_fetching(&self) -> bool {
        (self.symbolizer.debuginfod.as_ref()).is_some_and(|it| it.is_busy())
    }

    /// Links to files are followed, and links to folders are not.
    fn list(&mut self) {
        let (known, mut folders) = (std::mem::take(&mut self.files), self.folders.clone());
        let mut left = MAX_ENTRIES;
        self.by_id.clear();
        while let Some(folder) = folders.pop() {
            for item in fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .take(left)
            {
                left -= 1;
                let path = item.path();
                if item.file_type().is_ok_and(|it| it.is_dir()) {
                    folders.push(path);
                } else if let Ok(metadata) = fs::metadata(&path) {
                    let stamp = stamp(&metadata);
                    let entry = known.get(&path).filter(|it| it.stamp == stamp).cloned();
                    let entry = entry.unwrap_or_else(|| {
                        let elf = open_regular(None, &path).and_then(|file| Elf::parse(&file));
                        Entry {
                            stamp,
                            has_code: elf.as_ref().is_some_and(|it| !it.is_debug_only()),
                            has_dwarf: elf
                                .as_ref()
                                .is_some_and(|it| it.section(".debug_info").is_some()),
                            build_id: elf.and_then(|it| it.build_id).unwrap_or_default(),
                        }
                    });
                    let same = self.by_id.entry(entry.build_id.clone());
                    same.or_default().push(path.clone());
                    self.files.insert(path, entry);
                }
            }
        }
        if left == 0 {
            tracing::warn!("only {MAX_ENTRIES} entries of the folders of debug files are read");
        }
    }

    /// As [`Symbolizer::user`]. It is empty if no file has that build id.
    pub fn name(&mut self, build_id: &[u8], offsets: &[u64]) -> Vec<Vec<Symbol>> {
        let listed = self.by_id.get(build_id).into_iter().flatten();
        let best = |rank: fn(&Entry) -> (bool, bool)| {
            listed
                .clone()
                .max_by_key(|&path| (rank(&self.files[path]), path))
                .cloned()
        };
        let downloaded = || self.symbolizer.debuginfod.as_ref()?.cached(build_id);
        let Some(path) = best(|it| (it.has_code, it.has_dwarf)).or_else(downloaded) else {
            return Vec::new();
        };
        let Some(file) = open_regular(None, &path) else {
            return Vec::new();
        };
        self.symbolizer.debug_file = best(|it| (it.has_dwarf, !it.has_code));
        let stamps = (
            file.metadata().map(|it| stamp(&it)).ok(),
            &self.symbolizer.debug_file,
        );
        let object = ObjectRef {
            id: xxh3_128(format!("{build_id:?}{stamps:?}").as_bytes()),
            file: &file,
            path: &path,
            root: None,
            build_id: Some(build_id),
        };
        self.symbolizer.user(&object, offsets)
    }
}

fn stamp(it: &fs::Metadata) -> Stamp {
    [
        it.ino(),
        it.len(),
        it.ctime() as u64,
        it.ctime_nsec() as u64,
    ]
}
