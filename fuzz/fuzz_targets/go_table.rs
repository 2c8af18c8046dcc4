//! Go's function table never panics or hangs, for names or for unwind rows.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    profiler_user::golang::fuzz_go(file);
});
