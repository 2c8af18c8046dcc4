//! Any bytes as a file to import, in any of its formats.

#![no_main]

use profiler_model::format::{Format, Options, read};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for profile in read(bytes, "input").unwrap_or_default() {
        assert!(profile.total() > 0 || profile.kind() == profiler_model::Kind::Level);
        let written = Format::Folded.write(&profile, Options::default(), &mut std::io::sink());
        written.unwrap();
    }
});
