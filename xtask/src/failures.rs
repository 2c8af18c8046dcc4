//! Runs tests, and repeats why they failed in its error, since a long log is read from its end.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// How much of a panic's message is repeated. The two sides of an `assert_eq!` always are.
const MESSAGE_LINES: usize = 3;
const LINE_CHARACTERS: usize = 600;

pub fn run_tests(tests: &mut Command) -> Result<()> {
    let mut child = (tests.stdout(Stdio::piped()).spawn()).context("cannot start the tests")?;
    let mut causes = Causes::default();
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        causes.observe(&line);
    }
    let status = child.wait()?;
    ensure!(status.success(), "{status}{}", causes.text);
    Ok(())
}

#[derive(Default)]
struct Causes {
    text: String,
    lines_left: usize,
}

impl Causes {
    fn observe(&mut self, line: &str) {
        if line.starts_with("thread '") && line.contains(" panicked at ") {
            self.lines_left = 1 + MESSAGE_LINES;
        } else if line == "stack backtrace:" {
            self.lines_left = 0;
        }
        if self.lines_left > 0 || line.starts_with("  left: ") || line.starts_with(" right: ") {
            self.text += &format!("\n    {line:.LINE_CHARACTERS$}");
        }
        self.lines_left = self.lines_left.saturating_sub(1);
    }
}

#[test]
fn a_panic_keeps_its_start_and_its_two_sides() {
    let log = "test a ... FAILED|thread 'a' (7) panicked at a.rs:1:1:|1|2|3|4|  left: 5| right: 6|\
               thread 'b' (8) panicked at b.rs:1:1:|why|stack backtrace:|0: main";
    let mut causes = Causes::default();
    log.split('|').for_each(|line| causes.observe(line));
    let expected = "|thread 'a' (7) panicked at a.rs:1:1:|1|2|3|  left: 5| right: 6|\
                    thread 'b' (8) panicked at b.rs:1:1:|why";
    assert_eq!(causes.text.replace("\n    ", "|"), expected);
}
