//! A function's instructions, each with the samples that fell on it.
//!
//! A profile's addresses are offsets in the file. That of a caller is its return address less one,
//! which is the last byte of the call. So a sample belongs to the instruction that holds its byte.

mod aarch64;
mod elf;
mod x86_64;

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use object::read::ReadCache;

use object::Architecture;

use self::elf::{Binary, Metered};
use super::miss::Miss;
use crate::api;
use crate::store::Query;

/// An inlined function has code in each of its callers.
const MAX_FUNCTIONS: usize = 8;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;
/// A decoded instruction in the list, which may have twice the room that it needs.
const INSTRUCTION_BYTES: usize = 2 * size_of::<api::Instruction>() + 32;

/// What fell on one address.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub line: u32,
    pub own: u64,
    pub total: u64,
}

/// By offset in the file.
pub(crate) type Costs = BTreeMap<u64, Cost>;

/// The row that stands for code that is left out, from `offset` on.
pub(crate) fn gap(offset: u64) -> api::Instruction {
    api::Instruction {
        offset,
        text: "…".into(),
        ..Default::default()
    }
}

/// Lists the functions that hold the costliest addresses, in the order of the file.
pub(crate) fn list(
    file: impl Read + Seek,
    build_id: &str,
    costs: &Costs,
    query: &Query,
) -> Result<Vec<api::Instruction>, Miss> {
    let (cache, failure) = (ReadCache::new(file), Default::default());
    let data = Metered {
        data: &cache,
        query,
        failure: &failure,
    };
    let listed = Binary::parse(data, build_id).and_then(|it| list_in(&it, costs, query));
    failure.take().map_or(listed, |error| Err(error.into()))
}

struct Decoded {
    offset: u64,
    length: u64,
    text: String,
}

fn list_in<'a>(
    binary: &Binary<'a, impl object::ReadRef<'a>>,
    costs: &Costs,
    query: &Query,
) -> Result<Vec<api::Instruction>, Miss> {
    let architecture = binary.architecture();
    if ![Architecture::X86_64, Architecture::Aarch64].contains(&architecture) {
        return Err(Miss::because("only x86-64 and arm64 code can be decoded"));
    }
    let mut hottest = Vec::from_iter(costs);
    hottest.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.total));
    let (mut done, mut all) = (Vec::<std::ops::Range<u64>>::new(), Vec::new());
    for (&offset, _) in hottest {
        if done.len() == MAX_FUNCTIONS || done.iter().any(|range| range.contains(&offset)) {
            continue;
        }
        query.check(0)?;
        let function = match binary.function_at(offset, MAX_FUNCTION_BYTES) {
            Ok(function) => function,
            Err(miss) if all.is_empty() => return Err(miss),
            Err(_) => break,
        };
        let code: Box<dyn Iterator<Item = Decoded>> = match architecture {
            Architecture::Aarch64 => Box::new(aarch64::decode(&function, binary)),
            _ => Box::new(x86_64::decode(&function, binary)),
        };
        for decoded in code {
            query.hold(INSTRUCTION_BYTES + decoded.text.capacity())?;
            let (first, last) = (decoded.offset, decoded.offset + decoded.length - 1);
            if done.iter().any(|range| range.contains(&first)) {
                continue;
            }
            let mut instruction = api::Instruction {
                offset: first,
                text: decoded.text,
                ..Default::default()
            };
            for (&offset, cost) in costs.range(first..=last) {
                if offset != first && offset != last {
                    return Err(Miss::because("the profile's addresses do not fit its code"));
                }
                instruction.line = cost.line;
                instruction.self_ = instruction.self_.saturating_add(cost.own);
                instruction.total = instruction.total.saturating_add(cost.total);
            }
            all.push(instruction);
        }
        done.push(function.offset..function.offset + function.code.len() as u64);
    }
    let is_followed_by_gap = |end: &u64| {
        let next = done.iter().map(|it| it.start).filter(|start| start >= end);
        next.min().is_some_and(|start| start > *end)
    };
    all.extend(
        done.iter()
            .map(|it| it.end)
            .filter(is_followed_by_gap)
            .map(gap),
    );
    all.sort_by_key(|instruction| instruction.offset);
    Ok(all)
}
