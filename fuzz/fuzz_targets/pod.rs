//! A pod, and the reference to an image, never panic.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_pod(bytes);
});
