//! The source files that a recording's HTML page carries.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use profiler_model::analysis::Ownership;
use profiler_model::format::SourceText;
use profiler_model::{Profile, StrId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Revision, Sources, Wanted, shorten};
use crate::store::Query;

const MAX_FILES: usize = 500;
/// Kept on each side of a sampled line. The viewer shows no more than this.
const CONTEXT: u32 = 10;
const MAX_BYTES: usize = 4 << 20;
const MAX_TIME: Duration = Duration::from_secs(10);
const LEFT_OUT: &str = "No text: this page holds only the source of the costliest files.";

#[derive(Default)]
struct Sampled<'a> {
    total: u64,
    is_mine: bool,
    lines: BTreeSet<u32>,
    module: (&'a str, &'a str),
}

fn sampled<'a>(profile: &'a Profile, ownership: &Ownership) -> Vec<(&'a str, Sampled<'a>)> {
    let (tables, mut stacks) = (&profile.tables, FxHashMap::<_, u64>::default());
    for sample in &profile.samples {
        let total = stacks.entry(sample.stack).or_default();
        *total = total.saturating_add(sample.value);
    }
    let (mut files, mut known) = (
        FxHashMap::<StrId, Sampled<'_>>::default(),
        FxHashSet::default(),
    );
    for (stack, amount) in stacks {
        let mut held = FxHashSet::default();
        for &id in &tables[stack].locations {
            let lines = &tables[id].lines;
            held.extend(lines.iter().map(|line| tables[line.function].file));
            if !known.insert(id) {
                continue;
            }
            for (line, is_mine) in lines.iter().zip(ownership.of(tables, id)) {
                let file = files.entry(tables[line.function].file).or_default();
                file.is_mine |= is_mine;
                file.lines.extend(Some(line.line).filter(|&line| line > 0));
                file.module = super::module_of(tables, id);
            }
        }
        for file in held {
            let file = files.entry(file).or_default();
            file.total = file.total.saturating_add(amount);
        }
    }
    files.retain(|&name, file| name != StrId::EMPTY && !file.lines.is_empty());
    let mut files = Vec::from_iter(files.into_iter().map(|(name, it)| (&tables[name], it)));
    files.sort_by_key(|(name, file)| (Reverse((file.is_mine, file.total)), *name));
    files
}

/// `text` with every line blank that is far from the sampled ones.
fn near(text: &str, sampled: &BTreeSet<u32>) -> String {
    let mut kept = String::new();
    for (number, line) in (1u32..).zip(text.lines()) {
        match sampled.range(number.saturating_sub(CONTEXT)..).next() {
            None => break,
            Some(next) if next.abs_diff(number) <= CONTEXT => kept += &shorten(line),
            Some(_) => {}
        }
        kept.push('\n');
    }
    kept
}

impl Sources {
    /// The sampled parts of the files that are on disk, by their names in `profile`. The user's own
    /// come first, and then the costliest, until the page is full.
    pub fn for_page(
        &self,
        profile: &Profile,
        ownership: &Ownership,
    ) -> BTreeMap<String, SourceText> {
        let (sources, revision) = (self.on_disk(), Revision::default());
        let query = Query::new(profile.window, Instant::now() + MAX_TIME);
        let (mut texts, mut room) = (BTreeMap::new(), MAX_BYTES);
        for (rank, (name, file)) in sampled(profile, ownership).into_iter().enumerate() {
            let wanted = Wanted {
                file: name,
                module: file.module,
                is_library: !file.is_mine,
                last_line: file.lines.last().copied().unwrap_or(0),
                revision: &revision,
                sampled_at: profile.window.start,
            };
            let found = (rank < MAX_FILES).then(|| sources.text(&wanted, &query).ok());
            let found = found.flatten().map(|it| (near(&it.text, &file.lines), it));
            let text = match found.filter(|(text, _)| text.len() <= room) {
                Some((text, found)) => SourceText {
                    text,
                    found_in: found.found_in,
                    warning: found.warnings.join(" "),
                },
                None => SourceText {
                    warning: LEFT_OUT.into(),
                    ..SourceText::default()
                },
            };
            room -= text.text.len();
            texts.insert(name.into(), text);
        }
        texts
    }
}
