use proptest::prelude::*;

use super::*;
use crate::runtime::junk;

proptest! {
    #![proptest_config(junk::seeded())]

    #[test]
    fn junk_stays_within_the_limits(
        memory in junk::memory(&[0, 8, 6, 4]),
        first_call in prop::sample::select(&[0, 24][..]),
    ) {
        let mut layout = Layout::zeroed();
        (layout.state.call, layout.state.first_call, layout.state.status) = (16, first_call, 10);
        (layout.call.size, layout.call.link, layout.call.pc) = (40, 16, 24);
        (layout.objects.lua_closure, layout.objects.proto_tag) = (8, 8);
        prop_assert!(junk::ends::<Lua>(&layout, memory, mark::PROTECTED));
    }
}
