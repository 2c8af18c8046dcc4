//! One running helper, as the agent sees it.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::SymbolOptions;
use super::protocol::{self, Answer, Request};

/// Generous, because a failed start costs every binary its names.
const START_TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("reading it took over {0:?}")]
    TimedOut(Duration),
    #[error("reading it passed the memory limit for symbols")]
    OutOfMemory,
    #[error("it was truncated while being read")]
    Truncated,
    #[error("reading it crashed the symbol reader")]
    Crashed,
}

pub struct Connection {
    /// `None` only while being dropped.
    child: Option<Child>,
    pid: u32,
    socket: UnixStream,
    time_limit: Duration,
    /// The last reading of the helper's clock, which goes away when the process is reaped.
    final_cpu: Duration,
}

impl Connection {
    pub fn start(options: &SymbolOptions) -> io::Result<Self> {
        let (program, arguments) = (options.helper_command.split_first())
            .ok_or_else(|| io::Error::other("the command is empty"))?;
        let (socket, theirs) = UnixStream::pair()?;
        let child = Command::new(program)
            .args(arguments)
            .arg(protocol::HELPER_ARGUMENT)
            .arg(options.memory_limit.to_string())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C goes to the terminal's group, and the last samples still need their names.
            .process_group(0)
            .spawn()?;
        let connection = Self {
            pid: child.id(),
            child: Some(child),
            socket,
            time_limit: options.time_limit.max(Duration::from_millis(1)),
            final_cpu: Duration::ZERO,
        };
        let socket = &connection.socket;
        socket.set_read_timeout(Some(START_TIME_LIMIT))?;
        if !protocol::receive::<String>(socket).is_ok_and(|(text, _)| text == protocol::GREETING) {
            return Err(io::Error::other("it did not answer as a symbol reader"));
        }
        socket.set_read_timeout(Some(connection.time_limit))?;
        socket.set_write_timeout(Some(connection.time_limit))?;
        Ok(connection)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn tell(&mut self, request: &Request) -> io::Result<()> {
        protocol::send(&self.socket, request, &[])
    }

    /// After an error the connection is of no more use.
    pub fn ask(&mut self, request: &Request, fds: &[BorrowedFd]) -> Result<Answer, Failure> {
        let result = protocol::send(&self.socket, request, fds)
            .and_then(|()| protocol::receive(&self.socket));
        match result {
            Ok((answer, _)) => Ok(answer),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Failure::TimedOut(self.time_limit))
            }
            Err(_) => Err(match self.end() {
                Some(protocol::EXIT_OUT_OF_MEMORY) => Failure::OutOfMemory,
                Some(protocol::EXIT_TRUNCATED) => Failure::Truncated,
                _ => Failure::Crashed,
            }),
        }
    }

    pub fn cpu_time(&self) -> Duration {
        let running = self.child.as_ref().and_then(|_| process_cpu_time(self.pid));
        running.unwrap_or(self.final_cpu)
    }

    /// Ends the helper and returns the CPU time that it used.
    pub fn stop(mut self) -> Duration {
        self.end();
        self.final_cpu
    }

    /// Kills the helper. Returns its exit code if it had already exited.
    fn end(&mut self) -> Option<i32> {
        self.final_cpu = self.cpu_time();
        let mut child = self.child.take()?;
        let _ = child.kill();
        let started = Instant::now();
        while started.elapsed() < Duration::from_millis(200) {
            match child.try_wait() {
                Ok(None) => std::thread::sleep(Duration::from_micros(250)),
                Ok(Some(status)) => return status.code(),
                Err(_) => return None,
            }
        }
        // A read from a dead network filesystem can outlast SIGKILL.
        let _ = std::thread::Builder::new().spawn(move || child.wait());
        None
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.end();
    }
}

fn process_cpu_time(pid: u32) -> Option<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both calls only write through the pointers, which point to live locals.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
