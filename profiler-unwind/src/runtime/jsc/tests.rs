use proptest::prelude::*;

use super::*;
use crate::runtime::junk;

proptest! {
    #![proptest_config(junk::seeded())]

    #[test]
    fn junk_stays_within_the_limits(memory in junk::memory(&[0, 8 << 40, 18 << 40, 26 << 40, 5 << 32]), mark in 0..3u8) {
        let mut layout = Layout::zeroed();
        (layout.offsets.links, layout.offsets.jit_code, layout.offsets.function_type) = (8, 40, 26);
        prop_assert!(junk::ends::<Jsc>(&layout, memory, mark));
    }
}
