//! Finds Wasmtime's modules in a process's memory, and tells which of them was where, and when.
//!
//! A dropped module's addresses often go to the next. Unmapping is not reported, but making memory
//! executable is: what is read from a region holds for all the time between two such events.

mod module;
mod names;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use profiler_unwind::frame::Frame;

use self::module::Module;
pub(super) use self::module::fuzz;
use super::{Changes, Functions, Generator, Instance, Sources, Status, Update, generated_address};
use crate::host;
use crate::process::{Remote, procfs};

const MAX_REGIONS: usize = 1 << 15;
/// Replaced modules are kept for the samples that are still on their way.
const MAX_REPLACED: usize = 64;
/// For the names of one process's modules. Past it, those that were read first are forgotten.
const MAX_BYTES: usize = 32 << 20;

enum Content {
    Unread,
    Other,
    /// With a time at which it was certainly there.
    Module(Box<Module>, u64),
}

struct Region {
    addresses: Range<u64>,
    since: u64,
    content: Content,
}

impl Region {
    fn bytes(&self) -> usize {
        match &self.content {
            Content::Module(module, _) => module.bytes(),
            _ => 0,
        }
    }
}

struct Modules {
    pid: u32,
    /// By first address. They do not overlap.
    current: BTreeMap<u64, Region>,
    /// The oldest first, each with the time at which it was replaced.
    replaced: VecDeque<(Region, u64)>,
    module_bytes: usize,
}

pub(super) fn attach(generator: &Generator) -> Box<dyn Instance> {
    Box::new(Modules::new(generator.pid))
}

impl Instance for Modules {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let found = self.find(generated_address(frame)?, sources.time, sources.known_until);
        found.map(Option::unwrap_or_default)
    }

    fn refresh(&mut self, changes: &Changes) -> Vec<Update> {
        if changes.whole.is_some() {
            *self = Self::new(self.pid);
        }
        (changes.new_code()).for_each(|code| self.remap(code.time, code.addresses));
        // Some of the samples will be named only later, when their module may be gone.
        for sample in changes.samples {
            for &address in &sample.addresses {
                self.find(address, sample.time, 0);
            }
        }
        Vec::new()
    }

    fn heap_bytes(&self) -> usize {
        self.module_bytes + 2 * size_of::<(u64, Region)>() * self.current.len()
    }

    fn status(&self) -> Status {
        let is_module = |region: &&Region| matches!(region.content, Content::Module(..));
        let count = self.current.values().filter(is_module).count();
        Status {
            source: (count > 0).then(|| format!("Wasmtime's modules in memory ({count})")),
            ..Status::default()
        }
    }
}

impl Modules {
    fn new(pid: u32) -> Self {
        Self {
            pid,
            current: BTreeMap::new(),
            replaced: VecDeque::new(),
            module_bytes: 0,
        }
    }

    fn remap(&mut self, time: u64, addresses: Range<u64>) {
        if self.current.len() >= MAX_REGIONS {
            (self.current).retain(|_, region| matches!(region.content, Content::Module(..)));
        }
        while let Some((&at, _)) = (self.current.range(..addresses.end).next_back())
            .filter(|(_, old)| old.addresses.end > addresses.start)
            && let Some(old) = self.current.remove(&at)
        {
            match old.content {
                Content::Module(_, read_at) if read_at < time => {
                    self.replaced.push_back((old, time));
                }
                _ => self.module_bytes -= old.bytes(),
            }
        }
        while self.replaced.len() > MAX_REPLACED && self.forget_one() {}
        let region = Region {
            addresses,
            since: time,
            content: Content::Unread,
        };
        self.current.insert(region.addresses.start, region);
    }

    fn forget_one(&mut self) -> bool {
        if let Some((region, _)) = self.replaced.pop_front() {
            self.module_bytes -= region.bytes();
            return true;
        }
        let read_at = |region: &Region| match region.content {
            Content::Module(_, read_at) => Some(read_at),
            _ => None,
        };
        let modules = self.current.values_mut().filter(|r| read_at(r).is_some());
        let Some(first) = modules.min_by_key(|region| read_at(region)) else {
            return false;
        };
        self.module_bytes -= first.bytes();
        first.content = Content::Unread;
        true
    }

    /// `None` if no module is known to have had this address at this time.
    ///
    /// Remaps are known up to `known_until`. A module that was read later than that may already
    /// be the next one, so it gives no names yet.
    fn find(&mut self, address: u64, time: u64, known_until: u64) -> Option<Option<Functions>> {
        let held = |region: &Region| region.addresses.contains(&address) && region.since <= time;
        let current = self.current.range(..=address).next_back();
        let (region, known_until) = match current.filter(|(_, region)| held(region)) {
            Some((&at, _)) => (self.read(at)?, known_until),
            None => (self.replaced.iter_mut())
                .find(|(region, until)| held(region) && time < *until)
                .map(|(region, until)| (region, *until))?,
        };
        let Content::Module(module, read_at) = &mut region.content else {
            return None;
        };
        let offset = address - region.addresses.start;
        Some(module.name(offset).filter(|_| *read_at <= known_until))
    }

    fn read(&mut self, at: u64) -> Option<&mut Region> {
        let region = self.current.get(&at)?;
        if matches!(region.content, Content::Unread) {
            let (pid, addresses) = (self.pid, region.addresses.clone());
            // The next module is in its place a while before it is made executable.
            let is_executable = |_: &Module| {
                let process = procfs::read(pid).unwrap_or_default();
                (process.space.find(at)).is_some_and(|mapping| mapping.addresses == addresses)
            };
            let content = match Module::find(&Remote(pid), at).filter(is_executable) {
                Some(module) => {
                    while self.module_bytes + module.bytes() > MAX_BYTES && self.forget_one() {}
                    self.module_bytes += module.bytes();
                    Content::Module(Box::new(module), host::time::monotonic())
                }
                None => Content::Other,
            };
            self.current.get_mut(&at)?.content = content;
        }
        self.current.get_mut(&at)
    }
}
