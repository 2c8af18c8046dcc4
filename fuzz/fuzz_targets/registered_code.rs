//! The registries of unwind data in a process's memory never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::registered::fuzz(bytes);
});
