//! Follows `docs/tutorial.md`: runs each of its commands, and checks what it says that they print.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use pilotlight_tests::machine::scratch;
use pilotlight_tests::{Process, browser, cmd, needs_root, pilotlight};

/// How far a share may lie from the page's, in percentage points. Processors' caches differ.
const POINTS: f64 = 35.0;

/// Each command of the `console` blocks, with the lines below it. `...` stands for any others.
fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut steps = Vec::<(&str, Vec<&str>)>::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command, Vec::new())),
                None if line == "..." => {}
                None => steps.last_mut().unwrap().1.push(line),
            }
        }
    }
    steps
}

/// Whether the lines have the same words, but for measured numbers and the folder of a file.
fn is_alike(shown: &str, printed: &str) -> bool {
    let share = |word: &str| word.strip_suffix('%')?.parse::<f64>().ok();
    let is_number = |word: &str| {
        (word.trim_start_matches(['+', '-'])).starts_with(|c: char| c.is_ascii_digit())
    };
    let [shown, printed] = [shown, printed].map(|line| {
        let mut words = Vec::from_iter(line.split_whitespace());
        // As the page says, this share depends on whether the C library has its symbols.
        if let Some(at) = words
            .windows(3)
            .position(|it| it == ["of", "frames", "named,"])
        {
            words[at - 1] = "";
        }
        words
    });
    let agree = |(&a, &b): (&&str, &&str)| match (share(a), share(b)) {
        (Some(a), Some(b)) => (a - b).abs() <= POINTS,
        _ if is_number(a) => is_number(b) && a.starts_with('-') == b.starts_with('-'),
        _ if a.starts_with("http://") => b.starts_with("http://"),
        _ => a.rsplit('/').next() == b.rsplit('/').next(),
    };
    shown.len() == printed.len() && shown.iter().zip(&printed).all(agree)
}

#[track_caller]
fn assert_shows(command: &str, shown: &[&str], output: &str) {
    let mut printed = output.lines();
    for line in shown {
        let found = printed.any(|printed| is_alike(line, printed));
        assert!(found, "`{command}` does not print {line:?}:\n{output}");
    }
}

#[test]
fn the_tutorial_finds_and_fixes_its_hot_spot() {
    needs_root!();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let page = fs::read_to_string(checkout.join("docs/tutorial.md")).unwrap();
    let readme = fs::read_to_string(checkout.join("README.md")).unwrap();
    let home = scratch();
    let (bin, last_folder) = (home.path().join("bin"), home.path().join("folder"));
    fs::create_dir(&bin).unwrap();

    let mut folder = checkout.to_owned();
    let (mut samples, mut pages) = (Vec::<u64>::new(), 0);
    for (command, shown) in steps(&page) {
        if command.starts_with("cargo install ") {
            // The `install` stage has made the binary under test in that way.
            assert!(readme.contains(command), "the README installs differently");
            symlink(pilotlight(), bin.join("pilotlight")).unwrap();
            continue;
        }
        let script = format!("exec 2>&1; PATH=~/bin:$PATH; {command}; pwd > ~/folder");
        let mut shell = cmd!("sh", "-ec", script);
        shell.current_dir(&folder).env("HOME", home.path());
        shell.env("DEBUGINFOD_URLS", "");
        let mut shell = Process::start(shell);
        if command.starts_with("pilotlight view ") {
            let page = browser::render(&shell.wait_for_line("open: "));
            assert!(browser::shows(&page, "find_visitor"), "{page}");
            assert_shows(command, &shown, &shell.stdout());
            pages += 1;
            continue;
        }
        let output = shell.finish().succeeded().stdout;
        assert_shows(command, &shown, &output);
        let counts = output.lines().filter_map(|it| it.split_once(" samples, "));
        samples.extend(counts.map(|(count, _)| count.parse::<u64>().unwrap()));
        folder = PathBuf::from(fs::read_to_string(&last_folder).unwrap().trim_end());
    }
    // The page says that the fix takes away most of the samples.
    let [.., before, after] = samples[..] else {
        panic!("the page has {} recordings", samples.len())
    };
    assert!(after * 2 < before, "{before} samples, then {after}");
    assert_eq!(pages, 1);
}
