//! A perf map in HHVM's form. No build of HHVM can be had, so the program is a stand-in.

use pilotlight_tests::workload::Build;
use pilotlight_tests::{Process, cmd, needs_root, recorder};

#[test]
fn its_names_read_as_php_and_the_profile_says_untested() {
    needs_root!();
    let mut process = Process::gated(cmd!(Build::of("jit/hhvm.c").named("hhvm").finish()));
    let live = recorder().attach(&["--pid", &process.pid()]);
    process.release();
    process.wait_for_line("gate 2");
    let recording = live.interrupt();
    let stacks = recording.stacks;
    for name in [
        r"Shop\Cart::total",
        r"{closure:Shop\Cart::total#2}",
        "HHVM::freeLocalsHelpers",
        "HHVM::pcre_jit",
    ] {
        stacks.assert_often(name, |stack| stack.has(name) && stack.stop.is_some());
    }
    stacks.assert_never("a name as it was written", |stack| {
        let text = stack.user.concat();
        ["PHP::", "$prologue", "secret"]
            .iter()
            .any(|part| text.contains(part))
    });
    let said = recording.output.stderr;
    assert!(said.contains("note: HHVM is untested"), "{said}");
}
