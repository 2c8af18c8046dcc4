//! The OpenTelemetry eBPF profiler, which sees the whole of the PID namespace that it runs in.

use std::path::PathBuf;
use std::process::Command;

use crate::cmd;
use crate::machine::cache;
use crate::sandbox::Sandbox;

pub fn program() -> PathBuf {
    cache()
        .expect("there is no cache folder")
        .join("otel-profiler/profiler")
}

/// It looks for tracepoints in tracefs, which it gets in the sandbox's mount namespace.
pub fn agent(sandbox: &Sandbox, collector: &str, rate: u32) -> Command {
    let script = r#"mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
    let mut agent = cmd!(
        "sh",
        "-c",
        script,
        "sh",
        program(),
        "-disable-tls",
        "-send-error-frames",
        "-no-kernel-version-check"
    );
    agent.arg(format!(
        "-collection-agent={}",
        collector.trim_start_matches("http://")
    ));
    agent.arg(format!("-samples-per-second={rate}"));
    sandbox.command(agent)
}
