//! The screen, with the keys and the signals that concern it.

use std::io;

use rustix::process::{self, getpid, kill_process};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use super::screen::{self, Screen};

/// Each would end or stop the process with the terminal still changed.
const CAUGHT: [i32; 3] = [libc::SIGHUP, libc::SIGQUIT, libc::SIGTSTP];

pub enum Input {
    Key(u8),
    Redraw,
    Quit,
}

pub struct Terminal {
    /// `None` while the process is stopped.
    screen: Option<Screen>,
    keys: Receiver<u8>,
    caught: [Signal; CAUGHT.len()],
    resized: Signal,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let [hang_up, quit, suspend] = CAUGHT.map(|number| signal(SignalKind::from_raw(number)));
        Ok(Self {
            caught: [hang_up?, quit?, suspend?],
            resized: signal(SignalKind::window_change())?,
            screen: Some(Screen::enter()?),
            keys: screen::keys(),
        })
    }

    /// `text` is told how many rows it may fill.
    pub fn draw(&self, text: impl FnOnce(usize) -> String, footer: &str) -> io::Result<()> {
        let draw = |screen: &Screen| screen.draw(&text(screen.size().0.saturating_sub(1)), footer);
        self.screen.as_ref().map_or(Ok(()), draw)
    }

    pub async fn next(&mut self) -> io::Result<Input> {
        let [hang_up, quit, suspend] = &mut self.caught;
        Ok(tokio::select! {
            key = self.keys.recv() => key.map_or(Input::Quit, Input::Key),
            _ = hang_up.recv() => Input::Quit,
            _ = quit.recv() => Input::Quit,
            _ = self.resized.recv() => Input::Redraw,
            _ = suspend.recv() => {
                self.screen = None;
                kill_process(getpid(), process::Signal::STOP)?;
                self.screen = Some(Screen::enter()?);
                Input::Redraw
            }
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.screen = None;
        for number in CAUGHT {
            // SAFETY: the default action runs none of this program's code.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
    }
}
