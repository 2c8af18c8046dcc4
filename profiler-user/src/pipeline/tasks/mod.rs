//! The thread that reads parked tasks, at random times and within a budget.
//!
//! A reading draws some of a process's tasks. Each stands for its share of all of them, over the
//! time since the reading before: 200 drawn from 100,000, 10 ms after the last, stand for 5 s each.

mod readers;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::readers::Readers;
pub(crate) use self::readers::Target;
use crate::host;
use crate::host::waker::Waker;
use crate::pipeline::monitor::Tally;
use crate::pipeline::options::Options;
use crate::runtimes::tasks::{Census, Chain, Starts, Wait};

/// How many tasks of a process one reading takes. Where the budget would keep readings further
/// apart than the longer gap they take fewer, since many moments tell more than many tasks.
const LIMITS: (usize, usize) = (8, 256);
const FIRST_LIMIT: usize = 32;
const GAPS: (f64, f64) = (0.05, 0.2);
/// For someone who is watching, how soon the sampler notices a new process.
const PROMPT: Duration = Duration::from_millis(50);

enum Order {
    Watch(Target),
    Forget(u32),
}

/// The id of a stack, its wait, and the entries of its request.
type Key = (u64, Option<Wait>, Box<[u8]>);

/// The time of the tasks that had one [`Key`].
pub(crate) struct Sum {
    pub chain: Arc<Chain>,
    pub nanos: f64,
    pub count: u64,
    /// Of the last reading.
    pub time: u64,
}

/// What has been read of one process.
#[derive(Default)]
pub(crate) struct Findings {
    pub parked: FxHashMap<Key, Sum>,
    pub moved: u64,
    pub trouble: Option<String>,
    pub starts: Option<Arc<dyn Starts>>,
}

impl Findings {
    fn add(&mut self, census: Census, time: u64, elapsed: u64) {
        for task in census.parked {
            let key = (task.chain.id, task.wait, task.request);
            let sum = self.parked.entry(key).or_insert_with(|| Sum {
                chain: task.chain.into(),
                nanos: 0.0,
                count: 0,
                time,
            });
            sum.nanos += task.weight * elapsed as f64;
            (sum.count, sum.time) = (sum.count + 1, time);
        }
        self.moved += census.moved;
        self.trouble = census.trouble.or(self.trouble.take());
        self.starts = census.starts.or(self.starts.take());
    }
}

/// By process image. It is never locked while a process is read.
#[derive(Clone, Default)]
struct Shared(Arc<Mutex<FxHashMap<u64, Findings>>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<u64, Findings>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The sampler's end. The thread ends after this is dropped, and nobody waits for that: a read of a
/// target's memory can hang.
pub(crate) struct Parking {
    orders: Sender<Order>,
    findings: Shared,
}

impl Parking {
    pub fn start(options: &Options, tally: Arc<Tally>, waker: Waker) -> io::Result<Self> {
        let (orders, queue) = channel();
        let findings = Shared::default();
        let worker = Worker {
            findings: findings.clone(),
            period: 1.0 / f64::from(options.frequency),
            budget: options.scan_budget(),
            with_requests: options.request_labels,
            sampler: (!options.is_continuous).then_some(waker),
            tally,
        };
        let cpus = options.cpus.clone();
        std::thread::Builder::new()
            .name("tasks".into())
            .spawn(move || {
                cpus.avoid_spared();
                // A reader that ran only when its target had stopped would see no task run.
                host::be_prompt();
                worker.run(&queue)
            })?;
        Ok(Self { orders, findings })
    }

    /// It takes the place of any other with its PID.
    pub fn watch(&self, target: Target) {
        let _ = self.orders.send(Order::Watch(target));
    }

    pub fn forget(&self, pid: u32) {
        let _ = self.orders.send(Order::Forget(pid));
    }

    /// By process image, since the last call.
    pub fn take(&self) -> FxHashMap<u64, Findings> {
        std::mem::take(&mut self.findings.lock())
    }
}

struct Worker {
    findings: Shared,
    /// In seconds.
    period: f64,
    budget: f64,
    with_requests: bool,
    sampler: Option<Waker>,
    tally: Arc<Tally>,
}

impl Worker {
    fn run(self, orders: &Receiver<Order>) -> Option<()> {
        let (mut readers, mut limit, mut cost) = (Readers::default(), FIRST_LIMIT, 0.0);
        // What is done once for a process is outside the budget, as the loading of its binaries is.
        // To pay for it would leave all the others unread for a long while.
        let (mut spent, mut woken) = (host::time::thread_cpu(), Instant::now());
        loop {
            let mean = f64::max(self.period, cost / self.budget)
                * f64::from(1 << self.tally.halvings.load(Relaxed));
            let gap = Duration::from_secs_f64(mean * (0.5 + fastrand::f64()));
            let due = Instant::now() + gap;
            loop {
                let patience = match readers.is_empty() && self.sampler.is_none() {
                    true => Duration::MAX,
                    false => due.saturating_duration_since(Instant::now()),
                };
                match orders.recv_timeout(patience) {
                    Ok(Order::Watch(target)) => spent += readers.watch(target, self.with_requests),
                    Ok(Order::Forget(pid)) => readers.forget(pid),
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return None,
                }
            }
            let setting_up = readers.read(limit, gap, |image, census, time, elapsed| {
                let mut findings = self.findings.lock();
                (findings.entry(image).or_default()).add(census, time, elapsed);
            });
            if let Some(sampler) = self.sampler.as_ref().filter(|_| woken.elapsed() > PROMPT) {
                sampler.wake();
                woken = Instant::now();
            }
            let before = std::mem::replace(&mut spent, host::time::thread_cpu());
            let last = spent.saturating_sub(before + setting_up) as f64 / 1e9;
            cost += (last - cost) / 4.0;
            limit = match last / self.budget {
                gap if gap > GAPS.1.max(self.period) => limit / 2,
                _ if readers.is_empty() || setting_up > 0 => limit,
                gap if gap < GAPS.0.max(self.period / 4.0) => limit * 2,
                _ => limit,
            }
            .clamp(LIMITS.0, LIMITS.1);
        }
    }
}
