//! The thread that has the kernel scan every selected thread, at random times.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::host;
use crate::kernel::bpf::TaskIterator;
use crate::pipeline::monitor::Tally;

/// No gap is longer than this many mean gaps. One in 400 would be.
const LONGEST_GAP: f64 = 6.0;

/// Scanning goes on until this is dropped, and ends with one last scan.
pub(crate) struct Scanner {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Scanner {
    /// Scans `frequency` times a second, or as often as `budget`, a share of one CPU, pays for.
    /// Both halve with the rate in `tally`.
    pub fn start(
        iterator: TaskIterator,
        frequency: u32,
        budget: f64,
        tally: Arc<Tally>,
    ) -> io::Result<Self> {
        // The first scan starts every account, so it comes before sampling is said to be on.
        iterator.run()?;
        let (stop, stopped) = channel();
        let thread = std::thread::Builder::new()
            .name("wall".into())
            .spawn(move || {
                host::be_prompt();
                let (mut cost, mut spent, mut next) =
                    (0.0, host::time::thread_cpu(), Instant::now());
                loop {
                    // Exponential gaps: no pattern of work can be in step with them.
                    let mean = f64::max(1.0 / f64::from(frequency), cost / budget)
                        * f64::from(1 << tally.halvings.load(Relaxed));
                    let gap = mean * (-(1.0 - fastrand::f64()).ln()).min(LONGEST_GAP);
                    next = next.max(Instant::now() - Duration::from_secs_f64(mean))
                        + Duration::from_secs_f64(gap);
                    let waited =
                        stopped.recv_timeout(next.saturating_duration_since(Instant::now()));
                    if let Err(error) = iterator.run() {
                        tracing::warn!("a scan of the threads failed: {error}");
                    }
                    if waited != Err(RecvTimeoutError::Timeout) {
                        return;
                    }
                    let before = std::mem::replace(&mut spent, host::time::thread_cpu());
                    cost += ((spent - before) as f64 / 1e9 - cost) / 8.0;
                }
            })?;
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread),
        })
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
