//! Native stacks reach their root, with exactly the frames that the source has.

use pilotlight_tests::machine::{IS_ARM64, rate, tool};
use pilotlight_tests::workload::{Build, program};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, record, recorder};

fn descent(depth: usize) -> String {
    format!("main;{}bottom", "descend;".repeat(depth))
}

/// Records `awkward.c`, whose function `in_PLACE` must be all that `main` is seen to call.
fn awkward(place: &str) -> Stacks {
    let stacks = record(cmd!(program("awkward.c"), place)).stacks;
    let function = format!("in_{place}");
    stacks
        .assert_complete(0.99)
        .assert_path(&format!("main;{function}"));
    let under_main = stacks.with("main");
    assert!(
        under_main.with(&function).total() * 100 >= under_main.total() * 97,
        "{stacks}"
    );
    stacks.with(&function)
}

#[test]
fn c_at_depth_500() {
    needs_root!();
    let stacks = record(cmd!(program("deep.c"), "500", "1000")).stacks;
    stacks.assert_complete(0.99).assert_path(&descent(500));
    stacks.with("bottom").assert_never("a false root", |stack| {
        stack.process != "deep" || stack.stop.is_none() && stack.user[0] != "_start"
    });
}

#[test]
fn recursion_900_deep_is_exact() {
    needs_root!();
    let stacks = record(cmd!(program("deep.c"), "900", "700")).stacks;
    stacks.assert_complete(0.99).assert_path(&descent(900));
}

#[test]
fn recursion_past_the_limit_keeps_the_leaf_end() {
    needs_root!();
    let stacks = record(cmd!(program("deep.c"), "5000", "500"))
        .stacks
        .with("bottom");
    stacks.assert_never("a claim to be complete", |stack| stack.stop.is_none());
    let cut = stacks.assert_often("[truncated]", |stack| {
        stack.stop.as_deref() == Some("[truncated]")
    });
    assert!(cut.total() * 10 >= stacks.total() * 9, "{stacks}");
    cut.filter(|stack| stack.leaf() == "bottom")
        .assert_never("a wrong depth", |stack| stack.depth_of("descend") != 1023);
}

#[test]
fn every_way_of_linking_gives_the_same_stack() {
    needs_root!();
    for (compiler, flags) in [
        ("gcc", &["-pie", "-fuse-ld=bfd"][..]),
        ("gcc", &["-no-pie", "-fno-pie"]),
        ("gcc", &["-static"]),
        ("gcc", &["-static-pie"]),
        ("gcc", &["-fuse-ld=gold"]),
        ("gcc", &["-fuse-ld=lld"]),
        ("gcc", &["-fuse-ld=lld", "-no-pie"]),
        ("gcc", &["-g", "-fno-asynchronous-unwind-tables"]), // Only `.debug_frame`.
    ] {
        println!("{compiler} {flags:?}");
        let basic = Build::of("basic.c")
            .compiler(compiler)
            .flags(flags)
            .finish();
        let stacks = record(cmd!(basic, "500")).stacks;
        stacks.assert_complete(0.99).assert_path("main;outer;inner");
    }
}

#[test]
fn musl_gives_the_same_stack() {
    needs_root!();
    for flags in [&[][..], &["-static"]] {
        println!("musl-gcc {flags:?}");
        let basic = Build::of("basic.c")
            .compiler("musl-gcc")
            .flags(flags)
            .finish();
        let stacks = record(cmd!(basic, "500")).stacks;
        stacks.assert_complete(0.99).assert_path("main;outer;inner");
    }
}

#[test]
fn kernel_frames_sit_on_top_of_a_system_call() {
    needs_root!();
    let stacks = awkward("kernel");
    let reading = stacks.assert_often("vfs_read", |stack| stack.has("vfs_read_[k]"));
    assert!(reading.total() * 2 > stacks.total(), "{stacks}");
    let entry = if IS_ARM64 {
        "el0t_64_sync"
    } else {
        "entry_SYSCALL_64"
    };
    reading.assert_never("a wrong boundary", |stack| {
        !stack.leaf().contains("read") || !stack.kernel[0].starts_with(entry)
    });
}

#[test]
fn through_a_signal_handler() {
    needs_root!();
    awkward("signal").assert_path("main;in_signal;interrupted;*;handler");
}

