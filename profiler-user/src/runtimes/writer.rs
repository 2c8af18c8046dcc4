//! Which runtime writes a process's code, and how it can be made to name it.
//!
//! It is told by the names of the mapped files. A wrong guess costs a hint, a colour or a mark, not a frame.

use std::path::Path;

use profiler_model::Language;

use super::{NamedFrame, Unread, hhvm, unread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    Jvm,
    Dotnet,
    V8,
    Deno,
    JavaScriptCore,
    Bun,
    Wasmtime,
    Erlang,
    LuaJit,
    Ruby,
    Hhvm,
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
    ("libluajit", Writer::LuaJit),
    ("luajit", Writer::LuaJit),
    ("libruby", Writer::Ruby),
];

impl Writer {
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.file_name()?.to_str()? {
            "node" | "nodejs" => Some(Self::V8),
            "deno" => Some(Self::Deno),
            "bun" | "bun.exe" => Some(Self::Bun),
            "ruby" => Some(Self::Ruby),
            "hhvm" => Some(Self::Hhvm),
            name => (FILES.iter())
                .find(|(start, _)| name.starts_with(start))
                .map(|(_, writer)| *writer),
        }
    }

    /// The function that a perf map or a jitdump has this name for.
    pub fn frame(self, name: &[u8]) -> NamedFrame {
        hhvm::frame(&String::from_utf8_lossy(name))
            .unwrap_or_else(|| NamedFrame::demangled(name, self.language(name)))
    }

    fn language(self, name: &[u8]) -> Language {
        let ends_in_tier = [&b"-liftoff"[..], b"-turbofan"].map(|tier| name.ends_with(tier));
        match self {
            _ if name.starts_with(b"wasm[") => Language::Wasm,
            _ if name.starts_with(b"py::") => Language::Python,
            Self::V8 | Self::Deno if ends_in_tier.contains(&true) => Language::Wasm,
            Self::V8 | Self::Deno | Self::JavaScriptCore | Self::Bun => Language::JavaScript,
            Self::Jvm => Language::Java,
            Self::Dotnet => Language::Dotnet,
            Self::Wasmtime => Language::Wasm,
            Self::Ruby => Language::Ruby,
            Self::Erlang | Self::LuaJit | Self::Hhvm | Self::Unknown => Language::Jit,
        }
    }

    /// The frames that a stack in its code lacks.
    pub fn unread(self) -> Option<Unread> {
        (self == Self::Erlang).then_some(unread::BEAM)
    }

    /// What a profile with its code has to say, though all of that may have names.
    pub fn remark(self) -> Option<&'static str> {
        (self == Self::Hhvm).then_some(
            "HHVM is untested: only its compiled functions have names, and most stacks end at the \
             innermost of them",
        )
    }

    /// How far the addresses in a jitdump's line table lie above the code's own. V8 adds the size
    /// of the ELF header that `perf inject` puts before the code.
    pub fn line_table_shift(self, name: &[u8]) -> u64 {
        let is_v8 = matches!(self, Self::V8 | Self::Deno) || name.starts_with(b"JS:");
        if is_v8 { 0x40 } else { 0 }
    }

    /// What to do about frames that have no name.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Jvm => {
                "if its release of Java is not read, start it with -XX:+PreserveFramePointer, and \
                 run `jcmd PID Compiler.perfmap` once the code is hot and before the recording ends"
            }
            Self::Dotnet => {
                "if its version of .NET is not read, start it with DOTNET_PerfMapEnabled=1"
            }
            Self::V8 => {
                "start Node.js with --perf-basic-prof, or with --perf-prof to get lines too"
            }
            Self::JavaScriptCore => {
                "if its JavaScriptCore is read, they are regular expressions or WebAssembly; \
                 JSC_useJITDump=true names all generated code"
            }
            Self::Deno => "start Deno with --v8-flags=--perf-basic-prof",
            Self::Bun => {
                "if its release of Bun is read, they are regular expressions or WebAssembly; \
                 BUN_JSC_useJITDump=1 names all generated code"
            }
            Self::LuaJit => {
                "if its build of LuaJIT is read, they are another library's, such as PCRE's patterns"
            }
            Self::Ruby => "if its version of Ruby is not read, start it with --yjit-perf",
            Self::Wasmtime => {
                "Wasmtime's modules need no flag unless they are gone before they can be read; \
                 for those, use --profile=jitdump"
            }
            Self::Hhvm => "start HHVM with -vEval.PerfPidMap=true",
            Self::Erlang => "if its release of OTP is not read, start it with +JPperf true",
            Self::Unknown => {
                "have its runtime write a perf map or a jitdump; if it reports to VTune, set \
                 INTEL_JIT_PROFILER64 to the path of libpilotlight_vtune.so"
            }
        }
    }
}
