//! No content of a process's memory makes the readers of goroutines and asyncio tasks panic or hang.

#![no_main]

libfuzzer_sys::fuzz_target!(|memory: &[u8]| {
    profiler_user::fuzz_tasks(memory);
});
