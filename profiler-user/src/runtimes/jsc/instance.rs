//! One process with JavaScriptCore. The frames that the step has pushed are named from its heap.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::jsc::layout::{
    HOST_FUNCTION, Kind, Links, Position, cell, tier, type_of,
};

use super::code::{self, Place, Places};
use super::functions::{self, Function, Heap, Scripts};
use super::origins::Origin;
use super::versions::{Product, ROWS, Row};
use crate::runtimes::cache::Cache;
use crate::runtimes::launchers::{self, Launcher};
use crate::runtimes::source_maps::Loader;
use crate::runtimes::{Functions, Instance, NamedFrame, Sources};

/// For each of four.
const CACHE_BYTES: usize = 4 << 20;

/// Its caches go by the stamps of blocks.
pub(super) struct Attached {
    pid: u32,
    row: &'static Row,
    maps: Loader,
    scripts: Scripts,
    functions: Cache<u64, Arc<Function>>,
    codes: Cache<u64, Arc<Places>>,
    places: Cache<([u64; 2], Position), Functions>,
}

impl Attached {
    pub fn new(pid: u32, row: &'static Row) -> Self {
        Self {
            pid,
            row,
            maps: Loader::default(),
            scripts: Cache::new(CACHE_BYTES),
            functions: Cache::new(CACHE_BYTES),
            codes: Cache::new(CACHE_BYTES),
            places: Cache::new(CACHE_BYTES),
        }
    }

    /// With its stamp. `None` unless it is a `CodeBlock` that has not been freed.
    fn block(&self, block: u64, memory: &impl Memory) -> Option<(Links, u64)> {
        let structure: u32 = memory.read(block)?;
        (structure != 0 && type_of(block, memory)? == cell::CODE_BLOCK).then_some(())?;
        let links = memory.read(block.wrapping_add(self.row.offsets.links.into()))?;
        Some((links, self.row.offsets.stamp(block, &links, memory)?))
    }

    fn function(&mut self, block: u64, memory: &impl Memory) -> Option<Arc<Function>> {
        let (links, stamp) = self.block(block, memory)?;
        self.functions.get(&stamp).or_else(|| {
            let mut heap = Heap {
                row: self.row,
                memory,
                pid: self.pid,
                maps: &mut self.maps,
                scripts: &mut self.scripts,
            };
            let function = Arc::new(heap.function(&links)?);
            (self.block(block, memory)?.1 == stamp).then_some(())?;
            (self.functions).put(stamp, function.clone(), function.bytes());
            Some(function)
        })
    }

    fn place(
        &mut self,
        words: [u64; 2],
        position: Position,
        memory: &impl Memory,
    ) -> Option<Place> {
        let [block, stamp] = words;
        let compiled = self.row.offsets.compiled(block, memory);
        match (position.kind(), compiled) {
            (Kind::Site, Some(compiled)) if compiled.tier >= tier::DFG => {
                let pool = code::pool(&compiled, self.row, memory)?;
                Origin::of_site(pool, position.value(), memory).map(Place::from)
            }
            (Kind::Site, _) => Some(Origin::own(position.value()).into()),
            (Kind::Code, Some(compiled)) => {
                let places = self.codes.get(&stamp).or_else(|| {
                    let places = Arc::new(code::read(&compiled, self.row, memory)?);
                    (self.codes).put(stamp, places.clone(), size_of_val(&**places));
                    Some(places)
                })?;
                Some(code::at(&places, position.value()))
            }
            _ => None,
        }
    }

    fn read(&mut self, words: [u64; 2], at: Position, memory: &impl Memory) -> Option<Functions> {
        let [block, stamp] = words;
        if at.kind() == Kind::Host {
            let name = functions::name(block.wrapping_add(self.row.host_name), memory)?;
            let is_same = memory.read(block.wrapping_add(HOST_FUNCTION)) == Some(stamp);
            // One with no name only passes the call on, as to a bound function.
            let frame = (!name.is_empty()).then(|| NamedFrame::new(name, Language::JavaScript));
            return is_same.then(|| frame.into_iter().collect());
        }
        (self.block(block, memory)?.1 == stamp).then_some(())?;
        let Place { call, mut bytecode } = match self.place(words, at, memory) {
            // The call may have been made by an inlined function, which would then be left out.
            None if at.kind() == Kind::Site => return None,
            place => place.unwrap_or_default(),
        };
        let (mut frames, mut is_gone, kind) = (Vec::new(), false, self.row.expressions);
        for call in (Origin { call, bytecode: 0 }).calls(memory)? {
            if !is_gone {
                frames.push(self.function(call.block, memory)?.at(bytecode, kind));
            }
            (bytecode, is_gone) = (Some(call.caller.bytecode), call.is_tail);
        }
        if !is_gone {
            frames.push(self.function(block, memory)?.at(bytecode, kind));
        }
        (self.block(block, memory)?.1 == stamp).then(|| frames.into())
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let key = ([frame.words[0], frame.words[1]], Position(frame.small));
        self.places.get(&key).or_else(|| {
            let functions = self.read(key.0, key.1, sources)?;
            (self.places).put(key, functions.clone(), size_of_val(&*functions));
            Some(functions)
        })
    }

    fn heap_bytes(&self) -> usize {
        self.scripts.bytes() + self.functions.bytes() + self.codes.bytes() + self.places.bytes()
    }

    fn renew(&mut self) {
        self.scripts.renew();
        self.functions.renew();
        self.codes.renew();
        self.places.renew();
    }

    fn service_name(&self) -> Option<String> {
        let launcher = match self.row.product {
            Product::WebKit => Launcher::Jsc,
            Product::Bun => Launcher::Bun,
        };
        launchers::service(launcher, self.pid)
    }
}

/// Takes each of the first words for a block, and for its compiled code.
pub(super) fn fuzz(memory: &[u8]) {
    for (row, block) in ROWS
        .iter()
        .flat_map(|row| [0, 8, 16, 24].map(|it| (row, it)))
    {
        let mut attached = Attached::new(0, row);
        let stamp = attached.block(block, &memory).map_or(0, |it| it.1);
        for kind in [Kind::Site, Kind::Code, Kind::Host] {
            attached.place([block, stamp], Position::new(kind, 1), &memory);
            attached.read([block, stamp], Position::new(kind, 1), &memory);
        }
    }
}
