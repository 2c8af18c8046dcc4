//! Memory under pressure: OOM kills and swap, which take a machine of their own.

use std::fs;

use pilotlight_tests::cgroup::Cgroup;
use pilotlight_tests::machine::{is_guest, scratch};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::program;
use pilotlight_tests::{cmd, run, wait_until};

use crate::memory::{HELD, Held, SIZE, ask_until, assert_holds, pages, size};

#[test]
#[ignore = "needs a guest"]
fn the_last_profile_before_an_oom_kill_is_marked() {
    assert!(is_guest());
    const LIMIT: u64 = 3 * SIZE;
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    let (data, cgroup) = (scratch(), Cgroup::create());
    // The limit is the parent's.
    fs::write(cgroup.0.join("cgroup.subtree_control"), "+memory").unwrap();
    fs::write(cgroup.0.join("memory.max"), LIMIT.to_string()).unwrap();
    let mut workload = cgroup.admit(cmd!(program("pages.c"), "endless"), "inner");
    let collector = Collector::start(data.path());
    // No profile is due while the process lives.
    let options = [
        "--pid",
        &workload.pid(),
        "--mode",
        "memory",
        "--interval",
        "1h",
    ];
    let agent = agent(&collector.grpc, &options);
    workload.release();
    assert!(!workload.finish().status.success());
    let events = fs::read_to_string(cgroup.0.join("memory.events")).unwrap();
    assert!(events.contains("oom_kill 1"), "{events}");
    agent.stop();

    let marked = format!(r#"{{oom_kill="true",memory_limit="{LIMIT}",service_name="pages"}}"#);
    let last = ask_until(&collector, &[&marked, "--event", HELD], |_| true);
    assert!(last.total().abs_diff(LIMIT) < LIMIT / 10, "{last}");
    assert!(last.with("without_end").total() > LIMIT * 7 / 10, "{last}");

    let mut workload = cgroup.admit(cmd!(program("pages.c"), "endless"), "inner");
    let held = Held::during(&mut workload, |_| {
        let events = || fs::read_to_string(cgroup.0.join("memory.events")).unwrap();
        let members = || fs::read_to_string(cgroup.0.join("inner/cgroup.procs")).unwrap();
        wait_until(|| (events().contains("oom_kill 2") && members().is_empty()).then_some(()));
    });
    assert!(
        held.messages.contains("limit was 96.0 MB"),
        "{}",
        held.messages
    );
    assert!(
        held.stacks.with("without_end").total() > LIMIT * 7 / 10,
        "{}",
        held.stacks
    );
}

/// Swap on a RAM disk, until it is dropped.
struct Swap;

impl Swap {
    fn on() -> Self {
        assert!(is_guest());
        let script =
            "insmod /modules/brd.ko rd_nr=1 rd_size=131072; mkswap /dev/ram0; swapon /dev/ram0";
        run(cmd!("sh", "-ec", script));
        Self
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        run(cmd!("sh", "-ec", "swapoff /dev/ram0; rmmod brd"));
    }
}

#[test]
#[ignore = "needs a guest"]
fn swapped_pages_keep_their_owner() {
    let _swap = Swap::on();

    let mut workload = pages("swap");
    let out = Held::during(&mut workload, |it| drop(it.wait_for_line("gate 3")));
    let swapped = out.of_kind("swapped");
    assert_holds(&swapped, &[("written", SIZE)]);
    assert_eq!(swapped.total(), size(&workload, "status", "VmSwap"));
    drop(workload);

    let back = Held::during(&mut pages("swap"), |workload| {
        workload.wait_for_line("gate 3");
        // A check sees the pages while they are out, and sampling becomes finer than it was.
        std::thread::sleep(std::time::Duration::from_secs(10));
        workload.release();
        workload.wait_for_line("gate 2");
    });
    let expected = [("written", SIZE), ("only_read", 0)];
    assert_holds(&back.of_kind("anonymous"), &expected);
}
