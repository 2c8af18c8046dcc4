//! The origin of each instruction of compiled code.
//!
//! Baseline code has a table of where each bytecode starts. In optimised code only the calls and the
//! checks are known. Those decide which inlined function the rest [is in](crate::runtimes::inlining),
//! and an instruction has the line of the check or the call that comes next in that function.

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::jsc::layout::{Compiled, tier};
use rustc_hash::FxHashMap;

use super::origins::{CHECKPOINT_BITS, Origin, array};
use super::versions::Row;
use super::{arch, exits};
use crate::runtimes::inlining::{Inlining, spread};
use crate::runtimes::machine::{Flow, flow};

/// The most instructions from a store of a call site to its call, and from a check to its exit.
const MAX_RUN: usize = 24;

/// What is known of some code. An inlined function may be known without a bytecode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Place {
    pub call: u64,
    pub bytecode: Option<u32>,
}

impl From<Origin> for Place {
    fn from(Origin { call, bytecode }: Origin) -> Self {
        let bytecode = Some(bytecode);
        Self { call, bytecode }
    }
}

/// The end of each run of code that has one place.
pub(super) type Places = Vec<(u32, Place)>;

pub(super) fn at(places: &Places, offset: u32) -> Place {
    let next = places.partition_point(|run| run.0 <= offset);
    places.get(next).map(|run| run.1).unwrap_or_default()
}

struct Code {
    bytes: Vec<u8>,
    steps: Vec<(u32, Flow)>,
}

impl Code {
    fn holding(&self, offset: u32) -> usize {
        self.steps.partition_point(|step| step.0 <= offset)
    }

    /// The instructions from this one up to the first that is not followed by the next.
    fn run(&self, first: usize) -> std::ops::Range<usize> {
        let near = self.steps.iter().skip(first).take(MAX_RUN);
        let length = near.take_while(|step| step.1 == Flow::Next).count();
        first..self.steps.len().min(first + length + 1)
    }

    /// Gives the origin of a call site to its store and to its call.
    fn calls(&self, of_site: impl Fn(u32) -> Option<Origin>) -> Vec<Option<Origin>> {
        let (mut known, mut start) = (vec![None; self.steps.len()], 0);
        for (index, &(end, _)) in self.steps.iter().enumerate() {
            let bytes = self.bytes.get(..end as usize);
            let site = bytes.and_then(|bytes| arch::stored_site(bytes, start as usize));
            if let Some(origin) = site.and_then(&of_site) {
                let last = self.run(index).end - 1;
                known[index] = Some(origin);
                known[last] = (self.steps[last].1 == Flow::Call).then_some(origin);
            }
            start = end;
        }
        known
    }

    /// `starts` has the offset of each bytecode's code, in the order of the bytecodes.
    fn baseline(&self, mut starts: Vec<(u32, u32)>) -> Vec<Place> {
        // One that is merged with the bytecode before it has only an entrance, further on.
        let mut lowest = u32::MAX;
        starts.reverse();
        starts.retain(|&(start, _)| {
            lowest = lowest.min(start);
            start == lowest
        });
        starts.reverse();
        // The slow paths follow the last bytecode.
        let slow = starts
            .last()
            .map_or(0, |it| self.run(self.holding(it.0)).end);
        let calls = self.calls(|site| Some(Origin::own(site)));
        let each = |(index, &(end, _)): (usize, &(u32, Flow))| {
            let own = starts[..starts.partition_point(|it| it.0 < end)].last();
            let origin = match index < slow {
                true => own.map(|it| Origin::own(it.1)),
                false => calls[self.run(index).end - 1],
            };
            origin.map(Place::from).unwrap_or_default()
        };
        self.steps.iter().enumerate().map(each).collect()
    }

    /// `patches` are the jumps that the engine will write if it gives up the code. Each loop has one.
    fn add_checks(
        &self,
        known: &mut [Option<Origin>],
        exits: &[exits::Exit],
        patches: &[[u32; 2]],
    ) {
        let branches = self
            .steps
            .iter()
            .enumerate()
            .filter_map(|(index, step)| match step.1 {
                Flow::Branch(target) => Some((index, target)),
                _ => None,
            });
        let patches = (patches.iter()).map(|&[from, target]| (self.holding(from), target));
        for (index, target) in patches.chain(branches) {
            if let Some(last) = self.run(self.holding(target)).next_back()
                && let Ok(exit) = exits.binary_search_by_key(&self.steps[last].0, |it| it.0)
                && let Some(origin) = known.get_mut(index)
            {
                *origin = Some(exits[exit].1);
            }
        }
    }

