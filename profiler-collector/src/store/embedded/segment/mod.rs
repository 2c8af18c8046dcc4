//! A segment: an immutable folder of Parquet tables. Each table is checked whenever it is read.

mod cache;
mod legacy;
mod manifest;
mod merge;
mod schema;
mod symbols;
mod table;
mod write;

use std::cmp::Reverse;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use profiler_model::Tables;

pub(super) use self::cache::Cache;
use self::legacy::Legacy;
pub(super) use self::manifest::Manifest;
use self::manifest::{Checksum, Unreadable};
use self::table::Table;
pub(super) use self::write::{Recipe, write};
use super::folder::{self, ALL_TIME, Folder, blame};
use super::ids::Run;
use super::part::{Extent, Index, Links, Part, Report, Summary, Symbols, Visit, Wanted, overlap};
use crate::store::StoreError;

/// What the manifest is renamed to once the segment no longer counts.
const RETIRED: &str = "retired";

const EVERYTHING: Wanted<'_> = Wanted {
    range: ALL_TIME,
    series: &|_| true,
    stacks: true,
    times: true,
    own_labels: true,
};

pub(super) struct Segment {
    path: PathBuf,
    pub manifest: Manifest,
    cache: Arc<Cache>,
    /// What a reader found wrong.
    damage: OnceLock<String>,
    retired: AtomicBool,
    /// Of version 1, once its index has been read.
    legacy: OnceLock<Option<Legacy>>,
}

fn block_name(number: usize) -> String {
    format!("samples-{number:04}")
}

impl Summary {
    fn table(self) -> &'static str {
        match self {
            Self::BySeries => "by_series",
            Self::ByStack => "by_stack",
        }
    }
}

/// The segments that count, oldest first. It finishes what a crash cut short: a segment whose
/// logs are also in a later one is removed.
pub(super) fn open_all(folder: &Folder, cache: &Arc<Cache>) -> io::Result<Vec<Arc<Segment>>> {
    let mut found = Vec::new();
    for name in folder::names(&folder.segments())? {
        let path = folder.segments().join(&name);
        if !path.is_dir() || !name.starts_with(|c: char| c.is_ascii_digit()) {
            continue;
        }
        // An empty folder is one whose removal had nearly ended.
        if path.join(RETIRED).exists() || folder::names(&path)?.is_empty() {
            remove(&path)?;
            continue;
        }
        let bytes = match folder::read(&path.join(manifest::FILE), manifest::MAX_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound || folder::is_lasting(&error) => {
                Vec::new()
            }
            other => other.map_err(blame(&path))?,
        };
        match Manifest::decode(&bytes) {
            Ok(manifest) => found.push(Segment::new(path, manifest, cache.clone())),
            Err(Unreadable::Damaged) => {
                tracing::error!("{} is damaged: its manifest is unreadable", path.display());
                folder.keep_damaged(&path, ALL_TIME, |from, to| fs::rename(from, to));
            }
            Err(Unreadable::Version(version)) => {
                return Err(io::Error::other(format!(
                    "{} is in segment format {version}, and this Pilotlight reads only up to {}",
                    path.display(),
                    manifest::VERSION
                )));
            }
        }
    }
    // A rename that a killed collector never synced is about to be relied on.
    folder::sync(&folder.segments())?;
    found.sort_by_key(|segment| {
        let Manifest {
            logs, rolled_up, ..
        } = segment.manifest;
        (logs[0], Reverse((logs[1], rolled_up)))
    });
    let mut segments = Vec::<Arc<Segment>>::new();
    for segment in found {
        if segments
            .last()
            .is_some_and(|last| last.holds_log(segment.manifest.logs[1]))
        {
            segment.retire()?;
        } else {
            segments.push(Arc::new(segment));
        }
    }
    Ok(segments)
}

/// The mark goes last, so that a crash never leaves what looks like a damaged segment.
fn remove(path: &std::path::Path) -> io::Result<()> {
    let mut names = folder::names(path)?;
    names.sort_by_key(|name| name == RETIRED);
    let removed = names
        .iter()
        .try_for_each(|name| fs::remove_file(path.join(name)));
    removed
        .and_then(|()| fs::remove_dir(path))
        .map_err(blame(path))
}

impl Segment {
    fn new(path: PathBuf, manifest: Manifest, cache: Arc<Cache>) -> Self {
        Self {
            path,
            manifest,
            cache,
            damage: OnceLock::new(),
            retired: AtomicBool::new(false),
            legacy: OnceLock::new(),
        }
    }

    pub fn holds_log(&self, number: u64) -> bool {
        (self.manifest.logs[0]..=self.manifest.logs[1]).contains(&number)
    }

    /// From now on a restart ignores it. Its files go when the last query that uses them ends.
    pub fn retire(&self) -> io::Result<()> {
        let renamed = fs::rename(self.path.join(manifest::FILE), self.path.join(RETIRED));
        renamed.map_err(blame(&self.path))?;
        self.retired.store(true, Ordering::Relaxed);
        folder::sync(&self.path).map_err(blame(&self.path))
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.get().is_some()
    }

