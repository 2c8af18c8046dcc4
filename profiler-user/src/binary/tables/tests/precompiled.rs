//! The tables of .NET's precompiled libraries.

use std::fs;

use iced_x86::{Decoder, Mnemonic, OpKind, Register};
use pilotlight_tests::dotnet::{libraries, versions};
use profiler_unwind::arch::{self, Cfa};

use crate::binary::dotnet::precompiled_images;
use crate::binary::tables::compile_bytes;

/// The records and the instructions are two accounts of one frame.
#[test]
fn each_push_pop_and_change_of_the_stack_pointer_moves_the_rule_by_as_much() {
    for version in versions() {
        let bytes = fs::read(libraries(version).join("System.Private.CoreLib.dll")).unwrap();
        let image = precompiled_images(&bytes).remove(0);
        let (table, mut checked) = (compile_bytes(&bytes, &[]).unwrap(), 0);
        let height = |offset| match table.find(offset).cfa() {
            Cfa::Offset { base, offset } => (base == arch::Register::SP).then_some(offset),
            other => panic!("{other:?} at {offset:#x} in .NET {version}"),
        };
        for function in image.functions(&bytes).unwrap() {
            let start = image.offset(function.start).unwrap();
            let end = start + u64::from(function.end - function.start);
            for op in Decoder::with_ip(64, &bytes[start as usize..end as usize], start, 0) {
                let is_constant =
                    op.op0_register() == Register::RSP && op.op1_kind() != OpKind::Register;
                let change = match op.mnemonic() {
                    Mnemonic::Push => 8,
                    Mnemonic::Pop => -8,
                    Mnemonic::Sub if is_constant => op.immediate(1) as i32,
                    Mnemonic::Add if is_constant => -(op.immediate(1) as i32),
                    _ => continue,
                };
                if let (Some(before), Some(after)) = (height(op.ip()), height(op.next_ip())) {
                    assert_eq!(after - before, change, "{:#x} in .NET {version}", op.ip());
                    checked += 1;
                }
            }
        }
        assert!(checked > 100_000, "{checked}");
    }
}

#[test]
fn a_damaged_image_is_compiled_without_a_panic() {
    let file = fs::read(libraries("8").join("System.Web.HttpUtility.dll")).unwrap();
    let rows = |bytes: &[u8]| compile_bytes(bytes, &[]).map_or(0, |table| table.rows);
    let (whole, mut changed, mut random) = (rows(&file), 0, fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let mut damaged = file.clone();
        for _ in 0..random.usize(1..40) {
            let reach = [1024, file.len()][random.usize(..2)];
            damaged[random.usize(..reach)] = random.u8(..);
        }
        changed += usize::from(rows(&damaged) != whole);
    }
    assert!(whole > 100 && changed > 0, "{whole}, {changed}");
}
