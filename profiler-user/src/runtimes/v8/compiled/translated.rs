//! Optimised code that has no positions, as Deno's has none by default.
//!
//! Its [translations](crate::runtimes::v8::translations) still name the functions that each check
//! and call is inlined into, and a call's line if V8 has made that function's table since.

use std::collections::hash_map::Entry;

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::Tagged;
use rustc_hash::FxHashMap;

use super::{Compiled, Place, SHARED_DATA, bytecode_positions};
use crate::runtimes::inlining::{self, Inlining};
use crate::runtimes::machine::{self, Flow};
use crate::runtimes::source_maps::Point;
use crate::runtimes::v8::calls::{self, Call, with_parts};
use crate::runtimes::v8::functions::{Function, Heap};
use crate::runtimes::v8::tables::{SourcePosition, row_at};
use crate::runtimes::v8::translations::{Frame, Translations};

/// In `DeoptimizationData`.
const DATA_TRANSLATIONS: u16 = 16;
const MAX_INLINED: usize = 4096;

type ByExit = FxHashMap<u32, Place>;

/// A function, and the positions of its bytecode.
struct Literal(Function, Vec<(u32, SourcePosition)>);

impl Literal {
    fn read(heap: &mut Heap<impl Memory>, data: Tagged, index: u32) -> Option<Self> {
        let shared = heap.literal(data, index)?;
        let function = heap.function(shared)?;
        let positions = heap.through(shared, SHARED_DATA, |data| bytecode_positions(heap, data));
        (heap.literal(data, index)? == shared)
            .then(|| Self(function, positions.unwrap_or_default()))
    }

    fn point(&self, bytecode: i32) -> Point {
        if self.1.is_empty() {
            return self.0.unrecorded();
        }
        // The check of the stack at a function's entry is at -1.
        let row = u32::try_from(bytecode)
            .ok()
            .and_then(|at| row_at(&self.1, at));
        row.map_or(self.0.start(), |row| self.0.point(row.in_script()))
    }
}

impl Compiled {
    /// `exits` has the offset of each, and where its translation starts.
    pub(super) fn translate(
        &mut self,
        heap: &mut Heap<impl Memory>,
        (data, outer): (Tagged, &Function),
        operands: &[u8],
        exits: &[(u32, usize)],
    ) -> Option<ByExit> {
        let table = heap.table(data, DATA_TRANSLATIONS)?;
        let mut translations = Translations::new(&table, operands);
        let mut literals: FxHashMap<u32, Literal> = FxHashMap::default();
        let mut inlinings = FxHashMap::default();
        let mut by_exit = FxHashMap::default();
        for &(exit, start) in exits {
            let mut place: Option<(Place, i32)> = None;
            for Frame { function, bytecode } in translations.frames(start)? {
                let literal = match literals.entry(function) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => place.insert(Literal::read(heap, data, function)?),
                };
                let inlining = place.map(|(call, at)| {
                    *inlinings
                        .entry((call.inlining, at, function))
                        .or_insert_with(|| {
                            self.inlined.push((literal.0.frame(), call));
                            self.inlined.len() as u16 - 1
                        })
                });
                let is_sound = inlining.is_some() || literal.0.key == outer.key;
                (is_sound && self.inlined.len() <= MAX_INLINED).then_some(())?;
                let point = literal.point(bytecode);
                place = Some((Place { point, inlining }, bytecode));
            }
            by_exit.extend(place.map(|(place, _)| (exit, place)));
        }
        Some(by_exit)
    }

    pub(super) fn place_calls(&mut self, by_exit: &ByExit, made: &[Call]) {
        calls::place(&mut self.rows, &Vec::from_iter(by_return(by_exit, made)));
    }

    /// Gives each instruction its function, and no line.
    pub(super) fn spread(
        &mut self,
        heap: &Heap<impl Memory>,
        (code, outer): (Tagged, &Function),
        by_exit: &ByExit,
        made: &[Call],
    ) -> Option<()> {
        let end = by_exit.keys().copied().min().unwrap_or(0);
        let flow = with_parts(heap, code, |(bytes, ..)| {
            Some(machine::flow(bytes.get(..end as usize)?))
        })?;
        let by_return = by_return(by_exit, made);
        let known = Vec::from_iter(flow.iter().map(|&(end, flow)| match flow {
            Flow::Call => by_return.get(&end).map(|place| place.inlining),
            Flow::Branch(to) | Flow::Jump(to) => by_exit.get(&to).map(|place| place.inlining),
            Flow::Next | Flow::End => None,
        }));
        let callers = Vec::from_iter(self.inlined.iter().map(|(_, call)| call.inlining));
        // A check goes back to the last effect before it, which may be lines away.
        let vague = |inlining: Inlining| Place {
            point: outer.unrecorded(),
            inlining,
        };
        let starts = [0].into_iter().chain(flow.iter().map(|&(end, _)| end));
        let places = inlining::spread(&flow, &known, &callers).into_iter();
        self.rows = starts.zip(places.chain([None]).map(vague)).collect();
        self.rows.dedup_by_key(|(_, place)| *place);
        Some(())
    }
}

fn by_return(by_exit: &ByExit, made: &[Call]) -> FxHashMap<u32, Place> {
    let each = |call: &Call| Some((call.returns_to, *by_exit.get(&call.exit)?));
    made.iter().filter_map(each).collect()
}