    fn optimised(&self, known: &[Option<Origin>], memory: &impl Memory) -> Vec<Place> {
        let mut tree = Tree::default();
        let number = |it: &Option<Origin>| Some((tree.number((*it)?, memory)?, (*it)?.bytecode));
        let known = Vec::from_iter(known.iter().map(number));
        let landmarks = Vec::from_iter(known.iter().map(|it| it.map(|it| it.0)));
        let callers = Vec::from_iter(tree.calls.iter().map(|it| it.1));
        let inlinings = spread(&self.steps, &landmarks, &callers);

        let (mut bytecodes, last) = (vec![None; known.len()], known.len().saturating_sub(1));
        for is_forward in [false, true] {
            let mut near = None;
            for count in 0..known.len() {
                let index = if is_forward { count } else { last - count };
                // Nothing runs from an instruction that jumps into the one after it.
                let earlier = index.checked_sub(is_forward.into());
                if earlier.is_none_or(|it| matches!(self.steps[it].1, Flow::Jump(_) | Flow::End)) {
                    near = None;
                }
                near = known[index].or(near);
                let within = || tree.within(near?, inlinings[index]);
                bytecodes[index] = bytecodes[index].or_else(within);
            }
        }
        let each = |(inlining, bytecode): (Inlining, _)| Place {
            call: inlining.map_or(0, |it| tree.calls[usize::from(it)].0),
            bytecode,
        };
        inlinings.into_iter().zip(bytecodes).map(each).collect()
    }
}

/// The inlined calls, each after its caller.
#[derive(Default)]
struct Tree {
    numbers: FxHashMap<u64, u16>,
    /// The `InlineCallFrame`, its caller, and its bytecode in that.
    calls: Vec<(u64, Inlining, u32)>,
}

impl Tree {
    fn number(&mut self, origin: Origin, memory: &impl Memory) -> Option<Inlining> {
        if let Some(&known) = self.numbers.get(&origin.call) {
            return Some(Some(known));
        }
        let mut inlining = None;
        for call in origin.calls(memory)?.into_iter().rev() {
            let next = u16::try_from(self.calls.len()).ok()?;
            let number = *self.numbers.entry(call.address).or_insert(next);
            if number == next {
                (self.calls).push((call.address, inlining, call.caller.bytecode));
            }
            inlining = Some(number);
        }
        Some(inlining)
    }

    /// The bytecode of `outer` at which something lies.
    fn within(
        &self,
        (mut inlining, mut bytecode): (Inlining, u32),
        outer: Inlining,
    ) -> Option<u32> {
        while inlining != outer {
            (_, inlining, bytecode) = self.calls[usize::from(inlining?)];
        }
        Some(bytecode)
    }
}

pub(super) fn pool(code: &Compiled, row: &Row, memory: &impl Memory) -> Option<u64> {
    memory.read((code.object).wrapping_add(row.origins[usize::from(code.tier == tier::FTL)]))
}

pub(super) fn read(compiled: &Compiled, row: &Row, memory: &impl Memory) -> Option<Places> {
    let bytes = array(compiled.start, compiled.size.try_into().ok()?, memory)?;
    let code = Code {
        steps: flow(&bytes),
        bytes,
    };
    let places = if compiled.tier == tier::BASELINE {
        let [table, count]: [u64; 2] = memory.read(compiled.object.wrapping_add(row.code_map))?;
        let starts: Vec<u64> = array(table, count as u32, memory)?;
        let second = table.wrapping_add(size_of_val(&*starts) as u64);
        let indexes: Vec<u32> = array(second, count as u32, memory)?;
        let each = |(start, index): (u64, u32)| {
            let offset = Some(start.wrapping_sub(compiled.start));
            let offset = offset.filter(|&it| it < compiled.size)?;
            Some((offset as u32, index >> CHECKPOINT_BITS))
        };
        code.baseline((starts.into_iter().zip(indexes).map(each)).collect::<Option<_>>()?)
    } else {
        let pool = pool(compiled, row, memory)?;
        let mut known = code.calls(|site| Origin::of_site(pool, site, memory));
        let patches = exits::patches(compiled, row, memory).unwrap_or_default();
        code.add_checks(&mut known, &exits::read(compiled, row, memory), &patches);
        code.optimised(&known, memory)
    };
    let mut runs = Places::new();
    for (&(end, _), place) in code.steps.iter().zip(places) {
        runs.pop_if(|last| last.1 == place);
        runs.push((end, place));
    }
    runs.shrink_to_fit();
    Some(runs)
}
