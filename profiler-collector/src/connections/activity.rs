//! What a connection is doing, from which follows how long it may stay, and which one makes way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// For the handshake and the head of the first request.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than an agent's pause between two reports.
const IDLE: Duration = Duration::from_secs(90);
/// The longest that a body may stand still, in either direction.
const STALL: Duration = Duration::from_secs(15);
/// Each this many bytes of a body buy it another second.
const MIN_BYTES_A_SECOND: u64 = 16 << 10;
/// A new connection or transfer has this long before another can push it out.
const HEAD_START: Duration = Duration::from_millis(500);

/// The deadline of one transfer, which moves as its bytes do.
pub(crate) struct Pace {
    start: Instant,
    last: Instant,
    bytes: u64,
    /// When it last completed a second's worth of bytes.
    last_stride: Instant,
}

impl Pace {
    pub const LAG: Duration = Duration::from_secs(2);

    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            start: now,
            last: now,
            bytes: 0,
            last_stride: now,
        }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.last = Instant::now();
        let strides = self.bytes / MIN_BYTES_A_SECOND;
        self.bytes += bytes as u64;
        if self.bytes / MIN_BYTES_A_SECOND > strides {
            self.last_stride = self.last;
        }
    }

    /// From then on, it has to give up its memory if another transfer needs that.
    pub fn lagging_from(&self) -> Instant {
        self.last_stride + Self::LAG
    }

    pub fn deadline(&self) -> Instant {
        let earned = self.start + Duration::from_secs(self.bytes / MIN_BYTES_A_SECOND);
        earned.min(self.last) + STALL
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Who makes way first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// No request of it has got past the gate.
    Stranger,
    Idle,
    /// The collector is waiting for the client to send or to read.
    Transferring,
}

pub(super) enum Verdict {
    Keep,
    Idle,
    Stalled,
}

struct State {
    /// When it was opened, or a request that was let in began or ended.
    since: Instant,
    is_known: bool,
    is_evicted: bool,
    requests: usize,
    /// Those of `requests` whose body is still coming.
    uploads: usize,
    answers: Vec<Weak<Mutex<Pace>>>,
}

pub(crate) struct Activity {
    state: Mutex<State>,
    pub(super) evicted: Notify,
}

/// Counts a request or an upload for as long as it lives.
pub(crate) struct Counted(Arc<Activity>, fn(&mut State) -> &mut usize);

impl Drop for Counted {
    fn drop(&mut self) {
        *self.1(&mut lock(&self.0.state)) -= 1;
    }
}

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        let state = State {
            since: Instant::now(),
            is_known: false,
            is_evicted: false,
            requests: 0,
            uploads: 0,
            answers: Vec::new(),
        };
        Arc::new(Self {
            state: state.into(),
            evicted: Notify::new(),
        })
    }

    fn count(self: &Arc<Self>, counter: fn(&mut State) -> &mut usize) -> Counted {
        *counter(&mut lock(&self.state)) += 1;
        Counted(self.clone(), counter)
    }

    pub(super) fn request(self: &Arc<Self>) -> Counted {
        self.count(|state| &mut state.requests)
    }

    pub fn upload(self: &Arc<Self>) -> Counted {
        self.count(|state| &mut state.uploads)
    }

    /// A request has got past the gate, or has been answered after that.
    pub fn admit(&self) {
        let mut state = lock(&self.state);
        (state.is_known, state.since) = (true, Instant::now());
    }

    /// A stranger's requests, such as probes, earn it no time.
    pub(super) fn answered(&self) {
        let mut state = lock(&self.state);
        if state.is_known {
            state.since = Instant::now();
        }
    }

    /// The answer counts as being sent for as long as the result lives.
    pub(super) fn answer(&self) -> Arc<Mutex<Pace>> {
        let (pace, mut state) = (Arc::new(Mutex::new(Pace::new())), lock(&self.state));
        state.answers.retain(|answer| answer.strong_count() > 0);
        state.answers.push(Arc::downgrade(&pace));
        pace
    }

    pub(super) fn verdict(&self) -> Verdict {
        let state = lock(&self.state);
        let answers = state.answers.iter().filter_map(Weak::upgrade);
        let patience = if state.is_known { IDLE } else { FIRST_REQUEST };
        match answers.map(|pace| lock(&pace).deadline()).min() {
            Some(deadline) if deadline < Instant::now() => Verdict::Stalled,
            None if state.requests == 0 && state.since.elapsed() > patience => Verdict::Idle,
            _ => Verdict::Keep,
        }
    }

    /// `None` if it must not make way now. The least goes first.
    pub(super) fn standing(&self) -> Option<(Standing, Instant)> {
        let state = lock(&self.state);
        let is_sending = state.answers.iter().any(|it| it.strong_count() > 0);
        let standing = match (state.is_known, state.uploads > 0 || is_sending) {
            (false, _) => Standing::Stranger,
            (true, false) => Standing::Idle,
            (true, true) => Standing::Transferring,
        };
        let is_new = standing != Standing::Idle && state.since.elapsed() < HEAD_START;
        let is_served = state.requests > state.uploads;
        (!is_new && !is_served && !state.is_evicted).then_some((standing, state.since))
    }

    pub(super) fn evict(&self) {
        lock(&self.state).is_evicted = true;
        self.evicted.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_buys_no_time_and_a_burst_no_pause() {
        let mut pace = Pace::new();
        pace.start -= Duration::from_secs(60);
        pace.advance(1);
        assert_eq!(pace.deadline(), pace.start + STALL);
        pace.advance(1 << 30);
        assert_eq!(pace.deadline(), pace.last + STALL);
    }
}
