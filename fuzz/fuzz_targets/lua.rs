//! The readers of Lua's machine code, bytecode and lines never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_lua(bytes);
});
