//! Files in, folded text out. Real files of perf and Go are read in the end-to-end tests.

mod common;

use std::io::Write;

use common::{folded, profile, seeded, text};
use profiler_model::format::{Format, Options, read, read_as};
use profiler_model::{Measure, Mode, Profile};
use proptest::prelude::*;

const FOLDED: &str = "main;café 3\nmain;parse;lex 40\nmain;write_[k] 5\n";
const PERF: &str = "\
my app 7  7122 [001]  3950.336360:    5000000 cpu-clock:ppp:
\tffffffff81000010 do_syscall_64+0x3a ([kernel.kallsyms])
\t            1145 inner+0xc (inlined)
\t            1145 Map<void (int)>::at(int) const+0xc (/bin/my app (deleted))
\t           2724a [unknown] (/lib/libc.so.6)

cc1  7123 [000]  3950.436360:    5000000 cpu-clock:ppp:
\t             add café+0x1 (/bin/cc1)

";
const PERF_FOLDED: &str = "cc1;café 1\nmy app_7;libc.so.6+0x2724a;Map<void (int)>::at(int) const;inner;do_syscall_64_[k] 1\n";

fn one(bytes: impl AsRef<[u8]>) -> Profile {
    let [profile] = read(bytes.as_ref(), "file").unwrap().try_into().unwrap();
    profile
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    read(bytes.as_ref(), "file").unwrap_err().to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

fn pprof(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    Format::Pprof
        .write(profile, Options::default(), &mut bytes)
        .unwrap();
    bytes
}

#[test]
fn text_is_read_however_it_was_saved() {
    for (clean, expected) in [(FOLDED, FOLDED), (PERF, PERF_FOLDED)] {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| {
            Vec::from_iter(text.encode_utf16().flat_map(order))
        };
        let (head, tail) = clean.as_bytes().split_at(9);
        let forms: Vec<Vec<u8>> = vec![
            clean.into(),
            clean.trim_end().into(),
            clean.replace(' ', "\u{a0}").into(),
            clean.replace("café", "\x1b[1;31mcafé\x1b[m\x1b[K").into(),
            clean.replace('\n', "\r").into(),
            clean.replace('\n', "  \n").into(),
            clean.replace('\t', "    ").into(),
            format!("\n# captured on: a 1\n#\n\n{clean}\n\n# end").into(),
            clean.chars().map(|c| c as u8).collect(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            gzip(&gzip(clean.as_bytes())),
            [gzip(head), gzip(tail)].concat(),
            windows.into(),
        ];
        for (number, form) in forms.iter().enumerate() {
            assert_eq!(folded(&one(form)), expected, "form {number}");
        }
    }
}

#[test]
fn a_folded_value_is_the_last_word() {
    let read = one("a;worker 3\t10\n\n  a;b   2.0\na;b 1\nnever 0\n\tadd 1\n");
    assert_eq!(folded(&read), "a;b 3\na;worker_3 10\nadd 1\n");
}

#[test]
fn a_differential_file_gives_its_later_profile() {
    for (text, expected) in [
        ("a;b 10 30\na;new 0 5\na;gone 4 0\n", "a;b 30\na;new 5\n"),
        ("a;b\t1.5\t2\n", "a;b 2\n"),
    ] {
        let read = one(text);
        assert_eq!(folded(&read), expected);
        assert!(read.notes[0].contains("differential"));
    }
}

#[test]
fn fractions_are_rounded_where_that_changes_little() {
    let read = one("a 31.23\nb 2.567\nc 274.\n");
    assert_eq!(folded(&read), "a 31\nb 3\nc 274\n");
    assert!(read.notes[0].contains("rounded"));
    assert!(error("a 0.25\nb 1.5\n").contains("too small to be rounded"));
    assert!(error("a 512\nb 12.345\n").starts_with("file:2: the value \"12.345\""));
}

#[test]
fn names_are_demangled_in_every_format() {
    for (mangled, plain) in [
        ("_ZN4shop4Cart5priceEv", "shop::Cart::price"),
        ("__ZN4shop4Cart5priceEv", "shop::Cart::price"),
        ("_Z4betav_[j]", "beta_[j]"),
        ("_ZN4shop5total17h0123456789abcdefE", "shop::total"),
        ("_RNvCs15kBYyAo9fc_4demo5inner", "demo::inner"),
        (
            "_$LT$a..B$u20$as$u20$c..D$GT$::e::h0123456789abcdef",
            "<a::B as c::D>::e",
        ),
        ("__Rest", "__Rest"),
        ("Outer$Inner::hash", "Outer$Inner::hash"),
    ] {
        let expected = format!("{plain} 1\n");
        assert_eq!(folded(&one(format!("{mangled} 1"))), expected);
        let perf = format!("\t 401136 {mangled}+0x1 (/bin/a)\n");
        assert_eq!(folded(&one(perf)), expected);
        let ours = profile(&[(&[mangled], 1)]);
        assert!(folded(&one(pprof(&ours))).ends_with(&expected));
    }
}

#[test]
fn perf_needs_no_time_module_or_indentation() {
    for header in [
        "dd 42420 1.000001: 10 cpu-clock:",
        "dd 42420 cpu-clock:",
        "dd 42420",
    ] {
        for (indent, module) in [("", ""), ("", " (/bin/dd)"), ("  ", ""), ("\t", "")] {
            let sample = |leaf| {
                format!("{header}\n{indent}401136 {leaf}{module}\n{indent}add main{module}\n\n")
            };
            let text = sample("price") + &sample("add");
            let expected = "dd;main;add 1\ndd;main;price 1\n";
            assert_eq!(folded(&one(&text)), expected, "{text}");
        }
    }
    // Without call chains, a sample is one line.
    for time in ["", "1.000001: "] {
        let line = |name| format!("cc1 42420 {time}cycles: 401136 {name} (/bin/cc1)\n");
        assert_eq!(folded(&one(line("a") + &line("b"))), "cc1;a 1\ncc1;b 1\n");
    }
}

#[test]
fn our_folded_lines_markers_and_wall_time_come_back() {
    let ours = "[truncated];f (a b.c:3) 7\napp;[incomplete: no_rule];read (fs.c:9)_[k] 2\n";
    let wall = read_as(ours.as_bytes(), "file", Mode::Wall)
        .unwrap()
        .remove(0);
    assert_eq!(text(&wall, Format::Folded, true), ours);
    assert_eq!(wall.total(), 9000);
    assert_eq!(
        folded(&wall),
        "[truncated];f 7\napp;[incomplete: no_rule];read_[k] 2\n"
    );
}

#[test]
fn perf_events_are_kept_apart_and_weighed_by_period() {
    let profiles = read(b"\
             cc1  7127  1.000000:       3000 cycles:P:      55d5b004b145 a+0xc (/bin/cc1)
             cc1  7127  1.500000: PERF_RECORD_LOST lost 4
             cc1  7127  2.000000:       1000 cpu_core/cycles/u:  ffffffff81000010 b ([kernel.kallsyms])
             cc1  7127  3.000000:          1 page-faults:      55d5b004b145 c (/bin/cc1)
", "file").unwrap();
    let [cycles, faults] = &profiles[..] else {
        panic!("{profiles:?}")
    };
    assert_eq!(cycles.measure, Measure::counter("cycles", 1000));
    assert_eq!(folded(cycles), "cc1;a 3\ncc1;b_[k] 1\n");
    assert_eq!((cycles.quality().samples, cycles.quality().lost), (2, 4));
    assert_eq!(cycles.samples[1].timestamp, Some(1_000_000_000));
    assert_eq!(faults.measure, Measure::counter("page-faults", 1));
}

#[test]
fn a_tracepoints_arguments_are_not_frames() {
    let read = one(
        "sh  7127 [000]  1.000000: sched:sched_switch: prev_comm=sh prev_pid=7127 ==> next: 1\n\t  11 main (/bin/sh)\n",
    );
    assert_eq!(
        (folded(&read).as_str(), read.measure.event.as_str()),
        ("sh;main 1\n", "sched:sched_switch")
    );
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    let too_deep = format!("a 1\n{} 1", "f;".repeat(16_385));
    let too_long = format!("{} 1", "f".repeat(65_537));
    let cut_gzip = &gzip(FOLDED.as_bytes())[..20];
    let cases: &[(&[u8], &str)] = &[
        (b"a 1\nb\0 2", "file:2: the text holds a zero byte"),
        (
            b"a\0 \x001\0",
            "file:1: the text holds a zero byte, so it is damaged, binary, or UTF-16",
        ),
        (b"", "file: the file has no samples"),
        (
            b"a 1\r\n\r\na;b\r\n",
            "file:3: the line \"a;b\" does not end in a space and a value",
        ),
        (
            b"a 1\nb -2",
            "file:2: the value \"-2\" is not a whole number",
        ),
        (
            b"a 1,000",
            "file:1: the value \"1,000\" is not a whole number",
        ),
        (
            b"a 1.000",
            "file:1: the value \"1.000\" is not a whole number",
        ),
        (
            b"a 99999999999999999999",
            "file:1: the value \"99999999999999999999\" is too large",
        ),
        (
            b"a 9223372036854775807\nb 1",
            "file: the values add up to more",
        ),
        (too_deep.as_bytes(), "file:2: a stack has over 16384 frames"),
        (too_long.as_bytes(), "file:1: the name \"fff"),
        (
            b"sh  7127 1.0: cycles: \n\t 11 a\n\t oops\n",
            "file:3: the frame \"oops\" does not start",
        ),
        (
            b"sh  7127 1.0: cycles: \n\t 11 a\n\nhello\n",
            "file:4: the line \"hello\" is neither",
        ),
        (
            b"sh  7127 1.0: cycles: \n\t 11 a\n\n\t 12 b\n",
            "file:4: a frame follows a blank line",
        ),
        (
            b"sh  7127 1.0: cycles: \n",
            "file: the samples have no stacks",
        ),
        (b"PERFILE2h\0\0\0", "file: the file is perf's own data"),
        (b"{\"nodes\": []}", "file: the file is JSON"),
        (cut_gzip, "file: the gzip data is damaged or cut short"),
        (
            b"\x32\x00\x12\x7f\x01",
            "file: the file is binary, but not whole pprof (it is cut short)",
        ),
    ];
    for (bytes, start) in cases {
        assert!(
            error(bytes).starts_with(start),
            "{} is not {start}",
            error(bytes)
        );
    }
}

/// A field of a protocol buffer that holds a message of numbers, as `(field, value)`, then `tail`.
fn entry(field: u8, numbers: &[(u8, u64)], tail: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(field, value) in numbers {
        body.push(field << 3);
        prost::encoding::encode_varint(value, &mut body);
    }
    body.extend(tail);
    [vec![field << 3 | 2, body.len() as u8], body].concat()
}

/// `main` is location 900 in mapping 0; location 7 has no name, and is in mapping 50 of `/lib/z.so`.
fn sparse_pprof(more: &[u8]) -> Vec<u8> {
    let strings =
        ["", "samples", "count", "main", "/lib/z.so"].map(|text| entry(6, &[], text.as_bytes()));
    [
        entry(1, &[(1, 1), (2, 2)], &[]),
        entry(2, &[(1, 7), (1, 900), (2, 5)], &[]),
        entry(3, &[(1, 50), (2, 0x7000), (4, 0x100), (5, 4)], &[]),
        entry(4, &[(1, 900)], &entry(4, &[(1, u64::MAX)], &[])),
        entry(4, &[(1, 7), (2, 50), (3, 0x7023)], &[]),
        entry(5, &[(1, u64::MAX), (2, 3)], &[]),
        strings.concat(),
        more.into(),
    ]
    .concat()
}

#[test]
fn pprof_may_have_sparse_ids_and_mapping_0() {
    assert_eq!(folded(&one(sparse_pprof(&[]))), "main;z.so+0x123 5\n");
}

#[test]
fn pprof_with_dangling_ids_or_a_wrong_count_of_values_is_refused() {
    for (more, expected) in [
        (
            entry(2, &[(1, 8), (2, 1)], &[]),
            "sample 2: location 8 is not in the file",
        ),
        (
            entry(2, &[(2, 1), (2, 1)], &[]),
            "sample 2: it has 2 values, but the file has 1 sample types",
        ),
        (
            entry(2, &[(2, u64::MAX)], &[]),
            "sample 2: a value is negative, as in the difference of two profiles",
        ),
        (
            entry(4, &[(1, 8), (2, 51)], &[]),
            "location 8: mapping 51 is not in the file",
        ),
        (
            entry(4, &[(1, 8)], &entry(4, &[(1, 2)], &[])),
            "location 8: function 2 is not in the file",
        ),
        (entry(4, &[(1, 7)], &[]), "two locations have the id 7"),
        (
            entry(5, &[(1, 2), (2, 99)], &[]),
            "string 99 is not in the file",
        ),
    ] {
        assert_eq!(error(sparse_pprof(&more)), format!("file: {expected}"));
    }
}

#[test]
fn our_pprof_keeps_its_measure_notes_and_losses() {
    for measure in [
        Measure::cpu_clock(0),
        Measure::cpu_clock(7),
        Measure::wall_clock(7),
        Measure::counter("page-faults", 3),
        Measure::counter("cycles", 0),
    ] {
        let mut ours = Profile {
            measure,
            ..profile(&[(&["main", "f"], 4000)])
        };
        ours.add_note("a note");
        ours.add_lost("ring_full", 3);
        let back = one(pprof(&ours));
        assert_eq!(
            (&back.measure, &back.notes, back.quality().lost),
            (&ours.measure, &ours.notes, 3)
        );
        assert_eq!(folded(&back), folded(&ours));
    }
}

fn name() -> impl Strategy<Value = &'static str> {
    let awkward = [
        "main",
        "<[u8; 32]>::len",
        "worker 3",
        "12",
        "<b>&",
        "a\nb",
        "#x",
        "é",
        "1.5: x",
        "f (x)",
        "a\0",
    ];
    proptest::sample::select(awkward.to_vec())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_we_write_we_read(paths in prop::collection::vec((prop::collection::vec(name(), 0..6), 1..1000_u64), 1..8)) {
        let paths = Vec::from_iter(paths.iter().map(|(path, value)| (&path[..], *value)));
        let ours = profile(&paths);
        prop_assert_eq!(folded(&one(folded(&ours))), folded(&ours));
        prop_assert_eq!(folded(&one(pprof(&ours))), folded(&ours));
    }

    #[test]
    fn a_damaged_file_is_refused_or_read_into_something_sound(
        kind in 0..3_usize,
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = [FOLDED.into(), PERF.into(), sparse_pprof(&[])][kind].clone();
        for (index, byte) in changes {
            *index.get_mut(&mut bytes) = byte;
        }
        match read(&bytes, "file") {
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            Ok(profiles) => prop_assert_eq!(one(pprof(&profiles[0])).total(), profiles[0].total()),
        }
    }
}
