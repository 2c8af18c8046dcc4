//! Binaries and helpers that misbehave.

use std::fmt::Write;
use std::fs;
use std::time::Duration;

use profiler_user::symbols::{Naming, SymbolOptions, Symbolizer};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Folder, NESTED, symbolizer};

fn signal(names: &Symbolizer, signal: Signal) {
    let pid = Pid::from_raw(names.helper_pid().unwrap() as i32).unwrap();
    kill_process(pid, signal).unwrap();
}

/// A field of the helper's status, such as `VmHWM`, in bytes.
fn memory(names: &Symbolizer, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", names.helper_pid().unwrap()));
    let status = status.unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        << 10
}

fn with_memory(memory_limit: u64) -> Symbolizer {
    Symbolizer::new(SymbolOptions {
        memory_limit,
        time_limit: Duration::from_secs(120),
        ..SymbolOptions::default()
    })
}

pub fn a_deleted_truncated_or_overwritten_file() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    for flags in ["", "-Wl,--build-id=none"] {
        let offset = folder.nested(flags);
        folder
            .sh("sed s/outer/other/g nested.c | gcc -xc -O2 -g -DSALT=1 -Wl,--build-id - -o next");
        for (change, expected) in [
            ("rm copy", NESTED),
            ("mv next2 copy", NESTED),
            ("truncate -s 0 copy", ""),
            ("cat next > copy", ""),
        ] {
            folder.sh("rm -f copy; cp app copy; cp next next2");
            let copy = folder.open("copy");
            assert_eq!(copy.frames(&mut names, offset), NESTED);
            folder.sh(change);
            assert_eq!(copy.frames(&mut names, offset), expected, "{change}");
        }
    }
}

pub fn a_killed_or_hung_helper_is_replaced() {
    let folder = Folder::new();
    let offset = folder.nested("");
    let mut names = Symbolizer::new(SymbolOptions {
        time_limit: Duration::from_secs(2),
        ..SymbolOptions::default()
    });
    let app = folder.open("app");
    assert_eq!(app.frames(&mut names, offset), NESTED);
    let first = names.helper_pid();
    signal(&names, Signal::TERM);
    assert_eq!(app.frames(&mut names, offset), NESTED);
    assert_eq!(names.helper_pid(), first);

    for death in [Signal::KILL, Signal::BUS] {
        let (pid, cpu) = (names.helper_pid(), names.cpu_time());
        signal(&names, death);
        assert_eq!(app.frames(&mut names, offset), NESTED);
        assert!(names.helper_pid() != pid && names.cpu_time() > cpu);
    }

    signal(&names, Signal::STOP);
    assert_eq!(app.frames(&mut names, offset), "outer");
    assert_eq!(
        app.naming(&mut names).to_string(),
        "symbol table (no lines) (reading it took over 2s)"
    );
    signal(&names, Signal::STOP);
    assert_eq!(app.frames(&mut names, offset), "");
    assert_eq!(folder.open("app").frames(&mut names, offset), NESTED);

    let last = format!("/proc/{}", names.helper_pid().unwrap());
    drop(names);
    let ended = |_| {
        std::thread::sleep(Duration::from_millis(10));
        !fs::exists(&last).unwrap()
    };
    assert!((0..6000).any(ended));
}

pub fn a_missing_helper_is_a_reason() {
    let folder = Folder::new();
    let app = folder.open("nested.c");
    for program in [folder.path("missing").into(), "true".into()] {
        let mut names = Symbolizer::new(SymbolOptions {
            helper_command: vec![program],
            ..SymbolOptions::default()
        });
        assert_eq!(names.user(&app.object(), &[1, 2]), [[], []]);
        let reason = app.naming(&mut names).to_string();
        assert!(
            reason.contains("cannot start the symbol reader"),
            "{reason}"
        );
    }
    let reason = app.naming(&mut symbolizer()).to_string();
    assert!(reason.contains("not 64-bit ELF"), "{reason}");
}

pub fn half_a_million_functions() {
    const LIMIT: u64 = 64 << 20;
    let folder = Folder::new();
    let mut source = String::new();
    for n in 0..500_000 {
        writeln!(source, "fn_{n}: ret; .size fn_{n}, 1").unwrap();
    }
    folder.write("huge.s", source);
    folder.sh("as huge.s -o huge.o; ld -e0 huge.o -o huge");
    let first = folder.offset("huge", "fn_0");

    let mut names = with_memory(LIMIT);
    let offsets: Vec<_> = (0..500_000).step_by(499).map(|n| first + n).collect();
    // Together these pass the limit, so the earlier ones have to go.
    for _ in 0..8 {
        let found = names.user(&folder.open("huge").object(), &offsets);
        for (offset, frames) in offsets.iter().zip(found) {
            assert_eq!(frames[0].name, format!("fn_{}", offset - first));
        }
        assert!(memory(&names, "VmHWM") <= LIMIT);
    }
}

