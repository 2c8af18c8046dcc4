//! Namespaces that stand for a host of their own, so that an agent may profile all that it sees.

use std::fs;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::machine::tool;
use crate::{Finished, Process, cmd, wait_until};

/// All that runs in it ends when it is dropped.
pub struct Sandbox {
    init: u32,
    _holder: Process,
}

/// The children of a process, as we number them.
pub fn children(pid: u32) -> Vec<u32> {
    let is_child = |candidate: &u32| {
        let status = fs::read_to_string(format!("/proc/{candidate}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{pid}\n"))
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(is_child)
        .collect()
}

/// The program that [`Sandbox::command`] has started, as we number it.
pub fn inner_pid(process: &Process) -> u32 {
    wait_until(|| children(process.pid().parse().unwrap()).pop()).unwrap()
}

/// Sends a signal to such a program, and waits for its end.
pub fn end(process: Process, signal: Signal) -> Finished {
    kill_process(Pid::from_raw(inner_pid(&process) as i32).unwrap(), signal).unwrap();
    process.finish()
}

impl Sandbox {
    /// With PIDs and a `/proc` of its own.
    pub fn create() -> Self {
        Self::with(&[], "true")
    }

    /// With a network of its own too, which has only loopback.
    pub fn with_network() -> Self {
        Self::with(
            &["--net"],
            &format!("{} link set lo up", tool("ip").display()),
        )
    }

    fn with(options: &[&str], set_up: &str) -> Self {
        let mut unshare = cmd!("unshare", "--pid", "--fork", "--mount-proc");
        let script = format!("{set_up}; echo ready; read never");
        unshare.args(options).args(["sh", "-ec", &script]);
        let mut holder = Process::start(unshare);
        holder.wait_for_line("ready");
        Self {
            init: inner_pid(&holder),
            _holder: holder,
        }
    }

    /// The same command, to run inside.
    pub fn command(&self, command: Command) -> Command {
        let mut enter = cmd!(
            "nsenter",
            "--pid",
            "--mount",
            "--net",
            "--target",
            self.init.to_string()
        );
        enter.arg(command.get_program()).args(command.get_args());
        enter.envs(
            command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        enter
    }

    /// Runs `work` on a thread whose sockets are inside.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = fs::File::open(format!("/proc/{}/ns/net", self.init)).unwrap();
        let inside = move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn listen(&self) -> TcpListener {
        self.in_network(|| TcpListener::bind("127.0.0.1:0").unwrap())
    }
}
