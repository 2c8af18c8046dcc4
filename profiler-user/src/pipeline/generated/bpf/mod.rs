//! Names for the kernel's generated code: BPF programs and their trampolines.
//!
//! A program may be unloaded before its samples arrive, and the next one gets its addresses. So the
//! programs are listed once, and then followed through the kernel's events, which have times.

mod listing;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use profiler_model::Language;

use super::{Names, News};
use crate::process::BpfChange;
use crate::runtimes::{Functions, NamedFrame};

/// How many unloaded functions are remembered, for the samples that are still on their way.
const MAX_UNLOADED: usize = 1024;

#[derive(Clone, Debug)]
struct Function {
    addresses: Range<u64>,
    name: Functions,
}

impl Function {
    pub fn new(start: u64, length: u32, name: &[u8]) -> Self {
        Self {
            addresses: start..start.saturating_add(length.into()),
            name: named(name),
        }
    }
}

fn named(name: &[u8]) -> Functions {
    [NamedFrame::demangled(name, Language::Kernel)].into()
}

struct Loaded {
    function: Function,
    since: u64,
    /// Its exact name has yet to be looked up.
    is_inexact: bool,
}

#[derive(Default)]
pub(crate) struct Programs {
    is_listed: bool,
    /// By first address.
    loaded: BTreeMap<u64, Loaded>,
    /// With the times at which each was there.
    unloaded: VecDeque<(Function, Range<u64>)>,
    /// No function has ever been below this, which rules out the kernel's image at once.
    lowest: Option<u64>,
}

impl Programs {
    /// The kernel's events must be on before the first call, so that none falls into a gap.
    pub fn catch_up(&mut self, news: &News) {
        if !std::mem::replace(&mut self.is_listed, true) {
            self.list();
        }
        for (time, change) in &news.bpf {
            self.apply(*time, change);
        }
        if news.has_gaps {
            self.list();
        }
    }

    fn list(&mut self) {
        let mut before = std::mem::take(&mut self.loaded);
        for (function, is_inexact) in listing::loaded() {
            // The name starts with a hash of the program.
            let known = before.remove(&function.addresses.start).filter(|known| {
                let hash = function.name[0].function.split('_').nth(2);
                known.function.name[0].function.split('_').nth(2) == hash
            });
            self.add(known.unwrap_or(Loaded {
                function,
                since: 0,
                is_inexact,
            }));
        }
    }

    fn add(&mut self, loaded: Loaded) {
        let start = loaded.function.addresses.start;
        self.lowest = Some(self.lowest.map_or(start, |lowest| lowest.min(start)));
        self.loaded.insert(start, loaded);
    }

    fn apply(&mut self, time: u64, change: &BpfChange) {
        let function = Function {
            addresses: change.addresses.clone(),
            name: named(&change.name),
        };
        if change.is_loaded {
            self.add(Loaded {
                function,
                since: time,
                is_inexact: false,
            });
        } else {
            let Some(old) = self.loaded.remove(&function.addresses.start) else {
                return;
            };
            self.unloaded.truncate(MAX_UNLOADED - 1);
            self.unloaded
                .push_front((function.clone(), old.since..time));
        }
    }

    /// The names of those kernel addresses that were in a program at this time.
    pub fn name(&mut self, addresses: impl Iterator<Item = u64>, time: u64) -> Names {
        let found = addresses.filter_map(|address| Some((address, self.find(address, time)?)));
        let mut found: Vec<_> = found.collect();
        found.sort_by_key(|(address, _)| *address);
        Names(found)
    }

    fn find(&mut self, address: u64, time: u64) -> Option<Functions> {
        (address >= self.lowest?).then_some(())?;
        let was_there = |(function, life): &&(Function, Range<u64>)| {
            life.contains(&time) && function.addresses.contains(&address)
        };
        // The oldest comes first, since what was listed has no known beginning.
        if let Some((function, _)) = self.unloaded.iter().rev().find(was_there) {
            return Some(function.name.clone());
        }
        let (&start, loaded) = self.loaded.range(..=address).next_back()?;
        (loaded.since <= time && loaded.function.addresses.contains(&address)).then_some(())?;
        if loaded.is_inexact {
            self.look_up_names();
        }
        Some(self.loaded[&start].function.name.clone())
    }

    fn look_up_names(&mut self) {
        for (start, name) in listing::full_names() {
            if let Some(loaded) = self.loaded.get_mut(&start).filter(|found| found.is_inexact) {
                loaded.function.name = named(name.as_bytes());
            }
        }
        (self.loaded.values_mut()).for_each(|loaded| loaded.is_inexact = false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_name_that_it_had_at_the_time() {
        let change = |is_loaded, end, name: &str| BpfChange {
            is_loaded,
            addresses: 0x1000..end,
            name: name.as_bytes().into(),
        };
        let mut programs = Programs::default();
        programs.apply(10, &change(true, 0x1100, "first"));
        programs.apply(20, &change(false, 0x1100, "first"));
        programs.apply(30, &change(true, 0x1040, "second"));
        for (address, time, expected) in [
            (0x1010, 5, None),
            (0x1010, 15, Some("first")),
            (0x10ff, 15, Some("first")),
            (0x1100, 15, None),
            (0x1010, 25, None),
            (0x1010, 35, Some("second")),
            (0x1040, 35, None),
            (0x0fff, 35, None),
        ] {
            let found = programs.find(address, time);
            let name = found.as_ref().map(|name| &*name[0].function);
            assert_eq!(name, expected, "{address:#x} at {time}");
        }
    }
}
