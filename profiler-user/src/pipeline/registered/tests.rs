//! The registries over memory that is built here.

use profiler_unwind::arch::{Cfa, Register, Rule};
use proptest::prelude::*;

use super::*;

const OBJECT: usize = 0x40;
const FRAMES: usize = 0x100;
const CODE: usize = 0x200;
const NODE: usize = 0x300;

/// A function of 32 bytes that takes 24 more of the stack after its first 4, registered with libgcc.
fn process(in_tree: bool) -> Vec<u8> {
    let mut bytes = vec![0; 0x400];
    let mut put = |at: usize, data: &[u8]| bytes[at..at + data.len()].copy_from_slice(data);
    let word = |value: usize| (value as u64).to_le_bytes();
    put(24, &word(if in_tree { NODE } else { OBJECT }));
    put(NODE + 8, &[1, 0, 0, 0, 1]);
    put(NODE + 32, &word(OBJECT));
    put(OBJECT + 24, &word(FRAMES));
    put(
        FRAMES,
        &[
            16, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1,
        ],
    );
    put(FRAMES + 20, &[24, 0, 0, 0, 24]);
    put(FRAMES + 28, &word(CODE));
    put(FRAMES + 36, &word(32));
    put(FRAMES + 44, &[0x44, 0x0e, 32]);
    bytes
}

fn above_sp(offset: i32) -> Rule {
    Rule::plain(Cfa::Offset {
        base: Register::RSP,
        offset,
    })
}

#[test]
fn a_registered_frame_gives_its_rules_from_a_list_and_from_a_tree() {
    for in_tree in [false, true] {
        let bytes = process(in_tree);
        let (memory, code) = (&bytes[..], CODE as u64);
        let object = find(&memory, &[], &[24..32, 32..40], vec![code + 9]).remove(0);
        let rows = tables::compile_in_memory(&memory, object.code, object.eh_frame, object.entries);
        assert_eq!(
            rows.unwrap(),
            [
                (code..code + 4, above_sp(8)),
                (code + 4..code + 32, above_sp(32))
            ]
        );
    }
}

#[test]
fn a_neighbour_keeps_its_rules_only_while_its_code_stays() {
    let only = |at: usize| {
        std::array::from_fn(|byte| {
            if byte == at {
                above_sp(8)
            } else {
                Rule::NO_ROW
            }
        })
    };
    let mut code = [[1; 2]; 16];
    let mut granule = pack::merge(None, code, &only(0));
    granule = pack::merge(Some(granule), code, &only(16));
    code[0][1] = 2;
    granule = pack::merge(Some(granule), code, &only(32));
    let rules = [0, 16, 32].map(|at| granule.rules[usize::from(granule.places[at])]);
    assert_eq!(rules, [Rule::NO_ROW, above_sp(8), above_sp(8)]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damaged_registries_give_no_more_granules_than_there_is_memory(
        in_tree: bool,
        changes in prop::collection::vec((0..0x340usize, any::<u8>()), 0..12),
    ) {
        let mut bytes = process(in_tree);
        for (at, byte) in changes {
            bytes[at] = byte;
        }
        prop_assert!(fuzz(&bytes) <= bytes.len() / Granule::BYTES);
    }
}
