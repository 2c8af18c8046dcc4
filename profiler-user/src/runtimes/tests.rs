//! The readers of perf maps and jitdumps, over real files.

use std::fs::File;
use std::io::{Seek, Write};

use profiler_model::Language;
use proptest::prelude::*;

use super::jitdump::Records;
use super::logs::index::{Entry, Index, MAX_ENTRIES, When};
use super::logs::{Format, Log, MAX_NAME};
use super::perf_map::Lines;
use super::writer::Writer;
use crate::host::time::monotonic;

struct Followed {
    file: File,
    log: Log,
}

impl Followed {
    fn new(format: impl Format + 'static) -> Self {
        let named = tempfile::NamedTempFile::new().unwrap();
        let mut log = Log::new(Box::new(format), Writer::Unknown);
        log.follow(Ok(named.reopen().ok()));
        let file = named.into_file();
        Self { file, log }
    }

    fn jitdump() -> Self {
        Self::new(Records::default())
    }

    fn append(&mut self, bytes: impl AsRef<[u8]>) {
        self.file.write_all(bytes.as_ref()).unwrap();
        self.log.refresh();
    }

    fn at(&mut self, address: u64, time: u64) -> Option<String> {
        Some(self.log.name(address, time)?[0].function.to_string())
    }

    fn now(&mut self, address: u64) -> Option<String> {
        self.at(address, monotonic())
    }
}

fn header() -> Vec<u8> {
    let words = [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0];
    words.map(u32::to_le_bytes).concat()
}

fn record(kind: u32, time: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
    let size = (16 + 8 * words.len() + rest.len()) as u64;
    let prefix = [size << 32 | u64::from(kind), time];
    let words = prefix
        .iter()
        .chain(words)
        .flat_map(|word| word.to_le_bytes());
    words.chain(rest.iter().copied()).collect()
}

fn load(time: u64, start: u64, size: u64, name: &str) -> Vec<u8> {
    let rest = [name.as_bytes(), &[0], &vec![0x90; size as usize]].concat();
    record(0, time, &[0, start, start, size, 0], &rest)
}

fn lines(start: u64, rows: &[(u64, u64, &[u8])]) -> Vec<u8> {
    let row = |&(offset, line, file): &(u64, u64, &[u8])| {
        [
            &(start + offset).to_le_bytes(),
            &line.to_le_bytes(),
            file,
            &[0],
        ]
        .concat()
    };
    let bytes = Vec::from_iter(rows.iter().flat_map(row));
    record(2, 1, &[start, rows.len() as u64], &bytes)
}

#[test]
fn a_perf_map_loses_only_its_bad_lines() {
    let mut map = Followed::new(Lines);
    map.append("junk\n\n0x10 0X8\tlong Hot.run(int, int)\r\nffffffffffffffff 9 wraps\n20 8\n");
    map.append(format!("30 8 {}\n", "x".repeat(100_000)));
    map.append("40 8 wasm[0]::function[7]::_ZN4demo5inner17h0123456789abcdefE\n50 8 hal");
    assert_eq!(map.now(0x17).unwrap(), "long Hot.run(int, int)");
    assert_eq!(
        [map.now(0x18), map.now(0x20), map.now(0x50)],
        [None, None, None]
    );
    assert_eq!(map.now(0x30).unwrap().len(), MAX_NAME);
    assert_eq!(map.now(0x40).unwrap(), "wasm[0]::function[7]::demo::inner");
    assert_eq!(
        map.log.name(0x40, u64::MAX).unwrap()[0].language,
        Language::Wasm
    );
    map.append("f\n");
    assert_eq!(map.now(0x50).unwrap(), "half");
}

#[test]
fn only_new_bytes_are_parsed() {
    use std::os::unix::fs::FileExt;
    let mut map = Followed::new(Lines);
    let padding = "#".repeat(1000) + "\n";
    map.append(format!("{padding}10 8 name\n{padding}"));
    // Had the line been read again, it would now be at 0x20.
    map.file.write_all_at(b"2", padding.len() as u64).unwrap();
    map.append("30 8 next\n");
    let names = [0x10, 0x20, 0x30].map(|address| map.now(address));
    assert_eq!(names, [Some("name".into()), None, Some("next".into())]);
}

#[test]
fn a_map_that_is_written_anew_withdraws_its_old_entries() {
    let mut map = Followed::new(Lines);
    map.append("10 8 old\n20 8 dropped\n30 8 kept\n");
    let before = monotonic();
    assert_eq!(map.at(0x10, before).unwrap(), "old");
    map.log.refresh();
    map.file.set_len(0).unwrap();
    map.file.rewind().unwrap();
    map.append("30 8 kept\n10 8 a_new_name_that_makes_it_longer\n");
    assert_eq!(map.now(0x10).unwrap(), "a_new_name_that_makes_it_longer");
    assert_eq!(map.now(0x20), None);
    assert_eq!(map.at(0x10, before).unwrap(), "old");
    assert_eq!(map.at(0x30, before).unwrap(), "kept");
}

#[test]
fn a_jitdump_has_times_moves_and_lines() {
    let mut dump = Followed::jitdump();
    dump.append(header());
    dump.append(lines(
        0x100,
        &[(2, 7, b"a.js"), (6, 9, b"\xff"), (9, 1, b"b.js")],
    ));
    dump.append([load(10, 0x100, 16, "first"), record(77, 11, &[1], &[])].concat());
    dump.append(record(1, 20, &[0, 0x200, 0x100, 0x200, 16, 0], &[]));
    dump.append(load(30, 0x100, 16, "second"));
    assert_eq!(dump.at(0x100, 29).unwrap(), "first");
    assert_eq!(dump.at(0x100, 30).unwrap(), "second");
    for (offset, file, line) in [(1, "", 0), (5, "a.js", 7), (6, "a.js", 9), (15, "b.js", 1)] {
        let name = &dump.log.name(0x200 + offset, 40).unwrap()[0];
        assert_eq!(
            (&*name.function, &*name.file, name.line),
            ("first", file, line)
        );
    }
    assert_eq!(dump.log.name(0x105, 40).unwrap()[0].line, 0);
}

