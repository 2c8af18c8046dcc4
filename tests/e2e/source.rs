//! Source beside its cost, for real programs: `record`, its page, and `query FILE`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{rate, scratch, tool};
use pilotlight_tests::servers::curl;
use pilotlight_tests::{Finished, Process, Recorder, cmd, needs_root, pilotlight, run};

const PYTHON: &str = "import time


def price(rounds):
    total = 0
    for _ in range(rounds):
        total += sum(range(20000))  # the hot line
    return total


while time.process_time() < 0.4:
    price(10)
\n\n\n\n\n\n\n\n\n\n# far from any sample
";
const PHP: &str = "<?php
function price($text) {
\t$sum = 0;
\t$sum += strlen(md5($text)); // the hot line, café
\treturn $sum;
}
$text = str_repeat('x', 1 << 20);
for ($i = 0; $i < 150; $i++) price($text);
";
const C: &str = r#"#include <stdio.h>
#include <time.h>

__attribute__((noipa)) unsigned long mix(unsigned long x) {
    for (int i = 0; i < 1000000; i++) x = x / 7 * 31 + i;  // the hot line
    return x;
}

int main(int count, char **words) {
    unsigned long x = count;
    while (clock() < CLOCKS_PER_SEC / 3)
        x = mix(x);  // the call
    puts("done");
    fflush(stdout);
    return count > 1 ? getchar() < 0 : 0;
}
"#;

/// Runs `pilotlight` in `folder`.
pub fn command(folder: &Path, words: &[&str]) -> Command {
    let mut command = cmd!(pilotlight());
    command.args(words).current_dir(folder);
    command.env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID");
    command
}

pub fn recording(folder: &Path, words: &[&str]) -> Command {
    let mut command = command(folder, &["record", "-F", &rate().to_string()]);
    command.args(words);
    command
}

#[track_caller]
pub fn finish(command: Command) -> Finished {
    Process::start(command).finish().succeeded()
}

/// The own and the total share of the row that holds `text`, which must have the longest bar.
#[track_caller]
pub fn shares(listing: &str, text: &str) -> [f64; 2] {
    let row = listing.lines().find(|row| row.contains(text));
    let row = row.unwrap_or_else(|| panic!("no {text:?} in:\n{listing}"));
    assert!(row.contains("████████"), "{listing}");
    [&row[..7], &row[8..15]].map(|cell| cell.trim().trim_end_matches('%').parse().unwrap_or(0.0))
}

pub fn compile(folder: &Path, flags: &[&str]) -> PathBuf {
    fs::write(folder.join("app.c"), C).unwrap();
    let mut gcc = cmd!(
        tool("gcc"),
        "-g",
        "-O2",
        "-Wl,--build-id",
        "app.c",
        "-o",
        "app"
    );
    gcc.args(flags).current_dir(folder);
    run(gcc);
    folder.join("app")
}

#[test]
fn a_python_function_is_printed_embedded_and_read_from_a_checkout() {
    needs_root!();
    let (app, checkout) = (scratch(), scratch());
    fs::write(app.path().join("shop.py"), PYTHON).unwrap();
    let program = ["--", "/usr/bin/python3", "shop.py"];
    let saved = checkout.path().join("saved.pb.gz");
    let mut record = recording(app.path(), &["--source", "price", "-o", "page.html", "-o"]);
    record.arg(&saved).args(program);
    let listing = finish(record).stdout;
    // The time is in the interpreter's C code, which counts as the line's own.
    let [own, total] = shares(
        &listing,
        "7          total += sum(range(20000))  # the hot line",
    );
    assert!(own > 90.0 && total > 90.0, "{listing}");
    assert!(listing.contains("4  def price(rounds):"), "{listing}");
    assert!(!listing.contains("warning"), "{listing}");
    let page = || fs::read_to_string(app.path().join("page.html")).unwrap();
    assert!(page().contains("# the hot line") && !page().contains("far from any sample"));

    let mut record = recording(app.path(), &["--no-source", "-o", "page.html"]);
    record.args(program);
    finish(record);
    assert!(!page().contains("# the hot line"));

    // A saved file leads to nothing outside the current folder, though its path is still good.
    let query = |words: &[&str]| {
        let mut query = command(checkout.path(), &["query", "saved.pb.gz", "--source"]);
        query.args(words);
        finish(query)
    };
    let listing = query(&["price"]).stdout;
    assert!(
        listing.contains("warning: No text") && !listing.contains("hot line"),
        "{listing}"
    );
    assert!(shares(&listing, "█      7")[1] > 90.0, "{listing}");
    let listing = query(&["price", "--source-dir", app.path().to_str().unwrap()]).stdout;
    assert!(shares(&listing, "the hot line")[1] > 90.0, "{listing}");
    assert!(!listing.contains("changed"), "{listing}");
    fs::write(checkout.path().join("shop.py"), "pass\n").unwrap();
    // `view` moves the profile to the present, and still knows when it was taken.
    let mut view = Process::start(command(checkout.path(), &["view", "saved.pb.gz"]));
    let (_, answer) = curl(
        &(view.wait_for_line("ui: ") + "/api/v1/source?function=price"),
        &[],
    );
    assert!(answer.contains("changed after sampling began"), "{answer}");
    let listing = query(&["price"]).stdout;
    for warning in [
        "it has 1 lines",
        "changed after sampling began",
        "end of its path",
        "name is not in it",
    ] {
        assert!(listing.contains(warning), "{listing}");
    }
    let missed = query(&["pric"]);
    assert!(missed.stderr.contains("Did you mean: price"), "{missed:#?}");
}

