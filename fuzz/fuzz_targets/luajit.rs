//! The readers of LuaJIT's machine code and of its variables' names never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_luajit(bytes);
});
