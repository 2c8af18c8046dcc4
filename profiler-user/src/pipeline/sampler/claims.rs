//! The ranges of one process's generated code that its runtimes have claimed.

use std::ops::Range;

use profiler_unwind::instance::{CodeRange, CodeRanges};

/// In ascending order. They do not overlap.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Claims(Vec<CodeRange>);

impl Claims {
    pub fn ranges(&self) -> &[CodeRange] {
        &self.0
    }

    /// Forgets, whole, each claim that overlaps these addresses.
    pub fn remove(&mut self, addresses: &Range<u64>) {
        let is_apart = |old: Range<u64>| old.end <= addresses.start || addresses.end <= old.start;
        self.0.retain(|old| is_apart(old.addresses()));
    }

    /// It takes the place of those that it overlaps. One too many is left out.
    pub fn add(&mut self, claim: CodeRange) {
        let addresses = claim.addresses();
        self.remove(&addresses);
        if !addresses.is_empty() && self.0.len() < CodeRanges::MAX {
            let place = (self.0).partition_point(|old| old.addresses().start < addresses.start);
            self.0.insert(place, claim);
        }
    }
}

#[cfg(test)]
mod tests {
    use profiler_unwind::frame::BinaryId;
    use profiler_unwind::instance::Owner;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_has_no_claim_but_the_last(
            changes in prop::collection::vec((0..400u64, 1..9u64, any::<bool>()), 1..200),
        ) {
            let (mut claims, mut last) = (Claims::default(), [None; 410]);
            for (mark, &(start, length, is_claim)) in (0..).zip(&changes) {
                let addresses = start..start + length;
                last[start as usize..][..length as usize].fill(is_claim.then_some(u64::from(mark)));
                match is_claim {
                    true => claims.add(CodeRange::new(addresses, Owner::new(BinaryId(1), 0), mark)),
                    false => claims.remove(&addresses),
                }
                let table = CodeRanges::new(claims.ranges().iter().copied());
                let found = |address| table.find(address).map(|range| range.mark);
                let is_full = claims.ranges().len() == CodeRanges::MAX;
                prop_assert!(is_full || found(start) == last[start as usize]);
                prop_assert!((0..).zip(last).all(|(at, last)| found(at).is_none() || found(at) == last));
            }
        }
    }
}