#[test]
fn a_php_file_from_windows_keeps_its_lines() {
    needs_root!();
    let app = scratch();
    let text = PHP.replace('\n', "\r\n");
    fs::write(app.path().join("shop.php"), format!("\u{feff}{text}")).unwrap();
    let mut record = recording(app.path(), &["--source", "price", "--"]);
    record.arg(tool("php8.2")).args(["-n", "shop.php"]);
    let listing = finish(record).stdout;
    let [own, _] = shares(
        &listing,
        "4      $sum += strlen(md5($text)); // the hot line, café",
    );
    assert!(own > 90.0, "{listing}");
}

#[test]
fn a_script_that_was_edited_while_it_ran_is_said_to_differ() {
    needs_root!();
    let app = scratch();
    let script = app.path().join("shop.py");
    let waiting = "import time\ntime.sleep(0.1)\nprint('ready', flush=True)\ninput()\n";
    fs::write(
        &script,
        format!("{waiting}{PYTHON}print('done', flush=True)\ninput()\n"),
    )
    .unwrap();
    let mut python = Process::start(cmd!("/usr/bin/python3", script));
    python.wait_for_line("ready");
    fs::write(
        &script,
        format!("# A new line.\n{}", fs::read_to_string(&script).unwrap()),
    )
    .unwrap();
    let live = Recorder::with(command(Path::new("/"), &[]))
        .options(&["--source", "price"])
        .attach(&["--pid", &python.pid()]);
    python.send("\n");
    python.wait_for_line("done");
    let listing = live.interrupt().output.stdout;
    assert!(
        listing.contains("changed after its process started"),
        "{listing}"
    );
}

#[test]
fn a_process_with_its_own_root_gets_its_own_file() {
    needs_root!();
    let (host, root) = (scratch(), scratch());
    let inside = root.path().join(host.path().strip_prefix("/").unwrap());
    fs::create_dir_all(&inside).unwrap();
    let map = format!("-fdebug-prefix-map={}=", root.path().display());
    compile(&inside, &["-static", &map]);
    fs::write(
        host.path().join("app.c"),
        C.replace("the hot line", "the host's"),
    )
    .unwrap();
    let app = cmd!(tool("chroot"), root.path(), host.path().join("app"), "wait");
    let mut live = Recorder::with(command(Path::new("/"), &[]))
        .options(&["--source", "mix", "--instructions"])
        .launch(app);
    live.process.wait_for_line("done");
    let listing = live.interrupt().output.stdout;
    assert!(shares(&listing, "the hot line")[0] > 90.0, "{listing}");
    assert!(
        listing.contains("from the root of process") && listing.contains("ret"),
        "{listing}"
    );
}

#[test]
fn under_sudo_only_what_the_caller_may_read_is_shown() {
    needs_root!();
    let app = scratch();
    let script = app.path().join("shop.py");
    fs::write(&script, PYTHON).unwrap();
    // Root's group is not the caller's either.
    for (mode, is_shown) in [(0o640, false), (0o644, true)] {
        fs::set_permissions(&script, fs::Permissions::from_mode(mode)).unwrap();
        let mut record = recording(app.path(), &["--source", "price", "-o", "page.html"]);
        record.args(["--", "/usr/bin/python3", "shop.py"]);
        record.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
        let listing = finish(record).stdout;
        let page = fs::read_to_string(app.path().join("page.html")).unwrap();
        assert_eq!(
            listing.contains("Permission denied"),
            !is_shown,
            "{listing}"
        );
        assert_eq!(
            [listing, page].map(|it| it.contains("the hot line")),
            [is_shown; 2]
        );
    }
}

#[test]
fn a_script_cannot_have_another_kind_of_file_copied() {
    needs_root!();
    let (app, private) = (scratch(), scratch());
    let key = private.path().join("server.key");
    fs::write(&key, "a secret\n".repeat(30)).unwrap();
    let script = "import sys; exec(compile(sys.argv[1], sys.argv[2], 'exec'))";
    let mut record = recording(app.path(), &["--source", "price", "-o", "page.html", "--"]);
    record
        .args(["/usr/bin/python3", "-c", script, PYTHON])
        .arg(key);
    let listing = finish(record).stdout;
    assert!(listing.contains("a file of this kind"), "{listing}");
    let page = fs::read_to_string(app.path().join("page.html")).unwrap();
    assert!(!(listing + &page).contains("a secret"));
}
