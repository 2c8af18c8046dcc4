//! One .NET process. Its methods are named from the metadata in its memory, so that assemblies in
//! files, in bundles and from bytes are all alike.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::dotnet::method::{Method, header};
use profiler_unwind::runtime::dotnet::{DISPATCH_STUBS, kind};

use super::service;
use super::statement::{Pdb, Source, Statement};
use super::versions::Build;
use crate::binary::dotnet::{Bounds, Image, Metadata, PdbLink, Precompiled, STUB};
use crate::binary::source::InMemory;
use crate::process::procfs;
use crate::runtimes::cache::Cache;
use crate::runtimes::{Functions, Instance, NamedFrame, Sources};

const METHOD_BYTES: usize = 6 << 20;
const PDB_BYTES: usize = 12 << 20;
const IMAGE_BYTES: usize = 6 << 20;
const MAX_TEXT_UNITS: u64 = 4096;

const DISPATCH_STUB: &str = "[virtual dispatch]";
/// A method of a collectible assembly that the program has emitted.
const EMITTED: &str = "[emitted method]";

/// One compilation of a method.
struct Compiled {
    name: Arc<str>,
    source: Option<(Arc<Source>, Bounds)>,
}

pub(super) struct Attached {
    pid: u32,
    build: Build,
    /// By code header and stamp.
    methods: Cache<[u64; 2], Rc<Compiled>>,
    /// By ID.
    pdbs: Cache<[u8; 20], Arc<Pdb>>,
    /// By address. Code that can be unloaded is never precompiled.
    unpacked: Cache<u64, Rc<Precompiled>>,
}

fn frame(name: impl Into<Arc<str>>) -> NamedFrame {
    NamedFrame::new(name, Language::Dotnet)
}

impl Attached {
    pub fn new(pid: u32, build: Build) -> Self {
        Self {
            pid,
            build,
            methods: Cache::new(METHOD_BYTES),
            pdbs: Cache::new(PDB_BYTES),
            unpacked: Cache::new(IMAGE_BYTES),
        }
    }

    fn method(&mut self, key: [u64; 2], offset: u32, sources: &Sources) -> Option<NamedFrame> {
        let compiled = self.methods.get(&key).or_else(|| {
            let compiled = Rc::new(self.read_method(key, sources)?);
            // The lines of its statements take about twice what its bounds do.
            let source = compiled
                .source
                .as_ref()
                .map_or(0, |it| 3 * it.1.heap_bytes());
            let bytes = size_of::<(Compiled, Source)>() + compiled.name.len() + source;
            self.methods.put(key, compiled.clone(), bytes);
            Some(compiled)
        })?;
        let statement = compiled.source.as_ref().map(|(method, bounds)| Statement {
            method: method.clone(),
            offset: bounds.il_offset(offset),
        });
        Some(NamedFrame {
            statement,
            ..frame(compiled.name.clone())
        })
    }

    fn read_method(&mut self, [code, stamp]: [u64; 2], sources: &Sources) -> Option<Compiled> {
        let (build, memory) = (self.build, &InMemory::at(sources, 0));
        let method = Method::of(code, sources)?;
        let bare = |name: String| Compiled {
            name: name.into(),
            source: None,
        };
        // One that can be freed is never read here. These are the runtime's own IL stubs.
        if method.is_dynamic() && stamp == 0 {
            let name = sources.read(method.address.wrapping_add(build.layout.dynamic_name))?;
            let units = text(name, sources)?;
            return Some(bare(String::from_utf8_lossy(&units).into()));
        }
        let (module, row) = method.definition(sources)?;
        let compiled = match build.layout.image.follow(module, sources) {
            Some(image @ 1..) => {
                let image = Image::in_memory(memory, image)?;
                let pdb = self.pdb(&image, module, sources);
                let bounds = || self.bounds(code, sources).unwrap_or_default();
                Compiled {
                    name: image.metadata(memory)?.method_name(memory, row)?.into(),
                    source: pdb.map(|pdb| (Arc::new(Source::new(pdb, row)), bounds())),
                }
            }
            _ => {
                // The copy is replaced whenever the program finishes a type.
                let (path, skipped) = build.emitted;
                let copy = path.follow(module, sources)?;
                let metadata = Metadata::read(memory, copy.wrapping_add(skipped))?;
                let name = metadata.method_name(memory, row)?;
                (path.follow(module, sources) == Some(copy)).then(|| bare(name))?
            }
        };
        let is_same = || {
            let again = Method::of(code, sources).filter(|it| it.address == method.address);
            again.is_some_and(|method| method.stamp(&build.layout, sources) == stamp)
        };
        (stamp == 0 || is_same()).then_some(compiled)
    }

