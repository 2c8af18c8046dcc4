//! Unwind tables for arm64. The compiler's own unwind information is the truth for what is inferred.
#![cfg(target_arch = "aarch64")]

use std::fs;
use std::ops::Range;

use bytemuck::Zeroable;
use object::{Object, ObjectSection};
use profiler_unwind::arch::{Cfa, Followed, Kept, Register, Return, Rule, Saved};
use profiler_unwind::runtime::dotnet::Epilogue;
use profiler_unwind::runtime::dotnet::arch::Record;
use profiler_user::tables::compile_bytes;
use proptest::prelude::*;

/// The C library that this test runs with, wherever QEMU finds it.
const LIBRARY: &str = "/lib/libc.so.6";

/// Where a rule finds the return address, from the CFA. Two true rules may count from different
/// registers, and only one of them may know that a stored register is unchanged as well.
fn agree(inferred: Rule, stated: Rule) -> bool {
    let (
        Cfa::Offset { base, offset },
        Cfa::Offset {
            base: other,
            offset: truth,
        },
    ) = (inferred.cfa(), stated.cfa())
    else {
        return false;
    };
    let has_same_place = match (inferred.returns(), stated.returns()) {
        (Return::Stored { below }, Return::Stored { below: truth }) => below == truth,
        _ => true,
    };
    (base != other || offset == truth) && has_same_place
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Its bytes, the same with no unwind information, and where its code lies in them.
fn library() -> (Vec<u8>, Vec<u8>, Range<usize>) {
    let bytes = fs::read(LIBRARY).or_else(|_| fs::read("/lib/aarch64-linux-gnu/libc.so.6"));
    let bytes = bytes.unwrap();
    let [frames, text] = [".eh_frame", ".text"].map(|name| {
        let file = object::File::parse(&*bytes).unwrap();
        let (start, size) = file.section_by_name(name).unwrap().file_range().unwrap();
        start as usize..(start + size) as usize
    });
    let mut stripped = bytes.clone();
    stripped[frames].fill(0);
    (bytes, stripped, text)
}

#[test]
fn damaged_code_still_gives_a_table() {
    let (_, mut bytes, text) = library();
    let mut random = fastrand::Rng::with_seed(1);
    let (first, second) = bytes[text].split_at_mut(256 << 10);
    random.fill(first);
    (0..100_000).for_each(|_| second[random.usize(..second.len())] ^= 1 << random.u8(..8));
    let coverage = compile_bytes(&bytes, &[]).unwrap().coverage();
    assert!(0.0 < coverage && coverage < 0.9, "{coverage}");
}

/// Random bytes are seldom instructions, so these are real ones in a random order.
#[test]
fn no_code_makes_a_runtimes_reader_panic() {
    let (bytes, _, text) = library();
    let (words, mut random) = (bytes[text].as_chunks::<4>().0, fastrand::Rng::with_seed(1));
    // What LuaJIT's flow starts from: `sub sp, sp, #208` and `sub sp, sp, #512`.
    let frames = [0xd103_43ff_u32, 0xd108_03ff].map(u32::to_le_bytes);
    for _ in 0..100 {
        let mut code = Vec::new();
        for frame in frames.iter().cycle().take(3) {
            code.extend(frame);
            code.extend(words[random.usize(..words.len() - 40)..][..40].as_flattened());
        }
        profiler_user::fuzz_luajit(&code);
        profiler_user::fuzz_beam(&code);
        profiler_user::fuzz_jsc(&code);
    }
}

#[test]
fn what_is_inferred_of_a_c_library_is_what_its_unwind_information_says() {
    let (bytes, stripped, text) = library();
    let [stated, inferred] = [&bytes, &stripped].map(|it| compile_bytes(it, &[]).unwrap());

    let (mut all, mut known, mut wrong) = (0, 0, Vec::new());
    for offset in text.step_by(4) {
        let [stated, inferred] = [&stated, &inferred].map(|it| it.find(offset as u64));
        if matches!(stated.cfa(), Cfa::Offset { .. }) {
            all += 1;
            if matches!(inferred.cfa(), Cfa::Offset { .. }) {
                known += 1;
                wrong.extend((!agree(inferred, stated)).then_some((offset, inferred, stated)));
            }
        }
    }
    println!(
        "of {all} instructions, {known} have a rule and {} a wrong one",
        wrong.len()
    );
    assert!(known * 100 >= all * 90, "{known} of {all}");
    let some = Vec::from_iter(wrong.iter().step_by(wrong.len() / 12 + 1));
    assert!(
        wrong.len() * 1000 <= known,
        "{} of {known}: {some:x?}",
        wrong.len()
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rule_keeps_its_parts(base in 0..32u8, words in 0..1u32 << 20, below in 0..1u32 << 19, mark: u8) {
        let cfa = Cfa::Offset { base: Register(base), offset: 8 * words };
        let stored = Return::Stored { below: 8 * below };
        for (returns, fp) in [(stored, Saved::InRecord), (stored, Saved::Lost), (Return::In(Register(base)), Saved::Unchanged)] {
            let rule = Rule::new(cfa, returns, fp).with_mark(mark);
            prop_assert_eq!((rule.cfa(), rule.returns(), rule.fp(), rule.mark()), (cfa, returns, fp, mark));
        }
        let odd = Cfa::Offset { base: Register(base), offset: 8 * words + 4 };
        prop_assert_eq!(Rule::new(odd, stored, Saved::Lost), Rule::UNSUPPORTED);
    }

    #[test]
    fn a_saved_register_is_where_it_was_put_or_lost(words in 4..12u32, link in 3..12u32, places in [1..12u32, 1..12u32]) {
        let cfa = Cfa::Offset { base: Register::SP, offset: 8 * words };
        let plain = Rule::new(cfa, Return::Stored { below: 8 * link }, Saved::InRecord);
        let stored = |register: Followed| Kept::Stored { below: 8 * places[register as usize] };
        let rule = Followed::ALL.into_iter().fold(plain, |rule, it| rule.with_kept(it, stored(it)));
        for (register, place) in Followed::ALL.into_iter().zip(places) {
            let is_usual = [1, 2, link - 1, link - 2, words, words - 1].contains(&place);
            prop_assert_eq!(rule.kept(register), if is_usual { stored(register) } else { Kept::Lost });
        }
        prop_assert_eq!((rule.cfa(), rule.returns(), rule.without_kept()), (cfa, plain.returns(), plain));
    }
}

/// The rule at each instruction of a .NET function, from its unwind record. No instruction is `br`.
fn dotnet_rules(words: &[u32], codes: &[u8]) -> Option<Vec<Rule>> {
    let bytes = [bytemuck::cast_slice(words), codes, &[0; 8]].concat();
    let (memory, size) = (&bytes.as_slice(), 4 * (words[0] & 0xff));
    let rule_at = |offset| {
        let mut record = Record::zeroed();
        record.read(0, memory)?;
        let body = (0..200)
            .find_map(|_| record.advance(offset, memory))
            .unwrap();
        let mut steps = (0..200).map(|_| record.epilogue(u64::MAX, offset, size, memory));
        match steps.find(|it| *it != Epilogue::Again).unwrap() {
            Epilogue::Inside(rule) => Some(rule),
            Epilogue::Outside => Some(body),
            _ => None,
        }
    };
    (0..size).step_by(4).map(rule_at).collect()
}

#[test]
fn a_dotnet_record_gives_the_rule_of_each_instruction() {
    let stored = |base, offset, below| {
        Rule::new(
            Cfa::Offset { base, offset },
            Return::Stored { below },
            Saved::InRecord,
        )
    };
    let (none, pushed) = (Rule::NO_FRAME, stored(Register::SP, 32, 24));
    let body = stored(Register::FP, 32, 24);
    // stp x29, x30, [sp, #-32]!; stp x19, x20, [sp, #16]; mov x29, sp; and their reverse, from the second code
    let codes = [0xe1, 0xc8, 0x02, 0x83, 0xe4, 0xe4, 0xe4, 0xe4];
    let whole = [none, pushed, pushed, body, pushed, pushed, none];
    let at_the_end = 7 | 1 << 21 | 1 << 22 | 2 << 27;
    assert_eq!(dotnet_rules(&[at_the_end], &codes).unwrap(), whole);
    let twice = [11 | 2 << 22 | 2 << 27, 4 | 1 << 22, 8 | 1 << 22];
    let expected = [&whole[..], &whole[3..]].concat();
    assert_eq!(dotnet_rules(&twice, &codes).unwrap(), expected);

    // sub sp, sp, #4096; stp x29, x30, [sp, #16]; add x29, sp, #16; in a fragment with no prologue
    let codes = [0xe5, 0xe2, 0x02, 0x42, 0xc1, 0x00, 0xe4, 0xe4];
    let rules = dotnet_rules(&[1 | 2 << 27], &codes).unwrap();
    assert_eq!(rules, [stored(Register::FP, 4080, 4072)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_dotnet_record_gives_rules_or_is_refused(
        counts in (0..2u32, 0..32u32, 1..9u32),
        rest in proptest::collection::vec(any::<u8>(), 160),
    ) {
        let header = 12 | counts.0 << 21 | counts.1 << 22 | counts.2 << 27;
        let rules = dotnet_rules(&[header], &rest).unwrap_or_default();
        prop_assert!(!rules.contains(&Rule::NO_ROW));
    }
}
