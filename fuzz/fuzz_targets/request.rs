//! A process context, and the memory that a request is read from, never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_request(bytes);
});
