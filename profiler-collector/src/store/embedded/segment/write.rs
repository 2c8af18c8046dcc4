//! Writes parts as one new segment. That is a flush, a compaction and a roll-up alike.
//!
//! Rows stream through a buffer of one block, so memory does not depend on their number.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use profiler_model::{Kind, Window};
use rustc_hash::FxHashMap;

use super::super::folder::{self, Folder, blame};
use super::super::ids::REMEMBERED;
use super::super::part::{Index, NO_CPU, Part, Report, Row, Summary, instant};
use super::manifest::{self, Checked, Checksum, Manifest, pair, window};
use super::table::Columns;
use super::{Cache, EVERYTHING, Segment, block_name, merge, schema, symbols, table};
use crate::store::StoreError;

/// The most rows in one table of samples. Tests get several from little data.
const BLOCK_ROWS: usize = if cfg!(test) { 100 } else { 1 << 19 };
/// Past this many rows, a segment goes without its sums by stack.
const MAX_STACK_SUMS: usize = 1 << 20;
/// One of those sums, in its map and in its table.
const STACK_SUM_BYTES: usize = 160;

pub(crate) struct Recipe<'a> {
    /// Oldest first, and with no log file between them.
    pub parts: &'a [&'a dyn Part],
    pub level: u32,
    pub roll_up: bool,
    /// The memory for rows and their sums.
    pub row_bytes: usize,
    /// Asked now and then whether to give up.
    pub cancelled: &'a dyn Fn() -> bool,
}

/// Returns once the segment is on disk under its name. A failure leaves nothing behind.
pub(crate) fn write(
    folder: &Folder,
    cache: &Arc<Cache>,
    recipe: &Recipe<'_>,
) -> Result<Segment, StoreError> {
    let extents = || recipe.parts.iter().map(|part| part.extent());
    let manifest = Manifest {
        version: manifest::VERSION,
        logs: extents().fold([u64::MAX, 0], |[first, _], extent| {
            [first.min(extent.logs[0]), extent.logs[1]]
        }),
        received_ns: pair(
            extents()
                .map(|extent| extent.received)
                .fold(Window::default(), Window::union),
        ),
        level: recipe.level,
        rolled_up: recipe.roll_up,
        ..Manifest::default()
    };
    let path = folder.segments().join(manifest.name());
    let mut draft = Draft {
        path: folder.drafts().join(manifest.name()),
        manifest,
    };
    let written = draft
        .fill(recipe)
        .and_then(|()| Ok(draft.publish(&path).map_err(blame(&path))?));
    if written.is_err() {
        let _ = fs::remove_dir_all(&draft.path);
    }
    written.map(|()| Segment::new(path, draft.manifest, cache.clone()))
}

struct Draft {
    path: PathBuf,
    manifest: Manifest,
}

impl Draft {
    fn fill(&mut self, recipe: &Recipe<'_>) -> Result<(), StoreError> {
        fs::create_dir_all(&self.path).map_err(blame(&self.path))?;
        let stacks = self.symbols(recipe.parts)?;
        let (index, series) = merge::indexes(recipe.parts, recipe.roll_up)?;
        self.manifest.memory += index.bytes() as u64;
        schema::write_index(&index, |name, columns| self.table(name, columns))?;
        self.reports_and_ids(recipe, &series)?;

        let links = self.links(recipe)?;
        // Only its time tells the last snapshot of a cumulative count from those that it holds.
        let kinds = index
            .series
            .iter()
            .map(|it| index.measures[it.measure].kind);
        let keeps_time = Vec::from_iter(kinds.map(|kind| kind == Kind::Cumulative));

        let mut sums = Sums::new(
            index,
            MAX_STACK_SUMS.min(recipe.row_bytes / 2 / STACK_SUM_BYTES),
        );
        let block_rows = BLOCK_ROWS.min(recipe.row_bytes / 2 / size_of::<Row>());
        let mut block = Vec::new();
        for (number, part) in recipe.parts.iter().enumerate() {
            part.rows(&EVERYTHING, &mut |rows| {
                if (recipe.cancelled)() {
                    return Err(io::Error::other("the collector is stopping").into());
                }
                for row in rows {
                    let (series, stack) = (
                        series[number][row.series as usize],
                        stacks[number][row.stack as usize],
                    );
                    let (time, cpu, link) = match recipe.roll_up {
                        false => (row.time, row.cpu, links[number][row.link as usize]),
                        true if keeps_time[series as usize] => (row.time, NO_CPU, 0),
                        true => (merge::minute_of(row.time), NO_CPU, 0),
                    };
                    block.push(Row {
                        series,
                        stack,
                        time,
                        cpu,
                        link,
                        ..*row
                    });
                    if block.len() == block_rows && combine(&mut block) > block_rows * 3 / 4 {
                        self.block(&mut block, &mut sums)?;
                    }
                }
                Ok(())
            })?;
        }
        if combine(&mut block) > 0 {
            self.block(&mut block, &mut sums)?;
        }

        self.table(
            Summary::BySeries.table(),
            schema::write_rows(&sums.by_series),
        )?;
        // They earn their space only if they are far fewer than the rows.
        if let Some(by_stack) = sums
            .by_stack
            .filter(|sums| 4 * sums.len() as u64 <= self.manifest.rows)
        {
            let mut rows = Vec::from_iter(by_stack.into_values());
            rows.sort_unstable();
            self.table(Summary::ByStack.table(), schema::write_rows(&rows))?;
        }
        Ok(())
    }

