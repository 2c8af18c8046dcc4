//! Each output format, from profiles whose answer can be read off the input.

mod common;

use common::{folded, profile, text};
use profiler_model::format::{FlameGraph, Format, Options};
use profiler_model::{Ending, LabelsId, Language, Line, Location, Measure, Profile, label};
use proptest::prelude::*;
use serde_json::{Value, json};

/// Inlining, a frame with no name, a kernel frame and each ending.
fn varied() -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(10_000_000));
    let tables = &mut profile.tables;
    let lines = [("inlined", 3), ("main", 20)].map(|(name, line)| Line {
        function: tables.add_function(name, "a.c", 1),
        line,
    });
    let main = tables.add_location(Location {
        lines: lines.to_vec(),
        ..Location::default()
    });
    let module = Some(tables.add_module("/lib/libc.so.6", "abcd"));
    let bare = tables.add_location(Location {
        module,
        address: 0x1f40,
        ..Location::default()
    });
    let read = tables.add_function("vfs_read", "", 0);
    let read = tables.add_location(Location::named(read, 0, Language::Kernel));
    let reason = tables.add_string("no unwind row");
    let process = tables.add_labels([(label::PROCESS_NAME, "app")]);
    for (locations, ending, value) in [
        (vec![read, bare, main], Ending::Complete, 5),
        (vec![main], Ending::Truncated, 2),
        (vec![bare], Ending::Incomplete(reason), 1),
    ] {
        let stack = profile.tables.add_stack(locations, ending);
        profile.add_sample(stack, process, LabelsId::EMPTY, None, value);
    }
    profile
}

#[test]
fn folded_marks_kernel_frames_endings_and_missing_names() {
    assert_eq!(
        folded(&varied()),
        "app;[incomplete: no unwind row];libc.so.6+0x1f40 1\n\
         app;[truncated];main;inlined 2\n\
         app;main;inlined;libc.so.6+0x1f40;vfs_read_[k] 5\n"
    );
    assert_eq!(
        text(&varied(), Format::Folded, true).lines().last(),
        Some("app;main (a.c:20);inlined (a.c:3);libc.so.6+0x1f40;vfs_read_[k] 5")
    );
}

#[test]
fn quality_counts_endings_names_and_losses() {
    let mut profile = varied();
    profile.add_lost("ring buffer full", 4);
    let quality = profile.quality();
    // 18 frames in 8 samples, and 6 of them have no name.
    assert_eq!(
        quality.to_string(),
        "8 samples, 62.5% complete, 66.6% of frames named, 4 lost"
    );
    assert_eq!(
        quality.incomplete_reasons,
        [("no unwind row".into(), 1), ("truncated".into(), 2)].into()
    );
}

#[test]
fn folded_wall_time_is_summed_before_it_is_rounded_to_microseconds() {
    let mut profile = profile(&[(&["nap"], 1400), (&["nap"], 1400)]);
    profile.measure = Measure::wall_clock(1000);
    assert_eq!(folded(&profile), "app;nap 3\n");
}

#[test]
fn folded_names_hold_no_syntax() {
    let profile = profile(&[(&["<[u8; 32]>::hash", "two\nlines", "worker 3"], 7)]);
    assert_eq!(
        folded(&profile),
        "app;<[u8: 32]>::hash;two lines;worker_3 7\n"
    );
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn depth_and_totals_survive_any_names(names in prop::collection::vec("[ ;#.0-9a\\n\\r\\t\\x00\u{a0}<&]{0,6}", 1..6), value in 1..1000u64) {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let profile = profile(&[(&names, value)]);
        let folded = folded(&profile);
        prop_assert_eq!(folded.lines().count(), 1);
        let (stack, shown) = folded.trim_end().rsplit_once(' ').unwrap();
        prop_assert_eq!((stack.split(';').count(), shown), (names.len() + 1, &*value.to_string()));
        // inferno is an independent reader of folded text.
        let svg = text(&profile, Format::Svg, false);
        prop_assert_eq!(svg.matches(&format!("({value} samples, 100")).count(), names.len() + 2);
    }
}

#[test]
fn markup_in_names_stays_text() {
    let profile = profile(&[(&["</script><b>&"], 1)]);
    assert!(text(&profile, Format::Svg, false).contains("&lt;/script&gt;&lt;b&gt;&amp;"));
    let html = text(&profile, Format::Html, false);
    assert!(html.contains(r"\u003c/script>\u003cb>&"));
    assert_eq!(html.matches("</script").count(), 2);
}

