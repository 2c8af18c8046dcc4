//! Names from a binary's own tables.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSymbol};
use profiler_user::symbols::Naming;

use crate::support::{Folder, NESTED, Target, symbolizer};

pub fn c_with_each_linker() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    for flags in [
        "",
        "-no-pie -gdwarf-4",
        "-static",
        "-fuse-ld=gold",
        "-fuse-ld=lld",
    ] {
        let offset = folder.nested(flags);
        let app = folder.open("app");
        assert_eq!(app.frames(&mut names, offset), NESTED, "{flags}");
        assert_eq!(app.naming(&mut names), Naming::Dwarf);
        let found = names.user(&app.object(), &[0, offset, u64::MAX]);
        assert_eq!(found[1][2].start_line, Some(24));
        assert_eq!((found[0].len(), found[2].len()), (0, 0));

        folder.sh("strip -g app -o plain; strip app -o bare");
        let (plain, bare) = (folder.open("plain"), folder.open("bare"));
        assert_eq!(plain.frames(&mut names, offset), "outer");
        assert_eq!(plain.naming(&mut names), Naming::SymbolTable);
        assert_eq!(bare.frames(&mut names, offset), "");
        assert_eq!(bare.naming(&mut names), Naming::Stripped);
    }
}

pub fn cpp() {
    let folder = Folder::new();
    folder.write(
        "cart.cc",
        "namespace shop { template <class T> struct Cart { int total(T n) { return n; } }; }\n\
         int main() { return shop::Cart<long>().total(0); }",
    );
    folder.sh("g++ -g cart.cc -o app");
    let offset = folder.offset("app", "total");
    assert_eq!(
        folder.open("app").frames(&mut symbolizer(), offset),
        "shop::Cart<long>::total cart.cc:1"
    );
}

pub fn rust_in_both_manglings() {
    let folder = Folder::new();
    folder.write(
        "demo.rs",
        "mod work { #[inline(never)] pub fn spin_here() -> u8 { 1 } }\n\
         fn main() { work::spin_here(); }",
    );
    for (flags, mark) in [
        (
            "-Csymbol-mangling-version=legacy -Zunstable-options",
            "_ZN4demo4work",
        ),
        ("-Csymbol-mangling-version=v0", "4demo4work"),
    ] {
        folder.sh(&format!("RUSTC_BOOTSTRAP=1 rustc -g {flags} demo.rs"));
        let offset = folder.offset("demo", mark);
        let frames = folder.open("demo").frames(&mut symbolizer(), offset);
        assert_eq!(frames, "demo::work::spin_here demo.rs:1");
    }
}

pub fn sizeless_symbols_aliases_and_bad_bytes() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    folder.sh("gcc -shared edges.s -o full; strip full -o bare; strip -x full -o globals");
    let at = |name| folder.offset("full", name);
    let (sizeless, hot, fetch) = (at("sizeless"), at("hidden_hot"), at("__libc_fetch"));
    let bad = at("badXname");
    folder.sh(r"LC_ALL=C sed -i 's/badXname/bad\xffname/' full");

    let full = folder.open("full");
    for (offset, name) in [
        (sizeless + 1, "sizeless"),
        (hot + 20, "hidden_hot"),
        (hot + 40, ""),
        (fetch + 3, "fetch"),
        (bad, "bad\u{fffd}name"),
    ] {
        assert_eq!(full.frames(&mut names, offset), name);
    }
    for stripped in ["bare", "globals"] {
        let stripped = folder.open(stripped);
        assert_eq!(stripped.frames(&mut names, sizeless), "sizeless");
        assert_eq!(stripped.frames(&mut names, hot + 4), "");
        assert_eq!(stripped.frames(&mut names, fetch + 3), "fetch");
    }
    assert_eq!(folder.open("bare").naming(&mut names), Naming::ExportedOnly);
}

pub fn the_vdso() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let mut edges = line.split(['-', ' ']);
    let mut edge = || u64::from_str_radix(edges.next().unwrap(), 16).unwrap();
    let (start, end) = (edge(), edge());
    let mut image = vec![0; (end - start) as usize];
    let memory = File::open("/proc/self/mem").unwrap();
    memory.read_exact_at(&mut image, start).unwrap();

    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let file = File::from(rustix::fs::memfd_create("vdso", flags).unwrap());
    file.write_all_at(&image, 0).unwrap();
    let parsed = object::File::parse(&*image).unwrap();
    let mut exported = parsed.dynamic_symbols();
    let symbol = exported.find(|s| s.name() == Ok("__vdso_clock_gettime"));
    let vdso = Target::new(file, "[vdso]".into());
    let frames = vdso.frames(&mut symbolizer(), symbol.unwrap().address());
    assert_eq!(frames, "clock_gettime");
}
