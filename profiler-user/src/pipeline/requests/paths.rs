//! Folds the path of a URL into an endpoint, of which a service has few.
//!
//! ```text
//! /orders/1234/items.json       /orders/{id}/items.json     it looks like an id
//! /wiki/Special:Search          /wiki/Special:Search
//! /wiki/Talk:Rarely_read        /wiki/Talk:{other}          too many others stand there
//! ```

use std::borrow::Cow;

use percent_encoding::percent_decode;
use profiler_unwind::request::entries::MAX_VALUE_BYTES;

use super::vocabulary::{OTHER, Place, Room, Vocabulary};

const ID: &str = "{id}";
const MAX_SEGMENTS: usize = 8;
const MAX_SEGMENT_BYTES: usize = 96;
/// For the segments after one prefix, and for those of all paths.
const SIBLINGS: Room = Room {
    free: 32,
    most: 128,
};
pub(super) const ROOM: Room = Room {
    free: 250,
    most: 500,
};
/// What stands for other words needs no room among them.
const ANY: Room = Room {
    free: usize::MAX,
    most: usize::MAX,
};

pub(super) fn fold(path: &[u8], words: &mut Vocabulary) -> String {
    let is_cut = path.len() >= MAX_VALUE_BYTES;
    let (mut endpoint, mut place) = (String::from("/"), Place::default());
    let segments = path.split_inclusive(|&byte| byte == b'/');
    for (index, segment) in segments.filter(|it| *it != b"/").enumerate() {
        let (text, slash) = segment
            .strip_suffix(b"/")
            .map_or((segment, ""), |it| (it, "/"));
        if index == MAX_SEGMENTS || (is_cut && slash.is_empty()) {
            return endpoint + OTHER;
        }
        let text = without_id(text);
        let mut rest = &*text;
        // A wiki's namespace is a place of its own, so that its special pages keep their names.
        let space = text
            .split_inclusive(':')
            .next()
            .filter(|it| it.len() < text.len());
        if let Some(space) = space
            && let Some(next) = words.admit(place, space, SIBLINGS)
        {
            (place, rest) = (next, &text[space.len()..]);
            endpoint += space;
        }
        let (own, other) = (format!("{rest}{slash}"), format!("{OTHER}{slash}"));
        let room = if rest == ID { ANY } else { SIBLINGS };
        if let Some(next) = words.admit(place, &own, room) {
            (place, endpoint) = (next, endpoint + &own);
        } else if let Some(next) = words.admit(place, &other, ANY) {
            (place, endpoint) = (next, endpoint + &other);
        } else {
            return endpoint + OTHER;
        }
    }
    endpoint
}

/// A segment as text. If it is an id, only a wiki's namespace and a file's extension are left.
fn without_id(segment: &[u8]) -> Cow<'_, str> {
    let Ok(text) = percent_decode(segment).decode_utf8() else {
        return ID.into();
    };
    // An address, or a URL or a query inside the path.
    if text.contains(['@', '?', '=', '/']) || text.contains(char::is_control) {
        return ID.into();
    }
    let is_space = |it: &&str| it.len() <= 32 && !it.contains(char::is_numeric);
    let space = text.find(':').map(|at| &text[..=at]).filter(is_space);
    let (space, name) = text.split_at(space.map_or(0, str::len));
    let is_extension =
        |it: &&str| it.len() <= 6 && it[1..].starts_with(|c: char| c.is_ascii_lowercase());
    let extension = name.rfind('.').map(|at| &name[at..]).filter(is_extension);
    let (stem, extension) = name.split_at(name.len() - extension.map_or(0, str::len));
    match is_id(stem) {
        true => format!("{space}{ID}{extension}").into(),
        false => text,
    }
}