#[test]
fn the_table_counts_recursion_once() {
    let profile = profile(&[
        (&["main", "fib", "fib"], 150),
        (&["main", "esc\x1b[2J"], 50),
    ]);
    let expected = [
        "  SELF%      SELF  TOTAL%     TOTAL  FUNCTION",
        "  75.0%     1.50s   75.0%     1.50s  fib",
        "  25.0%   500.0ms   25.0%   500.0ms  esc [2J",
        "   0.0%     0.0ms  100.0%     2.00s  main",
    ];
    assert_eq!(
        Vec::from_iter(text(&profile, Format::Table, false).lines()),
        expected
    );
}

#[test]
fn the_table_of_lines_splits_a_function_by_line() {
    let mut profile = profile(&[]);
    let function = profile.tables.add_function("price", "cart.php", 1);
    for (line, value) in [(7, 1), (9, 3)] {
        let location = profile
            .tables
            .add_location(Location::named(function, line, Language::Php));
        let stack = profile.tables.add_stack(vec![location], Ending::Complete);
        profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, value);
    }
    let expected = [
        "  SELF%      SELF  TOTAL%     TOTAL  LINE",
        "  75.0%    30.0ms   75.0%    30.0ms  price (cart.php:9)",
        "  25.0%    10.0ms   25.0%    10.0ms  price (cart.php:7)",
    ];
    assert_eq!(
        Vec::from_iter(text(&profile, Format::Table, true).lines()),
        expected
    );
}

#[test]
fn speedscope_has_paths_and_their_times() {
    let profile = profile(&[(&["main", "work"], 3), (&["main"], 1)]);
    let file: Value = serde_json::from_str(&text(&profile, Format::Speedscope, false)).unwrap();
    assert_eq!(
        file["shared"]["frames"],
        json!([{ "name": "app" }, { "name": "main" }, { "name": "work" }])
    );
    assert_eq!(file["profiles"][0]["samples"], json!([[0, 1], [0, 1, 2]]));
    assert_eq!(
        file["profiles"][0]["weights"],
        json!([10_000_000, 30_000_000])
    );
}

#[test]
fn the_flame_graph_lists_parents_before_children() {
    let profile = profile(&[
        (&["b", "c"], 3),
        (&["c", "c"], 4),
        (&["b"], 1),
        (&["b", "d"], 2),
    ]);
    let graph = serde_json::to_value(FlameGraph::new(&profile, Options::default())).unwrap();
    assert_eq!(
        graph["nodes"],
        json!([
            [0, 0, 10],
            [1, 1, 6],
            [2, 2, 3],
            [2, 3, 2],
            [1, 2, 4],
            [2, 2, 4]
        ])
    );
}

#[test]
fn only_the_flame_graph_tells_inlined_and_runtime_frames_apart() {
    use profiler_model::{Ending, LabelsId, Language, Location};

    let mut profile = profile(&[]);
    let [outer, inner] = ["outer", "inner"].map(|name| {
        let function = profile.tables.add_function(name, "a.c", 1);
        Location::named(function, 7, Language::Native)
    });
    let mut both = inner.clone();
    both.lines.extend(outer.lines.clone());
    let mut dispatch = inner;
    dispatch.runtime_internal = true;
    let [outer, both, dispatch] = [outer, both, dispatch].map(|l| profile.tables.add_location(l));
    for locations in [vec![both], vec![dispatch, outer], vec![dispatch]] {
        let stack = profile.tables.add_stack(locations, Ending::Complete);
        profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, 1);
    }
    assert_eq!(
        text(&profile, Format::Folded, false),
        "inner 1\nouter;inner 2\n"
    );
    let graph = serde_json::to_value(FlameGraph::new(&profile, Options { lines: true })).unwrap();
    assert_eq!(
        graph["frames"],
        json!([
            // A stack of nothing but runtime frames keeps them.
            {"name": "inner", "kind": "native", "origin": "a.c", "mine": true, "source": ["a.c", 7]},
            {"name": "inner", "kind": "native", "origin": "a.c", "mine": true, "source": ["a.c", 7], "runtime": true},
            {"name": "inner", "kind": "native", "origin": "a.c", "mine": true, "source": ["a.c", 7], "inlined": true},
            {"name": "outer", "kind": "native", "origin": "a.c", "mine": true, "source": ["a.c", 7]},
        ])
    );
}

#[test]
fn every_format_takes_an_empty_profile() {
    for &(suffix, format) in Format::SUFFIXES {
        assert_eq!(
            Format::from_file_name(&format!("out{suffix}")),
            Some(format)
        );
        let mut bytes = Vec::new();
        format
            .write(&profile(&[]), Options::default(), &mut bytes)
            .unwrap();
        assert_eq!(bytes.is_empty(), format == Format::Folded);
    }
}
