//! The readers of JavaScriptCore's interpreter, tables and heap never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_jsc(bytes);
});
