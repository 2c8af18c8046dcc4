//! What the targets that check a budget share.

#![allow(dead_code)]

use profiler_collector::fuzzing::{Counting, Subject};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub const GRPC: (&str, &str) = ("content-type", "application/grpc");
/// A request of the last release, with every kind of content.
pub const REQUEST: &[u8] = include_bytes!("../../../proto/tests/data/request.pb");
const MAX_BODY_BYTES: usize = 2 << 20;

/// An input is a byte of choices, a power of two, a length of two bytes, and a body. That much of
/// the body's end is repeated that often, since no budget is at risk from a few bytes.
pub fn expand(input: &[u8]) -> Option<(u8, Vec<u8>)> {
    let (&[choices, power, low, high], body) = input.split_first_chunk()?;
    let tail = usize::from(u16::from_le_bytes([low, high])).min(body.len());
    let tail = &body[body.len() - tail..];
    let times = ((1 << (power % 21)) - 1).min(MAX_BODY_BYTES / tail.len().max(1));
    Some((choices, [body, &tail.repeat(times)].concat()))
}

/// A gRPC message with its prefix.
pub fn framed(is_compressed: bool, message: &[u8]) -> Vec<u8> {
    let length = (message.len() as u32).to_be_bytes();
    [&[u8::from(is_compressed)][..], &length, message].concat()
}

/// Runs `write` on a new collector. If it says that something was stored, that must be readable.
pub fn stored(flushes: bool, write: impl FnOnce(&Subject) -> bool) {
    let folder = tempfile::tempdir().unwrap();
    let subject = Subject::open(folder.path(), flushes).unwrap();
    if write(&subject) {
        drop(subject);
        readable(&Subject::open(folder.path(), flushes).unwrap());
        assert_eq!(folder.path().join("damaged").read_dir().unwrap().count(), 0);
    }
}

pub fn readable(subject: &Subject) {
    let statuses = subject.ask_everything();
    assert!(
        statuses.iter().all(|it| [200, 422].contains(&it.1)),
        "{statuses:?}"
    );
}