#[test]
fn the_times_of_a_jitdump_are_those_of_its_writers_namespace() {
    let mut dump = Followed::new(Records::new(1000));
    let loads = [
        load(1010, 0x100, 16, "first"),
        load(1030, 0x100, 16, "second"),
    ];
    dump.append([header(), loads.concat()].concat());
    let names = [29, 30].map(|time| dump.at(0x100, time).unwrap());
    assert_eq!(names, ["first", "second"]);
}

#[test]
fn a_damaged_jitdump_says_so_and_keeps_what_came_before() {
    let mut dump = Followed::jitdump();
    dump.append([header(), load(1, 0x100, 16, "whole"), vec![0; 64]].concat());
    assert_eq!(dump.now(0x100).unwrap(), "whole");
    assert!(
        dump.log
            .status()
            .trouble
            .unwrap()
            .contains("shorter than its own header")
    );

    let mut other = Followed::jitdump();
    other.append([7; 64]);
    assert!(
        other
            .log
            .status()
            .trouble
            .unwrap()
            .contains("no jitdump header")
    );
}

fn entry(start: u64, size: u64, number: u64, written: When) -> Entry {
    Entry {
        start,
        end: start + size,
        name_at: number,
        hash: number,
        lines_at: 0,
        written,
    }
}

#[test]
fn the_index_is_bounded_and_keeps_what_is_new_or_sampled() {
    let (mut index, count) = (Index::default(), 2 * MAX_ENTRIES as u64);
    index.mark_sampled(3);
    (0..count).for_each(|n| index.insert(entry(8 * n, 8, n, When::default())));
    assert!(index.len() <= MAX_ENTRIES);
    let kept = [0, 1, count - 1].map(|n| index.find(8 * n, 1).is_some());
    assert_eq!(kept, [true, false, true]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Entry `n` is written at time `10 * (n + 1)`, which the index knows only to within `vague`.
    #[test]
    fn the_index_never_gives_an_entry_that_had_been_replaced(
        spans in prop::collection::vec((0..30u64, 0..12u64), 1..12),
        vague in 0..8u64,
    ) {
        let mut index = Index::default();
        let time_of = |n: u64| 10 * (n + 1);
        for (n, &(start, size)) in (0..).zip(&spans) {
            let written = When { after: time_of(n) - vague, by: time_of(n) + vague };
            index.insert(entry(start, size, n, written));
        }
        for (address, time) in (0..42).flat_map(|address| (0..140).map(move |time| (address, time))) {
            let covering = (0..).zip(&spans).filter(|(_, (start, size))| (*start..start + size).contains(&address));
            let covering = Vec::from_iter(covering.map(|(n, _)| n));
            let truth = covering.iter().rfind(|&&n| time_of(n) <= time).or(covering.first());
            let found = index.find(address, time).map(|entry| entry.hash);
            let is_in_doubt = covering.iter().any(|&n| time_of(n).abs_diff(time) < vague);
            prop_assert!(found == truth.copied() || (found.is_none() && is_in_doubt));
        }
    }

    #[test]
    fn files_read_the_same_however_they_are_cut(
        names in prop::collection::vec("[a-z][a-z :(]{0,20}[a-z]", 1..8),
        step in 1..90usize,
    ) {
        let places = || (1..).map(|n| 16 * n).zip(&names);
        let text = String::from_iter(places().map(|(at, name)| format!("{at:x} 10 {name}\n")));
        let records = places().flat_map(|(at, name)| load(1, at, 16, name));
        let records = Vec::from_iter(header().into_iter().chain(records));
        let map = Followed::new(Lines);
        for (mut followed, bytes) in [(map, text.as_bytes()), (Followed::jitdump(), &records)] {
            for piece in bytes.chunks(step) {
                followed.append(piece);
                for (at, name) in places() {
                    prop_assert!(followed.now(at).is_none_or(|found| found == *name));
                }
            }
            for (at, name) in places() {
                prop_assert_eq!(followed.now(at + 15), Some(name.clone()));
            }
        }
    }

    #[test]
    fn damage_never_panics(changes in prop::collection::vec((0..260usize, any::<u8>()), 1..8)) {
        let table = lines(16, &[(0, 1, b"a"), (4, 2, b"\xff")]);
        let moved = record(1, 2, &[0, 48, 16, 48, 16, 0], &[]);
        let mut bytes = [header(), table, load(1, 16, 16, "name"), moved].concat();
        for (at, byte) in changes {
            let length = bytes.len();
            bytes[at % length] = byte;
        }
        super::fuzz_generated(&bytes);
    }
}

#[test]
fn a_jitdump_is_told_by_its_writers_pid() {
    let is_own = |name: &str| super::jitdump::format::is_named_for(name.as_ref(), 42);
    for name in [
        "/a/jit-42.dump",
        "jit-42-x7Qp.dump",
        "jit-45-42.dump",
        "jit-45-42-x7Qp.dump",
    ] {
        assert!(is_own(name), "{name}");
    }
    for name in [
        "jit-420.dump",
        "jit-142.dump",
        "jit-45-420.dump",
        "jit-45-7-42.dump",
        "/jit-42/jit-7.dump",
        "jit-42.txt",
    ] {
        assert!(!is_own(name), "{name}");
    }
}
