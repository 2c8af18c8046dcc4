use std::cell::Cell;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::Tagged;
use proptest::collection::vec;
use proptest::prelude::*;

use super::strings;
use super::tables::{OffsetCoding, SourcePosition, baseline_offsets, positions};
use super::translations::{Frame, Translations};
use super::versions::VERSIONS;
use crate::runtimes::cache::Cache;
use crate::runtimes::inlining;
use crate::runtimes::machine::Flow;

/// A heap whose addresses are indices.
#[derive(Default)]
struct Arena(Vec<u8>);

impl Memory for Arena {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.0.as_slice().read_bytes(address, out)
    }
}

impl Arena {
    fn add(&mut self, words: &[u64], rest: &[u8]) -> Tagged {
        let object = Tagged(self.0.len() as u64 + 1);
        self.0.extend(bytemuck::cast_slice(words));
        self.0.extend(rest);
        self.0.resize(self.0.len().next_multiple_of(8), 0);
        object
    }

    fn string(&mut self, kind: u64, length: usize, rest: &[u8]) -> Tagged {
        let meta = self.add(&[self.0.len() as u64 + 1], &[]);
        let map = self.add(&[meta.0, kind << 32], &[]);
        self.add(&[map.0, (length as u64) << 32], rest)
    }

    fn wide(&mut self, text: &str) -> Tagged {
        let units: Vec<_> = text.encode_utf16().collect();
        self.string(0, units.len(), bytemuck::cast_slice(&units))
    }

    fn pair(&mut self, kind: u64, length: usize, fields: [u64; 2]) -> Tagged {
        self.string(kind, length, bytemuck::cast_slice(&fields))
    }
}

/// A heap that is collected just before one address is read.
struct Moving([Arena; 2], u64, Cell<bool>);

impl Memory for Moving {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.2.set(self.2.get() || address == self.1);
        self.0[usize::from(self.2.get())].read_bytes(address, out)
    }
}

#[test]
fn strings_are_read_in_every_shape() {
    let mut heap = Arena::default();
    let narrow = heap.string(8, 4, b"caf\xe9");
    let wide = heap.wide("-名前");
    let both = heap.pair(1, 7, [narrow.0, wide.0]);
    let slice = heap.pair(3, 4, [both.0, 2 << 32]);
    let thin = heap.pair(5, 4, [slice.0, 0]);
    let external = heap.pair(10, 3, [8, narrow.address(16)]);
    let undefined = heap.string(131, 0, &[]);
    let texts = [both, thin, external, undefined].map(|string| strings::text(string, &heap));
    assert_eq!(texts.map(Option::unwrap), ["café-名前", "fé-名", "caf", ""]);
}

#[test]
fn a_string_that_contains_itself_is_refused() {
    let mut heap = Arena::default();
    let thin = heap.pair(5, 4, [25, 0]);
    assert_eq!((thin, strings::text(thin, &heap)), (Tagged(25), None));
}

#[test]
fn a_part_that_has_been_overwritten_is_refused() {
    let mut heap = Arena::default();
    let (empty, longer) = (heap.string(8, 0, &[]), heap.string(8, 5, b"other"));
    let no_map = heap.add(&[0, 8 << 32], &[]);
    let no_string = heap.add(&[no_map.0, 3 << 32], b"abc");
    for part in [longer, no_string] {
        let flat = heap.pair(1, 3, [part.0, empty.0]);
        assert_eq!(strings::text(flat, &heap), None);
    }
}

#[test]
fn a_part_that_moves_while_it_is_read_is_refused() {
    let heap = |has_moved| {
        let mut heap = Arena::default();
        let old = heap.string(8, 3, if has_moved { b"\n\n\n" } else { b"a\nb" });
        let (new, empty) = (heap.string(8, 3, b"a\nb"), heap.string(8, 0, &[]));
        let source = heap.pair(1, 3, [if has_moved { new.0 } else { old.0 }, empty.0]);
        (heap, old, source)
    };
    let ((before, old, source), (after, ..)) = (heap(false), heap(true));
    let moving = Moving([before, after], old.address(16), Cell::new(false));
    assert_eq!(strings::lines(source, &moving), None);
    assert_eq!(strings::lines(source, &moving), Some(Some((vec![2], 3))));
}

