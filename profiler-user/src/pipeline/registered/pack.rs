//! Cuts rows into the kernel's granules. Neighbouring objects may share one.

use std::collections::BTreeMap;
use std::ops::Range;

use profiler_unwind::arch::Rule;
use profiler_unwind::memory::Memory;
use profiler_unwind::registered::Granule;

type Code = [[u64; 2]; Granule::BYTES / 16];
/// The rule for each byte.
type Rules = [Rule; Granule::BYTES];

/// The address, code and rules of each granule that has any rule.
pub(super) fn pieces(rows: &[(Range<u64>, Rule)], memory: &impl Memory) -> Vec<(u64, Code, Rules)> {
    const BYTES: u64 = Granule::BYTES as u64;
    let mut pieces = BTreeMap::new();
    for (addresses, rule) in rows.iter().filter(|(_, rule)| *rule != Rule::NO_ROW) {
        for address in addresses.clone() {
            let rules = pieces
                .entry(address - address % BYTES)
                .or_insert([Rule::NO_ROW; _]);
            rules[(address % BYTES) as usize] = *rule;
        }
    }
    let with_code = |(address, rules)| Some((address, memory.read(address)?, rules));
    pieces.into_iter().filter_map(with_code).collect()
}

/// The old rules stay where there are no new ones and the code is still the same.
pub(super) fn merge(old: Option<Granule>, code: Code, rules: &Rules) -> Granule {
    let mut distinct = vec![Rule::NO_ROW];
    let places = std::array::from_fn(|at| {
        let kept = old
            .as_ref()
            .filter(|old| rules[at] == Rule::NO_ROW && old.code[at / 16] == code[at / 16]);
        let rule = kept.map_or(rules[at], |old| old.rules[usize::from(old.places[at])]);
        if !distinct.contains(&rule) && distinct.len() < Granule::RULES {
            distinct.push(rule);
        }
        distinct
            .iter()
            .position(|known| *known == rule)
            .unwrap_or(0) as u8
    });
    Granule {
        code,
        places,
        rules: std::array::from_fn(|index| distinct.get(index).copied().unwrap_or(Rule::NO_ROW)),
    }
}
