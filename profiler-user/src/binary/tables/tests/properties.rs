//! Seeded property tests of the encoding, and of damaged files.

use std::ops::Range;
use std::sync::LazyLock;

use object::{Object, ObjectSection};
use profiler_unwind::arch::{Rule, Saved};
use profiler_unwind::table::{MAX_ROWS_IN_PAGE, MAX_RULES, PAGE_BYTES};
use proptest::collection::vec;
use proptest::prelude::*;

use super::programs::PROGRAM;
use super::{build, from_rsp, without_sections};
use crate::binary::tables::{Rows, compile_bytes, encode::encode};

type Pieces = Vec<(Range<u64>, Rule)>;

fn rows(pieces: &Pieces) -> Rows {
    let mut rows = Rows::new(0);
    for (range, rule) in pieces {
        rows.push(range.clone(), *rule).unwrap();
    }
    rows
}

fn encoded(rows: &Rows) -> impl Fn(u64) -> Rule + use<> {
    let (table, blocks, _) = encode(rows);
    move |offset| table.find(offset, |n| blocks.get(n as usize)).unwrap()
}

fn naive(pieces: &Pieces, offset: u64) -> Option<Rule> {
    let piece = pieces.iter().find(|(range, _)| range.contains(&offset));
    piece.map(|(_, rule)| *rule)
}

fn edges(pieces: &Pieces) -> impl Iterator<Item = u64> {
    let edges = pieces
        .iter()
        .flat_map(|(range, _)| [range.start, range.end]);
    edges.flat_map(|edge| [edge.wrapping_sub(1), edge])
}

fn pieces() -> impl Strategy<Value = Pieces> {
    let gap = prop_oneof![40 => Just(0), 8 => 1..16u64, 1 => 0..200_000u64];
    let size = prop_oneof![20 => 3..40u64, 1 => Just(PAGE_BYTES), 1 => 3..9000u64];
    vec((gap, size, 1..40), 0..1500).prop_map(|steps| {
        let mut at = 0;
        let piece = |(gap, size, slots): (u64, u64, i32)| {
            at += gap + size;
            (at - size..at, Rule::plain(from_rsp(slots * 8)))
        };
        steps.into_iter().map(piece).collect()
    })
}

/// A small program, and the parts of its file that are worth damaging.
type Seed = (Vec<u8>, Vec<Range<usize>>);

static SEEDS: LazyLock<Vec<Seed>> = LazyLock::new(|| {
    let mut seeds = Vec::new();
    for command in [
        "gcc -O2 -fuse-ld=lld",
        "gcc -O2 -g -gz -fno-asynchronous-unwind-tables",
    ] {
        let bytes = build(command, "p.c", PROGRAM);
        let elf = object::File::parse(&*bytes).unwrap();
        let names = [
            ".eh_frame",
            ".eh_frame_hdr",
            ".debug_frame",
            ".text",
            ".plt",
        ];
        let sections = names
            .iter()
            .filter_map(|name| elf.section_by_name(name)?.file_range());
        let mut parts: Vec<_> = sections
            .map(|(at, size)| at as usize..(at + size) as usize)
            .collect();
        parts.extend([16..700, bytes.len() - 2000..bytes.len()]);
        seeds.push((without_sections(&bytes), parts.clone()));
        seeds.push((bytes, parts));
    }
    seeds
});

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        ..crate::seeded()
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn the_search_finds_what_was_encoded(pieces in pieces()) {
        let find = encoded(&rows(&pieces));
        for offset in edges(&pieces) {
            prop_assert_eq!(find(offset), naive(&pieces, offset).unwrap_or(Rule::NO_ROW));
        }
    }

    #[test]
    fn a_later_source_fills_only_gaps(first in pieces(), second in pieces()) {
        let mut merged = rows(&first);
        merged.fill(rows(&second)).unwrap();
        for offset in edges(&first).chain(edges(&second)) {
            let expected = naive(&first, offset).or_else(|| naive(&second, offset));
            prop_assert_eq!(merged.at(offset), expected.unwrap_or(Rule::NO_ROW));
        }
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn a_damaged_file_gives_an_error_or_a_whole_table(
        seed in 0..4usize,
        edits in vec((any::<usize>(), any::<usize>(), prop_oneof![Just(0), Just(255), any::<u8>()]), 1..12),
        length in prop_oneof![9 => Just(usize::MAX), 1 => 0..20_000usize],
    ) {
        let (mut bytes, parts) = SEEDS[seed].clone();
        for (part, at, byte) in edits {
            let part = &parts[part % parts.len()];
            bytes[part.start + at % part.len()] = byte;
        }
        bytes.truncate(length);
        if let Ok(compiled) = compile_bytes(&bytes, &[]) {
            for offset in (0..bytes.len() as u64).step_by(61) {
                let block = |n| compiled.blocks.get(n as usize);
                prop_assert!(compiled.table.find(offset, block).is_some());
            }
        }
    }
}

#[test]
fn with_too_many_rules_the_place_of_rbx_goes_first() {
    let rule = |n: u64| {
        let rbx = Saved::Slot(3 + (n % 4) as u8);
        Rule::new(from_rsp(8 + (n / 4) as i32 * 8), Saved::Slot(2), rbx)
    };
    let count = 2 * MAX_RULES as u64;
    let find = encoded(&rows(
        &(0..count).map(|n| (n * 8..n * 8 + 8, rule(n))).collect(),
    ));
    let mut intact = 0;
    for n in 0..count {
        let (found, rule) = (find(n * 8), rule(n));
        assert!(found == rule || found == Rule::new(rule.cfa(), rule.rbp(), Saved::Lost));
        intact += usize::from(found == rule);
    }
    assert!(
        intact > MAX_RULES / 2,
        "only {intact} rules were left alone"
    );
}

#[test]
fn what_does_not_fit_is_unsupported_and_never_wrong() {
    let rule = |n: u64| Rule::plain(from_rsp(8 + n as i32 * 8));
    for (count, size, fit) in [
        (20_000, 8, MAX_RULES - 2),
        (PAGE_BYTES, 1, MAX_ROWS_IN_PAGE),
    ] {
        let pieces = (0..count).map(|n| (n * size..(n + 1) * size, rule(n)));
        let find = encoded(&rows(&pieces.collect()));
        let kept = (0..count).filter(|&n| find(n * size) != Rule::UNSUPPORTED);
        let kept = kept.inspect(|&n| assert_eq!(find(n * size), rule(n)));
        assert_eq!(kept.count(), fit);
    }
}
