//! `capture FILE COMMAND...` saves one sample of a program: see `cargo xtask capture --help`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail};
use profiler_user::capture::Capture;

/// Long enough for a JIT to compile the loop that the program stays in.
const SETTLING: Duration = Duration::from_millis(500);

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args_os().skip(1));
    let [file, program, rest @ ..] = &arguments[..] else {
        bail!("usage: capture FILE COMMAND...");
    };
    let mut command = Command::new(program);
    let child = command.args(rest).stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start {program:?}"))?;
    let capture = take(&mut child);
    child.kill()?;
    child.wait()?;

    let capture = capture?;
    fs::write(file, serde_json::to_string(&capture)? + "\n")
        .with_context(|| format!("cannot write {file:?}"))?;
    let stack = capture.replay()?;
    println!("{}: {}", file.display(), capture.description);
    for function in &stack.functions {
        println!(
            "    {}",
            function.as_ref().map_or("?".into(), ToString::to_string)
        );
    }
    stack
        .flaw
        .iter()
        .for_each(|flaw| println!("    incomplete: {flaw}"));
    Ok(())
}

fn take(child: &mut Child) -> Result<Capture> {
    let output = child.stdout.as_mut().context("it has no output")?;
    let mut lines = BufReader::new(output).lines().map_while(Result::ok);
    let backtrace = lines
        .find_map(|line| {
            Some(
                line.strip_prefix("stack ")?
                    .split(';')
                    .map(String::from)
                    .collect(),
            )
        })
        .context("the program ended without printing a line that starts with `stack `")?;
    thread::sleep(SETTLING);
    Capture::take(child.id(), backtrace)
}
