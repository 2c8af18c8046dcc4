//! What the frames of a parked task say: whether it waits for work, and which of them only wait.

use super::Identity;
use super::functions::Rank;

/// How the names start in the packages by which Go code waits.
const GO_PLUMBING: &[&str] = &[
    "[created by ",
    "bufio.",
    "internal/",
    "io.",
    "net.",
    "os.",
    "runtime.",
    "sync.",
    "syscall.",
    "time.",
];
/// What a worker calls to get its next job, or a program to stay alive.
const AWAITING_JOBS: &[&str] = &[
    "Condition.wait",
    "Event.wait",
    "Queue.get",
    "runtime.block",
    "runtime.chanrecv1",
    "runtime.chanrecv2",
    "runtime.selectgo",
    "sync.(*Cond).Wait",
];
/// A worker's loop is this near to the start of its task. Deeper down, a job waits for another.
const LOOP_DEPTH: usize = 2;

/// Whether its caller says more of a wait than it does.
pub(super) fn is_plumbing(function: &Identity<'_>) -> bool {
    let folder = function.origin.rsplit('/').nth(1);
    match function.is_script() {
        true => folder == Some("asyncio") || function.name.starts_with("[awaiting "),
        false => (GO_PLUMBING.iter()).any(|start| function.name.starts_with(start)),
    }
}

/// For a sleeping task's frames, leaf first. A request's handler has its server's frames beyond it,
/// and so is never taken for a worker.
pub(super) fn is_idle_worker(frames: &[(&Identity<'_>, Rank)]) -> bool {
    let Some(own @ 1..) = frames.iter().position(|it| it.1 == Rank::Mine) else {
        return false;
    };
    let loops = frames[own..].iter().filter(|it| !is_plumbing(it.0));
    AWAITING_JOBS.contains(&&*frames[own - 1].0.name)
        && loops.clone().count() <= LOOP_DEPTH
        && loops.clone().all(|it| it.1 == Rank::Mine)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_near_its_start_is_idle() {
        for (stack, expected) in [
            ("[created by main.main];main.mailer;runtime.chanrecv2", true),
            ("runtime.main;main.main;runtime.block;runtime.gopark", true),
            ("main.worker;main.job;main.borrow;runtime.chanrecv1", false),
            ("net/http.(*conn).serve;main.post;runtime.selectgo", false),
            (
                "main.worker;database/sql.(*DB).conn;runtime.selectgo",
                false,
            ),
            ("main.worker;sync.(*Mutex).Lock", false),
            ("main.worker;runtime.chansend1", false),
        ] {
            let functions = Vec::from_iter(stack.rsplit(';').map(|name| Identity {
                name: name.into(),
                frame_type: "go",
                ..Identity::default()
            }));
            let rank = |it: &Identity<'_>| match it.name.starts_with("main.") {
                true => Rank::Mine,
                false => Rank::Native,
            };
            let frames = Vec::from_iter(functions.iter().map(|it| (it, rank(it))));
            assert_eq!(is_idle_worker(&frames), expected, "{stack}");
        }
    }
}
