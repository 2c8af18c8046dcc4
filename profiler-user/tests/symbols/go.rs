//! Go programs, checked against their own runtime's backtrace.

use profiler_unwind::arch::Cfa;
use profiler_user::symbols::Naming;
use profiler_user::tables;

use crate::support::{Folder, symbolizer};

/// Runs `app`, then asks for the names of the same addresses in `binary`.
fn check(folder: &Folder, binary: &str) {
    let expected = folder.sh("./app");
    let offset = |line: &str| line.split(' ').next().unwrap().parse().unwrap();
    let mut offsets: Vec<u64> = expected.lines().map(offset).collect();
    offsets.dedup();

    let (app, mut names) = (folder.open(binary), symbolizer());
    let found = names.user(&app.object(), &offsets);
    let mut text = String::new();
    for (offset, frames) in offsets.iter().zip(&found) {
        for frame in frames {
            let (file, line) = (frame.file.as_ref().unwrap(), frame.line.unwrap());
            text += &format!("{offset} {} {file} {line}\n", frame.name);
            assert!(frame.is_go);
        }
    }
    assert_eq!(text, expected);
    let inlined: Vec<_> = found[0].iter().map(|frame| &frame.name).collect();
    assert_eq!(inlined, ["main.(*cart).inner", "main.middle", "main.outer"]);
    assert_eq!(app.naming(&mut names), Naming::GoTable);

    let table = tables::compile(&app.file, &[]).unwrap();
    let (goexit, callers) = offsets.split_last().unwrap();
    assert_eq!(table.find(*goexit).cfa(), Cfa::Root);
    for &caller in callers {
        let cfa = table.find(caller).cfa();
        assert!(matches!(cfa, Cfa::Offset { offset: 16.., .. }), "{cfa:?}");
    }
    assert_eq!(table.sources[0].name, ".gopclntab");
}

pub fn frames_agree_with_the_runtime() {
    let folder = Folder::new();
    for flags in ["", "-ldflags='-s -w'", "-buildmode=pie -ldflags='-s -w'"] {
        folder.sh(&format!("go build {flags} -o app callers.go"));
        check(&folder, "app");
    }
    // With no section headers at all.
    folder.sh("cp app bare; dd if=/dev/zero of=bare bs=1 seek=60 count=4 conv=notrunc");
    check(&folder, "bare");
}

pub fn cgo_frames_agree_with_the_runtime() {
    let folder = Folder::new();
    folder.write(
        "native.go",
        "package main\n// int only_in_c(void) { return 1; }\n// int one(void) { return 1; }\n\
         import \"C\"\nvar one = C.one()\n",
    );
    let build = |flags: &str| folder.sh(&format!("go build {flags} -o app callers.go native.go"));
    build("");
    check(&folder, "app");
    let (app, offset) = (folder.open("app"), folder.offset("app", "only_in_c"));
    let frames = symbolizer().user(&app.object(), &[offset]).remove(0);
    assert_eq!((&*frames[0].name, frames[0].is_go), ("only_in_c", false));

    for flags in [
        "-ldflags='-s -w'",
        "-buildmode=pie -ldflags='-s -w'",
        "-buildmode=pie -ldflags='-s -w -extldflags=-fuse-ld=lld'",
    ] {
        build(flags);
        check(&folder, "app");
    }
    folder.sh(
        "objcopy --rename-section .gopclntab=.other --rename-section .go.module=.more app renamed",
    );
    check(&folder, "renamed");
}
