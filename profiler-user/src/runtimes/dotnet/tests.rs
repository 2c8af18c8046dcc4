use bytemuck::Zeroable;
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};
use profiler_unwind::runtime::dotnet::arch::{Record, epilogue};
use profiler_unwind::runtime::dotnet::nibbles::{Found, search};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{module_members, service, version};

fn rule(base: Register, offset: i32, rbp: Saved, rbx: Saved) -> Rule {
    Rule::new(Cfa::Offset { base, offset }, rbp, rbx)
}

fn record(bytes: &[u8]) -> Option<Record> {
    let mut record = Record::zeroed();
    record.read(0, &bytes).map(|()| record)
}

#[test]
fn a_frame_that_is_taken_over_counts_from_the_first_instruction() {
    // From .NET 10: rbp and 104 bytes at offset 0, 40 bytes more, and r15, r14, r13 and rbx saved.
    let bytes = b"\x19\x23\x0c\x00\x23\x34\x0e\x00\x1e\xd4\x0f\x00\x19\xe4\x10\x00\x11\xf4\x11\x00\
        \x09\x32\x05\x02\x00\xc2\x00\x50";
    let record = record(bytes).unwrap();
    let expected = |offset, rbx| rule(Register::SP, offset, Saved::Slot(2), rbx);
    assert_eq!(record.rule_at(0), expected(120, Saved::Unchanged));
    assert_eq!(record.rule_at(5), expected(128, Saved::Unchanged));
    assert_eq!(record.rule_at(0x23), expected(160, Saved::Slot(6)));
}

#[test]
fn a_frame_that_grows_goes_by_its_frame_pointer() {
    // push rbp; push rbx; sub rsp, 56; lea rbp, [rsp + 64]
    let record = record(b"\x01\x0b\x04\x45\x0b\x03\x06\x62\x02\x30\x01\x50").unwrap();
    let expected = |base, offset| rule(base, offset, Saved::Slot(2), Saved::Slot(3));
    assert_eq!(record.rule_at(6), expected(Register::SP, 80));
    assert_eq!(record.rule_at(11), expected(Register::FP, 16));
}

#[test]
fn only_a_jump_that_leaves_ends_a_frame() {
    let at = |code: &[u8]| {
        let mut words = [0u64; 2];
        bytemuck::bytes_of_mut(&mut words)[..code.len()].copy_from_slice(code);
        epilogue(words, 40, 100)
    };
    let left = Some(rule(Register::SP, 8, Saved::Unchanged, Saved::Unchanged));
    for code in [
        &b"\xc3"[..],
        b"\x48\xff\xe0",
        b"\x49\xff\x63\x20",
        b"\xff\x25",
        b"\xe9\x40",
    ] {
        assert_eq!(at(code), left, "{code:x?}");
    }
    // A switch, a branch, a call, and a move.
    for code in [
        &b"\xff\xe0"[..],
        b"\xe9\x10",
        b"\x48\xff\xd0",
        b"\x41\x8b\xc5",
    ] {
        assert_eq!(at(code), None, "{code:x?}");
    }
    let popping = rule(Register::SP, 56, Saved::Slot(2), Saved::Slot(7));
    assert_eq!(
        at(b"\x5b\x41\x5c\x41\x5d\x41\x5e\x41\x5f\x5d\xc3"),
        Some(popping)
    );
}

#[test]
fn a_service_is_named_after_its_assembly() {
    for (command, expected) in [
        (
            "/usr/bin/dotnet /app/Shop.Api.dll --key secret.dll",
            Some("Shop.Api"),
        ),
        (
            "dotnet exec --depsfile a.json --roll-forward Major csc.DLL",
            Some("csc"),
        ),
        ("dotnet build shop.dll", None),
        ("dotnet --info", None),
        ("/app/shop plugin.dll", None),
    ] {
        assert_eq!(
            service::name(command.split(' ')).as_deref(),
            expected,
            "{command}"
        );
    }
}

#[test]
fn a_binary_gives_its_version_and_its_offsets() {
    assert_eq!(version("8.0.1525.16413 @Commit: 50c4"), Some([8, 0, 15]));
    assert_eq!(version("10.0.25.52411"), Some([10, 0, 0]));
    assert_eq!(version("N/A"), None);
    let types = r#"{"Module":{"Base":224,"Handle":[8,"pointer"]}},"globals":{}}"#;
    assert_eq!(module_members(types), Some([("Base".into(), 224)].into()));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_offset_leads_to_its_methods_start(
        sizes in vec(prop_oneof![8..40u64, 8..2000u64], 1..30),
        has_pointers in any::<bool>(),
        picks in vec(any::<u64>(), 8),
    ) {
        let mut map = vec![0u32; sizes.iter().sum::<u64>() as usize / 64 + 9];
        let (mut methods, mut start) = (Vec::new(), 16);
        for size in sizes {
            let end = start + 4 * size;
            map[start as usize / 256] |= (start as u32 % 32 / 4 + 1) << (28 - start % 256 / 32 * 4);
            for word in (start / 256 + 1..end / 256).filter(|_| has_pointers) {
                map[word as usize] = (start & !15) as u32 + 9 + start as u32 % 16 / 4;
            }
            methods.push(start..end);
            start = end;
        }
        let memory: &[u8] = bytemuck::cast_slice(&map);
        let find = |mut offset| loop {
            match search(0, offset, &mut Default::default(), &memory)? {
                Found::Start(start) => return Some(start),
                Found::Before(earlier) => offset = earlier,
            }
        };
        prop_assert_eq!(find(15), None);
        for method in methods {
            let inside = picks.iter().map(|pick| method.start + pick % (method.end - method.start));
            for offset in inside.chain([method.start, method.end - 1]) {
                prop_assert_eq!(find(offset), Some(method.start));
            }
        }
    }

    #[test]
    fn any_record_gives_a_rule_or_is_refused(count in 0..40u8, codes in vec(any::<u8>(), 80)) {
        let record = record(&[&[1, 0, count, 5][..], &codes].concat());
        prop_assert_eq!(record.is_some(), count <= 32);
        prop_assert!(record.is_none_or(|it| it.rule_at(200) != Rule::NO_ROW));
    }
}
