//! Whole programs, as each compiler and linker makes them.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use object::{Object, ObjectSection};
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

use super::{Subject, build, from_rsp, without_sections};
use crate::binary::tables::{CompileError, Mark, compile, compile_bytes};

pub(super) const PROGRAM: &str = r#"
    #include <pthread.h>
    #include <signal.h>
    #include <stdio.h>
    #include <unistd.h>
    static void handler(int signal) { puts("signal"); }
    __attribute__((noinline)) void *worker(void *p) { char text[200]; gethostname(text, 200); puts(text); return p; }
    __attribute__((noinline)) void realigned(int n) {
        _Alignas(64) char fixed[64]; char varying[n];
        gethostname(fixed, 64); gethostname(varying, n);
    }
    int main(int count, char **words) {
        pthread_t thread;
        signal(SIGINT, handler);
        pthread_create(&thread, 0, worker, 0);
        realigned(count);
        if (!vfork()) _exit(0);
        return pthread_join(thread, 0);
    }
"#;

fn program(command: &str) -> Subject {
    Subject::new(build(&format!("{command} -O2"), "p.c", PROGRAM))
}

fn decode(subject: &Subject, range: std::ops::Range<u64>) -> Vec<Instruction> {
    let code = &subject.bytes[subject.offset(range.start) as usize..];
    let code = &code[..(range.end - range.start) as usize];
    Decoder::with_ip(64, code, range.start, DecoderOptions::NONE)
        .into_iter()
        .collect()
}

/// The address of the first instruction of a kind, from the start of a function on.
fn first(subject: &Subject, function: &str, mnemonic: Mnemonic) -> u64 {
    let start = subject.symbol(function).start;
    let code = decode(subject, start..start + 128);
    code.iter()
        .find(|op| op.mnemonic() == mnemonic)
        .unwrap()
        .ip()
}

#[test]
fn every_way_to_link_gives_a_function_the_same_rules() {
    let rules = |subject: &Subject| {
        let start = subject.symbol("worker").start;
        let call = first(subject, "worker", Mnemonic::Call);
        [start, call].map(|address| subject.at(address))
    };
    let expected = rules(&program("gcc"));
    assert_eq!(expected[0], Rule::plain(from_rsp(8)));
    assert!(matches!(
        expected[1].cfa(),
        Cfa::Offset { offset: 200.., .. }
    ));

    let no_eh_frame = "gcc -fno-asynchronous-unwind-tables";
    for (command, source) in [
        ("gcc -no-pie", ".eh_frame"),
        ("gcc -static", ".eh_frame"),
        ("gcc -static-pie", ".eh_frame"),
        ("gcc -fuse-ld=gold", ".eh_frame"),
        ("gcc -fuse-ld=lld", "PLT stubs"),
        ("musl-gcc", ".eh_frame"),
        ("musl-gcc -static", "machine code"),
        (no_eh_frame, "machine code"),
        (&format!("{no_eh_frame} -g"), ".debug_frame"),
        (&format!("{no_eh_frame} -g -gz=zlib"), ".debug_frame"),
        (&format!("{no_eh_frame} -g -gz=zlib-gnu"), ".debug_frame"),
        (
            &format!("{no_eh_frame} -g -Wl,--compress-debug-sections=zstd"),
            ".debug_frame",
        ),
    ] {
        let subject = program(command);
        assert_eq!(rules(&subject), expected, "{command}");
        assert_eq!(subject.at_symbol("_start"), Rule::ROOT, "{command}");
        assert!(subject.bytes_from(source) > 0, "{command}");
        for name in ["_init", "_fini", "frame_dummy", "__do_global_dtors_aux"] {
            assert_eq!(
                subject.at_symbol(name).cfa(),
                from_rsp(8),
                "{command}: {name}"
            );
        }
    }
}