#[test]
fn through_a_plt_stub() {
    needs_root!();
    let stacks = awkward("plt");
    let stub = |name: &str| name.ends_with("@plt") || name.starts_with("awkward+0x");
    assert!(
        stacks.filter(|stack| stub(stack.leaf())).total() > 0,
        "{stacks}"
    );
}

#[test]
fn through_the_vdso() {
    needs_root!();
    awkward("vdso").assert_often("a frame below libc", |stack| {
        let below = stack.user.iter().skip_while(|name| *name != "in_vdso");
        stack.kernel.is_empty() && below.count() >= 3
    });
}

#[test]
fn through_a_prologue() {
    needs_root!();
    awkward("prologue").assert_path("main;in_prologue;only_prologue");
}

#[test]
fn through_assembly_in_libc() {
    needs_root!();
    awkward("assembly").assert_often("libc", |stack| stack.leaf() != "in_assembly");
}

#[test]
fn through_assembly_in_openssl() {
    needs_root!();
    for algorithm in ["sha256", "aes-128-gcm", "chacha20-poly1305"] {
        println!("{algorithm}");
        let mut speed = cmd!(tool("openssl"), "speed", "-seconds", "1", "-bytes", "16384");
        speed.args(["-evp", algorithm]);
        record(speed).stacks.assert_complete(0.99);
    }
}

#[test]
fn frame_pointers_lead_through_anonymous_code() {
    needs_root!();
    awkward("anonymous").assert_path("main;in_anonymous;*;called_back");
}

#[test]
fn a_32_bit_process_gets_a_placeholder_and_its_kernel_stack() {
    needs_root!();
    let recording = record(cmd!("sh", "-c", r#""$0"; true"#, program("i386.c")));
    let stacks = recording
        .stacks
        .of("i386")
        .filter(|stack| !stack.has("bprm_execve_[k]"));
    stacks.assert_often("a kernel stack", |stack| {
        stack.user == ["[32-bit code]"] && stack.has("vfs_read_[k]")
    });
    (stacks.with_user_stack())
        .assert_never("other frames", |stack| stack.user != ["[32-bit code]"]);
    let warnings = recording.output.stderr.lines();
    let warnings = warnings.filter(|line| line.contains("WARN") || line.starts_with("warning"));
    let warnings = warnings.filter(|line| line.contains("32-bit")).count();
    assert_eq!(warnings, 1, "{}", recording.output.stderr);
}

#[test]
fn counts_follow_cpu_time() {
    needs_root!();
    let recording = record(cmd!(program("split.c")));
    let [three, one] = ["three_parts", "one_part"].map(|name| recording.stacks.with(name).total());
    // Of 2,000 samples at random times, the share has a deviation of 0.01 and the count one of 2%.
    let share = three as f64 / (three + one) as f64;
    assert!((share - 0.75).abs() < 0.05, "{three} to {one}");
    let seconds = recording.output.stdout.trim().parse::<f64>().unwrap() / 1e6;
    let (samples, expected) = (recording.stat("samples"), seconds * f64::from(rate()));
    assert!(
        (samples / expected - 1.0).abs() < 0.12,
        "{samples} samples, not {expected}"
    );
}

#[test]
fn each_of_65536_paths_agrees_with_its_leaf() {
    needs_root!();
    let tree = Process::gated(cmd!(program("tree.c"), "6000"));
    let recording = recorder().rate(4999).follow(tree);
    assert_eq!(recording.stat("lost"), 0.0, "{:#}", recording.stats);
    recording.stacks.assert_complete(0.99);
    let leaves = (recording.stacks)
        .filter(|stack| stack.stop.is_none() && stack.leaf().starts_with("leaf_"));
    leaves.assert_never("a path that leads to another leaf", |stack| {
        let turns = stack
            .user
            .iter()
            .filter(|name| *name == "left" || *name == "right");
        let bits: String = turns
            .map(|name| if name == "left" { '0' } else { '1' })
            .collect();
        bits != format!(
            "{:016b}",
            stack.leaf()["leaf_".len()..].parse::<u16>().unwrap()
        )
    });
    assert!(leaves.iter().count() > 15_000, "{leaves}");
}
