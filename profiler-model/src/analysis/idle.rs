//! Tells a thread that waits for work from one that waits in the middle of it.

use super::Identity;
use super::functions::Rank;

/// Python's own means of waiting. Their caller says what is waited for.
const PRIMITIVES: &[&str] = &["/threading.py", "/queue.py", "/selectors.py", "/socket.py"];
/// The end of a file's path, and its functions that sleep only when there is nothing to do.
const LOOPS: &[(&str, &[&str])] = &[
    ("/asyncio/base_events.py", &["_run_once", "serve_forever"]),
    // Under uvloop, whose loop is native.
    ("/asyncio/runners.py", &["run"]),
    ("/concurrent/futures/thread.py", &["_worker"]),
    ("/gevent/hub.py", &["run"]),
    ("/gunicorn/arbiter.py", &["sleep", "wait_for_signals"]),
    ("/gunicorn/workers/gthread.py", &["run"]),
    ("/gunicorn/workers/sync.py", &["wait"]),
    ("/socketserver.py", &["serve_forever"]),
    ("/waitress/task.py", &["handler_thread"]),
];
const ACCEPTING: &[&str] = &[
    "accept",
    "accept4",
    "inet_csk_accept",
    "internal/poll.(*FD).Accept",
    "unix_accept",
];
/// In compiled programs, and the kernel.
const AWAITING_EVENTS: &[&str] = &[
    "do_epoll_wait",
    "do_sigtimedwait",
    "epoll_pwait",
    "epoll_wait",
    "runtime.findRunnable",
    "runtime.findrunnable",
    "runtime.sigNoteSleep",
    "runtime.signal_recv",
    "runtime.stoplockedm",
    "runtime.stopm",
    "runtime.sysmon",
    "runtime.templateThread",
    "sigsuspend",
    "sigwait",
    "worker_thread",
];
/// Parts of the names by which a pool's thread waits for its next job.
const AWAITING_JOBS: &[&str] = &["pthread_cond_", "Condvar::wait", "Receiver<T>::recv"];
/// A worker's loop is this near to the start of its thread. Deeper down, a job waits for another.
const LOOP_DEPTH: usize = 2;

/// For a sleeping thread's frames, leaf first. `has_scripts` is about its whole process.
pub(super) fn is_idle(frames: &[(&Identity<'_>, Rank)], has_scripts: bool) -> bool {
    let has = |names: &[&str]| frames.iter().any(|it| names.contains(&&*it.0.name));
    let functions = frames.iter().map(|it| it.0);
    let scripts = Vec::from_iter(functions.filter(|it| it.is_script()));
    if has(ACCEPTING) {
        true
    } else if !scripts.is_empty() {
        is_idle_script(&scripts)
    } else {
        // Outside its scripts, a runtime sleeps only until it is needed.
        has_scripts || has(AWAITING_EVENTS) || is_idle_worker(frames)
    }
}

fn is_idle_script(frames: &[&Identity<'_>]) -> bool {
    let is = |function: &Identity<'_>, file: &str, names: &[&str]| {
        let method = function.name.rsplit('.').next().unwrap_or_default();
        function.origin.ends_with(file) && names.contains(&method)
    };
    let is_primitive = |it: &Identity<'_>| PRIMITIVES.iter().any(|end| it.origin.ends_with(end));
    let callers = Vec::from_iter(frames.iter().filter(|it| !is_primitive(it)));
    let Some(caller) = callers.first() else {
        return true;
    };
    let has = |file, names| frames.iter().any(|it| is(it, file, names));
    let is_worker = callers.len() <= LOOP_DEPTH && has("/threading.py", &["_bootstrap"]);
    LOOPS.iter().any(|(file, names)| is(caller, file, names))
        || is_worker && has("/queue.py", &["get"])
}

fn is_idle_worker(frames: &[(&Identity<'_>, Rank)]) -> bool {
    let mut names = frames.iter().map(|it| &it.0.name);
    let own = frames.iter().filter(|it| it.1 == Rank::Mine).count();
    own <= LOOP_DEPTH
        && !names.clone().any(|name| name == "main" || name == "_start")
        && names.any(|name| AWAITING_JOBS.iter().any(|part| name.contains(part)))
}
