//! The step and the reader together, over an interpreter's memory that is built here.

use std::collections::HashMap;

use bytemuck::Zeroable;
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};
use profiler_unwind::frame::{self, BinaryId, CodeWord, FileOffset, Frame};
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::runtime::python::Python;
use profiler_unwind::runtime::python::layout::Layout;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{Code, MAX_STEPS, Process, Walk};
use proptest::prelude::*;

use super::instance::decode;
use super::lines::Format;
use super::versions::{V3_12, Version};

/// The memory is a row of slots, with one struct in each. The first three are the C stack.
const SLOT: u64 = 256;
const SLOTS: u64 = 24;
const THREAD: u64 = 77;
const NAMES: [&str; 2] = ["inner", "outer"];

struct Heap {
    words: Vec<u64>,
    info: &'static RuntimeInfo,
    pushed: Vec<u64>,
    described: HashMap<u64, Vec<u8>>,
}

impl Heap {
    /// `outer` at line 21 has called `inner`, which is at line 11.
    fn new() -> Self {
        let [
            c_frame,
            entry,
            root,
            runtime,
            interpreter,
            state,
            code_type,
            text_type,
            bytes_type,
            file,
            table,
        ] = std::array::from_fn(|index| (index as u64 + 1) * SLOT);
        // The walk's cursor is all zeros, which makes the binary's base -1.
        let layout = Layout {
            interpreters: runtime + 1,
            code_type: code_type + 1,
            text_type: text_type + 1,
            bytes_type: bytes_type + 1,
            ..V3_12
        };
        let mut words = vec![0; (SLOTS * SLOT / 8) as usize];
        let mut put = |object: u64, members: &[(u64, u64)]| {
            for (offset, value) in members {
                words[((object + offset) / 8) as usize] = *value;
            }
        };
        let text = |text: &str| {
            let data = text
                .bytes()
                .rev()
                .fold(0, |word, byte| word << 8 | u64::from(byte));
            [
                (8, text_type),
                (16, text.len() as u64),
                (32, 0x64),
                (40, data),
            ]
        };
        for kind in [code_type, text_type, bytes_type] {
            put(kind, &[(24, kind)]);
        }
        put(runtime, &[(0, interpreter)]);
        put(interpreter, &[(72, state)]);
        put(state, &[(16, interpreter), (56, c_frame), (136, THREAD)]);
        put(c_frame, &[(0, 12 * SLOT), (8, root)]);
        put(entry, &[(64, 3 << 48)]);
        put(file, &text("shop.py"));
        // Eight instructions, one line below the first.
        put(table, &[(8, bytes_type), (16, 3), (32, 0xdf)]);
        for (index, function) in (0..).zip(NAMES) {
            let [frame, code, name] = [12, 14, 16].map(|slot| (slot + index) * SLOT);
            let caller = if index == 0 { frame + SLOT } else { entry };
            put(frame, &[(0, code), (8, caller), (56, code + 196)]);
            put(
                code,
                &[(8, code_type), (16, 8), (64, (10 + 10 * index) << 32)],
            );
            put(code, &[(112, file), (128, name), (136, table)]);
            put(name, &text(function));
        }
        Self {
            words,
            info: Box::leak(Box::new(RuntimeInfo::new::<Python>(&layout))),
            pushed: Vec::new(),
            described: HashMap::new(),
        }
    }

    /// The function and line of each frame that gets a name, innermost first.
    fn walk(mut self) -> Vec<(String, u32)> {
        let mut walk = Walk::zeroed();
        walk.thread.pointer = THREAD;
        walk.restart();
        let _ = (0..MAX_STEPS).try_for_each(|_| walk.step(&mut self));
        let described = |key| self.described.get(&key).map(Vec::as_slice);
        let frames = frame::decode(&self.pushed).filter_map(|frame| match frame {
            Frame::Script(words) => decode(Format::Locations, words, described),
            _ => None,
        });
        frames
            .map(|frame| (frame.function.to_string(), frame.line))
            .collect()
    }
}

impl Memory for Heap {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        let rest = bytemuck::cast_slice(&self.words).get(address as usize..);
        let bytes = rest.and_then(|rest: &[u8]| rest.get(..out.len()));
        address >= SLOT && bytes.map(|bytes| out.copy_from_slice(bytes)).is_some()
    }
}

impl Process for Heap {
    fn code_at(&mut self, _: u64) -> Result<Code, Stop> {
        let cfa = Cfa::Offset {
            base: Register::RSP,
            offset: 3 * SLOT as i32,
        };
        Ok(Code {
            word: CodeWord::native(BinaryId(1), FileOffset(0)),
            rule: Some(Rule::new(cfa, Saved::Unchanged, Saved::Unchanged).with_mark(1)),
        })
    }

    fn push(&mut self, word: u64) -> Result<(), Stop> {
        self.pushed.push(word);
        Ok(())
    }

    fn runtime(&self, _: BinaryId) -> Option<&'static RuntimeInfo> {
        Some(self.info)
    }

    fn describe(&mut self, key: u64, address: u64, length: u64) {
        let mut bytes = vec![0; length.min(1 << 16) as usize];
        if self.read_bytes(address, &mut bytes) {
            self.described.insert(key, bytes);
        }
    }
}

#[test]
fn sound_memory_gives_names_and_lines() {
    assert_eq!(
        Heap::new().walk(),
        [("inner".into(), 11), ("outer".into(), 21)]
    );
}

#[test]
fn versions_read_as_they_are_written() {
    for text in ["3.9.23", "3.10.0rc2", "3.15.0a1", "2.7.18"] {
        assert_eq!(Version::parse(text).unwrap().to_string(), text);
    }
    assert_eq!(
        Version::parse("3.11.2+"),
        Some(Version::from_number(0x030b_02f0))
    );
    assert_eq!(Version::parse("%.80s (%.80s) %.80s"), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Any pointer may lead anywhere, in a circle too.
    #[test]
    fn stray_pointers_invent_no_name(
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![(0..SLOTS).prop_map(|slot| slot * SLOT), any::<u64>()]), 1..4),
    ) {
        let mut heap = Heap::new();
        let is_pointer = |&index: &usize| (SLOT..SLOTS * SLOT).contains(&heap.words[index]);
        let pointers: Vec<_> = (0..heap.words.len()).filter(is_pointer).collect();
        for (place, value) in changes {
            heap.words[*place.get(&pointers)] = value;
        }
        for (name, _) in heap.walk() {
            prop_assert!(NAMES.contains(&name.as_str()) || name == "shop.py", "{name}");
        }
    }
}
