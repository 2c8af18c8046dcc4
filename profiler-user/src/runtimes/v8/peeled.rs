//! Mends the positions of Maglev's code in loops whose first round it has compiled separately.
//!
//! In V8 14, the second copy of such a loop's body may all get one position from before the loop.
//! That shows where two calls are made by the same bytecode and have different positions.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::tables::{SourcePosition, row_at};

/// Where a call returns to, and the offset of the bytecode that makes it.
pub(super) type Call = (u32, u32);

/// Where an inlined function is called, and a number for the function.
pub(super) type Inlined = (SourcePosition, i32);

/// Stuck positions become unknown, except for calls. `exact` gives the position of a bytecode of
/// the compiled function itself.
pub(super) fn mend(
    rows: &mut Vec<(u32, SourcePosition)>,
    inlined: &mut [Inlined],
    calls: &[Call],
    exact: impl Fn(u32) -> Option<SourcePosition>,
) {
    let position_of = |call: &Call| row_at(rows, call.0.checked_sub(1)?).copied();
    let (mut first, mut stuck) = (FxHashMap::default(), FxHashSet::default());
    let placed = Vec::from_iter(
        calls
            .iter()
            .filter_map(|call| Some((*call, position_of(call)?))),
    );
    for &((_, bytecode), position) in &placed {
        match first.entry((position.inlining(), bytecode)) {
            Entry::Vacant(new) => _ = new.insert(position),
            Entry::Occupied(known) if position.in_script() < known.get().in_script() => {
                _ = stuck.insert(position.0)
            }
            Entry::Occupied(_) => {}
        }
    }
    let unknown = |position: SourcePosition| {
        SourcePosition::new(-1, position.inlining().map_or(-1, i32::from))
    };
    for (_, position) in rows
        .iter_mut()
        .filter(|(_, position)| stuck.contains(&position.0))
    {
        *position = unknown(*position);
    }
    for &((returns_to, bytecode), position) in placed
        .iter()
        .filter(|(_, position)| stuck.contains(&position.0))
    {
        let own = position
            .inlining()
            .is_none()
            .then(|| exact(bytecode))
            .flatten();
        let earlier = first
            .get(&(position.inlining(), bytecode))
            .filter(|known| !stuck.contains(&known.0));
        if let Some(right) = own.or(earlier.copied()) {
            // A caller is looked up at the last byte of its call.
            let after = row_at(rows, returns_to).copied().unwrap_or(position);
            rows.retain(|(offset, _)| *offset != returns_to);
            let at = rows.partition_point(|(offset, _)| *offset < returns_to);
            rows.splice(at..at, [(returns_to - 1, right), (returns_to, after)]);
        }
    }
    // A function that the first copy inlines at just one place is inlined there in the second too.
    for index in 0..inlined.len() {
        let (call, function) = inlined[index];
        if stuck.contains(&call.0) {
            let twins = inlined.iter().filter(|(other, same)| {
                *same == function
                    && other.inlining() == call.inlining()
                    && other.in_script().is_some()
                    && !stuck.contains(&other.0)
            });
            let places: FxHashSet<_> = twins.map(|(other, _)| other.0).collect();
            inlined[index].0 = match Vec::from_iter(places)[..] {
                [only] => SourcePosition(only),
                _ => unknown(call),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_copy_of_a_loop_gets_the_calls_of_the_first() {
        let at = |position| SourcePosition::new(position, -1);
        let mut rows = vec![(0, at(50)), (20, at(70)), (40, at(30))];
        let mut inlined = [(at(60), 1), (at(30), 1), (at(30), 2)];
        let calls = [(10, 4), (30, 9), (50, 4), (70, 9), (90, 12)];
        mend(&mut rows, &mut inlined, &calls, |bytecode| {
            (bytecode == 12).then(|| at(40))
        });
        let found =
            [9, 29, 45, 49, 50, 69, 89].map(|offset| row_at(&rows, offset).unwrap().in_script());
        assert_eq!(
            found,
            [Some(50), Some(70), None, Some(50), None, Some(70), Some(40)]
        );
        assert_eq!(
            inlined.map(|(call, _)| call.in_script()),
            [Some(60), Some(60), None]
        );
    }
}
