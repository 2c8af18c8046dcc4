//! One compilation of a function, as a table from its offsets to lines and inlined calls.

mod translated;

use bytemuck::{Pod, Zeroable};
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::{self, Tagged};
use profiler_unwind::runtime::v8::{self, CodeStamp, Tier};

use super::calls::{self, with_parts};
use super::functions::{Function, Heap};
use super::tables::{self, SourcePosition, row_at};
use super::versions::Length;
use super::{exits, peeled};
use crate::runtimes::NamedFrame;
use crate::runtimes::source_maps::{Point, Position};

/// `SharedFunctionInfo::function_data`: the bytecode, or baseline code that leads to it.
const SHARED_DATA: u16 = 8;

/// `InliningPosition`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Inlining {
    call: u64,
    /// An index into the literals, or -1 for the compiled function itself.
    function: i32,
    padding: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Place {
    point: Point,
    /// An index into [`Compiled::inlined`], or `None` for the function's own code.
    inlining: Option<u16>,
}

pub(super) struct Compiled {
    function: NamedFrame,
    rows: Vec<(u32, Place)>,
    /// Each inlined function, and the place that calls it.
    inlined: Vec<(NamedFrame, Place)>,
}

impl Compiled {
    /// `None` unless the function with this key, and this code of it, are still there.
    pub fn read(
        heap: &mut Heap<impl Memory>,
        key: u64,
        shared: Tagged,
        tier: Tier,
        stamp: CodeStamp,
    ) -> Option<Self> {
        let shared = shared.follow(heap.memory)?;
        let function = heap.function(shared).filter(|found| found.key == key)?;
        let mut compiled = Self {
            function: function.frame(),
            rows: Vec::new(),
            inlined: Vec::new(),
        };
        let place = |position: SourcePosition| Place {
            point: function.point(position.in_script()),
            inlining: None,
        };
        match tier {
            Tier::Unknown => {}
            Tier::Optimized => compiled.read_optimized(heap, (shared, &function), stamp)?,
            Tier::Interpreted | Tier::Baseline => {
                let rows = heap.through(shared, SHARED_DATA, |data| {
                    unoptimized(heap, data, tier, stamp)
                })?;
                compiled.rows = match rows {
                    Some(rows) => rows.into_iter().map(|(at, row)| (at, place(row))).collect(),
                    None => vec![(
                        0,
                        Place {
                            point: function.unrecorded(),
                            inlining: None,
                        },
                    )],
                };
            }
        }
        compiled.rows.dedup_by_key(|(_, place)| *place);
        compiled.rows.shrink_to_fit();
        (heap.identify(shared)?.key == key).then_some(compiled)
    }

