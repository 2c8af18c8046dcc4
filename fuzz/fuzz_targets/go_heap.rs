//! Go's heap profile never panics, whatever a process holds in its place.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::golang::fuzz_heap(bytes);
});
