//! pprof's legacy formats. What Go and gperftools really write is read in the end-to-end tests.

#[allow(dead_code, reason = "shared with the other tests")]
mod common;

use common::{folded, seeded, text};
use profiler_model::format::{Format, read};
use profiler_model::{Profile, label};
use proptest::prelude::*;

const MAP: &str = "00400000-00402000 r-xp 00001000 08:01 1   /opt/my shop\n";
const GOROUTINES: &str = "\
goroutine profile: total 4
3 @ 0x401137 0x401181
# labels: {\"tenant\":\"a@b\", \"k\":\"v\"}
#\t0x401136\tmain.inlined+0x16\t/src/my shop/main.go:5
#\t0x401136\tmain.price+0x16\t\t/src/my shop/main.go:9
#\t0x401180\tmain.main+0x20\t\t/src/my shop/main.go:14

1 @ 0x401201 0x0 0x0
";
const HEAP: &str = "\
heap profile: 1: 1024 [5: 5120] @ heap/2048
1: 1024 [5: 5120] @ 0x400011

# runtime.MemStats
# Alloc = 1024
";
const MUTEX: &str = "\
--- mutex:
cycles/second=2000000000
sampling period=10
600 20 @ 0x11
";
const THREADS: &str = "\
--- threadz 1 ---

--- Thread 7f01 (name: main/7) stack: ---
  PC:  0x00400010: _ZN4shop4waitEv
  0x00400021: main
--- Thread 7f02 (name: pool/a/8) stack: ---
  PC: 0x400010 0x400031
      0x400041
      creator:
  0x00400021: main
--- Thread 7f03 (name: pool/a/9) stack: ---
  [same as previous thread]
--- Memory map: ---
  build=/opt
  00400000-00402000: $build/shop (@1000)
";
const JAVA: &str = "\
--- contentionz 1 ---
format = java
resolution = microseconds
sampling period = 100
  14  2 @ 0x00000003 0x00000004

 0x0000003 shop.Cart.lock (Cart.java:7)
 0x0000004 GC
";

fn all(bytes: impl AsRef<[u8]>) -> Vec<Profile> {
    read(bytes.as_ref(), "file").unwrap()
}

/// Each sample type's total, the main one first.
fn totals(bytes: impl AsRef<[u8]>) -> String {
    let total = |it: &Profile| format!("{} {}", it.measure.event, it.measure.weight(it.total()));
    Vec::from_iter(all(bytes).iter().map(total)).join(", ")
}

fn cpu(words: &[u64], size: usize, is_little_endian: bool) -> Vec<u8> {
    let word = |word: &u64| match is_little_endian {
        true => word.to_le_bytes()[..size].to_vec(),
        false => word.to_be_bytes()[8 - size..].to_vec(),
    };
    let words = [&[0, 3, 0, 10_000, 0], words, &[0, 1, 0]].concat();
    words.iter().flat_map(word).chain(MAP.bytes()).collect()
}

#[test]
fn counts_keep_gos_names_lines_and_labels() {
    let windows = format!("\u{feff}\r\n{}", GOROUTINES.replace('\n', "\r\n"));
    for form in [GOROUTINES, &windows, &GOROUTINES.replace('\t', "  ")] {
        assert_eq!(totals(form), "goroutine 4");
        let read = &all(form)[0];
        let named = "main.main (/src/my shop/main.go:14);main.price (/src/my shop/main.go:9);\
                     main.inlined (/src/my shop/main.go:5) 3\n";
        let lines = text(read, Format::Folded, true);
        assert!(lines.contains(named), "{lines}");
        assert_eq!(read.tables[read.samples[1].stack].locations.len(), 1);
        assert_eq!(read.label(&read.samples[0], "tenant"), Some("a@b"));
    }
}

#[test]
fn a_sampled_heap_is_scaled_up() {
    // An object as large as the rate is seen with a chance of 1 - 1/e, so one stands for 1.582.
    let expected = "inuse_space 1619, inuse_objects 1, alloc_space 8099, alloc_objects 7";
    assert_eq!(totals(HEAP), expected);
    let row = "1: 1024 [1: 1024] @ 0x11";
    for (source, expected) in [
        ("heap_v2/1024", "inuse_space 1619, inuse_objects 1"),
        ("growthz", "alloc_space 1024, alloc_objects 1"),
        (
            "heapprofile",
            "inuse_space 1024, inuse_objects 1, alloc_space 1024, alloc_objects 1",
        ),
    ] {
        let file = format!("heap profile:  1:  1024 [  1:  1024] @ {source}\n{row}\n");
        assert_eq!(totals(file), expected);
    }
    let mapped = format!("{HEAP}\nMAPPED_LIBRARIES:\n{MAP}");
    assert_eq!(folded(&all(mapped)[1]), "my shop+0x1010 1\n");
}

