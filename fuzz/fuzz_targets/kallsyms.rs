//! The kernel's lists of symbols and modules never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    profiler_user::symbols::fuzz_kallsyms(text);
});
