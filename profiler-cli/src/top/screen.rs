//! The terminal while `top` has it: the alternate screen, and keys without Enter or an echo.

use std::io::{self, IsTerminal, Read, Write, stdin, stdout};

use nix::sys::termios::{self, LocalFlags, SetArg, SpecialCharacterIndices, Termios};
use tokio::sync::mpsc::{Receiver, channel};

/// The alternate screen, no cursor, and no wrapping of long lines.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const ERASE_LINE: &str = "\x1b[2K";
const ERASE_BELOW: &str = "\x1b[J";

/// Dropping it, as a panic does too, puts the terminal back.
pub struct Screen {
    before: Termios,
}

impl Screen {
    pub fn is_available() -> bool {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        stdin().is_terminal() && stdout().is_terminal() && !is_dumb
    }

    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(stdin())?;
        let mut modes = before.clone();
        // Ctrl-C stays a signal, so that it reaches the command too.
        modes.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO;
        modes.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        modes.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
        termios::tcsetattr(stdin(), SetArg::TCSANOW, &modes)?;
        let screen = Self { before };
        write(ENTER).map(|()| screen)
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = console::Term::stdout().size();
        (rows.into(), columns.into())
    }

    /// `footer` takes the last row, and `text` as many of the others as it needs.
    pub fn draw(&self, text: &str, footer: &str) -> io::Result<()> {
        let (rows, columns) = self.size();
        let cut = |line| console::truncate_str(line, columns, "…");
        let mut output = String::from(HOME);
        for line in text.lines().take(rows.saturating_sub(1)) {
            output.extend([ERASE_LINE, &cut(line), "\n"]);
        }
        let footer = console::style(cut(footer)).reverse();
        write(&format!("{output}{ERASE_BELOW}\x1b[{rows}H{footer}"))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has hung up takes neither.
        let _ = write(LEAVE);
        let _ = termios::tcsetattr(stdin(), SetArg::TCSANOW, &self.before);
    }
}

pub fn write(text: &str) -> io::Result<()> {
    let mut output = stdout().lock();
    output.write_all(text.as_bytes())?;
    output.flush()
}

/// What is typed. The last letter of an arrow key's sequence is no command, so those are dropped.
pub fn keys() -> Receiver<u8> {
    let (sender, keys) = channel(16);
    std::thread::spawn(move || {
        let mut typed = [0; 64];
        while let Ok(count @ 1..) = stdin().read(&mut typed) {
            for &key in typed[..count].iter().take_while(|&&key| key != 0x1b) {
                if sender.blocking_send(key).is_err() {
                    return;
                }
            }
        }
    });
    keys
}
