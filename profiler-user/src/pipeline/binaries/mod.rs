//! The binaries that have been sampled: their tables in the kernel, and their open files.
//!
//! A binary is loaded when a stack first meets it, and shared by all files with its content.
//! It is dropped whole, least recently sampled first, when tables or descriptors run short.

mod file;
mod late;
mod loader;
mod needed;
pub(crate) mod open;
mod preload;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, FileOffset};
use profiler_unwind::kernel::{Binary, FileKey};
use profiler_unwind::table::Table;
use rustc_hash::FxHashMap;

pub(crate) use self::file::{BinaryFile, Lease};
pub(crate) use self::loader::Loader;
use self::loader::{Loaded, Outcome};
use crate::binary::tables::Compiled;
use crate::kernel::bpf::{Prober, Tables};
use crate::pipeline::options::BLOCK_COST;
use crate::process::{MappedFile, Mapping, Process, procfs};

const MAX_BINARIES: usize = 4096;
/// An open file keeps its disk space and its mount, so one that is not sampled is let go.
const IDLE: Duration = Duration::from_secs(300);
/// After this long, a binary that could not be opened, read or fitted in is tried again.
const RETRY: Duration = Duration::from_secs(10);
/// A table that was used this recently does not make way for another, or both would thrash.
const HOT: Duration = Duration::from_secs(2);

/// What the naming thread has to know.
pub(crate) enum Change {
    Added(BinaryId, Arc<BinaryFile>),
    Removed(BinaryId),
}

struct Entry {
    /// What the kernel is told.
    binary: Binary,
    blocks: u32,
    files: Vec<FileKey>,
    file: Arc<BinaryFile>,
    used: Instant,
}

pub(crate) struct Binaries {
    tables: Tables,
    prober: Prober,
    loader: Loader,
    /// `None` while the file is with the loader.
    files: FxHashMap<FileKey, Option<BinaryId>>,
    entries: LruCache<BinaryId, Entry>,
    by_content: FxHashMap<u128, BinaryId>,
    retries: std::collections::VecDeque<(Instant, BinaryId)>,
    last_id: u32,
    block_limit: u32,
    blocks: u32,
    lease: Lease,
    descriptor_limit: usize,
    /// Those that entries hold. The rest of the limit is for files on their way in or out.
    descriptors: usize,
    changes: Vec<Change>,
}

impl Binaries {
    pub fn new(
        tables: Tables,
        prober: Prober,
        loader: Loader,
        block_limit: u32,
        descriptor_limit: usize,
    ) -> Self {
        Self {
            tables,
            prober,
            loader,
            files: FxHashMap::default(),
            entries: LruCache::unbounded(),
            by_content: FxHashMap::default(),
            retries: Default::default(),
            last_id: 0,
            block_limit,
            blocks: 0,
            lease: Lease::default(),
            descriptor_limit,
            descriptors: 0,
            changes: Vec::new(),
        }
    }

    /// The binary behind a mapping, or `None` until it has been loaded.
    /// `expected` is the file's key, if the kernel has given it.
    pub fn resolve(
        &mut self,
        process: &Process,
        mapping: &Mapping,
        mapped: &MappedFile,
        expected: Option<FileKey>,
    ) -> Option<Binary> {
        let current =
            |key: &FileKey| self.files.contains_key(key) && expected.is_none_or(|e| e == *key);
        let key = match mapped.key.get().filter(current) {
            Some(key) => key,
            None => self.open(process, mapping, mapped, expected),
        };
        mapped.key.set(Some(key));
        let id = (*self.files.get(&key)?)?;
        self.touch(id, Instant::now())
    }