    /// Reports the damage, and moves the files out of the way.
    pub fn set_aside(&self, folder: &Folder) {
        let fault = self.damage.get().map_or("", String::as_str);
        tracing::error!("{} is damaged: {fault}", self.path.display());
        folder.keep_damaged(&self.path, self.extent().samples, |from, to| {
            fs::rename(from, to)
        });
    }

    fn legacy(&self) -> io::Result<Option<&Legacy>> {
        if self.manifest.version == 1 && self.legacy.get().is_none() {
            self.index()?;
        }
        Ok(self.legacy.get().and_then(Option::as_ref))
    }

    fn stored_rows(&self, wanted: &Wanted<'_>, visit: Visit<'_>) -> Result<(), StoreError> {
        for (number, &times) in self.manifest.blocks_ns.iter().enumerate() {
            let window = manifest::window(times);
            if overlap(window, wanted.range) {
                let straddles = wanted.range.union(window) != wanted.range;
                let wanted = Wanted {
                    times: wanted.times || straddles,
                    ..*wanted
                };
                schema::read_rows(
                    &self.table(&block_name(number))?,
                    &wanted,
                    window.start,
                    visit,
                )?;
            }
        }
        Ok(())
    }

    fn table(&self, name: &str) -> io::Result<Table> {
        let path = self.path.join(format!("{name}.parquet"));
        let expected = self.manifest.tables.get(name);
        let fault = match folder::read(&path, expected.map_or(0, |table| table.bytes)) {
            Ok(bytes) if expected == Some(&Checksum::of(&bytes)) => {
                return Table::new(bytes).map_err(blame(&path));
            }
            Ok(_) => "fails its checksum",
            Err(error) if error.kind() == ErrorKind::NotFound => "is missing",
            Err(error) if folder::is_lasting(&error) => "cannot be read",
            Err(error) => return Err(blame(&path)(error)),
        };
        let damage = self
            .damage
            .get_or_init(|| format!("{name}.parquet {fault}"));
        Err(blame(&self.path)(io::Error::other(damage.clone())))
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        self.cache.forget::<Index>(&self.path);
        self.cache.forget::<Symbols>(&self.path);
        self.cache.forget::<Links>(&self.path);
        if *self.retired.get_mut()
            && let Err(error) = remove(&self.path)
        {
            tracing::warn!("cannot remove an old segment: {error}");
        }
    }
}

impl Part for Segment {
    fn extent(&self) -> Extent {
        self.manifest.extent()
    }

    fn is_rolled_up(&self) -> bool {
        self.manifest.rolled_up
    }

    fn index(&self) -> io::Result<Arc<Index>> {
        self.cache.get(&self.path, || {
            let mut index = schema::read_index(&self.table("labels")?, &self.table("series")?)?;
            if self.manifest.version == 1 {
                let legacy = Legacy::adapt(&mut index, self.manifest.rolled_up);
                self.legacy.get_or_init(|| legacy);
            }
            let bytes = Tables::footprint_of(index.bytes());
            Ok((index, bytes))
        })
    }

    fn symbols(&self) -> io::Result<Arc<Symbols>> {
        self.cache.get(&self.path, || {
            let symbols = symbols::read(|name| self.table(name))?;
            let bytes = symbols.tables.footprint();
            Ok((symbols, bytes))
        })
    }

    fn links(&self) -> io::Result<Arc<Links>> {
        if !self.manifest.tables.contains_key("links") {
            return Ok(Arc::default());
        }
        self.cache.get(&self.path, || {
            let links = schema::read_links(&self.table("links")?)?;
            let bytes = Tables::footprint_of(links.bytes());
            Ok((links, bytes))
        })
    }

    fn reports(
        &self,
        visit: &mut dyn FnMut(&Report) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let table = self.table("reports")?;
        match self.legacy()? {
            Some(legacy) => schema::read_reports(&table, &mut |it| visit(&legacy.report(it))),
            None => schema::read_reports(&table, visit),
        }
    }

    fn ids(&self) -> io::Result<Vec<Run>> {
        schema::read_ids(&self.table("ids")?)
    }

    fn rows(&self, wanted: &Wanted<'_>, visit: Visit<'_>) -> Result<(), StoreError> {
        match self.legacy()? {
            Some(legacy) => legacy.rows(wanted, visit, |it, visit| self.stored_rows(it, visit)),
            None => self.stored_rows(wanted, visit),
        }
    }

    fn has_summary(&self, summary: Summary) -> bool {
        self.manifest.tables.contains_key(summary.table()) && matches!(self.legacy(), Ok(None))
    }

    fn summary(&self, summary: Summary, visit: Visit<'_>) -> Result<(), StoreError> {
        let wanted = Wanted {
            times: false,
            ..EVERYTHING
        };
        let time = self.manifest.samples_ns[0];
        schema::read_rows(&self.table(summary.table())?, &wanted, time, visit)
    }
}