#[test]
fn a_second_executable_segment_is_found_by_its_own_offset() {
    let source = r#"
        __attribute__((section(".far"))) int far(int n) { return n + 1; }
        int main(int n, char **v) { return far(n); }"#;
    let command = "gcc -no-pie -Wl,--section-start=.far=0x20000000";
    let subject = Subject::new(build(command, "p.c", source));
    assert_eq!(subject.symbol("far").start, 0x2000_0000);
    for name in ["far", "main"] {
        let body = subject.symbol(name).start + 8;
        assert_eq!(subject.at(body).cfa(), Rule::FRAME_POINTER.cfa());
    }
}

#[test]
fn section_headers_are_not_needed() {
    for command in ["gcc", "gcc -fuse-ld=gold", "gcc -fuse-ld=lld"] {
        let subject = program(command);
        let bare = compile_bytes(&without_sections(&subject.bytes), &[]).unwrap();
        assert_eq!(bare.sources[0].name, ".eh_frame");
        assert_eq!(bare.sources[0].bytes, subject.bytes_from(".eh_frame"));
        for address in subject.symbol("main") {
            assert_eq!(bare.find(subject.offset(address)), subject.at(address));
        }
    }
}

#[test]
fn lazy_plt_stubs_account_for_their_pushes() {
    for linker in ["bfd", "gold", "lld"] {
        let subject = program(&format!("gcc -fuse-ld={linker} -Wl,-z,lazy"));
        let plt = subject.elf().section_by_name(".plt").unwrap().address();
        for (at, size) in [(0, 16), (6, 24), (16, 8), (22, 8), (27, 16), (32, 8)] {
            let cfa = match subject.at(plt + at).cfa() {
                Cfa::Plt { pushed_at } => from_rsp(8 + 8 * i32::from(at % 16 >= pushed_at.into())),
                cfa => cfa,
            };
            assert_eq!(cfa, from_rsp(size), "{linker} +{at}");
        }
    }
}

#[test]
fn a_function_that_realigns_the_stack_finds_its_cfa_in_memory() {
    let subject = program("gcc -mforce-drap");
    let rule = subject.at(first(&subject, "realigned", Mnemonic::Call));
    assert!(matches!(
        rule.cfa(),
        Cfa::Deref {
            base: Register::RBP,
            add: 0,
            ..
        }
    ));
    assert_eq!(rule.rbp(), Saved::AtFramePointer);
    let end = subject.at(subject.symbol("realigned").end - 1);
    assert_eq!((end.cfa(), end.rbp()), (from_rsp(8), Saved::Unchanged));
}

#[test]
fn the_special_frames_of_both_c_libraries_are_known_even_when_stripped() {
    for command in ["gcc -static", "musl-gcc -static"] {
        let subject = program(command);
        let stripped = program(&format!("{command} -s"));
        let cfa = |address| {
            assert_eq!(stripped.at(address), subject.at(address), "{command}");
            subject.at(address).cfa()
        };
        let trampoline = subject.symbol("__restore_rt").start;
        assert_eq!(
            [cfa(trampoline - 1), cfa(trampoline + 7)],
            [Cfa::Signal; 2],
            "{command}"
        );
        let cloned = first(&subject, "__clone", Mnemonic::Syscall) + 2;
        assert_eq!(cfa(cloned), from_rsp(8), "{command}");
        assert_eq!(
            cfa(first(&subject, "__clone", Mnemonic::Call)),
            Cfa::Root,
            "{command}"
        );
        let forked = cfa(first(&subject, "vfork", Mnemonic::Syscall) + 2);
        assert!(
            matches!(forked, Cfa::ReturnIn { offset: 0, .. }),
            "{command}"
        );
    }
}

#[test]
fn musl_has_rules_from_main_to_its_root() {
    let subject = program("musl-gcc -static");
    let stripped = program("musl-gcc -static -s");
    for name in [
        "libc_start_main_stage2",
        "__libc_start_main",
        "start",
        "exit",
    ] {
        let calls = decode(&subject, subject.symbol(name));
        for call in calls.iter().filter(|op| op.mnemonic() == Mnemonic::Call) {
            let cfa = stripped.at(call.next_ip() - 1).cfa();
            assert!(
                matches!(cfa, Cfa::Offset { offset: 16.., .. }),
                "{name}: {cfa:?}"
            );
        }
    }
    assert_eq!(
        stripped.at(first(&subject, "_start", Mnemonic::Call)),
        Rule::ROOT
    );
}

