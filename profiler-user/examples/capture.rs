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
    // The thread that was stopped has to be waited for too.
    // SAFETY: it may be given no place for the status.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::__WALL) } > 0 {}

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
    // An emulated machine says how much slower it is.
    let slowdown = env::var("SLOWDOWN").map_or(Ok(1), |it| it.parse())?;
    thread::sleep(SETTLING * slowdown);
    Capture::take(busiest_thread(child.id())?, backtrace)
}

/// The one that has run most over a moment, or else the main thread.
fn busiest_thread(pid: u32) -> Result<u32> {
    let ran = |thread: u32| {
        let times = fs::read_to_string(format!("/proc/{thread}/schedstat")).ok()?;
        times.split(' ').next()?.parse::<u64>().ok()
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
    let threads = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let before = Vec::from_iter(threads.filter_map(|thread| Some((thread, ran(thread)?))));
    thread::sleep(SETTLING / 5);
    let since = before
        .into_iter()
        .filter_map(|(thread, before)| Some((ran(thread)? - before, thread)));
    Ok(since.filter(|it| it.0 > 0).max().map_or(pid, |it| it.1))
}
