//! Demangling never panics or hangs.

#![no_main]

libfuzzer_sys::fuzz_target!(|name: &[u8]| {
    profiler_user::symbols::demangle(&String::from_utf8_lossy(name));
});
