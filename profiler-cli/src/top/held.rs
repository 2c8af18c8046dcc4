//! Holds back what the command and the log would write over the table, until the table is gone.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, PipeWriter, Read, Write, stderr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::unistd::dup2_stderr;
use tokio::process::Command;

/// Of more output, the end is kept.
const MAX_BYTES: usize = 1 << 20;
/// A descendant of the command may keep the pipe open for good.
const LAST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Backlog {
    bytes: VecDeque<u8>,
    dropped: usize,
}

pub struct Held {
    /// `None` once output passes straight through.
    backlog: Arc<Mutex<Option<Backlog>>>,
    pipe: Option<PipeWriter>,
    /// Standard error, while the pipe stands in for it.
    own_errors: Option<OwnedFd>,
    drained: Receiver<()>,
}

impl Held {
    pub fn new() -> io::Result<Self> {
        let (mut reader, pipe) = io::pipe()?;
        let backlog = Arc::new(Mutex::new(Some(Backlog::default())));
        let (shared, (reading, drained)) = (backlog.clone(), channel());
        std::thread::spawn(move || {
            let (_reading, mut piece) = (reading, vec![0; 64 << 10]);
            while let Ok(count @ 1..) = reader.read(&mut piece) {
                match &mut *shared.lock().unwrap_or_else(PoisonError::into_inner) {
                    Some(backlog) => {
                        backlog.bytes.extend(&piece[..count]);
                        let excess = backlog.bytes.len().saturating_sub(MAX_BYTES);
                        backlog.dropped += backlog.bytes.drain(..excess).len();
                    }
                    None => print(&piece[..count]),
                }
            }
        });
        Ok(Self {
            backlog,
            pipe: Some(pipe),
            own_errors: None,
            drained,
        })
    }

    /// What to do to the command. The keys are `top`'s, so it gets no input.
    pub fn redirection(&self) -> io::Result<impl FnOnce(&mut Command) + use<>> {
        let copy = || {
            self.pipe
                .as_ref()
                .ok_or(io::ErrorKind::BrokenPipe)?
                .try_clone()
        };
        let (output, errors) = (copy()?, copy()?);
        Ok(|command: &mut Command| {
            command.stdin(std::process::Stdio::null()).stdout(output);
            if stderr().is_terminal() {
                command.stderr(errors);
            }
        })
    }

    /// Takes in this process's own messages too. Call it once the command has started.
    pub fn take_errors(&mut self) -> io::Result<()> {
        if let Some(pipe) = self.pipe.take().filter(|_| stderr().is_terminal()) {
            self.own_errors = Some(stderr().as_fd().try_clone_to_owned()?);
            dup2_stderr(pipe)?;
        }
        Ok(())
    }

    /// Prints what has been held, and lets the rest through.
    pub fn release(&mut self) {
        self.pipe = None;
        let _ = self.own_errors.take().map(dup2_stderr);
        let _ = self.drained.recv_timeout(LAST_WAIT);
        let mut backlog = self.backlog.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Backlog { mut bytes, dropped }) = backlog.take() {
            if dropped > 0 {
                print(format!("[{dropped} bytes of output are left out]\n").as_bytes());
            }
            print(bytes.make_contiguous());
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}

fn print(bytes: &[u8]) {
    let mut output = io::stdout().lock();
    let _ = output.write_all(bytes).and_then(|()| output.flush());
}
