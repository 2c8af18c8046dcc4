use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::files::{Root, inline, path_of};
use super::*;

fn parse(map: &Value) -> Result<Table, String> {
    Table::parse(map.to_string().as_bytes(), "/app/dist".as_ref())
}

fn place(table: &Table, at: Point) -> Option<(&str, u32)> {
    table.place(at).map(|(file, line)| (&**file, line))
}

#[test]
fn identifiers_are_found_in_every_kind_of_declaration() {
    // The identifier follows the bar.
    for (name, text, after, original) in [
        ("a", "x();function |a", "", Some("price")),
        ("a", "async function* |a ", "", Some("price")),
        ("a", "var é=1,|a=async", "", Some("price")),
        ("a", "const |a = ", "", Some("price")),
        ("a", "{|a:async function*", "", Some("price")),
        ("a.run", "|a.prototype.run=function", "", Some("price.run")),
        (
            "a",
            "class |a extends ab{x=class ab{};constructor",
            "",
            Some("price"),
        ),
        ("a", "var |a=class{constructor", "", Some("price")),
        ("", "var a=|n(", r#","kept");"#, Some("kept")),
        (
            "",
            "const b = /* @__PURE__ */ |__name(async ",
            r#", "kept");"#,
            Some("kept"),
        ),
        ("", "var a=|read(", r#","utf8");"#, None),
        ("a", "function ba", "", None),
        ("", "a=b.map(", ")", None),
        ("", "a.b=", "", None),
    ] {
        let found = Declaration::find(name, &text.replace('|', ""), after);
        let distance = text.split_once('|').map(|(_, rest)| rest.len() as u32);
        assert_eq!(found.distance, distance, "{text}");
        let identifier = distance.map(|_| {
            if text.ends_with("|n(") {
                "__name"
            } else {
                "price"
            }
        });
        assert_eq!(
            found.original(name, identifier).as_deref(),
            original,
            "{text}"
        );
    }
}

#[test]
fn a_place_holds_to_the_end_of_its_line_or_to_added_code() {
    let map = json!({ "sourceRoot": "../src", "sources": ["a b.ts"], "names": ["price"], "mappings": "EAIAA,I,IACA;;AACA" });
    let table = parse(&map).unwrap();
    let lines = [(1, 0), (1, 3), (1, 7), (1, 99), (2, 0), (3, 0)]
        .map(|at| place(&table, at).map(|it| it.1));
    assert_eq!(lines, [None, Some(5), None, Some(6), None, Some(7)]);
    assert_eq!(place(&table, (1, 2)), Some(("/app/src/a b.ts", 5)));
    assert_eq!(
        [(1, 2), (1, 3)].map(|at| table.name(at)),
        [Some("price"), None]
    );
}

#[test]
fn sections_are_moved_to_their_offsets() {
    let section = |line, source| json!({ "offset": { "line": line, "column": 0 }, "map": { "sources": [source], "mappings": "AAAA" } });
    let table =
        parse(&json!({ "sections": [section(0, "a.ts"), section(9, "webpack://app/b.ts")] }))
            .unwrap();
    assert_eq!(place(&table, (1, 5)), Some(("/app/dist/a.ts", 1)));
    assert_eq!(place(&table, (10, 5)), Some(("webpack://app/b.ts", 1)));
}

#[test]
fn maps_that_would_take_much_memory_are_refused() {
    let nest = |map| json!({ "sections": [{ "offset": { "line": 0, "column": 0 }, "map": map }] });
    for (map, why) in [
        (json!({ "mappings": ",".repeat(5 << 20) }), "entries"),
        (json!({ "sources": vec![""; 70_000] }), "sources"),
        (
            nest(json!({ "sourceRoot": "a".repeat(2000) })),
            "sourceRoot",
        ),
        (nest(nest(json!({}))), "sections"),
        (json!({ "sources": [], "mappings": "AAAA" }), "damaged"),
    ] {
        assert!(parse(&map).unwrap_err().contains(why), "{why}");
    }
}

#[test]
fn urls_lead_to_data_or_to_local_files() {
    for url in [
        "data:application/json;base64,e30=",
        "data:;charset=UTF-8;base64,e30",
        "data:,%7B%7D",
    ] {
        assert_eq!(inline(url), Some(Ok(b"{}".to_vec())));
    }
    for (url, path) in [
        ("../maps/a%20b.map", Some("/app/maps/a b.map")),
        ("../../../../a.map", Some("/a.map")),
        ("file:///srv/./a.map", Some("/srv/a.map")),
        ("https://example.invalid/a.map", None),
    ] {
        assert_eq!(path_of(url, "/app/dist".as_ref()), path.map(Into::into));
    }
}

#[test]
fn only_regular_files_of_a_modest_size_are_read() {
    let (root, folder) = (
        Root::of(std::process::id()).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let [pipe, huge] = ["pipe", "huge"].map(|name| folder.path().join(name));
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o644.into()).unwrap();
    std::fs::File::create(&huge)
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    assert_eq!(root.read(&pipe), Err("it is not a regular file".into()));
    assert_eq!(root.read(&huge), Err("it is larger than 64 MiB".into()));
    assert_eq!(root.read(&folder.path().join("none")), Ok(None));
}

#[test]
fn a_map_beside_a_script_counts_unless_it_is_an_older_builds() {
    let folder = tempfile::tempdir().unwrap();
    let [script, map] = ["a #1.js", "a #1.js.map"].map(|name| folder.path().join(name));
    let found = || beside(std::process::id(), script.to_str().unwrap());
    std::fs::write(&script, "").unwrap();
    assert_eq!(found(), None);
    let file = std::fs::File::create(&map).unwrap();
    assert_eq!(path_of(&found().unwrap(), folder.path()), Some(map));
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(found(), None);
}

#[test]
fn a_script_is_its_file_even_in_a_wrapper() {
    use super::on_disk::{OnDisk, compare};
    for (script, file, indent) in [
        ("a\nbc\n", "a\nbc\n", Some(0)),
        ("a\r\nb", "\u{feff}a\r\nb", Some(0)),
        ("a\nb\n\n//# sourceURL=a.ts", "a\nb", Some(0)),
        ("f({a\nbc\n\n})", "a\nbc\n", Some(3)),
        ("f({abc\n})", "abc", Some(3)),
        ("rebuilt\nbc\n", "a\nbc\n", None),
        ("a\nbcd\n", "a\nbc\n", None),
        ("a\n", "a\nbc\n", None),
    ] {
        let starts = Vec::from_iter(script.match_indices('\n').map(|(at, _)| at as u32 + 1));
        let expected = indent.map_or(OnDisk::Other, |indent| OnDisk::SameLines { indent });
        assert_eq!(
            compare(&starts, script.len() as u32, file.as_bytes()),
            expected,
            "{script:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_token_comes_back(tokens in vec((0..2u32, 1..9u32, 0..4u32, 0..2usize), 1..60)) {
        let (mut builder, mut at, mut expected) = (sourcemap::SourceMapBuilder::new(None), (0, 0), Vec::new());
        for (down, right, line, source) in tokens {
            at = (at.0 + down, at.1 + right);
            let file = ["/a.ts", "/b.ts"][source];
            builder.add(at.0, at.1, line, 0, Some(file), None, false);
            expected.push(((at.0 + 1, at.1), (file, line + 1)));
        }
        let mut bytes = Vec::new();
        builder.into_sourcemap().to_writer(&mut bytes).unwrap();
        let table = Table::parse(&bytes, "/".as_ref()).unwrap();
        for (at, original) in expected {
            prop_assert_eq!(place(&table, at), Some(original));
        }
    }

    #[test]
    fn an_identifier_that_is_found_is_the_functions_own(text in "(a|é|class|function|constructor|[ =.:(*{])*") {
        if let Some(distance) = Declaration::find("a", &text, "").distance {
            let units = Vec::from_iter(text.encode_utf16());
            prop_assert_eq!(units[units.len() - distance as usize], u16::from(b'a'));
        }
    }
}
