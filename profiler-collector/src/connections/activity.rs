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

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Who makes way first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// It has had time for a request, and none has got past the gate.
    Stranger,
    /// It has all but stopped sending or reading.
    Lagging,
    Idle,
    /// Its first request may be on its way.
    New,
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
    uploads: Vec<Weak<Mutex<Pace>>>,
    answers: Vec<Weak<Mutex<Pace>>>,
}

pub(crate) struct Activity {
    state: Mutex<State>,
    pub(super) evicted: Notify,
}

/// Counts a request for as long as it lives.
pub(crate) struct Counted(Arc<Activity>);

impl Drop for Counted {
    fn drop(&mut self) {
        lock(&self.0.state).requests -= 1;
    }
}

/// A new transfer, which is in `list` for as long as it lives.
fn enlist(list: &mut Vec<Weak<Mutex<Pace>>>) -> Arc<Mutex<Pace>> {
    let pace = Arc::new(Mutex::new(Pace::new()));
    list.retain(|known| known.strong_count() > 0);
    list.push(Arc::downgrade(&pace));
    pace
}

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        let state = State {
            since: Instant::now(),
            is_known: false,
            is_evicted: false,
            requests: 0,
            uploads: Vec::new(),
            answers: Vec::new(),
        };
        Arc::new(Self {
            state: state.into(),
            evicted: Notify::new(),
        })
    }

    pub(super) fn request(self: &Arc<Self>) -> Counted {
        lock(&self.state).requests += 1;
        Counted(self.clone())
    }

    /// The body counts as being received for as long as the result lives.
    pub fn upload(&self) -> Arc<Mutex<Pace>> {
        enlist(&mut lock(&self.state).uploads)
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
        enlist(&mut lock(&self.state).answers)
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
        let uploads = state.uploads.iter().filter(|it| it.strong_count() > 0);
        if state.is_evicted || state.requests > uploads.count() {
            return None;
        }
        let transfers = state
            .uploads
            .iter()
            .chain(&state.answers)
            .filter_map(Weak::upgrade);
        let lagging_from = transfers.map(|pace| lock(&pace).lagging_from()).max();
        let standing = match (state.is_known, lagging_from) {
            (false, _) if state.since.elapsed() > Pace::LAG => Standing::Stranger,
            (true, Some(time)) if time < Instant::now() => Standing::Lagging,
            (true, None) => Standing::Idle,
            _ if state.since.elapsed() < HEAD_START => return None,
            (false, _) => Standing::New,
            (true, Some(_)) => Standing::Transferring,
        };
        Some((standing, state.since))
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
    fn a_stalled_upload_makes_way_before_a_new_client_and_a_running_request_never() {
        let aged = |seconds| {
            let activity = Activity::new();
            lock(&activity.state).since -= Duration::from_secs(seconds);
            activity
        };
        let standing = |activity: &Activity| activity.standing().map(|it| it.0);
        assert!(standing(&aged(60)) == Some(Standing::Stranger));
        let activity = aged(0);
        let request = activity.request();
        activity.admit();
        assert!(standing(&activity).is_none());
        let upload = activity.upload();
        lock(&upload).last_stride -= 2 * Pace::LAG;
        assert!(standing(&activity) == Some(Standing::Lagging));
        drop((upload, request));
        assert!(standing(&activity) == Some(Standing::Idle));
    }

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
