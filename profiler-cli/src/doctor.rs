//! `pilotlight doctor`: prints what works on this host, and what to change.

use std::io::Write;
use std::process::ExitCode;

use profiler_user::doctor::{self, Verdict};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Also say whether each mapping of this process can be unwound and named
    #[arg(short, long, value_name = "N")]
    pid: Option<u32>,
    /// Also check that the kernel takes the eBPF code of every runtime, in every mode. It is otherwise loaded when a runtime is first met
    #[arg(long)]
    runtimes: bool,
}

/// A profiled program chooses its file names, and must not steer the terminal with them.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut findings = doctor::examine(args.pid)?;
    findings.extend(args.runtimes.then(doctor::examine_runtimes));
    let mut report = String::new();
    for finding in &findings {
        let mark = match finding.verdict {
            Verdict::Fine => "ok",
            Verdict::Limited => "limited",
            Verdict::Broken => "broken",
        };
        let lines: Vec<_> = finding.text.lines().map(printable).collect();
        let text = match &lines[..] {
            [line] => format!(": {line}"),
            _ => lines
                .iter()
                .map(|line| format!("\n{:10}{line}", ""))
                .collect(),
        };
        report += &format!("{mark:8}{}{text}\n", printable(&finding.subject));
    }
    // A reader such as `head` may have gone.
    let _ = std::io::stdout().write_all(report.as_bytes());
    let broken = findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Broken);
    Ok(if broken {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}
