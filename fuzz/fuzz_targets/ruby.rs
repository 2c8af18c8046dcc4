//! Ruby's machine code, version, labels and command line never make a reader panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_ruby(bytes);
});