pub fn dwarf_past_the_memory_limit() {
    const LIMIT: u64 = 32 << 20;
    let (folder, mut names) = (Folder::new(), with_memory(LIMIT));
    let offset = folder.nested("");
    // One is refused by the size of its sections. The other is small until its lines are decoded.
    folder.sh(
        "objcopy --dump-section .debug_str=strings app; truncate -s 40M strings
        objcopy --update-section .debug_str=strings app padded
        objcopy --compress-debug-sections=zlib padded",
    );
    folder.write(
        "lines.s",
        ".file 1 \"lines.s\"\nlong:\n.rept 600000\n.loc 1 1\nnop\n.loc 1 2\nnop\n.endr\n\
         .type long, @function\n.size long, . - long\n",
    );
    folder.sh("as -g lines.s -o lines.o; ld -e0 lines.o -o lines");

    let long = folder.offset("lines", "long");
    for (binary, offset, name) in [("padded", offset, "outer"), ("lines", long, "long")] {
        let target = folder.open(binary);
        assert_eq!(target.frames(&mut names, offset), name);
        let Naming::Reduced { to, reason } = target.naming(&mut names) else {
            panic!("{binary} is not reduced");
        };
        assert_eq!(*to, Naming::SymbolTable);
        assert!(reason.contains("memory limit"), "{reason}");
        assert!(memory(&names, "VmHWM") <= LIMIT);
    }
    assert_eq!(folder.open("app").frames(&mut names, offset), NESTED);
    let roomy = folder
        .open("lines")
        .frames(&mut with_memory(256 << 20), long);
    assert_eq!(roomy, "long lines.s:1");
}

/// Makes `packed` of `app`, with 16 MiB more of strings.
fn pack(folder: &Folder, method: &str) {
    // Noise in hexadecimal packs to half its size, which is all read to unpack it.
    folder.sh(&format!(
        "objcopy --dump-section .debug_str=strings app
        head -c 8M /dev/urandom | basenc --base16 >> strings
        objcopy --update-section .debug_str=strings app packed
        objcopy --compress-debug-sections={method} packed"
    ));
}

pub fn dwarf_is_unpacked_in_the_cache_folder() {
    let (folder, cache) = (Folder::new(), tempfile::tempdir().unwrap());
    let offset = folder.nested("");
    for method in ["zlib", "zstd"] {
        pack(&folder, method);
        let heap_with = |cache_dir| {
            let mut names = Symbolizer::new(SymbolOptions {
                cache_dir: Some(cache_dir),
                time_limit: Duration::from_secs(120),
                ..SymbolOptions::default()
            });
            assert_eq!(folder.open("packed").frames(&mut names, offset), NESTED);
            assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);
            memory(&names, "RssAnon")
        };
        let [on_disk, in_heap] = [cache.path().into(), cache.path().join("missing")].map(heap_with);
        assert!(on_disk + (12 << 20) < in_heap, "{on_disk} and {in_heap}");
    }
}

pub fn the_pages_of_unpacked_dwarf_are_given_back() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    let offset = folder.nested("");
    pack(&folder, "zlib");
    let mut mapped_after = |binary| {
        assert_eq!(folder.open(binary).frames(&mut names, offset), NESTED);
        memory(&names, "RssFile") + memory(&names, "RssShmem")
    };
    let (before, after) = (mapped_after("app"), mapped_after("packed"));
    assert!(after < before + (4 << 20), "{before}, then {after}");
}

pub fn many_binaries_with_few_descriptors() {
    let folder = Folder::new();
    let offset = folder.nested("");
    let program = std::env::current_exe().unwrap().into();
    let mut names = Symbolizer::new(SymbolOptions {
        helper_command: vec!["prlimit".into(), "--nofile=256".into(), program],
        ..SymbolOptions::default()
    });
    let descriptors = |names: &Symbolizer| {
        let folder = format!("/proc/{}/fd", names.helper_pid().unwrap());
        fs::read_dir(folder).unwrap().count()
    };
    let (mut ids, mut levels) = (Vec::new(), Vec::new());
    for count in 1..=2000 {
        fs::copy(folder.path("app"), folder.path("copy")).unwrap();
        let copy = folder.open("copy");
        fs::remove_file(&copy.path).unwrap();
        assert_eq!(copy.frames(&mut names, offset), NESTED);
        ids.push(copy.id);
        if count % 1000 == 0 {
            levels.push((
                names.helper_pid(),
                descriptors(&names),
                memory(&names, "RssAnon"),
            ));
        }
    }
    assert_eq!((levels[0].0, levels[0].1), (levels[1].0, levels[1].1));
    assert!(levels[1].2 < levels[0].2 + (1 << 20), "{levels:?}");

    ids.into_iter().for_each(|id| names.forget(id));
    folder.open("nested.c").naming(&mut names);
    assert!(descriptors(&names) < 10);
}
