//! Mends the positions of Maglev's code in loops whose first round it has compiled separately.
//!
//! The second copy of such a loop's body may all get one position: from before the loop, or the
//! function's last. That shows where a call or an inlined function of the first copy comes again.

use rustc_hash::{FxHashMap, FxHashSet};

use super::calls;
use super::tables::{SourcePosition, row_at};

/// Where a call returns to, and the offset of the bytecode that makes it.
type Call = (u32, u32);
/// Where an inlined function is called, and a number for the function.
type Inlined = (SourcePosition, i32);

/// The positions that a whole copy of a loop has got.
#[derive(Default)]
pub(super) struct Stuck(FxHashSet<u64>);

impl Stuck {
    fn has(&self, position: SourcePosition) -> bool {
        self.0.contains(&position.0)
    }

    /// Makes a stuck position unknown.
    pub fn hide(&self, position: SourcePosition) -> SourcePosition {
        if self.has(position) {
            SourcePosition::new(-1, position.inlining().map_or(-1, i32::from))
        } else {
            position
        }
    }
}

/// Stuck positions become unknown, except for calls. `bytecode_of` gives the positions of the
/// bytecode of an inlined function, or else of the compiled one.
pub(super) fn mend(
    rows: &mut Vec<(u32, SourcePosition)>,
    inlined: &mut [Inlined],
    calls: &[Call],
    bytecode_of: impl Fn(Option<u16>) -> Vec<(u32, SourcePosition)>,
    line_of: impl Fn(SourcePosition) -> Option<u32>,
) -> Stuck {
    let mut tables = FxHashMap::default();
    let exact = tables.entry(None).or_insert(bytecode_of(None));
    let position_of = |call: &Call| row_at(rows, call.0.checked_sub(1)?).copied();
    let placed = Vec::from_iter(
        calls
            .iter()
            .filter_map(|call| Some((*call, position_of(call)?))),
    );
    let (mut first, mut stuck) = (FxHashMap::default(), Stuck(repeated(rows, inlined, exact)));
    let last = exact.last().map(|(_, position)| *position);
    for &((_, bytecode), position) in &placed {
        let known = first
            .entry((position.inlining(), bytecode))
            .or_insert(position);
        // In a loop of one line, the stuck position is as good as the true one.
        let is_out_of_order = position.in_script() < known.in_script() || Some(position) == last;
        if is_out_of_order && line_of(position) != line_of(*known) {
            stuck.0.insert(position.0);
        }
    }
    rows.iter_mut()
        .for_each(|(_, position)| *position = stuck.hide(*position));
    let lost = placed
        .iter()
        .filter(|(_, position)| stuck.hide(*position).in_script().is_none());
    // A call from an inlined builtin, such as `forEach`, has that builtin's number for an offset.
    let mut twins = FxHashMap::default();
    for &((_, bytecode), position) in placed.iter().filter(|(_, at)| !stuck.has(*at)) {
        let only = twins
            .entry((position.inlining(), bytecode))
            .or_insert(Some(position));
        *only = only.filter(|known| *known == position);
    }
    let mended = lost.filter_map(|&((returns_to, bytecode), position)| {
        let inlining = position.inlining();
        if let Some(twin) = twins
            .get(&(inlining, bytecode))
            .filter(|_| stuck.has(position))
        {
            return Some((returns_to, (*twin)?));
        }
        let table = tables
            .entry(inlining)
            .or_insert_with(|| bytecode_of(inlining));
        let in_script = row_at(table, bytecode)?.in_script()?;
        Some((
            returns_to,
            SourcePosition::new(in_script as i32, inlining.map_or(-1, i32::from)),
        ))
    });
    calls::place(rows, &Vec::from_iter(mended));

    // A function that the first copy inlines at just one place is inlined there in the second too.
    let mut places = FxHashMap::default();
    for &(call, function) in inlined.iter().filter(|(call, _)| !stuck.has(*call)) {
        let only = places
            .entry((function, call.inlining()))
            .or_insert(Some(call));
        *only = only.filter(|known| *known == call);
    }
    for (call, function) in inlined.iter_mut().filter(|(call, _)| stuck.has(*call)) {
        let only = places.get(&(*function, call.inlining())).copied().flatten();
        *call = only.unwrap_or(stuck.hide(*call));
    }
    stuck
}

/// Code follows the order of the bytecode, except where a loop starts again. So a function that is
/// inlined once more, at a new position that its bytecode has passed, is at a stuck one.
fn repeated(
    rows: &[(u32, SourcePosition)],
    inlined: &[Inlined],
    exact: &[(u32, SourcePosition)],
) -> FxHashSet<u64> {
    let last_bytecodes: FxHashMap<_, _> = exact
        .iter()
        .map(|(offset, position)| (position.0, *offset))
        .collect();
    let (mut seen, mut furthest, mut stuck) = (
        FxHashSet::default(),
        FxHashMap::default(),
        FxHashSet::default(),
    );
    for index in rows.iter().filter_map(|(_, position)| position.inlining()) {
        if let Some(&(call, function)) = inlined.get(usize::from(index))
            && let Some(&bytecode) = last_bytecodes.get(&call.0)
            && seen.insert((call.0, function))
        {
            let reached = furthest.entry(function).or_insert(bytecode);
            if bytecode < *reached {
                stuck.insert(call.0);
            }
            *reached = bytecode.max(*reached);
        }
    }
    stuck
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(position: i32) -> SourcePosition {
        SourcePosition::new(position, -1)
    }

    #[test]
    fn the_second_copy_of_a_loop_gets_the_calls_of_the_first() {
        let mut rows = vec![(0, at(50)), (20, at(70)), (40, at(30))];
        let mut inlined = [(at(60), 1), (at(30), 1), (at(30), 2)];
        let calls = [(10, 4), (30, 9), (50, 4), (70, 9), (90, 12)];
        mend(
            &mut rows,
            &mut inlined,
            &calls,
            |_| vec![(4, at(50)), (9, at(70)), (12, at(40))],
            SourcePosition::in_script,
        );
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

    #[test]
    fn a_copy_that_is_stuck_at_the_end_gets_the_call_of_an_inlined_builtin() {
        let mut rows = vec![(0, at(50)), (40, at(90))];
        let bytecode = |_| vec![(4, at(50)), (20, at(90))];
        mend(
            &mut rows,
            &mut [],
            &[(10, 400), (50, 400)],
            bytecode,
            SourcePosition::in_script,
        );
        let found = [9, 45, 49].map(|offset| row_at(&rows, offset).unwrap().in_script());
        assert_eq!(found, [Some(50), None, Some(50)]);
    }

    #[test]
    fn a_nested_call_is_no_second_copy() {
        for (second, expected) in [(30, 60), (55, 55)] {
            let mut rows = vec![
                (0, SourcePosition::new(900, 0)),
                (20, SourcePosition::new(900, 1)),
            ];
            let mut inlined = [(at(60), 1), (at(second), 1)];
            mend(
                &mut rows,
                &mut inlined,
                &[],
                |_| vec![(0, at(30)), (4, at(60)), (9, at(55))],
                SourcePosition::in_script,
            );
            assert_eq!(inlined[1].0, at(expected));
        }
    }
}
