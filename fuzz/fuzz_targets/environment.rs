//! A process's variables, on its stack or behind `environ`, never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_environment(bytes);
});
