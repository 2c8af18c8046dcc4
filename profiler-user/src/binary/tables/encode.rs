//! Packs rows into the blocks that [`profiler_unwind::table`] describes.

use std::cmp::Reverse;

use profiler_unwind::arch::Rule;
use profiler_unwind::table::{
    BLOCK_BYTES, Block, MAX_ROWS_IN_PAGE, MAX_RULES, PAGE_BITS, PAGE_BYTES, ROW_BYTES, Table,
};
use rustc_hash::FxHashMap;

use super::{Rows, arch};

const ENTRY_BYTES: usize = size_of::<u32>();
const RULE_BYTES: usize = size_of::<Rule>();
const NO_ROW: u32 = 0;
const UNSUPPORTED: u32 = 1;

/// Encodes rows that are keyed by file offset, and says how many the table holds.
pub(super) fn encode(rows: &Rows) -> (Table, Vec<Block>, usize) {
    let extent = rows.extent();
    if extent.is_empty() {
        return (Table::default(), Vec::new(), 0);
    }
    let pages = extent.start >> PAGE_BITS..extent.end.div_ceil(PAGE_BYTES);
    let page_count = (pages.end - pages.start) as usize;
    let (rules, cell_of) = choose_rules(rows);

    let mut out = Writer::default();
    let rules_at = (page_count * ENTRY_BYTES).next_multiple_of(RULE_BYTES);
    out.end = rules_at;
    for rule in &rules {
        out.append(bytemuck::bytes_of(rule));
    }

    let mut changes = rows.changes().peekable();
    let mut in_force = NO_ROW;
    let mut uniform_pages = FxHashMap::default();
    let mut page_rows = Vec::new();
    let mut bytes = Vec::new();
    let mut row_count = 0;
    for (entry, page) in pages.clone().enumerate() {
        let mut first = in_force;
        page_rows.clear();
        while let Some((at, rule)) = changes.next_if(|(at, _)| at >> PAGE_BITS == page) {
            if cell_of[rule] == in_force {
                continue;
            }
            in_force = cell_of[rule];
            row_count += 1;
            match (at % PAGE_BYTES) as u32 {
                0 => first = in_force,
                offset => page_rows.push(in_force << PAGE_BITS | offset),
            }
        }
        // No compiler changes the rule at every other byte. The rest of such a page is given up.
        if page_rows.len() > MAX_ROWS_IN_PAGE {
            page_rows.truncate(MAX_ROWS_IN_PAGE);
            let last = &mut page_rows[MAX_ROWS_IN_PAGE - 1];
            *last = UNSUPPORTED << PAGE_BITS | (*last % PAGE_BYTES as u32);
        }

        bytes.clear();
        let header = first << PAGE_BITS | page_rows.len() as u32;
        for row in [header].iter().chain(&page_rows) {
            bytes.extend_from_slice(&row.to_le_bytes()[..ROW_BYTES]);
        }
        let at = if page_rows.is_empty() {
            *uniform_pages
                .entry(first)
                .or_insert_with(|| out.append(&bytes))
        } else {
            out.append(&bytes)
        };
        let place = (((at / BLOCK_BYTES) << 12) | (at % BLOCK_BYTES)) as u32;
        out.write(entry * ENTRY_BYTES, &place.to_le_bytes());
    }

    let table = Table {
        first_page: pages.start as u32,
        pages: page_count as u32,
        first_rule: (rules_at / RULE_BYTES) as u32,
    };
    out.blocks.shrink_to_fit();
    (table, out.blocks, row_count)
}

/// The rules to store, and for each of [`Rows::rules`] the index of the one that stands for it.
///
/// When there are too many, the ones that cover the least code lose their least useful detail, as
/// few of them as will do. If that is not enough, they become [`Rule::UNSUPPORTED`].
fn choose_rules(rows: &Rows) -> (Vec<Rule>, Vec<u32>) {
    let mut rules = rows.rules().to_vec();
    if rules.len() <= MAX_RULES {
        let identity = (0..rules.len() as u32).collect();
        return (rules, identity);
    }

    let mut bytes = vec![0; rules.len()];
    for ((start, rule), (end, _)) in rows.changes().zip(rows.changes().skip(1)) {
        bytes[rule] += end - start;
    }
    let mut by_use: Vec<usize> = (UNSUPPORTED as usize + 1..rules.len()).collect();
    by_use.sort_by_key(|&rule| Reverse(bytes[rule]));

    let mut users: FxHashMap<Rule, usize> = rules.iter().map(|&rule| (rule, 1)).collect();
    let give_up: fn(Rule) -> Rule = |_| Rule::UNSUPPORTED;
    for simplify in arch::SIMPLIFICATIONS.iter().chain([&give_up]) {
        for &index in by_use.iter().rev() {
            if users.len() <= MAX_RULES {
                break;
            }
            let old = rules[index];
            rules[index] = simplify(old);
            *users.entry(rules[index]).or_default() += 1;
            if *users.entry(old).and_modify(|n| *n -= 1).or_default() == 0 {
                users.remove(&old);
            }
        }
    }

    // Where no other rule came to share it, losing detail has saved nothing.
    for (rule, original) in rules.iter_mut().zip(rows.rules()) {
        if users.get(rule) == Some(&1) {
            *rule = *original;
        }
    }

    let mut kept = Vec::new();
    let mut cells = FxHashMap::default();
    let cell_of = rules.iter().map(|&rule| {
        *cells.entry(rule).or_insert_with(|| {
            kept.push(rule);
            kept.len() as u32 - 1
        })
    });
    let cell_of = cell_of.collect();
    (kept, cell_of)
}

/// Blocks, addressed as one run of bytes without their padding.
#[derive(Default)]
struct Writer {
    blocks: Vec<Block>,
    end: usize,
}

impl Writer {
    /// Adds an item, in a new block if it would cross an edge, and returns where it starts.
    fn append(&mut self, item: &[u8]) -> usize {
        if self.end % BLOCK_BYTES + item.len() > BLOCK_BYTES {
            self.end = self.end.next_multiple_of(BLOCK_BYTES);
        }
        let at = self.end;
        self.write(at, item);
        self.end += item.len();
        at
    }

    fn write(&mut self, at: usize, item: &[u8]) {
        let (block, byte) = (at / BLOCK_BYTES, at % BLOCK_BYTES);
        if block >= self.blocks.len() {
            self.blocks.resize(block + 1, bytemuck::Zeroable::zeroed());
        }
        self.blocks[block].0[byte..byte + item.len()].copy_from_slice(item);
    }
}
