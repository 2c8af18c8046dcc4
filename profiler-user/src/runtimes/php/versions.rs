//! The versions of PHP that are known, and how a binary tells its own.

use profiler_unwind::runtime::php::Offsets;

use crate::binary::source::Source;
use crate::runtimes::Candidate;

/// Every server API can send this header, so every build holds it.
const BANNER: &[u8] = b"X-Powered-By: PHP/";
const MAX_VERSION_BYTES: u64 = 64;
const MAX_SEARCH_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 1 << 20;

const V7_4: Offsets = Offsets {
    current_frame: 488,
    current_fiber: 0,
    fiber_stack: 0,
    fiber_caller: 0,
    opcodes: 64,
    opcode_count: 60,
    file: 136,
    generator_frame: 64,
    generator_delegate: 160,
    unused: [0; 3],
};
const V8_0: Offsets = Offsets {
    opcodes: 72,
    opcode_count: 68,
    file: 144,
    generator_frame: 56,
    generator_delegate: 152,
    ..V7_4
};
const V8_1: Offsets = Offsets {
    current_fiber: 1664,
    fiber_stack: 24,
    fiber_caller: 88,
    ..V8_0
};
const V8_2: Offsets = Offsets {
    current_fiber: 1672,
    fiber_stack: 32,
    fiber_caller: 104,
    opcodes: 88,
    opcode_count: 80,
    file: 152,
    ..V8_1
};
const V8_3: Offsets = Offsets {
    current_fiber: 1656,
    opcodes: 80,
    opcode_count: 76,
    file: 144,
    ..V8_2
};
const V8_4: Offsets = Offsets {
    current_fiber: 1744,
    opcodes: 104,
    opcode_count: 96,
    file: 168,
    ..V8_3
};
const V8_5: Offsets = Offsets {
    current_frame: 512,
    current_fiber: 1768,
    ..V8_4
};

/// Oldest first. Patch releases keep the layout, since extensions are compiled against it.
const ROWS: &[(&str, Offsets)] = &[
    ("7.4", V7_4),
    ("8.0", V8_0),
    ("8.1", V8_1),
    ("8.2", V8_2),
    ("8.3", V8_3),
    ("8.4", V8_4),
    ("8.5", V8_5),
];

/// Whether its JIT is the one that schedules a function's code by itself.
pub(super) fn reorders(version: &str) -> bool {
    ["8.4.", "8.5."]
        .iter()
        .any(|series| version.starts_with(series))
}

/// Thread safety moves none of these members, but only this series has been run with it.
pub(super) const TESTED_THREAD_SAFE: &str = "8.4.";

pub(super) fn offsets(version: &str) -> Result<Offsets, String> {
    let is_release_of =
        |series: &str| (version.strip_prefix(series)).is_some_and(|rest| rest.starts_with('.'));
    let row = ROWS.iter().find(|(series, _)| is_release_of(series));
    row.map(|&(_, offsets)| offsets).ok_or_else(|| {
        let (oldest, newest) = (ROWS[0].0, ROWS[ROWS.len() - 1].0);
        format!("it is PHP {version}, and this Pilotlight knows {oldest} to {newest}")
    })
}

/// Such as `8.2.37`. The search runs backwards, as the extensions' large tables come first.
pub(super) fn of(binary: &Candidate) -> Option<String> {
    let constants = binary.elf.section(".rodata")?;
    let mut chunk = vec![0; CHUNK_BYTES as usize + BANNER.len()];
    let chunks = constants.size.min(MAX_SEARCH_BYTES).div_ceil(CHUNK_BYTES);
    (0..chunks).rev().find_map(|index| {
        let start = constants.offset.checked_add(index * CHUNK_BYTES)?;
        let count = binary.file.read_some(start, &mut chunk);
        let found = memchr::memmem::find(&chunk[..count], BANNER)? + BANNER.len();
        let text = (binary.file).c_string(start + found as u64, MAX_VERSION_BYTES)?;
        let is_printable = text.iter().all(u8::is_ascii_graphic);
        String::from_utf8(text).ok().filter(|_| is_printable)
    })
}
