//! Listings of odd files: other encodings, escape codes, long functions and damaged binaries.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::Build;
use pilotlight_tests::{cmd, run};
use profiler_collector::api::{self, SourceAnswer};
use profiler_collector::{Local, Sources, text};
use profiler_model::{Ending, LabelsId, Language, Location, Profile};

use crate::source_places::{native, profile, script};
use crate::store_client::{MILLISECOND, empty};

fn in_folder(folder: &Path, profile: Profile, limit: u32) -> SourceAnswer {
    let mut sources = Sources::default();
    sources.add_folder(None, folder).unwrap();
    let query = api::Query {
        function: "work".into(),
        instructions: true,
        limit,
        ..Default::default()
    };
    let answer = Local::new(vec![profile])
        .with_sources(sources)
        .ask("source", &query);
    serde_json::from_value(answer.unwrap()).unwrap()
}

#[test]
fn text_is_read_however_it_was_saved_and_stays_text() {
    let folder = scratch();
    let good = script("café");
    let utf16 = |to: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{good}").encode_utf16().flat_map(to))
    };
    for bytes in [
        format!("\u{feff}{good}").into(),
        good.replace('\n', "\r\n").into(),
        good.replace('\n', "\r").into(),
        good.trim_end().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        fs::write(folder.path().join("a.py"), &bytes).unwrap();
        let answer = in_folder(folder.path(), profile("a.py", &[&[]]), 0);
        let lines = Vec::from_iter(answer.files[0].lines.iter().map(|it| &it.text));
        assert_eq!(lines, ["def work():", "    café"], "{bytes:?}");
    }
    let steering = "\x1b]0;title\x07\u{202e}\u{9b}".to_owned() + &"x".repeat(100_000);
    fs::write(folder.path().join("a.py"), script(&steering)).unwrap();
    let listing = text::source(&in_folder(folder.path(), profile("a.py", &[&[]]), 0));
    assert!(
        listing.contains("]0;title") && listing.len() < 1000,
        "{listing}"
    );
    assert!(
        !listing.contains(['\x1b', '\x07', '\u{202e}', '\u{9b}']),
        "{listing:?}"
    );
}

#[test]
fn a_limit_keeps_the_costliest_lines_and_what_is_near_them() {
    let (folder, mut profile) = (scratch(), empty());
    fs::write(folder.path().join("a.py"), "work\n".repeat(5000)).unwrap();
    let function = profile.tables.add_function("work", "a.py", 10);
    for (line, value) in [(20, 1), (3000, 5), (u32::MAX, 2)] {
        let location =
            profile
                .tables
                .add_location(Location::named(function, line, Language::Python));
        // Recursion counts once.
        let stack = profile
            .tables
            .add_stack(vec![location; 2], Ending::Complete);
        profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, value);
    }
    for (limit, expected) in [
        (1, &[3000][..]),
        (7, &[19, 20, 21, 2999, 3000, 3001, u32::MAX][..]),
    ] {
        let answer = in_folder(folder.path(), profile.clone(), limit);
        let lines = &answer.files[0].lines;
        assert_eq!(Vec::from_iter(lines.iter().map(|it| it.line)), expected);
        assert_eq!(lines.iter().map(|it| it.total).max(), Some(5 * MILLISECOND));
        assert_eq!(
            (answer.samples, answer.notes.len()),
            (8, usize::from(limit == 1))
        );
    }
}

#[test]
fn a_damaged_binary_or_a_stray_address_gives_a_reason() {
    let program = Build::of("basic.c")
        .flags(&["-fpie", "-pie", "-Wl,--build-id=0xabcdef12"])
        .finish();
    let symbols = run(cmd!("nm", program));
    let main = symbols
        .lines()
        .find_map(|line| line.strip_suffix(" T main"));
    let main = u64::from_str_radix(main.unwrap(), 16).unwrap();
    let (folder, good) = (scratch(), fs::read(program).unwrap());
    let list = |bytes: &[u8], offsets: &[u64]| {
        fs::write(folder.path().join("app"), bytes).unwrap();
        in_folder(
            folder.path(),
            native("a.c", "abcdef12", offsets.iter().copied()),
            0,
        )
    };
    let whole = list(&good, &[main]);
    let call = whole
        .instructions
        .iter()
        .find(|it| it.text.starts_with("call"))
        .unwrap();
    for (offset, reason) in [(call.offset + 2, "do not fit"), (u64::MAX, "no function")] {
        let answer = list(&good, &[offset]);
        assert!(
            answer.instructions.is_empty() && answer.notes.concat().contains(reason),
            "{answer:#?}"
        );
    }
    let offsets =
        |answer: &SourceAnswer| Vec::from_iter(answer.instructions.iter().map(|it| it.offset));
    let cut = in_folder(folder.path(), native("a.c", "abcdef12", [main]), 2);
    assert_eq!(offsets(&cut), offsets(&whole)[..3]);
    assert_eq!(cut.instructions[2].text, "…");
    let mut random = fastrand::Rng::with_seed(17);
    for _ in 0..300 {
        let mut bytes = good.clone();
        for _ in 0..random.usize(1..40) {
            // The headers and the tables are at both ends.
            let at = random.usize(..4096);
            let at = if random.bool() {
                at
            } else {
                good.len() - 1 - at
            };
            bytes[at] = random.choice([0, 0x80, 0xff]).unwrap();
        }
        let answer = list(&bytes, &[main]);
        let listed: u64 = answer.instructions.iter().map(|it| it.total).sum();
        assert!(
            listed == MILLISECOND || answer.notes.concat().contains("No instructions"),
            "{answer:#?}"
        );
    }
}
