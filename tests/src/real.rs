//! Well-known programs under load, as `workloads/real.sh` runs them.

use crate::machine::tool;
use std::env;
use std::path::Path;
use std::process::Command;

use crate::machine::{free_port, search_path};
use crate::workload::{copy, program, source};
use crate::{Stacks, cmd, java};

/// One program, and the share of its samples that must reach the root.
pub struct Scenario {
    /// Its name in `real.sh`.
    pub name: &'static str,
    pub title: &'static str,
    pub goal: f64,
    /// The processes that only drive the load, and are not counted.
    drivers: &'static [&'static str],
}

const fn scenario(
    name: &'static str,
    title: &'static str,
    goal: f64,
    drivers: &'static [&'static str],
) -> Scenario {
    Scenario {
        name,
        title,
        goal,
        drivers,
    }
}

pub const GCC: Scenario = scenario("gcc", "200 runs of gcc -O2 -c", 0.99, &[]);
pub const SHORT: Scenario = scenario("short", "500 runs of a 30 ms program", 0.99, &[]);
pub const NGINX: Scenario = scenario("nginx", "nginx under wrk", 0.995, &["wrk"]);
pub const POSTGRES: Scenario = scenario(
    "postgres",
    "PostgreSQL under pgbench",
    0.995,
    &["pgbench", "initdb"],
);
pub const OPENSSL: Scenario = scenario("openssl", "openssl speed", 0.995, &[]);
pub const RUSTC: Scenario = scenario("rustc", "rustc building a crate", 0.995, &[]);
pub const GO: Scenario = scenario("go", "a Go server under wrk", 0.995, &["wrk"]);

pub const ALL: &[Scenario] = &[GCC, SHORT, NGINX, POSTGRES, OPENSSL, RUSTC, GO];

impl Scenario {
    /// The command that runs this in an empty folder, for about this long.
    pub fn command(&self, folder: &Path, seconds: u32) -> Command {
        match self.name {
            "short" => copy(&program("basic.c"), &folder.join("basic")),
            "go" => copy(&program("server.go"), &folder.join("server")),
            _ => {}
        }
        let mut command = cmd!("env", "-C", folder, "sh", source("real.sh"), self.name);
        command.args([seconds.to_string(), free_port().to_string()]);
        command.env("PATH", env::join_paths(search_path()).unwrap());
        command
    }

    /// Whether the samples of this process count.
    pub fn counts(&self, process: &str) -> bool {
        !self.drivers.contains(&process)
    }

    /// The samples that count.
    pub fn select(&self, stacks: &Stacks) -> Stacks {
        stacks
            .filter(|stack| self.counts(&stack.process))
            .with_user_stack()
    }
}

/// Starts DPDK's `testpmd`, which polls a null device on CPU 1 and prints its rates each second.
pub fn testpmd() -> crate::Process {
    let mut command = crate::cmd!(tool("stdbuf"), "-oL", tool("dpdk-testpmd"));

    for driver in ["librte_mempool_ring.so", "librte_net_null.so"] {
        command.args(["-d", driver]);
    }
    let options = "-l 0-1 --no-huge -m 256 --no-pci --no-shconf --no-telemetry --vdev net_null0 -- \
                   --total-num-mbufs=4096 --no-mlockall --forward-mode=io --auto-start --stats-period 1";
    command.args(options.split_whitespace());
    let mut process = crate::Process::start(command);
    process.wait_for_line("  Rx-pps:");
    process
}

/// Tomcat on the newest JDK, with a page that queries H2. It writes to its working directory.
pub fn tomcat(port: u16) -> Command {
    let files = std::fs::read_dir("/usr/share/java")
        .unwrap()
        .map(|file| file.unwrap().path());
    let is_needed =
        |name: &str| name == "h2.jar" || name.starts_with("tomcat10-") && !name.contains("embed");
    let jars = files.filter(|path| is_needed(path.file_name().unwrap().to_str().unwrap()));
    let java = java::home(java::NEWEST).join("bin/java");
    cmd!(
        java,
        "-cp",
        env::join_paths(jars).unwrap(),
        source("Shop.java"),
        port.to_string()
    )
}
