//! .NET's images, bundles, metadata and PDBs never panic or hang. `unwind_table` compiles their rows.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    profiler_user::fuzz_assembly(file);
});
