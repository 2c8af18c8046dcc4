//! The readers of BEAM's lines, generated code and names never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_beam(bytes);
});