#[test]
fn a_lone_jump_whose_address_is_taken_is_a_function() {
    let source = "#include <stdlib.h>\nint main(int n, char **v) { qsort(v, n, 8, 0); }";
    let subject = Subject::new(build("musl-gcc -static", "p.c", source));
    assert_eq!(subject.at_symbol("wrapper_cmp").cfa(), from_rsp(8));
}

#[test]
fn both_loaders_start_at_a_root() {
    for path in ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"] {
        let subject = Subject::open(path);
        let entry = subject.elf().entry();
        let code = decode(&subject, entry..entry + 22);
        let call = code
            .iter()
            .find(|op| op.mnemonic() == Mnemonic::Call)
            .unwrap();
        assert_eq!(subject.at(call.ip()), Rule::ROOT, "{path}");
        assert_eq!(
            subject.at(call.near_branch64()).cfa(),
            from_rsp(8),
            "{path}"
        );
        assert!(subject.compiled.coverage() > 0.9, "{path}");
    }
}

#[test]
fn the_vdso_compiles_from_a_memory_file() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let mut edges = line
        .split(['-', ' '])
        .map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let (start, end) = (edges.next().unwrap(), edges.next().unwrap());
    let mut image = vec![0; (end - start) as usize];
    File::open("/proc/self/mem")
        .unwrap()
        .read_exact_at(&mut image, start)
        .unwrap();

    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::memfd_create("vdso", flags).unwrap());
    file.write_all(&image).unwrap();
    let subject = Subject::new(image);
    let function = subject.offset(subject.symbol("__vdso_clock_gettime").start);
    assert_eq!(
        compile(&file, &[]).unwrap().find(function).cfa(),
        from_rsp(8)
    );
}

#[test]
fn marks_cover_their_range_and_change_nothing_else() {
    let subject = program("gcc -fuse-ld=lld");
    let main = subject.symbol("main");
    let range = subject.offset(main.start + 3)..subject.offset(main.end - 3);
    let marks = [Mark {
        range: range.clone(),
        mark: 7,
    }];
    let marked = compile_bytes(&subject.bytes, &marks).unwrap();
    for offset in 0..subject.bytes.len() as u64 {
        let mark = if range.contains(&offset) { 7 } else { 0 };
        assert_eq!(
            marked.find(offset),
            subject.compiled.find(offset).with_mark(mark)
        );
    }
}

#[test]
fn a_file_that_is_no_use_is_refused_with_the_reason() {
    let refusal = |bytes: &[u8]| compile_bytes(bytes, &[]).err().unwrap().to_string();
    let mut bytes = program("gcc").bytes;
    assert_eq!(refusal(b"#!/bin/sh\n"), "not an ELF file");
    assert_eq!(refusal(&bytes[..100]), "malformed program headers");
    bytes[4] = object::elf::ELFCLASS32;
    assert_eq!(refusal(&bytes), "not a 64-bit x86-64 binary");
}

#[test]
fn a_section_that_claims_to_be_huge_costs_only_its_own_rows() {
    let subject = program("gcc -fno-asynchronous-unwind-tables -g -gz=zlib");
    let section = subject
        .elf()
        .section_by_name(".debug_frame")
        .unwrap()
        .file_range();
    let size_field = section.unwrap().0 as usize + 8;
    let mut bytes = subject.bytes;
    bytes[size_field..size_field + 8].copy_from_slice(&(1u64 << 40).to_le_bytes());

    let damaged = Subject::new(bytes);
    let mut errors = damaged
        .compiled
        .sources
        .iter()
        .filter_map(|s| s.error.as_ref());
    assert!(matches!(
        errors.next(),
        Some(CompileError::TooLarge {
            what: ".debug_frame",
            ..
        })
    ));
    assert_eq!(damaged.at_symbol("_start"), Rule::ROOT);
}
