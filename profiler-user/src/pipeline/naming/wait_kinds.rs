//! What a stack says of a wait that its system call leaves open. One `futex` call serves for locks,
//! condition variables and much else.

use profiler_model::{Frame, Language, StackId, Tables};
use profiler_unwind::frame::{self, BinaryId};
use profiler_unwind::wait::call;

use super::names::Names;
use crate::pipeline::cause::{Cause, Kind};
use crate::pipeline::raw::RawSample;

/// The primitive that a thread sleeps in is among its innermost frames, inlined ones included.
const DEPTH: usize = 10;

/// Parts of functions' names. The innermost function that has one decides.
type Rules = &'static [(Kind, &'static [&'static str])];

const POSIX_LOCKS: &[&str] = &["pthread_mutex_", "pthread_rwlock_"];
#[rustfmt::skip]
const PRIMITIVES: Rules = &[
    (Kind::Lock, POSIX_LOCKS),
    (Kind::Lock, &["lock_contended", "read_contended", "write_contended", "runtime.lock2"]),
    (Kind::Condition, &["pthread_cond_", "pthread_barrier_", "Condvar", "runtime.note"]),
    (Kind::Semaphore, &["sem_wait", "sem_timedwait", "sem_clockwait"]),
    (Kind::Thread, &["pthread_join", "pthread_timedjoin", "pthread_clockjoin"]),
];
/// HotSpot builds these on a condition variable.
const JAVA: Rules = &[
    (Kind::Lock, &["ObjectMonitor::enter"]),
    (Kind::Timer, &["JVM_Sleep"]),
];
#[rustfmt::skip]
const KERNEL: Rules = &[
    (Kind::Disk, &["filemap_fault", "do_swap_page", "folio_wait_", "balance_dirty_pages"]),
    (Kind::Child, &["wait_for_vfork_done", "kernel_clone"]),
    (Kind::Pipe, &["fifo_open"]),
    // After a stop, these calls go on under the number of `restart_syscall`.
    (Kind::Timer, &["nanosleep"]),
    (Kind::Poll, &["do_restart_poll", "do_sys_poll"]),
    (Kind::Futex, &["futex_wait"]),
];
/// CPython builds all of these on its one kind of lock: the end of a file's path, and a function.
const PYTHON: &[(Kind, &str, &str)] = &[
    (Kind::Condition, "/threading.py", "wait"),
    (Kind::Condition, "/concurrent/futures/thread.py", "_worker"),
    (Kind::Thread, "/threading.py", "join"),
    (Kind::Thread, "/threading.py", "_wait_for_tstate_lock"),
    (Kind::Thread, "/threading.py", "_shutdown"),
];

fn find(rules: Rules, frames: &[Frame<'_>]) -> Option<Kind> {
    frames.iter().find_map(|frame| {
        let has = |part: &&str| frame.name.contains(part);
        Some(rules.iter().find(|rule| rule.1.iter().any(has))?.0)
    })
}

/// The kind, and whether the lock is one whose owner can be read.
pub(super) fn by_stack(
    cause: &Cause,
    raw: &RawSample,
    stack: StackId,
    tables: &Tables,
    names: &Names,
) -> (Kind, bool) {
    let locations = &tables[stack].locations;
    let (kernel, user) = locations
        .split_at(locations.partition_point(|&id| tables[id].language == Language::Kernel));
    let frames = |ids: &[_]| Vec::from_iter(ids.iter().flat_map(|&id| tables.frames(id)));
    if cause.kind == Kind::Unknown {
        return (find(KERNEL, &frames(kernel)).unwrap_or(cause.kind), false);
    }
    let frames = frames(user);
    let inner = &frames[..frames.len().min(DEPTH)];
    let has = |part| inner.iter().any(|frame| frame.name.contains(part));
    let module = user.first().and_then(|&id| tables[id].module);
    let module = module.and_then(|id| tables[tables[id].path].rsplit('/').next());
    let files = ["libc.so.6", "libc-2.", "libpthread"];
    // Rust and others make the call themselves, through the library's `syscall`.
    let in_glibc = module.is_some_and(|name| files.iter().any(|it| name.starts_with(it)))
        && inner.first().is_some_and(|leaf| leaf.name != "syscall");
    let (named, in_python) = (find(PRIMITIVES, inner), is_called_by_python(raw, names));
    match (cause.call, named) {
        (call::GIL, Some(Kind::Condition)) if in_python => (Kind::Gil, true),
        _ if in_python && (has("take_gil") || has("drop_gil")) => (Kind::Gil, false),
        // This is also how `pthread_cond_wait` takes its mutex back.
        (call::MUTEX, _) if in_glibc && !has("pthread_barrier_") => (Kind::Lock, true),
        (call::OTHER_LOCK, None) if in_glibc => (Kind::Lock, true),
        (_, Some(Kind::Lock)) => (Kind::Lock, POSIX_LOCKS.iter().copied().any(has)),
        (_, None | Some(Kind::Semaphore)) if in_python => (of_python(&frames), false),
        _ => (find(JAVA, inner).or(named).unwrap_or(Kind::Futex), false),
    }
}

/// Whether the interpreter itself has called the C library, and not an extension.
fn is_called_by_python(raw: &RawSample, names: &Names) -> bool {
    let frames = raw.user.iter().flat_map(|user| frame::decode(&user.words));
    let mut binaries: Vec<BinaryId> = (frames.take(DEPTH))
        .filter_map(|frame| match frame {
            frame::Frame::Native { binary, .. } => Some(binary),
            _ => None,
        })
        .collect();
    binaries.dedup();
    let mut runtimes = binaries.iter().take(2).filter_map(|&it| names.runtime(it));
    runtimes.any(|runtime| runtime.language() == Language::Python)
}

fn of_python(frames: &[Frame<'_>]) -> Kind {
    let Some(script) = frames.iter().find(|it| it.language == Language::Python) else {
        return Kind::Futex;
    };
    let function = script.name.rsplit('.').next();
    let mut rules = PYTHON.iter();
    let found = rules.find(|(_, file, name)| script.file.ends_with(file) && function == Some(name));
    found.map_or(Kind::Lock, |rule| rule.0)
}
