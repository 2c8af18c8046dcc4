//! Turns raw frames into the locations of one profile.

use std::sync::Arc;

use profiler_model::{Language, Line, Location, LocationId, ModuleId, Tables};
use profiler_unwind::frame::{BinaryId, FileOffset, Frame, ScriptWords};
use profiler_unwind::stop::Stop;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use super::{RawSample, generated};
use crate::runtimes::{Runtime, ScriptFrame};
use crate::sampler::RawStack;
use crate::symbols::{KernelSymbol, hex};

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

pub(super) fn user_frames(raw: &RawSample) -> impl Iterator<Item = Frame> + '_ {
    let arranged = (raw.scripts.as_ref()).and_then(|scripts| scripts.arranged.as_deref());
    raw.user.iter().flat_map(move |user| user.frames(arranged))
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
        name: raw.generated.as_ref()?.names.get(address)?.function.clone(),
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
            for frame in user_frames(raw) {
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
    pub fn of(&mut self, raw: &RawSample, names: &Names, tables: &mut Tables) -> Vec<LocationId> {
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
        let mut scripts = raw.scripts.iter().flat_map(|scripts| &scripts.frames);
        let mut leads_to_script = false;
        for frame in user_frames(raw) {
            locations.push(match frame {
                Frame::Anonymous { address } => generated::location(raw, address, tables),
                Frame::Native {
                    binary,
                    offset,
                    dispatch,
                } => {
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
                Frame::Script(words) => match scripts.next().and_then(Option::as_deref) {
                    Some([]) => continue,
                    functions => {
                        leads_to_script = true;
                        script_location(words, functions, names, tables)
                    }
                },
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

/// `functions` are `None` if the runtime's reader could not tell them.
fn script_location(
    words: ScriptWords,
    functions: Option<&[ScriptFrame]>,
    names: &Names,
    tables: &mut Tables,
) -> LocationId {
    let language = names
        .runtime(words.binary)
        .map_or(Language::Other, Runtime::language);
    let mut location = Location {
        language,
        ..Location::default()
    };
    if functions.is_none() {
        location.module = Some(tables.add_module(&format!("[{}]", language.frame_type()), ""));
        location.address = words.small;
    }
    for frame in functions.unwrap_or_default() {
        let original = frame.position.as_ref().map(|at| at.original(frame));
        let frame = original.as_ref().unwrap_or(frame);
        let function = tables.add_function(&frame.function, &frame.file, frame.start_line);
        location.lines.push(Line {
            function,
            line: frame.line,
        });
    }
    tables.add_location(location)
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
    let Some((image, symbols)) = names.get(frame.binary, frame.offset) else {
        location.module = Some(tables.add_module("[unloaded]", ""));
        return tables.add_location(location);
    };
    location.module = Some(*modules.entry(frame.binary).or_insert_with(|| {
        let build_id = hex(image.build_id.as_deref().unwrap_or_default());
        tables.add_module(&image.path.to_string_lossy(), &build_id)
    }));
    for symbol in symbols {
        let file = symbol.file.as_deref().unwrap_or_default();
        let function = tables.add_function(&symbol.name, file, symbol.start_line.unwrap_or(0));
        location.lines.push(Line {
            function,
            line: symbol.line.unwrap_or(0),
        });
        if symbol.is_go {
            location.language = Language::Go;
        }
    }
    let is_plumbing = |runtime: &Arc<dyn Runtime>| {
        symbols
            .last()
            .is_none_or(|outermost| runtime.is_dispatch(&outermost.name))
    };
    location.runtime_internal = frame.leads_to_script
        && (frame.dispatch || image.runtime.as_ref().is_some_and(is_plumbing));
    tables.add_location(location)
}
