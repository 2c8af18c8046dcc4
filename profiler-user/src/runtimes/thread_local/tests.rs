//! Every model with both C libraries, against the addresses that a real process prints.

use std::fs::File;
use std::path::Path;

use pilotlight_tests::workload::Build;
use pilotlight_tests::{Process, cmd};
use profiler_unwind::memory::Memory;

use super::*;
use crate::process::{Remote, procfs};

const MODELS: &[&[&str]] = &[
    &[],
    &["-ftls-model=local-dynamic", "-fvisibility=protected"],
    &["-mtls-dialect=gnu2"],
    &["-mtls-dialect=gnu2", "-fvisibility=protected"],
    // Too large for the room that glibc keeps beside the thread pointer.
    &["-mtls-dialect=gnu2", "-DPADDING=65536"],
];

/// Each thread of the workload prints the value that it has stored, its thread pointer, and the
/// address of its `counter`. The one with the value 0 has used neither that nor the key.
#[track_caller]
fn assert_found(program: &Path, holder: &Path, is_loaded_late: bool) {
    let late = is_loaded_late.then_some(holder);
    let mut command = cmd!(program);
    command.args(late);
    let mut workload = Process::start(command);
    let pid: u32 = workload.pid().parse().unwrap();
    let threads =
        [0, 7, 9].map(|value| (value, workload.wait_for_line(&format!("thread {value} "))));

    let file = File::open(holder).unwrap();
    let binary = Candidate::new(&file).unwrap();
    let process = procfs::read(pid).unwrap();
    let is_holder =
        |mapping: &&crate::process::Mapping| mapping.file().is_some_and(|it| it.path == holder);
    let code = process.space.iter().find(is_holder).unwrap();
    let (base, library, memory) = (
        code.addresses.start - code.offset,
        library_of(&binary),
        Remote(pid),
    );
    let counter = find(&binary, "counter").unwrap();
    let key = ThreadLocal::by_key(
        binary
            .elf
            .relative(binary.export("key").unwrap().start)
            .unwrap(),
    );

    for (value, line) in threads {
        let numbers = line.split_whitespace().filter_map(|word| word.parse().ok());
        let [pointer, address]: [u64; 2] = Vec::from_iter(numbers).try_into().unwrap();
        let value_of = |variable: ThreadLocal| {
            let found = variable.address(base, pointer, &library, &memory).unwrap();
            (found, found.map_or(0, |at| memory.read::<u64>(at).unwrap()))
        };
        match address {
            0 => assert_eq!(value_of(counter).1, 0, "{holder:?}"),
            _ => assert_eq!(
                value_of(counter),
                (Some(address), value),
                "{holder:?}: {counter:?}"
            ),
        }
        assert_eq!(value_of(key).1, value, "{holder:?}");
    }
}

#[test]
fn a_library_that_is_loaded_late() {
    for compiler in ["gcc", "musl-gcc"] {
        let build = || Build::of("thread_locals.c").compiler(compiler);
        let host = build().flags(&["-DHOST"]).finish();
        // musl refuses to load such a library.
        let initial_exec = (compiler == "gcc").then_some(&["-ftls-model=initial-exec"][..]);
        for model in MODELS.iter().copied().chain(initial_exec) {
            let library = build()
                .flags(&["-DHOLDER", "-shared", "-fPIC"])
                .flags(model);
            assert_found(&host, &library.finish(), true);
        }
    }
}

#[test]
fn a_program() {
    for compiler in ["gcc", "musl-gcc"] {
        for linking in ["-pie", "-no-pie"] {
            let build = Build::of("thread_locals.c").compiler(compiler);
            let program = build
                .flags(&["-DHOST", "-DHOLDER", "-rdynamic", linking])
                .finish();
            assert_found(&program, &program, false);
        }
    }
}