    fn symbols(&mut self, parts: &[&dyn Part]) -> io::Result<merge::Positions> {
        let (merged, stacks, positions) = merge::symbols(parts)?;
        self.manifest.memory += merged.tables.heap_bytes() as u64;
        symbols::write(&merged.tables, &stacks, |name, columns| {
            self.table(name, columns)
        })?;
        Ok(positions)
    }

    fn links(&mut self, recipe: &Recipe<'_>) -> io::Result<merge::Positions> {
        let (links, positions) = merge::links(recipe.parts, recipe.roll_up)?;
        if links.bytes() > 0 {
            self.manifest.memory += links.bytes() as u64;
            self.table("links", schema::write_links(&links))?;
        }
        Ok(positions)
    }

    fn reports_and_ids(
        &mut self,
        recipe: &Recipe<'_>,
        series: &merge::Positions,
    ) -> Result<(), StoreError> {
        let reports = merge::reports(recipe.parts, series, recipe.roll_up)?;
        self.manifest.memory += reports.iter().map(Report::bytes).sum::<usize>() as u64;
        self.manifest.reports_ns = pair(
            reports
                .iter()
                .map(|report| report.window)
                .fold(Window::default(), Window::union),
        );
        self.table("reports", schema::write_reports(&reports))?;
        let mut ids = Vec::new();
        for part in recipe.parts {
            ids.extend(part.ids()?);
            ids.drain(..ids.len().saturating_sub(REMEMBERED));
        }
        Ok(self.table("ids", schema::write_ids(&ids))?)
    }

    /// Writes and empties `rows`.
    fn block(&mut self, rows: &mut Vec<Row>, sums: &mut Sums) -> io::Result<()> {
        self.table(
            &block_name(self.manifest.blocks_ns.len()),
            schema::write_rows(rows),
        )?;
        sums.add(rows);
        let times = rows
            .iter()
            .map(|row| instant(row.time))
            .fold(Window::default(), Window::union);
        self.manifest.blocks_ns.push(pair(times));
        self.manifest.samples_ns = pair(window(self.manifest.samples_ns).union(times));
        self.manifest.rows += rows.len() as u64;
        rows.clear();
        Ok(())
    }

    fn table(&mut self, name: &str, columns: Columns<'_>) -> io::Result<()> {
        let path = self.path.join(format!("{name}.parquet"));
        let written = File::create(&path).and_then(|file| {
            let mut file = Checked(file, Checksum::default());
            table::encode(columns, &mut file)?;
            file.0.sync_all().map(|()| file.1)
        });
        let checksum = written.map_err(blame(&path))?;
        self.manifest.tables.insert(name.into(), checksum);
        Ok(())
    }

    fn file(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.path.join(name);
        let written = File::create(&path)
            .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()));
        written.map_err(blame(&path))
    }

    fn publish(&self, path: &Path) -> io::Result<()> {
        self.file(manifest::FILE, self.manifest.encode()?.as_bytes())?;
        folder::sync(&self.path)?;
        fs::rename(&self.path, path)?;
        // If the name is not durable, the caller keeps the sources, and will write this again.
        folder::sync(path.parent().unwrap_or(path))
            .inspect_err(|_| drop(fs::rename(path, &self.path)))
    }
}

/// Sorts `rows` and sums those that differ only in their amounts. Returns how many are left.
fn combine(rows: &mut Vec<Row>) -> usize {
    // Parquet stores differences, as wide as the widest nearby. In order of time they are small and
    // CPUs repeat; every other series runs backwards, so that time does not jump between two.
    let key = |row: &Row| {
        let time = if row.series.is_multiple_of(2) {
            row.time
        } else {
            !row.time
        };
        (row.series, time, row.stack, row.cpu, row.link)
    };
    rows.sort_unstable_by_key(key);
    rows.dedup_by(|next, kept| {
        let same = key(next) == key(kept);
        if same {
            kept.absorb(next);
        }
        same
    });
    rows.len()
}

/// The two [`Summary`] tables, as they grow.
struct Sums {
    leaders: Vec<u32>,
    by_series: Vec<Row>,
    by_stack: Option<FxHashMap<(u32, u32), Row>>,
    max_by_stack: usize,
}

fn zero(series: u32, stack: u32) -> Row {
    Row {
        series,
        stack,
        cpu: NO_CPU,
        ..Row::default()
    }
}

impl Sums {
    fn new(Index { leaders, .. }: Index, max_by_stack: usize) -> Self {
        Self {
            by_series: (0..leaders.len() as u32)
                .map(|series| zero(series, 0))
                .collect(),
            by_stack: Some(FxHashMap::default()),
            leaders,
            max_by_stack,
        }
    }

    fn add(&mut self, rows: &[Row]) {
        for row in rows {
            let sum = &mut self.by_series[row.series as usize];
            sum.absorb(row);
            (sum.cpu, sum.link) = (sum.cpu.max(row.cpu), sum.link.max(row.link));
            if let Some(by_stack) = &mut self.by_stack {
                let leader = self.leaders[row.series as usize];
                by_stack
                    .entry((leader, row.stack))
                    .or_insert(zero(leader, row.stack))
                    .absorb(row);
            }
            self.by_stack.take_if(|sums| sums.len() > self.max_by_stack);
        }
    }
}
