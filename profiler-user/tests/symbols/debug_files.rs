//! Names from files other than the binary, and from compressed sections.

use profiler_user::symbols::Naming;

use crate::support::{Folder, NESTED, symbolizer};

const SPLIT: &str = "objcopy --only-keep-debug app app.debug; mkdir -p root/bin";

pub fn every_place_gives_the_names_of_the_plain_build() {
    let mut names = symbolizer();
    for build_id in ["sha1", "none"] {
        let folder = Folder::new();
        let offset = folder.nested(&format!("-Wl,--build-id={build_id}"));
        folder.sh(SPLIT);
        folder.sh("objcopy -S --add-gnu-debuglink=app.debug app root/bin/app");
        folder.sh("cp root/bin/app linked");
        assert_eq!(folder.open("linked").frames(&mut names, offset), NESTED);

        let mut places = ["/bin", "/bin/.debug", "/usr/lib/debug/bin"]
            .map(|place| format!("{place}/app.debug"))
            .to_vec();
        if let Some((head, tail)) = folder.open("app").build_id_hex().split_at_checked(2) {
            places.push(format!("/usr/lib/debug/.build-id/{head}/{tail}.debug"));
        }
        for place in places {
            folder.sh(&format!("install -D app.debug root{place}"));
            let app = folder.open_in_root("/bin/app");
            assert_eq!(app.frames(&mut names, offset), NESTED, "{place}");
            assert_eq!(app.naming(&mut names), Naming::DebugFile(place.clone()));
            folder.sh(&format!("rm root{place}"));
        }
        for format in ["zlib", "zstd"] {
            folder.sh(&format!(
                "objcopy --compress-debug-sections={format} app {format}"
            ));
            assert_eq!(folder.open(format).frames(&mut names, offset), NESTED);
        }
    }
}

pub fn a_wrong_or_missing_file_leaves_the_symbol_table() {
    let mut names = symbolizer();
    for build_id in ["sha1", "none"] {
        let folder = Folder::new();
        let offset = folder.nested(&format!("-Wl,--build-id={build_id}"));
        folder.sh(SPLIT);
        folder.sh("objcopy -g --add-gnu-debuglink=app.debug app linked");
        folder.sh("objcopy --add-gnu-debuglink=app.debug app both");
        for change in [
            &format!("gcc -O2 -g -DSALT=2 -Wl,--build-id={build_id} nested.c -o app.debug"),
            "echo junk > app.debug",
            "rm app.debug",
            "mkfifo app.debug",
        ] {
            folder.sh(change);
            let linked = folder.open("linked");
            assert_eq!(linked.frames(&mut names, offset), "outer", "{change}");
            assert_eq!(linked.naming(&mut names), Naming::SymbolTable);
            assert_eq!(folder.open("both").frames(&mut names, offset), NESTED);
        }
    }
}

pub fn links_stay_inside_the_root() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    let offset = folder.nested("");
    folder.sh(SPLIT);
    folder.sh("objcopy -g --add-gnu-debuglink=app.debug app root/bin/app");
    for outside in ["$PWD/app.debug", "../../app.debug"] {
        folder.sh(&format!("ln -sf {outside} root/bin/app.debug"));
        let app = folder.open_in_root("/bin/app");
        assert_eq!(app.frames(&mut names, offset), "outer", "{outside}");
    }
    folder.sh("cp app.debug root/inside; ln -sf /inside root/bin/app.debug");
    let app = folder.open_in_root("/bin/app");
    assert_eq!(app.frames(&mut names, offset), NESTED);
}

pub fn mini_debug_info() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    let offset = folder.nested("");
    folder.sh(
        "objcopy --only-keep-debug app mini; objcopy -S -K outer mini; xz mini
        objcopy -S --add-section .gnu_debugdata=mini.xz app packed",
    );
    let packed = folder.open("packed");
    assert_eq!(packed.frames(&mut names, offset), "outer");
    assert_eq!(packed.naming(&mut names), Naming::MiniDebugInfo);
}

/// `dwz` moves what two programs share, such as the names of inlined functions, to a third file.
pub fn a_supplement_is_found_inside_the_root() {
    let (folder, mut names) = (Folder::new(), symbolizer());
    let offset = folder.nested("");
    folder.sh("(echo; cat nested.c) | gcc -xc -O2 -g -DSALT=1 - -o twin
        dwz -m shared.debug -M /opt/shared.debug app twin
        install -D app root/bin/app");
    let without = folder.open_in_root("/bin/app").frames(&mut names, offset);
    assert_eq!(without, "outer nested.c:25");

    folder.sh("install -D shared.debug root/opt/shared.debug");
    let app = folder.open_in_root("/bin/app");
    assert_eq!(app.frames(&mut names, offset), NESTED);
}
