//! Small functions, each with code as the JIT would make it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const OPCODES: usize = 64;
const LITERALS: usize = 1024;
const CODE: usize = 8192;

const MUL: u8 = 3;
const MOD: u8 = 5;
const CALL: u8 = 60;
/// Variables, by their offsets.
const A: u8 = 0x50;
const B: u8 = 0x60;

const LOAD_A: &[u8] = &[0x49, 0x8b, 0x46, A];
const STORE_A: &[u8] = &[0x49, 0x89, 0x46, A];
const STORE_B: &[u8] = &[0x49, 0x89, 0x46, B];
const TIMES_31: &[u8] = &[0x48, 0x6b, 0xc0, 31];
const TIMES_7: &[u8] = &[0x48, 0x6b, 0xc0, 7];
const DIVIDE: &[u8] = &[0x48, 0xf7, 0xf9];
/// `mov rax, rdx`
const COPY: &[u8] = &[0x48, 0x89, 0xd0];
const CALL_RAX: &[u8] = &[0xff, 0xd0];
const LOAD_CALLER: &[u8] = &[0x49, 0x8b, 0x46, 0x30];
/// `mov [rcx], rax`
const STORE: &[u8] = &[0x48, 0x89, 0x01];
/// `mov r14, r15`
const ENTER: &[u8] = &[0x4d, 0x89, 0xfe];

/// The line of each instruction, or 0. An opline is `result = A opcode literal`, on a line of its
/// own from 1. A call is sampled in its callee.
fn lines(oplines: &[(u8, u8, u64)], code: &[&[u8]], stored: Option<usize>) -> Vec<u32> {
    let mut memory = vec![0; 2 * CODE];
    let mut put = |at: usize, bytes: &[u8]| memory[at..][..bytes.len()].copy_from_slice(bytes);
    for (index, &(result, opcode, literal)) in oplines.iter().enumerate() {
        let (at, place) = (OPCODES + 32 * index, LITERALS + 16 * index);
        let members = [A.into(), place - at, result.into(), 0, index + 1].map(|it| it as u32);
        put(at + 8, bytemuck::cast_slice(&members));
        let operand_types = if opcode == CALL { [0; 3] } else { [8, 1, 8] };
        put(at + 28, &[opcode]);
        put(at + 29, &operand_types);
        put(place, bytemuck::cast_slice(&[literal, 4]));
    }
    put(CODE, &code.concat());
    let line_of = |index: usize| {
        let address = CODE + code[..index].concat().len() + usize::from(code[index] == CALL_RAX);
        let frame = Compiled {
            opcodes: OPCODES as u64,
            count: oplines.len(),
            stored,
            address: address as u64,
        };
        line(&frame, false, &memory.as_slice()).unwrap_or(0)
    };
    (0..code.len()).map(line_of).collect()
}

#[test]
fn an_instruction_without_a_clue_goes_with_the_one_before() {
    let oplines = [(A, MUL, 31), (B, MOD, 9), (A, MUL, 7)];
    let code = [TIMES_31, STORE_A, DIVIDE, COPY, STORE_B, TIMES_7, STORE_A];
    assert_eq!(lines(&oplines, &code, None), [1, 1, 2, 2, 2, 3, 3]);
}

#[test]
fn equal_statements_are_not_told_apart() {
    let oplines = [(A, MUL, 31); 2];
    assert_eq!(lines(&oplines, &[TIMES_31; 2], None), [0, 0]);
    assert_eq!(lines(&oplines, &[TIMES_31, STORE_A], None), [0, 0]);
}

#[test]
fn a_stored_opline_counts_only_in_a_call_and_where_it_fits() {
    let oplines = [(A, MUL, 31), (B, MOD, 9), (0, CALL, 0), (A, MUL, 7)];
    let code = [TIMES_31, DIVIDE, COPY, CALL_RAX, TIMES_7];
    assert_eq!(lines(&oplines, &code, Some(2)), [1, 2, 2, 3, 4]);
    assert_eq!(lines(&oplines, &code, Some(0)), [1, 2, 2, 2, 4]);
}

#[test]
fn the_code_of_another_frame_gives_no_clues() {
    let oplines = [(A, MUL, 31), (0, CALL, 0), (B, MUL, 7)];
    let returning = lines(&oplines, &[LOAD_CALLER, STORE, LOAD_A, STORE_B], Some(1));
    assert_eq!(returning[2..], [2, 2]);
    let entering = lines(&oplines, &[TIMES_31, STORE_A, ENTER, COPY], Some(0));
    assert_eq!(entering, [1, 1, 0, 0]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_code_gives_one_of_the_functions_lines_or_none(
        oplines in prop::collection::vec(
            (prop::sample::select(&[A, B][..]), any::<u8>(), 0..32u64),
            1..12,
        ),
        code in prop::collection::vec(
            prop_oneof![
                prop::sample::select(&[LOAD_A, STORE_B, TIMES_7, DIVIDE, CALL_RAX, LOAD_CALLER][..])
                    .prop_map(<[u8]>::to_vec),
                (0x70..0x80u8, any::<u8>()).prop_map(|(jump, distance)| vec![jump, distance]),
                prop::collection::vec(any::<u8>(), 1..6),
            ],
            1..12,
        ),
        stored in prop::option::of(0..16usize),
    ) {
        let code = Vec::from_iter(code.iter().map(Vec::as_slice));
        let found = lines(&oplines, &code, stored);
        prop_assert!(found.iter().all(|&line| line as usize <= oplines.len()));
    }

    #[test]
    fn any_bytes_are_read_without_a_panic(bytes in prop::collection::vec(any::<u8>(), 0..600)) {
        fuzz(&bytes);
    }
}