#[test]
fn a_source_whose_part_has_moved_ahead_of_it_is_left_for_later() {
    let mut heap = Arena::default();
    let [old, new, empty] = [&b"a\nb"[..], b"a\nb", b""].map(|it| heap.string(8, it.len(), it));
    let source = heap.pair(1, 3, [old.0, empty.0]);
    heap.0[old.address(0) as usize..][..8].copy_from_slice(&new.address(0).to_le_bytes());
    assert_eq!(strings::lines(source, &heap), None);
    let undefined = heap.string(131, 0, &[]);
    assert_eq!(strings::lines(undefined, &heap), Some(None));
}

#[test]
fn a_dead_source_that_is_replaced_while_it_is_read_is_refused() {
    let [(before, source), (after, _)] = [&b"a\nb"[..], b"\n\n\n\n"].map(|text| {
        let mut heap = Arena::default();
        let source = heap.string(8, text.len(), text);
        (heap, source)
    });
    let replaced = Moving([before, after], source.address(16), Cell::new(false));
    assert_eq!(strings::line_starts(source, &replaced), None);
}

#[test]
fn a_dead_source_whose_header_has_outlasted_its_text_is_refused() {
    let lines = |at: usize, bytes: &[u8]| {
        let mut heap = Arena::default();
        let source = heap.string(8, 8192, &b"\n;".repeat(4096));
        heap.0[at..][..bytes.len()].copy_from_slice(bytes);
        strings::line_starts(source, &heap).map(|starts| starts.len())
    };
    let (map, moved) = (9u64, 24u64);
    assert_eq!(lines(64, &map.to_le_bytes()), None);
    assert_eq!(lines(64, &moved.to_le_bytes()), None);
    assert_eq!(lines(4096, &[0; 4096]), None);
    // A source may have NUL characters of its own.
    assert_eq!(lines(4088, b"a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), Some(4088));
}

#[test]
fn an_external_string_that_has_been_freed_is_refused() {
    let mut heap = Arena::default();
    let characters = heap.add(&[], b"abc").address(0);
    let freed = heap.pair(10, 3, [0, characters]);
    assert_eq!(strings::text(freed, &heap), None);
}

#[test]
fn lines_end_as_the_language_says() {
    let mut heap = Arena::default();
    let first = heap.string(8, 6, b"a\nb\rc\r");
    let second = heap.wide("\nd\u{2028}e");
    let source = heap.pair(1, 10, [first.0, second.0]);
    assert_eq!(strings::line_starts(source, &heap), Some(vec![2, 4, 7, 9]));
}

#[test]
fn baseline_offsets_step_over_prefixes() {
    // Five bytecodes, of which the last takes 2, 3 or 5 bytes.
    let sizes = [1, 1, 1, 1, 2, 1, 1, 1, 1, 3, 1, 1, 1, 1, 5];
    let bytecode = [4, 9, 0, 4, 9, 9, 4, 9];
    let rows = baseline_offsets(&[20, 5, 0x80, 1, 7], &bytecode, &sizes);
    assert_eq!(rows, Some(vec![(20, 0), (25, 2), (153, 6)]));
    assert_eq!(baseline_offsets(&[20, 5], &bytecode, &sizes), None);
}

#[test]
fn the_cache_keeps_to_its_limit() {
    let mut cache = Cache::new(2500);
    (0..3).for_each(|key| cache.put(key, key, 1000));
    assert_eq!(
        [0, 1, 2].map(|key| cache.get(&key)),
        [None, Some(1), Some(2)]
    );
}

fn put(table: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        table.push(number as u8 | 0x80);
        number >>= 7;
    }
    table.push(number as u8);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn positions_come_back(rows in vec((1..5000u32, 0..4u64, 0..1i64 << 47), 0..40)) {
        for (coding, bits) in [(OffsetCoding::FlagInSign, 1), (OffsetCoding::LowFlags(2), 2)] {
            let (mut table, mut expected, mut end, mut last) = (Vec::new(), Vec::new(), 0, 0);
            for &(distance, flags, position) in &rows {
                put(&mut table, (u64::from(distance) << bits) | (flags % (1 << bits)));
                let change = position - std::mem::replace(&mut last, position);
                put(&mut table, (change << 1 ^ change >> 63) as u64);
                end += distance;
                expected.push((end - 1, SourcePosition(position as u64)));
            }
            prop_assert_eq!(positions(&table, coding), Some(expected));
        }
    }

    #[test]
    fn any_table_ascends_or_is_refused(table in vec(any::<u8>(), 0..40), code in vec(0..6u8, 0..9)) {
        let rows = positions(&table, OffsetCoding::FlagInSign).unwrap_or_default();
        prop_assert!(rows.is_sorted_by_key(|row| row.0));
        prop_assert!(baseline_offsets(&table, &code, &[2; 15]).unwrap_or_default().is_sorted());
    }
}

#[test]
fn a_renewal_keeps_only_what_has_been_used_since_the_last() {
    let mut cache = Cache::new(1 << 20);
    (0..3).for_each(|key| cache.put(key, key, 10));
    let each = cache.bytes() / 3;
    cache.renew();
    cache.get(&0);
    cache.renew();
    assert_eq!([0, 1, 2].map(|key| cache.get(&key)), [Some(0), None, None]);
    assert_eq!(cache.bytes(), each);
}

#[test]
fn a_translation_copies_from_its_model_each_operation_to_its_own_place() {
    let deno = VERSIONS.iter().find(|row| row.v8 == (14, 9)).unwrap();
    #[rustfmt::skip]
    let table = [
        14, 0, 6, 6,    //  0: three frames
        1, 12, 2, 0, 2, //     function 1, at 6
        40, 3,          //     a slot of the stack
        2, 9, 4, 2,     //     a builtin
        1, 3, 0, 0, 2,  //     function 0, on entry
        14, 20, 6, 6,   // 20: three frames, after the first
        1, 20, 2, 0, 2, //     function 1, at 10
        45 + 1,         //     one copy
        44, 2,          //     two more
    ];
    let mut translations = Translations::new(&table, deno.translation_operands.unwrap());
    let frames = |at| [(1, at), (0, -1)].map(|(function, bytecode)| Frame { function, bytecode });
    assert_eq!(translations.frames(20).unwrap(), frames(10));
    assert_eq!(translations.frames(0).unwrap(), frames(6));
}

/// Each instruction takes one byte.
fn spread(code: &[(Flow, Option<Option<u16>>)], callers: &[Option<u16>]) -> Vec<Option<u16>> {
    let flow = Vec::from_iter((1..).zip(code.iter().map(|(flow, _)| *flow)));
    let known = Vec::from_iter(code.iter().map(|(_, known)| *known));
    inlining::spread(&flow, &known, callers)
}

#[test]
fn an_inlined_loop_is_its_functions_and_the_loop_around_it_is_not() {
    let (outer, inner) = (None, Some(0));
    let code = [
        (Flow::Next, None),
        (Flow::Next, None),
        (Flow::Branch(5), None),
        (Flow::Branch(8), None),
        (Flow::Jump(1), None),
        (Flow::Next, None),
        (Flow::Branch(10), None),
        (Flow::Jump(0), None),
        // The checks for interrupts.
        (Flow::Call, Some(inner)),
        (Flow::Jump(4), None),
        (Flow::Call, Some(outer)),
        (Flow::Jump(7), None),
    ];
    let found = spread(&code, &[outer]);
    assert_eq!(
        found[..8],
        [outer, inner, inner, inner, inner, outer, outer, outer]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_bytes_are_read_as_translations(table in vec(0..60u8, 0..200)) {
        super::fuzz(&table);
    }

    #[test]
    fn code_between_two_checks_is_in_the_functions_that_both_are_in(
        callers in vec(any::<u16>(), 1..200),
        (first, last) in any::<(u16, u16)>(),
    ) {
        let callers = Vec::from_iter((1..).zip(callers).map(|(n, any)| (any % n).checked_sub(1)));
        let [first, last] = [first, last].map(|any| Some(any % callers.len() as u16));
        let chain = |from| std::iter::successors(from, |&at: &u16| callers[usize::from(at)]);
        let shared = chain(first).find(|&at| at < 128 && chain(last).any(|other| other == at));
        let code = [(Flow::Call, Some(first)), (Flow::Next, None), (Flow::Call, Some(last))];
        prop_assert_eq!(spread(&code, &callers), [first, shared, last]);
    }
}
