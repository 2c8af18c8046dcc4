//! ClickHouse and debuginfod behind a private authority, which the system has or an option names.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::certificates::Authority;
use pilotlight_tests::clickhouse::Engine;
use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::{ANY_PORT, Collector};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run, wait_until, workload};
use tempfile::TempDir;

/// nginx on loopback. Its second port has no TLS, and redirects to the first, which does `action`.
fn nginx(folder: &Path, authority: &Authority, action: &str) -> (Process, [u16; 2]) {
    let ([certificate, key], [secure, plain]) =
        (authority.issue("server"), [(); 2].map(|()| free_port()));
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let paths = paths
        .map(|name| format!("{name}_temp_path {name};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{
           access_log off; {paths}
           ssl_certificate {certificate}; ssl_certificate_key {key};
           server {{ listen 127.0.0.1:{secure} ssl; location / {{ {action}; }} }}
           server {{ listen 127.0.0.1:{plain}; return 302 https://127.0.0.1:{secure}$request_uri; }}
         }}"
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let nginx = cmd!(
        tool("nginx"),
        "-e",
        "stderr",
        "-p",
        folder,
        "-c",
        "nginx.conf"
    );
    let nginx = Process::start(nginx);
    let listens = wait_until(|| TcpStream::connect(("127.0.0.1", plain)).ok());
    assert!(listens.is_some(), "{}", nginx.stderr());
    (nginx, [secure, plain])
}

/// Pilotlight on a system that trusts this authority alone.
fn on_system_with(authority: &Authority) -> Command {
    let mut command = cmd!(pilotlight());
    command.env("SSL_CERT_FILE", &authority.pem);
    command.env_remove("SSL_CERT_DIR");
    command
}

#[test]
fn clickhouse_is_trusted_by_the_system_or_by_an_option() {
    let (folder, engine) = (scratch(), Engine::start());
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(folder.path(), name));
    let behind = format!("proxy_pass {}", engine.url("").trim_end_matches('/'));
    let (_nginx, [port, _]) = nginx(folder.path(), &ours, &behind);
    let collector = |system| {
        let mut command = on_system_with(system);
        command.args([
            "collector",
            "--store",
            &format!("https://127.0.0.1:{port}/db"),
        ]);
        command
    };
    let (data, file) = (folder.path().join("data"), folder.path().join("a.txt"));

    let mut untrusting = collector(&other);
    untrusting.args(["--grpc", ANY_PORT, "--http", ANY_PORT]);
    untrusting.arg("--data-dir").arg(&data);
    (Process::start(untrusting).finish()).assert_refused(&["certificate"]);

    let by_system = Collector::with(collector(&ours), &data);
    fs::write(&file, "app;main 7\n").unwrap();
    run(cmd!(pilotlight(), "import", "--url", by_system.ui, file));
    by_system.process.stop();

    let mut by_option = collector(&other);
    by_option.arg("--store-ca").arg(&ours.pem);
    assert_eq!(Collector::with(by_option, &data).query("{}").total(), 7);
}

#[test]
fn debuginfod_is_trusted_by_the_system_or_by_an_option_also_after_a_redirect() {
    needs_root!();
    let folder = scratch();
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(folder.path(), name));
    let id = "0123456789abcdef0123456789abcdef01234567";
    let full = workload::Build::of("basic.c").flags(&["-g", &format!("-Wl,--build-id=0x{id}")]);
    let (full, stripped) = (full.finish(), folder.path().join("stripped"));
    workload::copy(
        &full,
        &folder.path().join(format!("buildid/{id}/debuginfo")),
    );
    run(cmd!("strip", "-o", stripped, full));
    let (_nginx, [secure, plain]) = nginx(folder.path(), &ours, "root .");

    let collector = Collector::start(&folder.path().join("data"));
    let program = Process::start(cmd!(stripped, "120000"));
    let agent = |mut command: Command, url: &str, options: &[&Path]| {
        let cache = scratch();
        command.args(["agent", "--collector", &collector.grpc]);
        command.args(["--pid", &program.pid(), "--interval", "200ms"]);
        command.args(options).env("DEBUGINFOD_URLS", url);
        command.env("XDG_CACHE_HOME", cache.path());
        (Process::start(command), cache)
    };
    let downloads = |(agent, cache): (Process, TempDir)| {
        let file = format!("pilotlight/debuginfod/{id}.debug");
        let arrived = wait_until(|| cache.path().join(&file).exists().then_some(()));
        assert!(arrived.is_some(), "{}", agent.stderr());
    };
    let secure = format!("https://127.0.0.1:{secure}");
    let plain = format!("http://127.0.0.1:{plain}");

    let (untrusting, _cache) = agent(on_system_with(&other), &secure, &[]);
    untrusting.wait_for_message("invalid peer certificate");
    drop(untrusting);
    downloads(agent(on_system_with(&ours), &secure, &[]));
    let option = [Path::new("--debuginfod-ca"), &ours.pem];
    downloads(agent(on_system_with(&other), &plain, &option));
}
