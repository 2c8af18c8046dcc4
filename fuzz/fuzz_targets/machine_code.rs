//! Any bytes, as the code of a program without unwind information, go through inference.

#![no_main]

const HEADER_BYTES: u64 = 64 + 56;
const ADDRESS: u64 = 0x40_0000;
const MACHINE: u8 = if cfg!(target_arch = "aarch64") {
    183
} else {
    62
};

/// An executable for this architecture, with one segment, which starts at its entry point.
fn program(code: &[u8]) -> Vec<u8> {
    let size = code.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0".to_vec();
    file.extend([MACHINE, 0, 1, 0, 0, 0]);
    file.extend([ADDRESS, 64, 0].map(u64::to_le_bytes).as_flattened());
    file.extend(b"\0\0\0\0\x40\0\x38\0\x01\0\0\0\0\0\0\0");
    file.extend(b"\x01\0\0\0\x05\0\0\0");
    let segment = [HEADER_BYTES, ADDRESS, ADDRESS, size, size, 1];
    file.extend(segment.map(u64::to_le_bytes).as_flattened());
    file.extend(code);
    file
}

libfuzzer_sys::fuzz_target!(|code: &[u8]| {
    let compiled = profiler_user::tables::compile_bytes(&program(code), &[]).unwrap();
    assert_eq!(compiled.code_bytes, code.len() as u64);
    #[cfg(target_arch = "x86_64")]
    profiler_user::tables::sweep_bytes(code).unwrap();
});