    fn read_optimized(
        &mut self,
        heap: &mut Heap<impl Memory>,
        (shared, outer): (Tagged, &Function),
        stamp: CodeStamp,
    ) -> Option<()> {
        let build = heap.build;
        let code = Tagged(stamp.address()).follow(heap.memory)?;
        let data_of = |heap: &Heap<_>| {
            heap.is(code, build.code_type).then_some(())?;
            let data = code.field(build.layout.code_data, heap.memory)?;
            let (shared, number) = heap::owner(&build.layout, data, heap.memory)?;
            let is_same = CodeStamp::new(stamp.address(), number) == stamp;
            (is_same && heap.identify(shared)?.key == outer.key).then_some(data)
        };
        let data = data_of(heap)?;
        let table = heap.table(code, build.code_table())?;
        let kind = code.field::<u16>(build.layout.code_flags, heap.memory)? & 15;
        let is_maglev = kind == build.layout.baseline_kind + 1;
        let made = calls::read(heap, code, data, is_maglev)?;
        let mut rows = tables::positions(&table, build.version.offset_coding)?;
        let translated = match build.version.translation_operands {
            Some(operands) => Some((operands, calls::exits(heap, code, data)?)),
            None => None,
        };
        // Without its flag, V8 keeps the positions of at most the exits.
        if let Some((operands, exits)) = &translated
            && let end = exits.first().map_or(u32::MAX, |&(exit, _)| exit)
            && rows.first().is_none_or(|&(start, _)| start >= end)
        {
            let by_exit = self.translate(heap, (data, outer), operands, exits)?;
            self.spread(heap, (code, outer), &by_exit, &made)?;
            self.place_calls(&by_exit, &made);
            calls::place_exits(&mut self.rows, &made);
            return (data_of(heap)? == data).then_some(());
        }
        let inlinings = heap.table(data, build.data_inlinings)?;
        let inlinings: Vec<Inlining> = (inlinings.chunks_exact(size_of::<Inlining>()))
            .map(bytemuck::pod_read_unaligned)
            .collect();
        let mut functions: Vec<Function> = Vec::new();
        for (index, inlining) in inlinings.iter().enumerate() {
            let same = |earlier: &Inlining| earlier.function == inlining.function;
            let function = match u32::try_from(inlining.function) {
                Err(_) => outer.clone(),
                Ok(number) => match inlinings[..index].iter().position(same) {
                    Some(earlier) => functions[earlier].clone(),
                    None => {
                        let shared = heap.literal(data, number)?;
                        let function = heap.function(shared)?;
                        (heap.literal(data, number)? == shared).then_some(function)?
                    }
                },
            };
            functions.push(function);
        }
        let place = |position: SourcePosition| {
            let inlining = position.inlining();
            let function = inlining.map_or(Some(outer), |at| functions.get(usize::from(at)))?;
            let point = function.point(position.in_script());
            Some(Place { point, inlining })
        };
        let mut sites = Vec::from_iter(
            inlinings
                .iter()
                .map(|it| (SourcePosition(it.call), it.function)),
        );
        let (mut placed, mut stuck) = (Vec::new(), peeled::Stuck::default());
        if is_maglev {
            // The table, if there is one, leaves out slow paths, such as a loop's check for interrupts.
            placed = with_parts(heap, code, |(_, relocations, safepoints)| {
                exits::positions_of_calls(relocations, safepoints, build.version)
            })?;
            calls::place(&mut rows, &placed);
            let made = Vec::from_iter(
                made.iter()
                    .filter_map(|call| Some((call.returns_to, call.bytecode?))),
            );
            let bytecode_of = |inlining: Option<u16>| {
                let inlined = inlining.and_then(|index| inlinings.get(usize::from(index)));
                let number = inlined.and_then(|inlined| u32::try_from(inlined.function).ok());
                let function = number.map_or(Some(shared), |number| heap.literal(data, number));
                let read = |function| {
                    heap.through(function, SHARED_DATA, |data| bytecode_positions(heap, data))
                };
                function.and_then(read).unwrap_or_default()
            };
            let line_of = |position| Some(place(position)?.point.0);
            stuck = peeled::mend(&mut rows, &mut sites, &made, bytecode_of, line_of);
        }
        for (function, (call, _)) in functions.iter().zip(sites) {
            self.inlined.push((function.frame(), place(call)?));
        }
        if is_maglev && build.version.maglev_by_exits {
            let sound = |position| place(stuck.hide(position));
            self.rows = with_parts(heap, code, |parts| {
                exits::places(parts, sound, |from, to| self.between(from, to))
            })?;
            let mended = placed
                .iter()
                .filter_map(|&(at, _)| Some((at, place(*row_at(&rows, at.checked_sub(1)?)?)?)));
            calls::place(&mut self.rows, &Vec::from_iter(mended));
        } else {
            for (offset, position) in rows {
                self.rows.push((offset, place(position)?));
            }
        }
        // The table is wrong in a peeled loop that has been inlined, and a translation never is.
        if let Some((operands, exits)) = &translated {
            let by_exit = self.translate(heap, (data, outer), operands, exits)?;
            self.place_calls(&by_exit, &made);
        }
        calls::place_exits(&mut self.rows, &made);
        (data_of(heap)? == data).then_some(())
    }

    /// A place, and then the calls that it is inlined into.
    fn outwards(&self, place: Place) -> impl Iterator<Item = Place> {
        let call = |place: &Place| Some(self.inlined[usize::from(place.inlining?)].1);
        // A longer chain would be a cycle.
        std::iter::successors(Some(place), call).take(self.inlined.len() + 1)
    }