fn is_id(text: &str) -> bool {
    let has_digit = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit());
    let is_random = |run: &str| match run.len() {
        5.. if run.bytes().all(|byte| byte.is_ascii_digit()) => true,
        8.. if run.bytes().all(|byte| byte.is_ascii_hexdigit()) => has_digit(run),
        length => length >= 20 && has_digit(run),
    };
    // In words, a digit seldom stands beside a letter, or a capital after a small letter.
    let is_odd = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()))
    };
    let is_jumbled = || 4 * text.as_bytes().windows(2).filter(is_odd).count() >= text.len();
    text.len() > MAX_SEGMENT_BYTES
        || (has_digit(text) && !text.contains(char::is_alphabetic))
        || (has_digit(text) && text.len() >= 12 && is_jumbled())
        || (text.split(|c: char| !c.is_ascii_alphanumeric())).any(is_random)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ids_are_folded_and_names_are_kept() {
        for (path, expected) in [
            ("/", "/"),
            ("//a///b/", "/a/b/"),
            (
                "/api/v2/orders/1234/items.json",
                "/api/v2/orders/{id}/items.json",
            ),
            ("/img/77.png", "/img/{id}.png"),
            ("/u/0b7e4d0a-61c5-4a3e-9c7d-2f8a1e6b5c43", "/u/{id}"),
            ("/reset/MQ/c0x2a1-8f9a7c6d5e4b3a2f/", "/reset/MQ/{id}/"),
            ("/share/aB3x-Kq9_Zt7Lm2P", "/share/{id}"),
            ("/people/ada%40example.org", "/people/{id}"),
            ("/go/https%3A%2F%2Fexample.org%3Fkey%3D1", "/go/{id}"),
            ("/invoice-2024-00017.pdf", "/{id}.pdf"),
            ("/%ff/%1b[2J", "/{id}/{id}"),
            ("/2024/05/hello-world/", "/{id}/{id}/hello-world/"),
            ("/wp-json/wp/v2/posts/12", "/wp-json/wp/v2/posts/{id}"),
            ("/wp-admin/admin-ajax.php", ""),
            ("/oauth2/getUserByIdAndName", ""),
            ("/index.php/Special:RecentChangesLinked", ""),
            ("/wiki/2018_FIFA_World_Cup", ""),
            ("/wiki/Talk%3AZ%C3%BCrich", "/wiki/Talk:Zürich"),
            ("/wiki/User:192.0.2.1", "/wiki/User:{id}"),
            ("/a/b/c/d/e/f/g/h/i/j", "/a/b/c/d/e/f/g/h/{other}"),
        ] {
            let expected = if expected.is_empty() { path } else { expected };
            assert_eq!(fold(path.as_bytes(), &mut Vocabulary::new(ROOM)), expected);
        }
    }

    fn title(number: u32) -> String {
        let letters = number.to_string().into_bytes().into_iter();
        letters.map(|digit| char::from(digit + 0x37)).collect()
    }

    #[test]
    fn a_busy_page_and_a_special_page_stand_out_among_a_wikis_titles() {
        let mut words = Vocabulary::new(ROOM);
        let mut endpoints = BTreeSet::new();
        for number in 0..20_000 {
            let path = match number {
                1000.. if number % 50 == 0 => "/wiki/Busy".into(),
                1000.. if number % 50 == 1 => "/wiki/Special:Search".into(),
                _ => format!("/wiki/{}", title(number)),
            };
            endpoints.insert(fold(path.as_bytes(), &mut words));
        }
        assert_eq!(endpoints.len(), SIBLINGS.free + 3);
        for name in ["/wiki/Busy", "/wiki/Special:Search", "/wiki/{other}"] {
            assert!(endpoints.contains(name), "{endpoints:?}");
        }
        assert_eq!(
            fold(b"/wiki/New/history", &mut words),
            "/wiki/{other}/history"
        );
        words.renew();
        fold(b"/wiki/Busy", &mut words);
        words.renew();
        assert_eq!(fold(b"/wiki/New", &mut words), "/wiki/New");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8, ..crate::seeded() })]

        #[test]
        fn any_paths_give_few_endpoints(paths in prop::collection::vec("(/[a-d1:%.\u{e9}]{0,3}){1,10}", 1500)) {
            let mut words = Vocabulary::new(ROOM);
            let thrice = paths.iter().flat_map(|path| [path; 3]);
            let endpoints = BTreeSet::from_iter(thrice.map(|path| fold(path.as_bytes(), &mut words)));
            prop_assert!(endpoints.len() <= 2 * (ROOM.most + 1), "{}", endpoints.len());
        }
    }
}