    fn open(
        &mut self,
        process: &Process,
        mapping: &Mapping,
        mapped: &MappedFile,
        expected: Option<FileKey>,
    ) -> FileKey {
        let has_room = self.lease.outstanding() < self.descriptor_limit;
        let opened = has_room.then(|| open::open(process, mapping, mapped, expected, &self.prober));
        if let Some(opened) = opened.flatten() {
            return self.load(opened);
        }
        // If the process has merely ended, the next one to map this file deserves a fresh try.
        let lasting =
            |key: &FileKey| !self.files.contains_key(key) && procfs::is_running(process.pid);
        let key = expected
            .filter(lasting)
            .unwrap_or_else(|| FileKey(fastrand::u64(2..)));
        let outcome = Outcome::Failed("cannot open the file".into());
        self.install(Loaded {
            key,
            file: BinaryFile::unopened(mapped.path.clone()),
            outcome,
        });
        key
    }

    fn load(&mut self, opened: open::Opened) -> FileKey {
        let key = opened.key;
        self.files.entry(key).or_insert_with(|| {
            self.loader.submit(opened, self.lease.clone());
            None
        });
        key
    }

    pub fn is_loading(&self) -> bool {
        self.files.values().any(Option::is_none)
    }

    /// Notes that a binary is in use.
    pub fn touch(&mut self, id: BinaryId, now: Instant) -> Option<Binary> {
        let entry = self.entries.get_mut(&id)?;
        entry.used = now;
        Some(entry.binary)
    }

    /// What is known of a file that has been [resolved](Self::resolve) and loaded.
    pub fn file(&self, mapped: &MappedFile) -> Option<&BinaryFile> {
        let id = (*self.files.get(&mapped.key.get()?)?)?;
        Some(&self.entries.peek(&id)?.file)
    }

    pub fn opened(&self, mapped: &MappedFile) -> Option<&std::fs::File> {
        Some(&self.file(mapped)?.held.as_ref()?.file)
    }

    /// What a step in this process gets as the binary's `base`. It loads nothing.
    pub fn base(&self, process: &Process, id: BinaryId) -> Option<u64> {
        let entry = self.entries.peek(&id)?;
        let mut files: Vec<_> = (process.space.iter())
            .filter_map(|mapping| Some((mapping, mapping.file()?)))
            .collect();
        // Files have to be opened to be told apart, so the likeliest comes first.
        files.sort_by_key(|(_, mapped)| mapped.path.file_name() != entry.file.path.file_name());
        let (mapping, _) = files.into_iter().find(|(mapping, mapped)| {
            let open = || Some(open::open(process, mapping, mapped, None, &self.prober)?.key);
            (mapped.key.get().or_else(open)).is_some_and(|key| entry.files.contains(&key))
        })?;
        Some(mapping.addresses.start.wrapping_sub(mapping.offset))
    }

    pub fn rule(&mut self, binary: Binary, offset: FileOffset) -> Option<Rule> {
        self.tables.find(binary, offset)
    }

    /// Takes in what the loader has finished. Returns whether there was anything.
    pub fn install_loaded(&mut self) -> bool {
        let mut any = false;
        while let Some(loaded) = self.loader.next_result() {
            self.install(loaded);
            any = true;
        }
        any
    }

