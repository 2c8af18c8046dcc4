//! Turns raw frames into the locations of one profile.

use std::fmt::Write;

use profiler_model::{Language, Line, Location, LocationId, Tables};
use profiler_unwind::frame::{self, Frame};
use profiler_unwind::stop::Stop;
use rustc_hash::{FxHashMap, FxHashSet};

use super::RawSample;
use super::names::Names;
use crate::sampler::RawStack;
use crate::symbols::KernelSymbol;

#[derive(Default)]
pub(super) struct Locations {
    user: FxHashMap<Frame, LocationId>,
    kernel: FxHashMap<u64, LocationId>,
}

fn user_frames(raw: &RawSample) -> impl Iterator<Item = Frame> + '_ {
    raw.user.iter().flat_map(|user| frame::decode(&user.words))
}

/// All but the first are return addresses, which lie one past their calls.
fn kernel_addresses(stack: &RawStack) -> impl Iterator<Item = u64> + '_ {
    (0..)
        .zip(&stack.words)
        .map(|(depth, address)| address.wrapping_sub(depth.min(1)))
}

impl Locations {
    /// Looks up, in few questions, every name that these samples need.
    pub fn prepare<'a>(
        &mut self,
        samples: impl Iterator<Item = &'a RawSample>,
        names: &mut Names,
        tables: &mut Tables,
    ) {
        let mut addresses = FxHashSet::default();
        for raw in samples {
            for frame in user_frames(raw).filter(|frame| !self.user.contains_key(frame)) {
                if let Frame::Native { binary, offset } = frame {
                    names.want(binary, offset);
                }
            }
            let kernel = raw
                .kernel
                .iter()
                .flat_map(|kernel| kernel_addresses(kernel));
            addresses.extend(kernel.filter(|address| !self.kernel.contains_key(address)));
        }
        names.fetch();
        if !addresses.is_empty() {
            let addresses = Vec::from_iter(addresses);
            for (&address, symbol) in addresses.iter().zip(names.kernel(&addresses)) {
                self.kernel.insert(address, kernel_location(symbol, tables));
            }
        }
    }

    /// Leaf first. The sample must have been [prepared](Self::prepare).
    pub fn of(&mut self, raw: &RawSample, names: &Names, tables: &mut Tables) -> Vec<LocationId> {
        let kernel = raw
            .kernel
            .iter()
            .flat_map(|kernel| kernel_addresses(kernel));
        let mut locations: Vec<_> = kernel.map(|address| self.kernel[&address]).collect();
        // One placeholder stands for a run of kernel frames without names.
        locations.dedup_by(|a, b| a == b && tables[*a].module.is_none());
        for frame in user_frames(raw) {
            let known = self.user.entry(frame);
            locations.push(*known.or_insert_with(|| user_location(frame, names, tables)));
        }
        if raw
            .user
            .as_ref()
            .is_some_and(|user| user.stop == Stop::Compat)
        {
            locations.push(placeholder("[32-bit code]", Language::Native, tables));
        }
        locations
    }
}

fn placeholder(name: &str, language: Language, tables: &mut Tables) -> LocationId {
    let function = tables.add_function(name, "", 0);
    tables.add_location(Location::named(function, 0, language))
}

/// The kernel's addresses are a secret of the host, so they stay out of the profile.
fn kernel_location(symbol: Option<KernelSymbol>, tables: &mut Tables) -> LocationId {
    let Some(KernelSymbol { name, module }) = symbol else {
        return placeholder("[kernel]", Language::Kernel, tables);
    };
    let function = tables.add_function(&name, "", 0);
    let module = Some(tables.add_module(module.as_deref().unwrap_or("vmlinux"), ""));
    tables.add_location(Location {
        module,
        ..Location::named(function, 0, Language::Kernel)
    })
}

fn user_location(frame: Frame, names: &Names, tables: &mut Tables) -> LocationId {
    let mut location = Location::default();
    match frame {
        Frame::Anonymous { address } => {
            location.module = Some(tables.add_module("[anonymous]", ""));
            (location.address, location.language) = (address, Language::Jit);
        }
        Frame::Native { binary, offset } => {
            location.address = offset.0;
            let Some((image, symbols)) = names.get(binary, offset) else {
                location.module = Some(tables.add_module("[unloaded]", ""));
                return tables.add_location(location);
            };
            let mut build_id = String::new();
            for byte in image.build_id.iter().flatten() {
                let _ = write!(build_id, "{byte:02x}");
            }
            location.module = Some(tables.add_module(&image.path.to_string_lossy(), &build_id));
            for symbol in symbols {
                let file = symbol.file.as_deref().unwrap_or_default();
                let function =
                    tables.add_function(&symbol.name, file, symbol.start_line.unwrap_or(0));
                location.lines.push(Line {
                    function,
                    line: symbol.line.unwrap_or(0),
                });
                if symbol.is_go {
                    location.language = Language::Go;
                }
            }
        }
    }
    tables.add_location(location)
}
