//! The tables that the agent keeps for each process.

use profiler_unwind::arch::{GLIBC, MIN_PAGE_BYTES, MUSL, USER_ADDRESS_BITS};
use profiler_unwind::frame::BinaryId;
use profiler_unwind::instance::{CodeRange, CodeRanges, Owner};
use profiler_unwind::stop::Stop;
use profiler_unwind::thread_local::{CLibrary, ThreadLocal};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_owner_keeps_its_binary_and_base(id in 1..=BinaryId::MAX, base in 0..1u64 << USER_ADDRESS_BITS) {
        let base = base - base % MIN_PAGE_BYTES;
        let owner = Owner::new(BinaryId(id), base);
        prop_assert_eq!((owner.binary(), owner.base()), (BinaryId(id), base));
    }

    #[test]
    fn the_search_finds_the_range_that_holds_an_address(
        spans in prop::collection::vec((0..3u64, 1..4u64), 0..=CodeRanges::MAX),
    ) {
        let mut end = 0;
        let ranges = Vec::from_iter((0..).zip(spans).map(|(mark, (gap, length))| {
            end += gap + length;
            CodeRange::new(end - length..end, Owner::new(BinaryId(1), 0), mark)
        }));
        let table = CodeRanges::new(ranges.iter().copied());
        for address in (0..end + 2).chain([u64::MAX]) {
            let expected = ranges.iter().find(|range| range.addresses().contains(&address));
            prop_assert_eq!(table.find(address), expected);
        }
    }

    #[test]
    fn junk_gives_an_address_or_a_reason(
        words in prop::collection::vec(prop_oneof![4 => 0..1600u64, 1 => any::<u64>()], 256),
        at in 0..1600u64,
    ) {
        let memory: &[u8] = bytemuck::cast_slice(&words);
        let dynamic = [ThreadLocal::by_module(at, 8), ThreadLocal::by_descriptor(at, 8), ThreadLocal::by_key(at)];
        for variable in dynamic {
            for library in [GLIBC, MUSL] {
                let found = variable.address(0, 64, &library, &memory);
                prop_assert!(matches!(found, Ok(_) | Err(Stop::RuntimeUnreadable | Stop::RuntimeUnread)));
            }
        }
        let unknown = dynamic[0].address(0, 64, &CLibrary::default(), &memory);
        prop_assert_eq!(unknown, Err(Stop::RuntimeUnread));
    }
}