    fn install(&mut self, Loaded { key, file, outcome }: Loaded) {
        let same = file
            .content()
            .and_then(|content| self.by_content.get(&content).copied());
        let id = match (same, outcome) {
            (Some(id), _) => self.refresh(id, file),
            // It was dropped while the loader took it for known. Whoever waits will ask again.
            (None, Outcome::Known) => {
                self.files.remove(&key);
                return;
            }
            (None, outcome) => self.add(file, outcome),
        };
        self.files.insert(key, Some(id));
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.used = Instant::now();
            entry.files.push(key);
            if let Err(error) = self.tables.bind(key, entry.binary) {
                tracing::debug!(
                    "the agent has to unwind through {:?}: {error:#}",
                    entry.file.path
                );
            }
        }
    }

    /// Keeps the new copy of a binary if the one that is held has been overwritten.
    fn refresh(&mut self, id: BinaryId, file: BinaryFile) -> BinaryId {
        if let Some(entry) = self
            .entries
            .peek_mut(&id)
            .filter(|entry| entry.file.object().is_none())
        {
            self.descriptors = self.descriptors + file.descriptors() - entry.file.descriptors();
            entry.file = Arc::new(BinaryFile {
                runtime: entry.file.runtime.clone(),
                late: entry.file.late,
                caveat: entry.file.caveat.clone(),
                ..file
            });
            self.changes.push(Change::Added(id, entry.file.clone()));
        }
        id
    }

    fn add(&mut self, file: BinaryFile, outcome: Outcome) -> BinaryId {
        self.last_id = self.last_id % BinaryId::MAX + 1;
        let id = BinaryId(self.last_id);
        let mut binary = Binary {
            id,
            table: Table::MISSING,
        };
        let mut blocks = 0;
        match outcome {
            Outcome::Compiled(compiled) => match self.add_table(id, &compiled, &file) {
                Ok(()) => (binary.table, blocks) = (compiled.table, compiled.blocks.len() as u32),
                Err(error) => tracing::warn!("stacks will end in {:?}: {error:#}", file.path),
            },
            Outcome::Failed(reason) => {
                tracing::debug!("stacks will end in {:?}: {reason}", file.path);
                if file.object().is_none() {
                    self.retries.push_back((Instant::now() + RETRY, id));
                }
            }
            Outcome::Data | Outcome::Known => binary.id = BinaryId::NONE,
        }
        self.blocks += blocks;
        self.descriptors += file.descriptors();
        self.by_content
            .extend(file.content().map(|content| (content, id)));
        let file = Arc::new(file);
        self.changes.push(Change::Added(id, file.clone()));
        self.entries.push(
            id,
            Entry {
                binary,
                blocks,
                files: Vec::new(),
                file,
                used: Instant::now(),
            },
        );
        id
    }

    fn add_table(
        &mut self,
        id: BinaryId,
        compiled: &Compiled,
        file: &BinaryFile,
    ) -> anyhow::Result<()> {
        let needed = compiled.blocks.len() as u32;
        anyhow::ensure!(
            needed <= self.block_limit,
            "its unwind table is larger than --table-memory"
        );
        while self.blocks + needed > self.block_limit {
            if !self.remove_oldest(HOT) {
                self.retries.push_back((Instant::now() + RETRY, id));
                anyhow::bail!("the tables of the running programs fill --table-memory");
            }
        }
        if let Some(runtime) = &file.runtime {
            self.tables.add_runtime(id, runtime.info())?;
        }
        self.tables.add_blocks(id, &compiled.blocks)
    }

    /// Drops binaries until all limits hold. Call it when no walk is under way.
    pub fn trim(&mut self) {
        let now = Instant::now();
        while let Some((_, id)) = self.retries.pop_front_if(|(due, _)| *due <= now) {
            self.remove(id);
        }
        while self.remove_oldest(if self.is_crowded() {
            Duration::ZERO
        } else {
            IDLE
        }) {}
    }

    /// Drops every binary that is not in use right now. Call it when no walk is under way.
    pub fn shed(&mut self) {
        while self.remove_oldest(HOT) {}
    }

    /// The kernel memory of the tables.
    pub fn table_bytes(&self) -> u64 {
        u64::from(self.blocks) * BLOCK_COST
    }

    fn is_crowded(&self) -> bool {
        self.descriptors > self.descriptor_limit / 2
            || self.entries.len() > MAX_BINARIES
            || self.files.len() > Tables::MAX_FILES as usize * 7 / 8
    }

    fn remove_oldest(&mut self, unused_for: Duration) -> bool {
        let oldest = self
            .entries
            .peek_lru()
            .filter(|(_, entry)| entry.used.elapsed() >= unused_for);
        oldest
            .map(|(&id, _)| id)
            .map(|id| self.remove(id))
            .is_some()
    }

    fn remove(&mut self, id: BinaryId) {
        let Some(entry) = self.entries.pop(&id) else {
            return;
        };
        for key in entry.files {
            self.tables.unbind(key);
            self.files.remove(&key);
        }
        self.tables.remove(id, entry.blocks);
        self.blocks -= entry.blocks;
        self.descriptors -= entry.file.descriptors();
        if let Some(content) = entry.file.content() {
            self.by_content.remove(&content);
            self.loader.forget(content);
        }
        self.changes.push(Change::Removed(id));
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }
}
