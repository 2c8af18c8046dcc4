//! PUC Lua's frames: against `debug.getinfo` in its command, and against the source in two hosts.

use std::fs;
use std::path::PathBuf;

use pilotlight_tests::machine::{IS_ARM64, conda, full_matrix, scratch, tool};
use pilotlight_tests::workload::{Build, install};
use pilotlight_tests::{Process, Stack, cmd, needs_root, record, recorder, run};

use crate::luajit::{assert_possible, script};
use crate::unread::assert_unread;

/// All but 5.5, on which luacheck does not run. Debian's are stripped.
fn commands() -> Vec<PathBuf> {
    let mut all = vec![tool("lua5.1")];
    if full_matrix() || IS_ARM64 {
        all.extend(["lua5.2", "lua5.3", "lua5.4"].map(tool));
    }
    all.extend(full_matrix().then(|| conda("lua-5.4", "lua")));
    all
}

#[track_caller]
fn compare(module: &str, commands: Vec<PathBuf>, functions: &[&str]) {
    for lua in commands {
        let seconds = if full_matrix() { "2" } else { "1" };
        let mut workload = Process::gated(cmd!(lua, script("run.lua"), module, seconds));
        let live = recorder().rate(1999).options(&["--lines"]);
        let live = live.attach(&["--pid", &workload.pid()]);
        workload.release();
        // Names are read from the callers' code.
        workload.wait_for_line("gate 2");
        let stacks = live.interrupt().stacks;
        workload.release();
        let printed = workload.finish().succeeded().stdout;
        let title = format!("{module} on {}", lua.display());
        assert_possible(&title, &stacks, &printed, "work", false);
        // A stack is not read while it grows, and `calls` keeps making new ones.
        stacks.assert_complete(if module == "calls" { 0.96 } else { 0.99 });
        for function in functions {
            let start = format!("{function} (");
            stacks.assert_often(function, |it| {
                it.user.iter().any(|it| it.starts_with(&start))
            });
        }
    }
}

#[test]
fn every_kind_of_call_agrees_with_getinfo() {
    needs_root!();
    let newest = Vec::from_iter((!IS_ARM64).then(|| conda("lua-5.5", "lua")));
    compare(
        "calls",
        [commands(), newest].concat(),
        &["fibonacci", "total", "label", "clamp", "consume"],
    );
}

#[test]
fn luacheck_agrees_with_getinfo() {
    needs_root!();
    compare("linter", commands(), &["parse"]);
}

#[test]
fn a_script_in_redis_has_its_lines_between_the_servers_frames() {
    needs_root!();
    let folder = scratch();
    let socket = folder.path().join("socket");
    let mut server = cmd!(tool("redis-server"), "--port", "0", "--unixsocket", socket);
    server.args(["--save", ""]).current_dir(folder.path());
    let server = Process::start(server);
    pilotlight_tests::wait_until(|| socket.exists().then_some(())).unwrap();
    let live = (recorder().options(&["--lines"])).attach(&["--pid", &server.pid()]);
    let client = cmd!(
        tool("redis-cli"),
        "-s",
        socket,
        "--eval",
        script("redis.lua"),
        ",",
        "9000"
    );
    run(client);
    let stacks = live.interrupt().stacks;
    server.stop();

    let text = fs::read_to_string(script("redis.lua")).unwrap();
    let at = |function: &str, comment: &str| {
        let index = (text.lines()).position(|line| line.ends_with(&format!("-- {comment}")));
        format!("{function} (user_script:{})", index.unwrap() + 1)
    };
    let whole = stacks.assert_complete(0.99).filter(|it| it.stop.is_none());
    for (function, callee) in [("price", None), ("store", Some("setCommand"))] {
        let mut path = vec![
            "evalGenericCommand".into(),
            at("main chunk", "to total"),
            at("total", &format!("to {function}")),
            at(function, function),
        ];
        path.extend(callee.map(String::from));
        let order = |stack: &Stack| {
            Vec::from_iter(stack.user.iter().filter(|it| path.contains(it)).cloned())
        };
        (whole.assert_often(function, |stack| stack.has(path.last().unwrap())))
            .assert_never("another way there", |stack| order(stack) != path);
    }
}

#[test]
fn a_host_with_an_unknown_version_is_whole_outside_it() {
    needs_root!();
    let host = Build::of("lua/host.c").named("host").finish();
    let stacks = record(cmd!(host, script("spin.lua"))).stacks;
    stacks.assert_complete(0.99).assert_path("main;in_c");
    stacks.assert_path("main;main chunk");

    let (mut bytes, known) = (fs::read(host).unwrap(), b"$LuaVersion: Lua 5.4");
    let at = bytes
        .windows(known.len())
        .position(|it| it == known)
        .unwrap();
    bytes[at + known.len() - 1] = b'9';
    let folder = scratch();
    let changed = folder.path().join("host");
    install(&changed, &bytes);
    let recording = record(cmd!(changed, script("spin.lua")));
    assert!(
        recording
            .output
            .stderr
            .contains("it is Lua 5.9.4, whose layout is not known")
    );
    assert_unread(&recording, "Lua").assert_never("C alone", |stack| stack.has("in_c"));
    (recording.stacks.assert_path("main;in_c")).assert_never("a whole stack in Lua", |stack| {
        stack.stop.is_none() && stack.has("luaV_execute")
    });
}
