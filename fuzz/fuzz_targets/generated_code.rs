//! Perf maps, jitdumps and Wasmtime's images never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::jit::fuzz(bytes);
});
