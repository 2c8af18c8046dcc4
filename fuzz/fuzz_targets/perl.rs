//! Perl's trees of ops and its command lines never panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    profiler_user::fuzz_perl(bytes);
});
