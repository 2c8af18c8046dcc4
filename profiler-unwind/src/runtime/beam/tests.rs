use proptest::prelude::*;

use super::*;
use crate::runtime::junk;

proptest! {
    #![proptest_config(junk::seeded())]

    #[test]
    fn junk_stays_within_the_limits(memory in junk::memory(&[0, 1, 2, 0x0b, 0x3b]), mark in 0..2u8) {
        let mut layout = Layout::zeroed();
        (layout.offsets.stack_top, layout.offsets.stack_end, layout.offsets.functions) = (8, 16, 24);
        prop_assert!(junk::ends::<Beam>(&layout, memory, mark));
    }
}