    fn pdb(&mut self, image: &Image, module: u64, sources: &Sources) -> Option<Arc<Pdb>> {
        let memory = &InMemory::at(sources, 0);
        let link = PdbLink::read(memory, image)?;
        let id = link.id;
        self.pdbs.get(&id).or_else(|| {
            let path = || {
                let units = text(self.build.path.follow(module, sources)?, sources)?;
                Some(PathBuf::from(String::from_utf16(&units).ok()?)).filter(|it| it.is_absolute())
            };
            let pdb = Arc::new(match link.packed(memory) {
                Some(packed) => Pdb::embedded(link, packed),
                None => Pdb::beside(link, path(), self.pid)?,
            });
            self.pdbs.put(id, pdb.clone(), pdb.heap_bytes());
            Some(pdb)
        })
    }

    /// A byte says what comes before the bounds.
    fn bounds(&self, code: u64, sources: &Sources) -> Option<Bounds> {
        const PATCHPOINTS: u8 = 1;
        const INLINING: u8 = 2;
        let start: u64 = sources.read(code.wrapping_add(header::DEBUG_INFO))?;
        let (extras, mut at) = (sources.read::<u8>(start)?, start.wrapping_add(1));
        let count = |at: u64| sources.read::<u32>(at).map(u64::from);
        if extras & PATCHPOINTS != 0 {
            let (fixed, locals) = self.build.patchpoints;
            at = at.wrapping_add(fixed + 4 * count(at.wrapping_add(locals))?);
        }
        if extras & INLINING != 0 {
            at = at.wrapping_add(4 + count(at)?);
        }
        (extras & !(PATCHPOINTS | INLINING) == 0).then_some(())?;
        Bounds::read(&InMemory::at(sources, 0), at, self.build.bounds)
    }

    fn unpacked(&mut self, start: u64, address: u32, sources: &Sources) -> Option<NamedFrame> {
        let memory = &InMemory::at(sources, 0);
        let code = self.unpacked.get(&start).or_else(|| {
            let code = Rc::new(Precompiled::read(
                memory,
                &Image::in_memory(memory, start)?,
            )?);
            self.unpacked.put(start, code.clone(), code.heap_bytes());
            Some(code)
        })?;
        Some(frame(code.find(memory, address)?.name))
    }
}

/// The units before the first zero.
fn text<T: bytemuck::Pod + Default + PartialEq>(start: u64, memory: &Sources) -> Option<Vec<T>> {
    let mut units = Vec::new();
    for index in 0..MAX_TEXT_UNITS {
        match memory.read::<T>(start.wrapping_add(index * size_of::<T>() as u64))? {
            unit if unit == T::default() => return Some(units),
            unit => units.push(unit),
        }
    }
    None
}

impl Instance for Attached {
    fn name(&mut self, words: Frame, sources: &Sources) -> Option<Functions> {
        let words = words.script()?;
        let ([first, second, _], offset) = (words.words, words.small as u32);
        Some(Functions::from([match words.small >> 32 {
            kind::METHOD if second == Method::NO_IMAGE => frame(EMITTED),
            kind::METHOD => self.method([first, second], offset, sources)?,
            kind::DYNAMIC => frame(sources.text(first)?),
            kind::STUB if DISPATCH_STUBS.contains(&u64::from(offset)) => frame(DISPATCH_STUB),
            kind::STUB => frame(STUB),
            _ => self.unpacked(first, offset, sources)?,
        }]))
    }

    fn heap_bytes(&self) -> usize {
        self.methods.bytes() + self.pdbs.bytes() + self.unpacked.bytes()
    }

    fn renew(&mut self) {
        self.methods.renew();
        self.pdbs.renew();
        self.unpacked.renew();
    }

    fn service_name(&self) -> Option<String> {
        service::name(procfs::command_line(self.pid)?.split('\0'))
    }
}
