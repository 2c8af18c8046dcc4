//! The guest's own names for its functions.
//!
//! A symbol reads `wasm[0]::function[7]::NAME`, but there the name is cut at 96 bytes and has `?`
//! for its spaces, so that it often cannot be demangled. The whole names lie end to end in
//! `.name.wasm`. Their bounds are in `.wasmtime.info`, whose layout changes between releases, so
//! the table is found by its shape, and a name is used only if it agrees with the symbol.

use gimli::{EndianSlice, LittleEndian, leb128};
use rustc_hash::FxHashMap;

/// How many rows the search may read for each byte. Other data fails at its first or second.
const EFFORT: usize = 4;

pub(super) struct GuestNames<'a> {
    /// By function index. A component has several modules, each with its own indices.
    names: FxHashMap<u32, Vec<&'a [u8]>>,
}

struct Row {
    function: u32,
    offset: u32,
    end: u32,
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut reader = EndianSlice::new(bytes, LittleEndian);
    let value = leb128::read::unsigned(&mut reader).ok()?;
    *bytes = reader.slice();
    u32::try_from(value).ok()
}

/// A count, then for each name its function, offset and length: in order, and with no gaps.
fn table(mut bytes: &[u8], effort: &mut usize) -> Option<Vec<Row>> {
    let mut rows: Vec<Row> = Vec::new();
    for _ in 0..varint(&mut bytes)? {
        *effort = effort.checked_sub(1)?;
        let (function, offset) = (varint(&mut bytes)?, varint(&mut bytes)?);
        let end = offset.checked_add(varint(&mut bytes)?)?;
        if (rows.last()).is_some_and(|last| function <= last.function || offset != last.end) {
            return None;
        }
        rows.push(Row {
            function,
            offset,
            end,
        });
    }
    Some(rows)
}

impl<'a> GuestNames<'a> {
    pub fn new(text: &'a [u8], info: &[u8]) -> Self {
        // Where each table that ends at some offset in `text` starts, and how many rows it has.
        let mut longest: FxHashMap<u32, (usize, usize)> = FxHashMap::default();
        let mut effort = EFFORT * info.len();
        for at in 0..info.len() {
            let rows = table(&info[at..], &mut effort).unwrap_or_default();
            if let Some(last) = rows.last().filter(|last| last.end as usize <= text.len()) {
                let known = longest.entry(last.end).or_default();
                *known = (rows.len(), at).max(*known);
            }
        }
        // The tables of all modules cover the section between them.
        let mut names: FxHashMap<u32, Vec<_>> = FxHashMap::default();
        let mut end = text.len() as u32;
        while let Some((_, at)) = longest.remove(&end) {
            let rows = table(&info[at..], &mut { usize::MAX }).unwrap_or_default();
            for row in rows.iter().rev() {
                let name = &text[row.offset as usize..row.end as usize];
                names.entry(row.function).or_default().push(name);
                end = row.offset;
            }
        }
        Self { names }
    }

    /// The guest's name for the function with this symbol, or as much of it as the symbol has, or
    /// else the symbol.
    pub fn best<'b>(&'b self, symbol: &'b [u8]) -> &'b [u8] {
        const MAX_MODULES: usize = 64;
        let Some((function, short)) = split(symbol) else {
            return symbol;
        };
        let candidates = self.names.get(&function).into_iter().flatten();
        let mut agreeing = (candidates.take(MAX_MODULES)).filter(|name| agrees(name, short));
        match agreeing.next() {
            Some(name) if agreeing.all(|other| other == name) => name,
            _ => short,
        }
    }
}

/// The index and the name in `wasm[0]::function[7]::NAME`.
fn split(symbol: &[u8]) -> Option<(u32, &[u8])> {
    let rest = str::from_utf8(symbol).ok()?.strip_prefix("wasm[")?;
    let (_, rest) = rest.split_once("]::function[")?;
    let (function, name) = rest
        .split_once("]::")
        .filter(|(_, name)| !name.is_empty())?;
    Some((function.parse().ok()?, name.as_bytes()))
}

fn agrees(name: &[u8], short: &[u8]) -> bool {
    const CUT_AT: usize = 96;
    let is_kept = |byte: &&u8| byte.is_ascii_graphic() && **byte != b'?';
    let mut name = name.iter().filter(is_kept);
    (short.iter().filter(is_kept)).all(|byte| name.next() == Some(byte))
        && (short.len() >= CUT_AT || name.next().is_none())
}
