//! ELF headers, symbol tables and MiniDebugInfo never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    profiler_user::symbols::fuzz_binary(file);
});
