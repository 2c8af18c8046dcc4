//! The reader against a small table made by hand, whole and damaged. Real programs are in
//! `tests/symbols`.

use profiler_unwind::arch::Cfa;
use proptest::prelude::*;

use super::*;

const BASE: u64 = 0x40_0000;
const MODULE: usize = 0x100;
const TEXT: usize = 0x300;
const TABLE: usize = 0x1000;

/// A file of one segment and one function, whose frame has these sizes for these many bytes.
fn program(runs: &[(u8, u16)]) -> Vec<u8> {
    let mut file = vec![0; 0x1400];
    let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    let address = |offset: usize| BASE + offset as u64;
    let length: u32 = runs.iter().map(|run| u32::from(run.0)).sum();

    put(0, b"\x7fELF\x02\x01\x01");
    put(0x20, &[0x40]);
    put(0x38, &[1]);
    put(
        0x40,
        bytemuck::bytes_of(&[7 << 32 | 1, 0, BASE, BASE, 0x1400]),
    );
    let slices = [address(TABLE), address(TABLE + 72), 16, 16];
    put(MODULE, bytemuck::bytes_of(&slices));
    put(MODULE + 160, bytemuck::bytes_of(&[address(TEXT); 3]));

    let header: [u64; 9] = [0x0801_0000_ffff_fff1, 1, 1, 0, 72, 88, 92, 104, 0x200];
    put(TABLE, bytemuck::bytes_of(&header));
    put(TABLE + 72, b"main.spin");
    put(TABLE + 92, b"spin.go");
    // File 0 and line 7 throughout, then the frame sizes.
    let mut values = vec![0, 2, 0xff, 0x7f, 0, 16, 0xff, 0x7f, 0];
    let mut previous = -1;
    for &(bytes, size) in runs {
        let change = i32::from(size) - std::mem::replace(&mut previous, size.into());
        let zigzag = (change << 1) ^ (change >> 31);
        values.extend([zigzag as u8 | 0x80, (zigzag >> 7) as u8, bytes]);
    }
    put(TABLE + 104, &values);
    put(TABLE + 0x200, bytemuck::bytes_of(&[0, 16, length, 0]));
    put(
        TABLE + 0x210,
        bytemuck::bytes_of(&[0u32, 0, 0, 0, 9, 1, 5, 0, 0, 5]),
    );
    file
}

fn runs() -> impl Strategy<Value = Vec<(u8, u16)>> {
    prop::collection::vec((1..100u8, (0..900u16).prop_map(|words| words * 8)), 1..30).prop_map(
        |mut runs| {
            runs.dedup_by_key(|run| run.1);
            runs
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_byte_has_its_frame_size_and_name(runs in runs()) {
        let file = program(&runs);
        let table = GoTable::find(&file, &Elf::parse(&file).unwrap()).unwrap();
        let mut found = Vec::new();
        table.each_row(|range, rule| {
            let Cfa::Offset { offset, .. } = rule.cfa() else { return Err(rule) };
            found.extend(range.map(|address| (address, offset)));
            Ok(())
        }).unwrap();
        let sizes = runs.iter().flat_map(|&(bytes, size)| vec![i32::from(size) + 8; bytes.into()]);
        let expected: Vec<_> = (BASE + TEXT as u64..).zip(sizes).collect();
        prop_assert_eq!(&found, &expected);

        let last = expected.last().unwrap().0;
        let frame = table.frames(last).unwrap().remove(0);
        prop_assert_eq!(
            (&*frame.name, frame.file.as_deref(), frame.line, frame.start_line),
            ("main.spin", Some("spin.go"), Some(7), Some(5))
        );
        prop_assert_eq!(table.frames(last + 1), None);
    }

    #[test]
    fn damage_never_gives_rows_out_of_order(
        runs in runs(),
        damage in prop::collection::vec(
            (prop_oneof![0..0x78usize, MODULE..MODULE + 200, TABLE..TABLE + 0x80, TABLE + 0x200..TABLE + 0x240], any::<u8>()),
            1..4,
        ),
    ) {
        let mut file = program(&runs);
        for (at, byte) in damage {
            file[at] = byte;
        }
        if let Some(table) = Elf::parse(&file).and_then(|elf| GoTable::find(&file, &elf)) {
            let mut end = 0;
            let in_order = table.each_row(|range, _| {
                table.frames(range.start);
                let previous = std::mem::replace(&mut end, range.end);
                (previous <= range.start && !range.is_empty()).then_some(()).ok_or(range)
            });
            prop_assert_eq!(in_order, Ok(()));
        }
    }
}
