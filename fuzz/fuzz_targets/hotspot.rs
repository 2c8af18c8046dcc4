//! HotSpot's line tables, fields, compiled code, source maps and names never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_hotspot(bytes);
});
