use proptest::prelude::*;

use super::origins::Origin;
use super::*;

#[test]
fn an_unknown_series_says_which_is_known() {
    let release = versions::of_bun("Bun v1.2.21+7c45ed97d (Linux x64)").unwrap();
    let refusal = versions::row(Product::Bun, release).err().unwrap();
    assert_eq!(refusal, "it is Bun 1.2.21, and only 1.5 is known");
    assert!(versions::row(Product::WebKit, [2, 50, 1]).is_ok());
}

#[test]
fn a_chunk_of_exits_counts_only_if_it_ends_with_its_bytes() {
    let bytes = b"\x19\x00\x11\x00\xc3\x02\x00\x19\x01\x30\x0b\x01\x05\x02\x07\x0c\x07\x0d";
    let expected = [(0x143, Origin::own(0)), (0x148, Origin::own(12))];
    assert_eq!(exits::chunk(bytes, true).unwrap(), expected);
    assert_eq!(exits::chunk(&bytes[..bytes.len() - 1], true), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn entries_add_up_whichever_way_they_are_written(
        steps in prop::collection::vec((0..500u32, -500..500i32, 0..4u8), 0..40),
    ) {
        let (mut words, mut expected, mut sums) = (Vec::new(), Vec::new(), (0, 0u32));
        for (bytecodes, lines, form) in steps {
            let (wide, lines) = (0b11110 << 27, lines as u32);
            sums = (sums.0 + bytecodes, sums.1.wrapping_add(lines));
            words.extend(match form {
                0 => vec![wide | bytecodes, wide | 4 << 23 | lines & 0x7f_ffff],
                1 => vec![wide | 1 << 26 | bytecodes << 13 | 4 << 10 | lines & 0x3ff],
                2 => vec![wide | 0b1111 << 23 | 2 << 18 | 4 << 15, lines, bytecodes],
                _ => vec![0b11111 << 27 | sums.0, wide | 4 << 23 | sums.1 & 0x7f_ffff],
            });
            words.push(4 << 5);
            expected.push(sums);
        }
        prop_assert_eq!(expressions::decode(&words, words.len(), Expressions::Lines), Some(expected));
    }

    #[test]
    fn no_bytes_make_a_reader_panic(words in prop::collection::vec(
        prop_oneof![4 => (0..64u64).prop_map(|it| 8 * it), 1 => (0..20u64).prop_map(|it| it << 40 | 5 << 32 | 1), 1 => any::<u64>()],
        0..96,
    )) {
        fuzz(bytemuck::cast_slice(&words));
    }
}
