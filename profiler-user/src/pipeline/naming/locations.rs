//! Turns raw frames into the locations of one profile.

use std::sync::Arc;

use profiler_model::{Language, Line, Location, LocationId, ModuleId, Tables};
use profiler_unwind::frame::{self, BinaryId, FileOffset, Frame, ScriptWords};
use profiler_unwind::stop::Stop;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use super::{functions, generated};
use crate::binary::symbols::{KernelSymbol, hex};
use crate::pipeline::raw::RawSample;
use crate::pipeline::raw::RawStack;
use crate::runtimes::Runtime;

const GAP: &str = "[gap: native frames missing]";

#[derive(Default)]
pub(super) struct Locations {
    native: FxHashMap<NativeFrame, LocationId>,
    kernel: FxHashMap<u64, LocationId>,
    modules: FxHashMap<BinaryId, ModuleId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NativeFrame {
    binary: BinaryId,
    offset: FileOffset,
    dispatch: bool,
    /// An interpreted frame lies on its leaf side. Without one, nothing would take its place.
    leads_to_script: bool,
}

/// All but the first are return addresses, which lie one past their calls.
pub(super) fn kernel_addresses(stack: &RawStack) -> impl Iterator<Item = u64> + '_ {
    (0..)
        .zip(&stack.words)
        .map(|(depth, address)| address.wrapping_sub(depth.min(1)))
}

/// The BPF function that a kernel address of this sample lay in.
fn bpf_function(raw: &RawSample, address: u64) -> Option<KernelSymbol> {
    Some(KernelSymbol {
        name: raw
            .generated
            .as_ref()?
            .names
            .get(address)?
            .first()?
            .function
            .to_string(),
        module: Some("bpf".into()),
    })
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
            for frame in raw.user.iter().flat_map(|user| frame::decode(&user.words)) {
                if let Frame::Native { binary, offset, .. } = frame {
                    names.want(binary, offset);
                }
            }
            let kernel = raw
                .kernel
                .iter()
                .flat_map(|kernel| kernel_addresses(kernel));
            addresses.extend(kernel.filter(|&address| {
                !self.kernel.contains_key(&address) && bpf_function(raw, address).is_none()
            }));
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
    pub fn of(
        &mut self,
        raw: &RawSample,
        user: &[Frame],
        names: &Names,
        tables: &mut Tables,
    ) -> Vec<LocationId> {
        let kernel = raw
            .kernel
            .iter()
            .flat_map(|kernel| kernel_addresses(kernel));
        let location = |address| match bpf_function(raw, address) {
            None => self.kernel[&address],
            function => kernel_location(function, tables),
        };
        let mut locations: Vec<_> = kernel.map(location).collect();
        // One placeholder stands for a run of kernel frames without names.
        locations.dedup_by(|a, b| a == b && tables[*a].module.is_none());
        let named = |words| raw.scripts.as_ref()?.names.get(&words)?.as_deref();
        let mut leads_to_script = false;
        for &frame in user {
            locations.push(match frame {
                Frame::GAP => placeholder(GAP, Language::Native, tables),
                Frame::Anonymous { address } => {
                    generated::location(raw, address, leads_to_script, tables)
                }
                Frame::Native {
                    binary,
                    offset,
                    dispatch,
                } => {
                    leads_to_script |= names.file(binary).is_some_and(|it| it.is_managed(offset));
                    let frame = NativeFrame {
                        binary,
                        offset,
                        dispatch,
                        leads_to_script,
                    };
                    *self
                        .native
                        .entry(frame)
                        .or_insert_with(|| native_location(frame, names, &mut self.modules, tables))
                }
                Frame::Script(words) => {
                    let location = match named(words) {
                        Some([]) => continue,
                        Some(named) => functions::location(named, tables),
                        None => unnamed_script(words, names, tables),
                    };
                    leads_to_script = true;
                    tables.add_location(location)
                }
            });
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

fn unnamed_script(words: ScriptWords, names: &Names, tables: &mut Tables) -> Location {
    let language = names
        .runtime(words.binary)
        .map_or(Language::Other, Runtime::language);
    Location {
        language,
        module: Some(tables.add_module(&format!("[{}]", language.frame_type()), "")),
        address: words.small,
        ..Location::default()
    }
}

fn native_location(
    frame: NativeFrame,
    names: &Names,
    modules: &mut FxHashMap<BinaryId, ModuleId>,
    tables: &mut Tables,
) -> LocationId {
    let mut location = Location {
        address: frame.offset.0,
        ..Location::default()
    };
    let Some((file, symbols)) = names.get(frame.binary, frame.offset) else {
        location.module = Some(tables.add_module("[unloaded]", ""));
        return tables.add_location(location);
    };
    location.module = Some(*modules.entry(frame.binary).or_insert_with(|| {
        let build_id = hex(file.build_id.as_deref().unwrap_or_default());
        tables.add_module(&file.path.to_string_lossy(), &build_id)
    }));
    for symbol in symbols {
        let source = symbol.file.as_deref().unwrap_or_default();
        let function = tables.add_function(&symbol.name, source, symbol.start_line.unwrap_or(0));
        location.lines.push(Line {
            function,
            line: symbol.line.unwrap_or(0),
        });
        if symbol.is_go {
            location.language = Language::Go;
        }
    }
    if file.is_managed(frame.offset) {
        // With no module, a method is one function whether it was precompiled or not.
        location.module = location.module.filter(|_| symbols.is_empty());
        location.language = Language::Dotnet;
        return tables.add_location(location);
    }
    let is_plumbing = |runtime: &Arc<dyn Runtime>| {
        !tables.has_name(&location)
            || symbols
                .last()
                .is_some_and(|outermost| runtime.is_dispatch(&outermost.name))
    };
    location.runtime_internal =
        frame.leads_to_script && (frame.dispatch || file.runtime.as_ref().is_some_and(is_plumbing));
    location.runtime_internal |= names.is_wrapper(frame.binary, frame.offset);
    tables.add_location(location)
}
