//! The network between an agent and its collector, which a test can break.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

/// How long a connection lasts once replies are being lost.
const DEAF_FOR: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Whole,
    Cut,
    /// Requests arrive, and their replies do not.
    Deaf,
}

struct State {
    target: String,
    line: Line,
    bytes_sent: u64,
}

pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    /// Passes the connections of `listener` on to `target`, an `http://` URL.
    pub fn start(listener: TcpListener, target: &str) -> Self {
        let relay = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new(State {
                target: target.into(),
                line: Line::Whole,
                bytes_sent: 0,
            })),
        };
        let state = Arc::downgrade(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(target) = state.upgrade().map(|it| it.lock().unwrap().target.clone())
                else {
                    return;
                };
                let Ok(server) = TcpStream::connect(target.trim_start_matches("http://")) else {
                    continue;
                };
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let ([from, to], state) =
                        ([from, to].map(|it| it.try_clone().unwrap()), state.clone());
                    thread::spawn(move || {
                        pump(&from, &to, is_reply, &state);
                        let _ = [from, to].map(|it| it.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        relay
    }

    pub fn set(&self, line: Line) {
        self.state.lock().unwrap().line = line;
    }

    pub fn point_at(&self, target: &str) {
        self.state.lock().unwrap().target = target.into();
    }

    /// From clients to the target, so far.
    pub fn bytes_sent(&self) -> u64 {
        self.state.lock().unwrap().bytes_sent
    }
}

fn pump(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_reply: bool,
    state: &Weak<Mutex<State>>,
) -> Option<()> {
    let (mut buffer, mut deaf_since) = (vec![0; 64 << 10], None);
    to.set_nodelay(true).ok()?;
    loop {
        let length = match from.read(&mut buffer) {
            Ok(length @ 1..) => length,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            _ => return None,
        };
        let line = {
            let state = state.upgrade()?;
            let mut state = state.lock().unwrap();
            state.bytes_sent += if is_reply { 0 } else { length as u64 };
            state.line
        };
        if line == Line::Cut {
            return None;
        } else if is_reply && (line == Line::Deaf || deaf_since.is_some()) {
            let left =
                DEAF_FOR.checked_sub(deaf_since.get_or_insert_with(Instant::now).elapsed())?;
            from.set_read_timeout(Some(left)).ok()?;
        } else {
            to.write_all(&buffer[..length]).ok()?;
        }
    }
}
