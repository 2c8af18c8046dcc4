extern crate std;

use core::cell::RefCell;
use std::boxed::Box;
use std::collections::BTreeSet;
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use proptest::prelude::*;

use super::entries::{self, kind};
use super::plan::{self, server};
use super::*;
use crate::thread_local::ThreadLocal;

/// Memory that ends where a page does.
struct Image(Vec<u8>);

const END: u64 = 4 * 4096;

impl Image {
    fn new() -> Self {
        Self(vec![0; END as usize])
    }

    fn put(&mut self, address: u64, bytes: &[u8]) -> u64 {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
        address
    }

    fn words(&mut self, address: u64, words: &[u64]) -> u64 {
        self.put(address, bytemuck::cast_slice(words))
    }
}

/// Like an off-CPU thread's memory, it fails each read the first time.
struct Reluctant<'a> {
    bytes: &'a [u8],
    fetched: RefCell<BTreeSet<u64>>,
}

impl Memory for Reluctant<'_> {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        !self.fetched.borrow_mut().insert(address) && self.bytes.read_bytes(address, out)
    }
}

/// The entries, which must not depend on how often steps are taken again.
fn read(image: &Image, plan: Plan) -> Vec<u8> {
    let mut reader = Box::new(Reader::zeroed());
    reader.plan = plan;
    reader.start(0);
    let direct = reader.finish(&&image.0[..]).to_vec();

    let memory = Reluctant {
        bytes: &image.0,
        fetched: RefCell::default(),
    };
    reader.start(0);
    while !reader.is_done() {
        let before = memory.fetched.borrow().len();
        if reader.step(&memory).is_none() && memory.fetched.borrow().len() == before {
            reader.give_up();
        }
    }
    assert_eq!(reader.entries.as_bytes(), direct);
    direct
}

fn texts(bytes: &[u8]) -> Vec<String> {
    let text =
        |(_, name, value): (u8, &[u8], &[u8])| String::from_utf8([name, value].concat()).unwrap();
    entries::decode(bytes).map(text).collect()
}

/// The request line ends this far before the memory does.
fn apache(line: &str, gap: u64, is_started: bool) -> Vec<u8> {
    let (mut image, mut plan) = (Image::new(), Plan::zeroed());
    let line = image.put(END - 1 - gap - line.len() as u64, line.as_bytes());
    let request = image.words(2048, &[0, 0, 0, 0, 0, 0, line]);
    let context = image.words(1024, &[0, request]);
    image.put(8 + 436, &[is_started.into()]);
    plan.sources = 1 << source::PHP;
    plan.php = plan::Php {
        globals: image.words(8, &[context, line]),
        started: 436,
        is_thread_safe: 0,
        server: server::APACHE,
    };
    read(&image, plan)
}

#[test]
fn a_url_with_a_password_and_a_finished_request_give_no_path() {
    let line = "GET http://ada:hunter2@host/ HTTP/1.1";
    assert_eq!(texts(&apache(line, 0, true)), ["GET"]);
    assert_eq!(apache("GET / HTTP/1.1", 0, false), []);
}

#[test]
fn a_thread_of_php_has_the_request_in_its_own_block() {
    let (mut image, mut plan) = (Image::new(), Plan::zeroed());
    let [method, path] = [(8192, b"GET"), (8200, b"/up")].map(|(at, text)| image.put(at, text));
    image.words(1024 + 64, &[1, method, 0, 0, 0, 0, path]);
    image.put(1024 + 64 + 436, &[1]);
    plan.sources = 1 << source::PHP;
    plan.variables[source::PHP as usize].place = ThreadLocal::fixed(8);
    plan.php = plan::Php {
        globals: image.words(16, &[64]),
        started: 436,
        is_thread_safe: 1,
        server: server::BUILT_IN,
    };
    assert_eq!(read(&image, plan), []);
    image.words(8, &[1024]);
    assert_eq!(texts(&read(&image, plan)), ["GET", "/up"]);
}

#[test]
fn a_map_of_labels_is_followed_through_its_overflow() {
    let (mut image, mut plan) = (Image::new(), Plan::zeroed());
    let letters = image.put(8192, b"a1b2c3x9");
    for (bucket, slot, hash, letter) in [(0, 0, 9, 0), (0, 1, 1, 6), (2, 7, 5, 2), (1, 3, 200, 4)] {
        let bucket = 1024 + 272 * bucket;
        image.put(bucket + slot, &[hash]);
        image.words(bucket + 8 + 16 * slot, &[letters + letter, 1]);
        image.words(bucket + 136 + 16 * slot, &[letters + letter + 1, 1]);
    }
    image.words(1024 + 264, &[1024 + 2 * 272]);
    let map = image.words(512, &[3, 1 << 8, 1024]);
    let labels = image.words(256, &[map]);
    // The thread-local, and one struct that is the system's `g`, its `m` and the goroutine.
    image.words(8, &[16, 16, 0, 0, 0, labels]);
    plan.sources = 1 << source::GO;
    plan.variables[source::GO as usize].place = ThreadLocal::fixed(8);
    (plan.go.labels, plan.go.has_map) = (32, 1);
    assert_eq!(texts(&read(&image, plan)), ["a1", "b2", "c3"]);

    let mut parked = Box::new(Reader::zeroed());
    parked.plan.go = plan.go;
    parked.start_at_goroutine(16);
    assert_eq!(parked.finish(&&image.0[..]), read(&image, plan));
}

#[test]
fn labels_that_go_round_in_a_circle_fill_the_entries_and_no_more() {
    let (mut image, mut plan) = (Image::new(), Plan::zeroed());
    image.words(8, &[16]);
    image.put(16 + 246, &[63, 183]);
    image.words(16 + 248, &[16]);
    plan.sources = 1 << source::PUBLISHED;
    plan.variables[source::PUBLISHED as usize].place = ThreadLocal::fixed(8);
    let found = read(&image, plan);
    assert!(entries::decode(&found).map(|it| it.0).eq([kind::LABEL; 5]));
    image.put(16 + 246, &[63, 184]);
    let found = read(&image, plan);
    assert!(
        entries::decode(&found)
            .map(|it| it.0)
            .eq([kind::LONG_LABEL; 16])
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_after_the_path_is_sent(
        path in "/[a-z/%=@:\u{7f}\u{ff}]{0,280}",
        rest in "([?#; \n][!-~]{0,40})?",
        gap in prop_oneof![Just(0), 0..5000u64],
    ) {
        let kept = &path.as_bytes()[..path.len().min(entries::MAX_VALUE_BYTES)];
        let expected = [&[kind::METHOD, 0, 3], &b"PUT"[..], &[kind::PATH, 0, kept.len() as u8], kept];
        prop_assert_eq!(apache(&format!("PUT {path}{rest}"), gap, true), expected.concat());
    }

    #[test]
    fn any_memory_gives_whole_entries(words in prop::collection::vec(0..40u64, 512), has_map: bool) {
        let memory = Vec::from_iter(words.iter().map(|word| if *word == 1 { 1 } else { 8 * word }));
        let mut reader = Box::new(Reader::zeroed());
        (reader.plan.sources, reader.plan.go.has_map) = (31, has_map.into());
        reader.calls.push(8, 16, 1);
        reader.start(8);
        let found = reader.finish(&bytemuck::cast_slice::<_, u8>(&memory));
        let sizes = entries::decode(found).map(|(_, name, value)| 3 + name.len() + value.len());
        prop_assert_eq!(sizes.sum::<usize>(), found.len());
    }
}
