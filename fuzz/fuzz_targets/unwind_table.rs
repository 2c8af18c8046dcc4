//! Any bytes, as an ELF file, give an error or a table in which every search succeeds.

#![no_main]

use profiler_user::tables::{Mark, compile_bytes};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let size = file.len() as u64;
    let marks = [Mark {
        range: size / 4..size / 2,
        mark: 1,
    }];
    if let Ok(compiled) = compile_bytes(file, &marks) {
        for offset in (0..size).step_by(97) {
            let block = |n| compiled.blocks.get(n as usize);
            assert!(compiled.table.find(offset, block).is_some());
        }
    }
});
