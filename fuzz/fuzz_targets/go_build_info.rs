//! Go's build information never panics.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::golang::fuzz_build_info(bytes);
});
