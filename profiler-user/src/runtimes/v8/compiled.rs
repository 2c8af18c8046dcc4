//! One compilation of a function, as a table from its offsets to lines and inlined calls.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::v8::heap::{self, Tagged};
use profiler_unwind::runtime::v8::{self, CodeStamp, Tier};
use rustc_hash::FxHashMap;

use super::functions::{Function, Heap};
use super::tables::{self, SourcePosition, row_at};
use super::{exits, peeled};
use crate::runtimes::ScriptFrame;
use crate::runtimes::source_maps::{Point, Position};

/// `SharedFunctionInfo::function_data`: the bytecode, or baseline code that leads to it.
const SHARED_DATA: u16 = 8;
/// `Code::instruction_stream`
const CODE_STREAM: u16 = 32;
/// `InstructionStream::relocation_info`
const STREAM_RELOCATIONS: u16 = 16;
const MAX_CODE_BYTES: usize = 1 << 20;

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
    function: ScriptFrame,
    rows: Vec<(u32, Place)>,
    /// Each inlined function, and the place that calls it.
    inlined: Vec<(ScriptFrame, Place)>,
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
                compiled.rows = rows.into_iter().map(|(at, row)| (at, place(row))).collect();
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
        let inlinings = heap.table(data, build.data_inlinings)?;
        let inlinings: Vec<Inlining> = (inlinings.chunks_exact(size_of::<Inlining>()))
            .map(bytemuck::pod_read_unaligned)
            .collect();
        let literal = |heap: &Heap<_>, index| {
            heap.through(data, build.data_literals, |all| heap.element(all, index))
        };
        let mut functions: Vec<Function> = Vec::new();
        for (index, inlining) in inlinings.iter().enumerate() {
            let same = |earlier: &Inlining| earlier.function == inlining.function;
            let function = match u32::try_from(inlining.function) {
                Err(_) => outer.clone(),
                Ok(number) => match inlinings[..index].iter().position(same) {
                    Some(earlier) => functions[earlier].clone(),
                    None => {
                        let shared = literal(heap, number)?;
                        let function = heap.function(shared)?;
                        (literal(heap, number)? == shared).then_some(function)?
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
        let mut rows = tables::positions(&table, build.version.offset_coding)?;
        let mut calls = Vec::from_iter(
            inlinings
                .iter()
                .map(|it| (SourcePosition(it.call), it.function)),
        );
        let kind = code.field::<u16>(build.layout.code_flags, heap.memory)? & 15;
        let is_maglev = kind == build.layout.baseline_kind + 1;
        if is_maglev && !rows.is_empty() {
            let made = with_parts(heap, code, |(_, _, safepoints)| {
                calls_of(heap, data, safepoints)
            })?;
            let exact = heap
                .through(shared, SHARED_DATA, |data| bytecode_positions(heap, data))
                .unwrap_or_default();
            peeled::mend(&mut rows, &mut calls, &made, |offset| {
                row_at(&exact, offset).copied()
            });
        }
        for (function, (call, _)) in functions.iter().zip(calls) {
            self.inlined.push((function.frame(), place(call)?));
        }
        for (offset, position) in rows {
            self.rows.push((offset, place(position)?));
        }
        if is_maglev && build.version.maglev_by_exits {
            self.rows = with_parts(heap, code, |parts| {
                exits::places(parts, place, |from, to| self.between(from, to))
            })?;
        }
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
    pub fn at(&self, tier: Tier, offset: u32) -> Option<Vec<ScriptFrame>> {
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
            let (line, column) = place.point;
            frames.push(ScriptFrame {
                line,
                position: (function.position.clone()).map(|start| Position { column, ..start }),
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

/// What `read` makes of a piece of code's instructions, relocations and safepoints. It is empty if
/// that fails, or the code is too large.
fn with_parts<T>(
    heap: &Heap<impl Memory>,
    code: Tagged,
    read: impl FnOnce((&[u8], &[u8], &[u8])) -> Option<Vec<T>>,
) -> Option<Vec<T>> {
    let layout = &heap.build.layout;
    heap.through(code, CODE_STREAM, |stream| {
        // The safepoints are the first part of the metadata, which follows the code.
        let sizes: [u32; 2] = code.field(layout.code_size, heap.memory)?;
        let [size, metadata] = sizes.map(|size| size as usize);
        if size + metadata > MAX_CODE_BYTES {
            return Some(Vec::new());
        }
        let mut bytes = vec![0; size + metadata];
        let start = stream.address(layout.stream_start.into());
        heap.memory.read_bytes(start, &mut bytes).then_some(())?;
        let relocations = heap.table(stream, STREAM_RELOCATIONS)?;
        Some(read((&bytes[..size], &relocations, &bytes[size..])).unwrap_or_default())
    })
}

/// Joins each call's exit to its entry in the `DeoptimizationData`.
fn calls_of(
    heap: &Heap<impl Memory>,
    data: Tagged,
    safepoints: &[u8],
) -> Option<Vec<peeled::Call>> {
    // Three counts lie between the inlined functions and the entries.
    let first = u64::from(heap.build.data_inlinings) + 4 * 8;
    let length: Tagged = data.field(heap::ARRAY_LENGTH, heap.memory)?;
    let end = 16 + 8 * u64::try_from(length.integer()?).ok()?;
    let count = usize::try_from(end.checked_sub(first)? / 24).ok();
    // Each is the offset of a bytecode, the index of a translation and the offset of the exit.
    let mut entries = vec![[Tagged::NONE; 3]; count.filter(|&count| count <= MAX_CODE_BYTES / 4)?];
    let is_read =
        (heap.memory).read_bytes(data.address(first), bytemuck::cast_slice_mut(&mut entries));
    let number = |word: Tagged| u32::try_from(word.integer()?).ok();
    let bytecodes: FxHashMap<_, _> = (entries.iter())
        .filter_map(|&[bytecode, _, exit]| number(exit).zip(number(bytecode)))
        .collect();
    let exits = exits::exits_of_calls(safepoints)
        .filter(|_| is_read)?
        .into_iter();
    Some(
        exits
            .filter_map(|(returns_to, exit)| Some((returns_to, *bytecodes.get(&exit)?)))
            .collect(),
    )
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
/// in its place.
fn unoptimized(
    heap: &Heap<impl Memory>,
    data: Tagged,
    tier: Tier,
    stamp: CodeStamp,
) -> Option<Vec<(u32, SourcePosition)>> {
    let (build, layout) = (heap.build, &heap.build.layout);
    let baseline = Some(data).filter(|&data| heap.is(data, build.code_type));
    let bytecode = baseline.map_or(Some(data), |code| code.field(layout.code_data, heap.memory))?;
    if !heap.is(bytecode, layout.bytecode_type) {
        return Some(Vec::new());
    }
    let positions = bytecode_positions(heap, bytecode)?;
    let bytes = heap.bytes(bytecode, layout.bytecode_start.into())?;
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
    (now == bytecode).then_some(rows)
}