    /// Code between two places counts for the innermost function that both lie in.
    fn between(&self, from: Place, to: Option<Place>) -> Place {
        let is_shared = |to: &Place| self.outwards(from).any(|from| from.inlining == to.inlining);
        let shared = to.and_then(|to| self.outwards(to).find(is_shared));
        shared.or(self.outwards(from).last()).unwrap_or(from)
    }

    /// The functions at an offset, innermost first.
    pub fn at(&self, tier: Tier, offset: u32) -> Option<Vec<NamedFrame>> {
        let is_entry = offset == v8::Position::ENTRY;
        let row = row_at(&self.rows, offset).filter(|_| !is_entry);
        let mut place = row.copied().unwrap_or(Place {
            // What precedes the first row is the prologue.
            point: if is_entry || (tier != Tier::Interpreted && !self.rows.is_empty()) {
                let start = self.function.position.as_ref();
                (self.function.line, start.map_or(0, |start| start.column))
            } else {
                (0, 0)
            },
            inlining: None,
        });
        let mut frames = Vec::new();
        // A longer chain would be a cycle.
        for _ in 0..=self.inlined.len() {
            let inlined = place.inlining.map(|at| &self.inlined[usize::from(at)]);
            let function = inlined.map_or(&self.function, |(function, _)| function);
            frames.push(NamedFrame {
                line: place.point.0,
                position: Position::within(function.position.as_ref(), place.point),
                ..function.clone()
            });
            match inlined {
                Some(&(_, call)) => place = call,
                None => return Some(frames),
            }
        }
        None
    }

    pub fn bytes(&self) -> usize {
        let frames = self.inlined.iter().map(|(frame, _)| frame);
        let names = frames.chain([&self.function]);
        let names: usize = names.map(|frame| frame.function.len()).sum();
        size_of::<Self>() + size_of_val(&*self.rows) + size_of_val(&*self.inlined) + names
    }
}

/// The positions of the bytecode that a function's data leads to.
fn bytecode_positions(
    heap: &Heap<impl Memory>,
    data: Tagged,
) -> Option<Vec<(u32, SourcePosition)>> {
    let build = heap.build;
    let baseline = Some(data).filter(|&data| heap.is(data, build.code_type));
    let bytecode = baseline.map_or(Some(data), |code| {
        code.field(build.layout.code_data, heap.memory)
    })?;
    heap.is(bytecode, build.layout.bytecode_type)
        .then_some(())?;
    let table = heap.table(bytecode, build.version.bytecode_positions)?;
    tables::positions(&table, build.version.offset_coding)
}

/// The positions of bytecode or of baseline code. There are none if a debugger has put other code
/// in its place. The inner `None` is for a table that V8 would make only on demand.
fn unoptimized(
    heap: &Heap<impl Memory>,
    data: Tagged,
    tier: Tier,
    stamp: CodeStamp,
) -> Option<Option<Vec<(u32, SourcePosition)>>> {
    let (build, layout) = (heap.build, &heap.build.layout);
    let baseline = Some(data).filter(|&data| heap.is(data, build.code_type));
    let bytecode = baseline.map_or(Some(data), |code| code.field(layout.code_data, heap.memory))?;
    if !heap.is(bytecode, layout.bytecode_type) {
        return Some(Some(Vec::new()));
    }
    let positions = bytecode_positions(heap, bytecode)?;
    if positions.is_empty() && build.version.translation_operands.is_some() {
        return Some(None);
    }
    let bytes = heap.bytes(bytecode, Length::Tagged, layout.bytecode_start.into())?;
    let is_stamped = |length| CodeStamp::new(0, length) == stamp;
    let mut rows = Vec::new();
    if tier == Tier::Interpreted {
        if is_stamped(bytes.len() as u32) {
            rows = positions;
        }
    } else if let Some(code) = baseline
        && is_stamped(code.field(layout.code_size, heap.memory)?)
    {
        let table = heap.table(code, build.code_table())?;
        let offsets = tables::baseline_offsets(&table, &bytes, &build.bytecode_sizes);
        let position = |(start, offset)| Some((start, *row_at(&positions, offset)?));
        rows.extend(offsets.into_iter().flatten().filter_map(position));
    }
    let now = baseline.map_or(Some(data), |code| code.field(layout.code_data, heap.memory))?;
    (now == bytecode).then_some(Some(rows))
}
