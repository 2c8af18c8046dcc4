//! A source map, its URL and the text around a function never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_source_map(bytes);
});
