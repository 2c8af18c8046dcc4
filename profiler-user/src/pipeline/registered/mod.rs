//! Unwind data that generators of code register in their process, for debuggers or for exceptions.
//!
//! A thread of its own looks for the objects that hold the addresses at which walks had no row,
//! compiles their rules as those of a file, and hands them to the kernel.

mod gdb;
mod libgcc;
mod pack;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::mpsc::{SyncSender, sync_channel};

use lru::LruCache;
use profiler_unwind::memory::Memory;
use profiler_unwind::registered::Granule;

use crate::binary::elf::Elf;
use crate::binary::tables;
use crate::host::cpus::CpuChoice;
use crate::kernel::bpf::Granules;
use crate::pipeline::binaries::open;
use crate::process::{Mapping, Process, Remote, procfs};

const QUEUE: usize = 16;
const REMEMBERED_FILES: NonZeroUsize = NonZeroUsize::new(2048).unwrap();
const MAX_NAME_BYTES: u64 = 32 << 20;
/// The most code of one object that gets rules, in pieces around the wanted addresses.
const MAX_CODE_BYTES: u64 = 256 << 10;
/// The most objects that are looked at in one registry, and the most that are compiled in one try.
const MAX_OBJECTS: usize = 16_384;
const MAX_COMPILED: usize = 16;

/// Addresses in one process's generated code.
pub(crate) struct Wanted {
    pub pid: u32,
    pub image: u64,
    pub addresses: Vec<u64>,
}

/// A piece of generated code, and what is known of it.
#[derive(Debug, PartialEq, Eq)]
struct Object {
    code: Range<u64>,
    eh_frame: Range<u64>,
    entries: Vec<u64>,
}

/// Where a file keeps its registries, as file offsets would be if they went on as in its code.
#[derive(Clone, Default)]
struct Registries {
    gdb: Option<u64>,
    libgcc: Vec<Range<u64>>,
}

pub(crate) struct Registered {
    /// Until the thread is needed.
    unstarted: Option<(Granules, CpuChoice)>,
    queue: Option<SyncSender<Wanted>>,
}

impl Registered {
    pub fn new(granules: Granules, cpus: CpuChoice) -> Self {
        Self {
            unstarted: Some((granules, cpus)),
            queue: None,
        }
    }

    /// Returns at once. If the thread is busy, later samples will ask again.
    pub fn look_for(&mut self, wanted: Wanted) {
        if let Some((mut granules, cpus)) = self.unstarted.take() {
            let (queue, requests) = sync_channel(QUEUE);
            let run = move || {
                cpus.avoid_spared();
                let mut files = LruCache::unbounded();
                files.resize(REMEMBERED_FILES);
                for wanted in requests {
                    load(&wanted, &mut files, &mut granules);
                }
            };
            let thread = std::thread::Builder::new().name("registered".into());
            self.queue = thread.spawn(run).ok().map(|_| queue);
        }
        if let Some(queue) = &self.queue {
            let _ = queue.try_send(wanted);
        }
    }
}

/// By device and inode.
type Files = LruCache<(u64, u64), Registries>;

fn load(wanted: &Wanted, files: &mut Files, granules: &mut Granules) -> Option<()> {
    let (process, memory) = (procfs::read(wanted.pid).ok()?, Remote(wanted.pid));
    let (mut descriptors, mut roots) = (Vec::new(), Vec::new());
    for mapping in process.space.iter() {
        let Some(inode) = mapping.file().map(|file| file.inode) else {
            continue;
        };
        let found = files.get_or_insert((inode.device, inode.number), || {
            registries(&process, mapping).unwrap_or_default()
        });
        let address = |offset: u64| offset.wrapping_sub(mapping.file_offset(0).0);
        descriptors.extend(found.gdb.map(address));
        roots.extend(
            found
                .libgcc
                .iter()
                .map(|place| address(place.start)..address(place.end)),
        );
    }
    descriptors.dedup();
    roots.dedup();
    for object in find(&memory, &descriptors, &roots, wanted.addresses.clone()) {
        let rows = tables::compile_in_memory(&memory, object.code, object.eh_frame, object.entries);
        for (address, code, rules) in pack::pieces(&rows.unwrap_or_default(), &memory) {
            let key = Granule::key(wanted.image, address);
            granules.update(key, |old| pack::merge(old, code, &rules));
        }
    }
    Some(())
}

/// The objects that hold any of the addresses. Those for debuggers say more, so they come first.
fn find(
    memory: &impl Memory,
    descriptors: &[u64],
    roots: &[Range<u64>],
    mut addresses: Vec<u64>,
) -> Vec<Object> {
    let for_debuggers = descriptors.iter().flat_map(|&at| gdb::objects(memory, at));
    let for_exceptions = roots
        .iter()
        .flat_map(|place| libgcc::objects(memory, place.clone()));
    let mut found = Vec::new();
    for mut object in for_debuggers.chain(for_exceptions) {
        if let Some(&address) = addresses.iter().find(|&at| object.code.contains(at)) {
            let start = object
                .code
                .start
                .max(address.saturating_sub(MAX_CODE_BYTES / 2));
            object.code = start..object.code.end.min(start.saturating_add(MAX_CODE_BYTES));
            addresses.retain(|at| !object.code.contains(at));
            found.push(object);
        }
        if addresses.is_empty() || found.len() == MAX_COMPILED {
            break;
        }
    }
    found
}

fn registries(process: &Process, mapping: &Mapping) -> Option<Registries> {
    let file = open::unchecked(process, mapping)?;
    let names = [&[gdb::DESCRIPTOR][..], &libgcc::SYMBOLS].concat();
    let elf = Elf::parse(&file)?;
    let table = (elf.fullest_symbols()).filter(|table| table.strings.size <= MAX_NAME_BYTES)?;
    let symbols = table.search(&file, &names);
    let descriptor = symbols.iter().find(|(name, _)| name == gdb::DESCRIPTOR);
    let relative = |place: Range<u64>| Some(elf.relative(place.start)?..elf.relative(place.end)?);
    Some(Registries {
        gdb: descriptor.and_then(|(_, symbol)| elf.relative(symbol.address)),
        libgcc: (libgcc::roots(&symbols, &elf).into_iter())
            .filter_map(relative)
            .collect(),
    })
}

/// Takes any bytes for a process's memory, with both registries at its start. Returns how many
/// granules come of it.
pub fn fuzz(bytes: &[u8]) -> usize {
    let memory = bytes;
    let addresses = (0..bytes.len() as u64).step_by(64).collect();
    let objects = find(&memory, &[0], &[24..32, 32..40], addresses);
    let rows = objects.into_iter().filter_map(|object| {
        tables::compile_in_memory(&memory, object.code, object.eh_frame, object.entries).ok()
    });
    let pieces = rows.flat_map(|rows| pack::pieces(&rows, &memory));
    pieces
        .filter(|(_, code, rules)| pack::merge(None, *code, rules).places != [0; Granule::BYTES])
        .count()
}
