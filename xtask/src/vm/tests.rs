//! Which of the end-to-end tests run in which guest, as filters.

use super::Release;
use crate::arch::Arch;

/// On x86-64. Their workloads are listed in [`super::image`].
const TESTS: &[&str] = &[
    "guest::all_sees",
    "labels::guest::rules",
    "memory::pages_follow",
    "requests::the_headers_labels",
    "runtimes::step_of_every",
    "unwinding::c_at_depth_500",
    "unwinding::kernel_frames",
    "runtimes::step_of_p",
    "runtimes::step_of_v8",
    "guest::a_",
    "guest::up_",
    "containers::a_file_in_a_crun",
    "memory_guest::",
    "go_heap::the_last_heap",
    "labels::guest::cgroup_v1",
    "guest::doctor",
    "guest::hidden",
    "guest::interrupts",
    "guest::missing_btf",
    "runtimes::step_of_a",
    "selection::a_cgroup",
    "waits::each_way_to_wait",
    "wall::threads_that_never_wake",
];

/// `cargo xtask test` takes these to a guest only with `--full`.
const MORE_TESTS: &[&str] = &[
    "guest::",
    "containers::a_file_on_an_overlay",
    "containers::an_agent_in_a_pid_namespace",
    "features::",
    "fibers::a_stack_ends",
    "huge_pages::a_program",
    "memory::pages_may",
    "processes::a_fork_without_exec",
    "selection::a_pid_brings",
    "unwinding::a_32_bit",
    "unwinding::frame_pointers",
    "unwinding::through_a_signal",
    "unwinding::through_the_vdso",
];

const ARM64_TESTS: &[&str] = &[
    "go::a_callback",
    "arm64::signed",
    "memory::a_leak_in_c",
    "requests::the_headers_labels",
    "runtimes::step_of_every",
    "runtimes::step_of_perl",
    "runtimes::step_of_php",
    "runtimes::step_of_python",
    "unwinding::through_a_signal",
];

/// QEMU interrupts only after a jump, so those about single instructions need `--every-instruction`.
const MORE_ARM64_TESTS: &[&str] = &[
    "arm64::dotnet",
    "arm64::step_of_",
    "deno::v2_9::every_tier",
    "features::",
    "fibers::a_stack_ends",
    "fibers::a_switch",
    "go::a_signal",
    "go::prologues",
    "go::the_scheduler",
    "go::the_system_stack",
    "go::the_vdso",
    "jsc::every_kind_of_frame",
    "jsc::the_prefix",
    "python::v3_11_debian::stacks_are",
    "real_programs::nginx",
    "requests::each_goroutine",
    "runtimes::step_of_a",
    // Under emulation, compiling Node's table takes much of the time that `record` waits for it.
    "runtimes::step_of_v8",
    "tasks_go::each_goroutine",
    "unwinding::c_at_depth_500",
    "unwinding::frame_pointers",
    "unwinding::kernel_frames",
    "unwinding::through_a_plt",
    "unwinding::through_assembly",
    "unwinding::through_the_vdso",
    "waits::each_way_to_wait",
    "wall::threads_that_never_wake",
];

/// Those of the runtimes of which each release of Debian has another version.
const OF_EACH_RELEASE: &[&str] = &[
    "arm64::php",
    "beam::",
    "java::every_kind_of_frame",
    "java::threads_that_wait",
    "luajit::calls_that",
    "luajit::every_kind",
    "ruby::calls_switches",
    "ruby::every_kind_of_frame",
    "runtimes::step_of_p",
];

/// The short sets are shared out between the kernels. These load the programs, so both run them.
const ON_BOTH: &[&str] = &[
    "guest::all_sees",
    "labels::guest::rules",
    "memory::pages_follow",
    "requests::the_headers_labels",
    "runtimes::step_of_every",
    "unwinding::",
];

/// `turn` is 0 for the older kernel and 1 for the newer.
pub fn of(arch: Arch, release: Release, full: bool, turn: usize) -> Vec<&'static str> {
    let lists: &[_] = match (arch, release, full) {
        (Arch::X86_64, _, false) => &[TESTS],
        (Arch::X86_64, _, true) => &[TESTS, MORE_TESTS],
        (Arch::Arm64, Release::Bookworm, false) => &[ARM64_TESTS],
        (Arch::Arm64, Release::Bookworm, true) => &[ARM64_TESTS, MORE_ARM64_TESTS, OF_EACH_RELEASE],
        (Arch::Arm64, Release::Trixie, _) => &[OF_EACH_RELEASE],
    };
    let is_on_both = |name: &str| full || ON_BOTH.iter().any(|start| name.starts_with(start));
    let all = lists.concat().into_iter();
    let (both, shared): (Vec<_>, Vec<_>) = all.partition(|name| is_on_both(name));
    let own = shared.into_iter().skip(turn).step_by(2);
    both.into_iter().chain(own).collect()
}