#[test]
fn contention_is_scaled_by_its_period_once() {
    assert_eq!(totals(MUTEX), "delay 300, contentions 20");
    let unscaled = format!("{MUTEX}200 3 @ 0x21\n");
    assert_eq!(totals(unscaled), "delay 4000, contentions 230");
    assert_eq!(
        totals(MUTEX.replace("600", "602")),
        "delay 3010, contentions 200"
    );
    let native = MUTEX.replace("mutex:", "contentionz 1 ---");
    assert_eq!(totals(native), "delay 3000, contentions 200");
    assert_eq!(totals(JAVA), "delay 1400000, contentions 200");
    let lines = text(&all(JAVA)[1], Format::Folded, true);
    assert_eq!(lines, "GC;shop.Cart.lock (Cart.java:7) 200\n");
}

#[test]
fn threads_have_their_own_stacks_and_not_their_creators() {
    let read = &all(THREADS)[0];
    let expected = "main;shop::wait 1\nshop+0x1040;shop+0x1030;shop+0x1010 2\n";
    assert_eq!(folded(read), expected);
    let last = |name| read.label(&read.samples[2], name).unwrap();
    assert_eq!(
        [label::THREAD_NAME, label::THREAD_ID].map(last),
        ["pool/a", "9"]
    );
}

#[test]
fn a_signals_trampoline_is_dropped_and_a_common_caller_is_not() {
    let depth = |second: u64, callers: u64| {
        let rows = (0..20).flat_map(|row| [1, 3, 0x100 + row, second, 0x300 + row % callers]);
        let read = &all(cpu(&Vec::from_iter(rows), 8, true))[0];
        read.tables[read.samples[0].stack].locations.len()
    };
    assert_eq!(
        [depth(0x200, 2), depth(0x200, 1), depth(0x205, 2)],
        [2, 3, 3]
    );
}

#[test]
fn damage_is_refused_with_its_line() {
    let whole = cpu(&[1, 1, 0x11], 8, true);
    let cases: [(Vec<u8>, &str); 9] = [
        (
            GOROUTINES.replace("total 4", "total 5").into(),
            "file: the rows add up to 4, not 5",
        ),
        (
            GOROUTINES.replace("0x401181", "0x").into(),
            "file:2: \"0x\" is not an address",
        ),
        (
            HEAP.replace("heap/", "other/").into(),
            "file:1: the kind of heap profile",
        ),
        (
            format!("{HEAP}1: 2 [3").into(),
            "file:6: the line \"1: 2 [3\" is not a row",
        ),
        (
            format!("{MUTEX}1 @ 0x1").into(),
            "file:5: the row has other values",
        ),
        (
            MUTEX.replace("cycles/second", "x").into(),
            "file:4: the delay has no unit",
        ),
        (
            "goroutine 1 [running]:\n".into(),
            "file:1: this is Go's dump of its stacks",
        ),
        (whole[..70].into(), "file: the CPU profile has no end mark"),
        (
            cpu(&[1, u64::MAX], 8, true),
            "file: a stack has over 16384 frames",
        ),
    ];
    for (bytes, start) in cases {
        let error = read(&bytes, "file").unwrap_err().to_string();
        assert!(error.starts_with(start), "{error} is not {start}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_cpu_profile_is_read_in_any_word_size_and_order(
        count in 1..1000_u64,
        offsets in prop::collection::btree_set(1..0x2000_u64, 1..6),
        size in prop::sample::select(vec![4, 8]),
        is_little_endian: bool,
        repeats_leaf: bool,
    ) {
        let mut addresses = Vec::from_iter(offsets.iter().map(|offset| 0x40_0000 + offset));
        if repeats_leaf {
            addresses.insert(0, addresses[0]);
        }
        let words = [&[count, addresses.len() as u64], &addresses[..]].concat();
        let file = cpu(&words, size, is_little_endian);
        prop_assert_eq!(totals(&file), format!("cpu-clock {}", count * 10_000_000));
        // Each caller is the byte before its return address.
        let name = |(depth, offset)| format!("my shop+{:#x}", 0x1000 + offset - u64::from(depth > 0));
        let names = Vec::from_iter(offsets.iter().enumerate().rev().map(name));
        prop_assert_eq!(folded(&all(file)[0]), format!("{} {count}\n", names.join(";")));
    }

    #[test]
    fn a_damaged_file_is_refused_or_has_samples(
        kind in 0..6_usize,
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let texts = [GOROUTINES, HEAP, MUTEX, THREADS, JAVA];
        let binary = || cpu(&[2, 2, 0x40_0010, 0x40_0021], 4, true);
        let mut bytes = texts.get(kind).map_or_else(binary, |&text| text.into());
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        match read(&bytes, "file") {
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            Ok(profiles) => prop_assert!(profiles.iter().all(|profile| profile.total() > 0)),
        }
    }
}
