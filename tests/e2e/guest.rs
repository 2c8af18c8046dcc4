//! Tests that watch or change the whole machine. `cargo xtask vm` runs them, one at a time.

use std::fs;

use pilotlight_tests::machine::{is_guest, scratch};
use pilotlight_tests::workload::{basic, program};
use pilotlight_tests::{Process, Stacks, cmd, pilotlight, record, recorder, run};

fn assert_guest() {
    assert!(
        is_guest(),
        "this test changes the whole machine: run `cargo xtask vm`"
    );
}

/// A kernel setting that is put back when dropped.
struct Setting(&'static str, String);

impl Setting {
    fn change(path: &'static str, value: &str) -> Self {
        assert_guest();
        let old = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self(path, old)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.0, &self.1).unwrap();
    }
}

#[test]
#[ignore = "needs a guest"]
fn all_sees_old_and_new_processes() {
    assert_guest();
    let mut old = Process::gated(cmd!(basic("first").finish(), "200"));
    let live = recorder().attach(&["--all"]);
    old.release();
    old.finish().succeeded();
    run(cmd!(basic("second").finish(), "200"));
    let stacks = live.interrupt().stacks;
    stacks.of("first").assert_path("main;outer;first_inner");
    stacks.of("second").assert_path("main;outer;second_inner");
}

#[test]
#[ignore = "needs a guest"]
fn a_cpu_that_comes_back_is_sampled_again() {
    let on_cpu = |cpu, name| run(cmd!("taskset", "-c", cpu, basic(name).finish(), "400"));
    // The list of CPUs reads `0,2-3` at the start.
    let offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
    let live = recorder().attach(&["--all"]);
    on_cpu("3", "first");
    drop(offline);
    drop(Setting::change("/sys/devices/system/cpu/cpu2/online", "0"));
    // The first run gives the agent time to notice.
    run(cmd!(program("basic.c"), "700"));
    on_cpu("1", "second");
    on_cpu("2", "third");
    let stacks = live.interrupt().stacks;
    for name in ["first", "second", "third"] {
        stacks
            .of(name)
            .assert_path(&format!("main;outer;{name}_inner"));
    }
}

#[test]
#[ignore = "needs a guest"]
fn hidden_kernel_addresses_leave_one_placeholder() {
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let recording = record(cmd!(program("awkward.c"), "kernel"));
    let stacks = recording.stacks.assert_path("main;in_kernel");
    stacks
        .assert_often("a kernel frame", |stack| !stack.kernel.is_empty())
        .assert_never("other kernel frames", |stack| {
            stack.kernel != ["[kernel]_[k]"]
        });
    let messages = &recording.output.stderr;
    let warnings = messages
        .lines()
        .filter(|line| line.contains("kptr_restrict"));
    assert_eq!(warnings.count(), 1, "{messages}");
}

#[test]
#[ignore = "needs a guest"]
fn a_module_loaded_during_the_recording_is_named() {
    assert_guest();
    let script = r#"insmod /modules/wp512.ko && "$0" module"#;
    let stacks = record(cmd!("sh", "-c", script, program("kernel_code.c"))).stacks;
    stacks
        .assert_path("main;in_module")
        .assert_often("the module", |stack| {
            stack
                .kernel
                .iter()
                .any(|name| name.contains("wp512_process_buffer"))
        });
}

#[test]
#[ignore = "needs a guest"]
fn a_bpf_program_loaded_before_the_recording_is_named() {
    assert_guest();
    let loaded = Process::gated(cmd!(program("kernel_code.c"), "bpf", "count_up"));
    assert_bpf_is_named(&recorder().follow(loaded).stacks, "count_up");
}

#[test]
#[ignore = "needs a guest"]
fn a_bpf_program_loaded_during_the_recording_is_named() {
    assert_guest();
    // The second program is likely to get the addresses of the first.
    let script = r#""$0" bpf count_up; "$0" bpf count_again"#;
    let stacks = record(cmd!("sh", "-ec", script, program("kernel_code.c"))).stacks;
    assert_bpf_is_named(&stacks, "count_up");
    assert_bpf_is_named(&stacks, "count_again");
}

#[track_caller]
fn assert_bpf_is_named(stacks: &Stacks, program: &str) {
    stacks
        .assert_path("main;in_bpf")
        .assert_often("the program", |stack| {
            stack.kernel.iter().any(|name| name.contains(program))
        });
}

#[test]
#[ignore = "needs a guest"]
fn a_reused_host_pid_is_a_new_process() {
    assert_guest();
    let [first, second] = ["first", "second"].map(|name| basic(name).finish());
    let stacks = record(cmd!(program("same_pid.c"), first, second)).stacks;
    crate::assert_each_keeps_its_names(&stacks);
}

#[test]
#[ignore = "needs a guest"]
fn doctor_names_the_setting_that_hides_kernel_addresses() {
    let _hidden = Setting::change("/proc/sys/kernel/kptr_restrict", "2");
    let report = Process::start(cmd!(pilotlight(), "doctor")).finish();
    assert!(report.stdout.contains("kptr_restrict"), "{report:#?}");
}

#[test]
#[ignore = "needs a guest"]
fn up_profiles_the_whole_host() {
    assert_guest();
    let data = scratch();
    crate::pipeline::up_with_a_workload(&[], data.path())
        .process
        .stop();
}

#[test]
#[ignore = "needs a guest"]
fn missing_btf_is_named() {
    assert_guest();
    let script = r#"mount -t tmpfs none /sys/kernel/btf; exec "$0" record -- true"#;
    let hidden = cmd!("unshare", "--mount", "sh", "-ec", script, pilotlight());
    Process::start(hidden)
        .finish()
        .assert_refused(&["CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
#[ignore = "needs a guest"]
fn interrupts_on_an_idle_cpu_are_sampled_on_request() {
    // The second CPU receives all that the first one sends.
    let _steered = Setting::change("/sys/class/net/lo/queues/rx-0/rps_cpus", "2");
    let while_sending = |bursts, options: &[&str]| {
        let live = recorder().options(options).attach(&["--all"]);
        run(cmd!("taskset", "-c", "0", program("packets.c"), bursts));
        live.interrupt().stacks
    };
    while_sending("500", &[]).assert_never("an idle CPU", |stack| stack.has("do_idle_[k]"));
    let stacks = while_sending("4000", &["--interrupts"]).of("[interrupts]");
    // An emulator delivers most ticks just as that work begins, when interrupts come back on.
    stacks.assert_often("the work that another CPU has asked for", |stack| {
        stack.has("sysvec_call_function_single_[k]")
            && stack.kernel.iter().any(|frame| frame.contains("softirq"))
    });
    stacks.assert_never("a CPU that only waits", |stack| {
        !stack
            .kernel
            .iter()
            .any(|frame| frame.contains("softirq") || frame.contains("irq_exit"))
    });
}
