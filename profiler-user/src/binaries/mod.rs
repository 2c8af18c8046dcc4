//! The binaries that have been sampled: their tables in the kernel, and their open files.
//!
//! A binary is loaded when a stack first meets it, and shared by all files with its content.
//! It is dropped whole, least recently sampled first, when tables or descriptors run short.

mod image;
mod loader;
mod needed;
pub(crate) mod open;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, FileOffset};
use profiler_unwind::kernel::{Binary, FileKey};
use profiler_unwind::table::Table;
use rustc_hash::FxHashMap;

pub(crate) use self::image::{Image, Lease};
use self::loader::{Loaded, Loader, Outcome};
use self::needed::Needed;
use crate::bpf::{Prober, Tables};
use crate::doorbell::Doorbell;
use crate::options::BLOCK_COST;
use crate::processes::{MappedFile, Mapping, Process, procfs};
use crate::tables::Compiled;

const MAX_BINARIES: usize = 4096;
/// An open file keeps its disk space and its mount, so one that is not sampled is let go.
const IDLE: Duration = Duration::from_secs(300);
/// After this long, a binary that could not be opened, read or fitted in is tried again.
const RETRY: Duration = Duration::from_secs(10);
/// A table that was used this recently does not make way for another, or both would thrash.
const HOT: Duration = Duration::from_secs(2);

/// What the naming thread has to know.
pub(crate) enum Change {
    Added(BinaryId, Arc<Image>),
    Removed(BinaryId),
}

struct Entry {
    /// What the kernel is told.
    binary: Binary,
    blocks: u32,
    files: Vec<FileKey>,
    image: Arc<Image>,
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
        doorbell: Doorbell,
        block_limit: u32,
        descriptor_limit: usize,
    ) -> std::io::Result<Self> {
        Ok(Self {
            tables,
            prober,
            loader: Loader::start(doorbell)?,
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
        })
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
            image: Image::unopened(mapped.path.clone()),
            outcome,
        });
        key
    }

    /// Starts on a file that a process is about to run, and on its libraries.
    pub fn preload(&mut self, path: &Path) {
        let mut needed = Needed::default();
        let mut next = Some(path.to_owned());
        while let Some(path) = next {
            if let Some(opened) = open::by_path(&path, &self.prober) {
                needed.add(&opened.file, &opened.path);
                self.load(opened);
            }
            let has_room = self.lease.outstanding() < self.descriptor_limit / 2;
            next = needed.pop().filter(|_| has_room);
        }
    }

    fn load(&mut self, opened: open::Opened) -> FileKey {
        let key = opened.key;
        self.files.entry(key).or_insert_with(|| {
            self.loader.submit(opened, self.lease.clone());
            None
        });
        key
    }

    /// The files that are loaded or on their way.
    pub fn count(&self) -> usize {
        self.files.len()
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

    fn install(
        &mut self,
        Loaded {
            key,
            image,
            outcome,
        }: Loaded,
    ) {
        let same = image
            .content()
            .and_then(|content| self.by_content.get(&content).copied());
        let id = match (same, outcome) {
            (Some(id), _) => self.refresh(id, image),
            // It was dropped while the loader took it for known. Whoever waits will ask again.
            (None, Outcome::Known) => {
                self.files.remove(&key);
                return;
            }
            (None, outcome) => self.add(image, outcome),
        };
        self.files.insert(key, Some(id));
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.used = Instant::now();
            entry.files.push(key);
            if let Err(error) = self.tables.bind(key, entry.binary) {
                tracing::debug!(
                    "the agent has to unwind through {:?}: {error:#}",
                    entry.image.path
                );
            }
        }
    }

    /// Keeps the new copy of a binary if the one that is held has been overwritten.
    fn refresh(&mut self, id: BinaryId, image: Image) -> BinaryId {
        if let Some(entry) = self
            .entries
            .peek_mut(&id)
            .filter(|entry| entry.image.object().is_none())
        {
            self.descriptors = self.descriptors + image.descriptors() - entry.image.descriptors();
            entry.image = Arc::new(Image {
                runtime: entry.image.runtime.clone(),
                caveat: entry.image.caveat.clone(),
                ..image
            });
            self.changes.push(Change::Added(id, entry.image.clone()));
        }
        id
    }

    fn add(&mut self, image: Image, outcome: Outcome) -> BinaryId {
        self.last_id = self.last_id % BinaryId::MAX + 1;
        let id = BinaryId(self.last_id);
        let mut binary = Binary {
            id,
            table: Table::MISSING,
        };
        let mut blocks = 0;
        match outcome {
            Outcome::Compiled(compiled) => match self.add_table(id, &compiled, &image) {
                Ok(()) => (binary.table, blocks) = (compiled.table, compiled.blocks.len() as u32),
                Err(error) => tracing::warn!("stacks will end in {:?}: {error:#}", image.path),
            },
            Outcome::Failed(reason) => {
                tracing::debug!("stacks will end in {:?}: {reason}", image.path);
                if image.object().is_none() {
                    self.retries.push_back((Instant::now() + RETRY, id));
                }
            }
            Outcome::Data | Outcome::Known => binary.id = BinaryId::NONE,
        }
        self.blocks += blocks;
        self.descriptors += image.descriptors();
        self.by_content
            .extend(image.content().map(|content| (content, id)));
        let image = Arc::new(image);
        self.changes.push(Change::Added(id, image.clone()));
        self.entries.push(
            id,
            Entry {
                binary,
                blocks,
                files: Vec::new(),
                image,
                used: Instant::now(),
            },
        );
        id
    }

    fn add_table(
        &mut self,
        id: BinaryId,
        compiled: &Compiled,
        image: &Image,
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
        if let Some(runtime) = &image.runtime {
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
        self.descriptors -= entry.image.descriptors();
        if let Some(content) = entry.image.content() {
            self.by_content.remove(&content);
            self.loader.forget(content);
        }
        self.changes.push(Change::Removed(id));
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }
}
