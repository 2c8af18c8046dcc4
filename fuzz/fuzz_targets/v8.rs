//! Deno's binary and V8's frame translations never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_v8(bytes);
});
