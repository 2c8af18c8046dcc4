//! LuaJIT inside other programs: a small one in C, and nginx.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::{conda, full_matrix, scratch, tool, unpacked};
use pilotlight_tests::servers::{Collector, agent, curl};
use pilotlight_tests::sites::Site;
use pilotlight_tests::workload::{Build, copy, source};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, recorder, run};

use crate::luajit::{assert_possible, script};

#[test]
fn lua_and_c_are_in_true_order_with_the_library_shared_or_linked_in() {
    needs_root!();
    let shared = "-Wl,--no-as-needed -lluajit-5.1";
    // It exports none of LuaJIT's symbols.
    let linked = "-Wl,--whole-archive -l:libluajit-5.1.a -Wl,--no-whole-archive,--no-as-needed -lm";
    for flags in [shared, linked] {
        let flags = Vec::from_iter(flags.split(' '));
        let program = Build::of("lua/embedder.c").named("embedder");
        let workload = Process::gated(cmd!(program.flags(&flags).finish()));
        let stacks = recorder().follow(workload).stacks;
        stacks.assert_complete(0.99).assert_path("main;in_c");
        stacks.assert_path(
            "main;main chunk;call;host_call;app:4;resume;host_resume;\
             app:3;call_main;host_call_main;app:2;leaf;burn;host_burn",
        );
    }
}

/// With Debian's library, unless another's folder is given.
fn nginx(library: Option<&Path>) -> Site {
    Site::direct(|folder, port| {
        let config = fs::read_to_string(script("nginx.conf")).unwrap();
        let config = config.replace("FOLDER", source("lua").to_str().unwrap());
        let config = config.replace("UNPACKED", unpacked("usr").to_str().unwrap());
        let path = folder.join("nginx.conf");
        fs::write(&path, config.replace("PORT", &port.to_string())).unwrap();
        let mut nginx = cmd!(tool("nginx"), "-p", folder, "-c", path, "-e", "stderr");
        let debians = unpacked("usr/lib/x86_64-linux-gnu");
        nginx.env("LD_LIBRARY_PATH", library.unwrap_or(&debians));
        nginx
    })
}

const PAGE: &str = "/page?count=40";

fn load(site: &Site, path: &str, seconds: u32) {
    let (time, url) = (format!("-d{seconds}"), format!("{}{path}", site.url));
    let report = run(cmd!(tool("wrk"), "-t1", "-c8", time, url));
    assert!(!report.contains("Non-2xx"), "{report}");
}

fn record(site: &Site, work: impl FnOnce()) -> Stacks {
    let live = recorder().rate(1999).options(&["--lines"]);
    let live = live.attach(&["--pid", &site.server.pid()]);
    work();
    live.interrupt().stacks
}

#[test]
fn nginx_agrees_with_getinfo() {
    needs_root!();
    let fork = conda("luajit-openresty", "luajit").with_file_name("../lib");
    let libraries = [("Debian's", None), ("OpenResty's", Some(&*fork))];
    for (name, library) in libraries.into_iter().take(1 + usize::from(full_matrix())) {
        let site = nginx(library);
        // What lua-resty-core sets up in a first request is not the site's usual work.
        site.request(&[PAGE, "/start", PAGE, PAGE], 1, &[]);
        let (_, printed) = curl(&format!("{}/stop", site.url), &[]);
        let stacks = record(&site, || load(&site, PAGE, 2));
        assert_possible(
            &format!("nginx with {name}"),
            &stacks,
            &printed,
            "line",
            false,
        );
        stacks.assert_complete(0.99);
        stacks.assert_never("Lua outside a request", |stack| {
            let place = |name: &str| stack.user.iter().position(|it| it.starts_with(name));
            let is_inside = |lua| place("ngx_http_lua_run_thread").is_some_and(|host| host < lua);
            stack.stop.is_none() && !place("line (").is_none_or(is_inside)
        });
        site.server.stop();
    }
}

#[test]
fn a_compiled_regular_expression_keeps_its_lua_callers_beyond_a_gap() {
    needs_root!();
    let site = nginx(None);
    site.request(&[PAGE], 1, &[]);
    let stacks = record(&site, || {
        site.request(&[PAGE], 200, &[]);
        load(&site, "/search", 1);
    });
    let generated = stacks.assert_often("PCRE's code", |it| it.leaf().starts_with("[anonymous]"));
    let placed = generated.filter(|stack| stack.user.iter().any(|it| it.starts_with("search (")));
    assert!(placed.total() * 10 > generated.total() * 9, "{generated}");
    generated.assert_never("a whole stack without Lua", |stack| {
        stack.stop.is_none() && !stack.user.iter().any(|it| it.starts_with("search ("))
    });
    site.server.stop();
}

#[test]
fn a_script_names_its_service_and_a_host_keeps_its_own() {
    needs_root!();
    let (data, site) = (scratch(), nginx(None));
    let collector = Collector::start(data.path());
    let renamed = data.path().join("interpreter");
    copy(&tool("luajit"), &renamed);
    let mut job = Process::gated(cmd!(renamed, "-O3", script("modes.lua"), "cpu"));
    let (server, pid) = (site.server.pid(), job.pid());
    let targets = ["--pid", &server, "--pid", &pid, "--interval", "1s"];
    let agent = agent(&collector.grpc, &targets);
    job.release();
    load(&site, PAGE, 1);
    collector.wait_for("inner", 20);
    collector.wait_for("render", 20);
    agent.stop();
    for (service, function) in [("nginx", "render"), ("modes", "inner")] {
        let named = collector.query(&format!("{{service_name={service:?}}}"));
        assert_eq!(named.with(function), collector.query("{}").with(function));
    }
    site.server.stop();
}
