//! Which runtime writes a process's code, and how it can be made to name it.
//!
//! It is told by the names of the mapped files. A wrong guess costs a hint or a colour, not a frame.

use std::path::Path;

use profiler_model::Language;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    Jvm,
    Dotnet,
    V8,
    JavaScriptCore,
    Wasmtime,
    Erlang,
    Unknown,
}

/// What the names of runtimes' files start with.
const FILES: &[(&str, Writer)] = &[
    ("libjvm.so", Writer::Jvm),
    ("libcoreclr.so", Writer::Dotnet),
    ("libnode.so", Writer::V8),
    ("libjavascriptcore", Writer::JavaScriptCore),
    ("_libwasmtime", Writer::Wasmtime),
    ("libwasmtime", Writer::Wasmtime),
    ("wasmtime", Writer::Wasmtime),
    ("beam.smp", Writer::Erlang),
];

impl Writer {
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.file_name()?.to_str()? {
            "node" | "nodejs" => Some(Self::V8),
            name => (FILES.iter())
                .find(|(start, _)| name.starts_with(start))
                .map(|(_, writer)| *writer),
        }
    }

    pub fn language(self, name: &[u8]) -> Language {
        let ends_in_tier = [&b"-liftoff"[..], b"-turbofan"].map(|tier| name.ends_with(tier));
        match self {
            _ if name.starts_with(b"wasm[") => Language::Wasm,
            _ if name.starts_with(b"py::") => Language::Python,
            Self::V8 if ends_in_tier.contains(&true) => Language::Wasm,
            Self::V8 | Self::JavaScriptCore => Language::JavaScript,
            Self::Jvm => Language::Java,
            Self::Dotnet => Language::Dotnet,
            Self::Wasmtime => Language::Wasm,
            Self::Erlang | Self::Unknown => Language::Jit,
        }
    }

    /// How far the addresses in a jitdump's line table lie above the code's own. V8 adds the size
    /// of the ELF header that `perf inject` puts before the code.
    pub fn line_table_shift(self, name: &[u8]) -> u64 {
        let is_v8 = self == Self::V8 || name.starts_with(b"JS:");
        if is_v8 { 0x40 } else { 0 }
    }

    /// What to do about frames that have no name.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Jvm => {
                "start the JVM with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` \
                 once the code is hot and before the recording ends"
            }
            Self::Dotnet => {
                "start .NET with DOTNET_PerfMapEnabled=1, and with DOTNET_ReadyToRun=0 to name \
                 its precompiled libraries too"
            }
            Self::V8 => {
                "start Node.js with --perf-basic-prof, or with --perf-prof to get lines too"
            }
            Self::JavaScriptCore => {
                "start jsc with --useJITDump=true, or its host with JSC_useJITDump=true"
            }
            Self::Wasmtime => {
                "Wasmtime's modules need no flag unless they are gone before they can be read; \
                 for those, use --profile=jitdump"
            }
            Self::Erlang => "start Erlang with +JPperf true",
            Self::Unknown => {
                "have its runtime write a perf map or a jitdump; if it reports to VTune, set \
                 INTEL_JIT_PROFILER64 to the path of libpilotlight_vtune.so"
            }
        }
    }
}
