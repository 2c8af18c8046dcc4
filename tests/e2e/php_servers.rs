//! PHP workers behind nginx, and the names of PHP services.

use std::fs;
use std::net::TcpStream;

use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder, run, wait_until};
use tempfile::TempDir;

use crate::php::{interpreter, opcache, script};

/// nginx, and two workers that run `page.php`.
struct Site {
    workers: Process,
    _nginx: Process,
    url: String,
    _folder: TempDir,
}

impl Site {
    /// Only Debian's build has PHP-FPM. The others have the forking FastCGI server of `php-cgi`.
    fn start(version: &str, options: &[String]) -> Self {
        let (folder, port) = (scratch(), free_port());
        let path = |name| folder.path().join(name);
        let (root, page) = (folder.path().display(), script("page.php"));
        let pool = format!(
            "[global]\nerror_log = {root}/fpm.log\n\
             [storefront]\nlisten = {root}/socket\npm = static\npm.max_children = 2\n"
        );
        fs::write(path("fpm.conf"), pool).unwrap();
        let mut workers = match version {
            "8.2" => cmd!(tool("php-fpm8.2"), "-n", "-F", "-R", "-y", path("fpm.conf")),
            _ => cmd!(
                interpreter(version).with_file_name("php-cgi"),
                "-n",
                "-b",
                path("socket")
            ),
        };
        workers.args(options);
        workers.envs([("PHP_FCGI_CHILDREN", "2"), ("PHP_FCGI_MAX_REQUESTS", "0")]);
        let workers = Process::start(workers);

        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary
            .map(|kind| format!("{kind}_temp_path temp;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; location / {{
                 fastcgi_param REQUEST_METHOD GET; fastcgi_param SCRIPT_FILENAME {page:?};
                 fastcgi_pass unix:{root}/socket;
             }} }} }}"
        );
        fs::write(path("nginx.conf"), config).unwrap();
        let nginx = Process::start(cmd!(
            tool("nginx"),
            "-p",
            folder.path(),
            "-c",
            "nginx.conf",
            "-e",
            "stderr"
        ));
        wait_until(|| {
            TcpStream::connect(("127.0.0.1", port))
                .ok()
                .filter(|_| path("socket").exists())
        })
        .unwrap_or_else(|| panic!("{}{}", nginx.stderr(), workers.stderr()));
        Self {
            workers,
            _nginx: nginx,
            url: format!("http://127.0.0.1:{port}/"),
            _folder: folder,
        }
    }

    /// Has at least this many requests served.
    fn load(&self, requests: u64) {
        let mut served = 0;
        wait_until(|| {
            let report = run(cmd!(tool("wrk"), "-t1", "-c4", "-d1", self.url));
            assert!(!report.contains("Non-2xx"), "{report}");
            let (before, _) = report.split_once(" requests in ").unwrap();
            served += before.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
            (served >= requests).then_some(())
        })
        .expect("too few requests were served");
    }
}

pub fn assert_requests_keep_their_names(stacks: &Stacks) {
    stacks.assert_complete(0.99);
    stacks.assert_never("a frame without a name", |stack: &Stack| {
        stack.user.iter().any(|frame| frame.starts_with("[php]"))
    });
    for module in ["Ez", "FY"] {
        stacks.assert_path(&format!(
            "{{main}};Site\\serve_{module};Site\\render;array_map;Site\\handle_{module}"
        ));
    }
}

pub fn short_requests(version: &str) {
    let with_jit = (version == "8.2").then(|| opcache(version, "tracing"));
    for options in with_jit
        .into_iter()
        .chain([vec!["-dopcache.enable=0".into()]])
    {
        let site = Site::start(version, &options);
        site.load(20);
        let live = recorder().attach(&["--pid", &site.workers.pid()]);
        site.load(400);
        assert_requests_keep_their_names(&live.interrupt().stacks);
    }
}

#[test]
fn a_service_is_named_after_its_pool_or_its_script() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let site = Site::start("8.2", &[]);
    site.load(1);
    let mut job = Process::gated(cmd!(
        interpreter("8.2"),
        "-n",
        "-d",
        "precision=9",
        script("shop.php"),
        "1000"
    ));
    let targets = [
        "--pid",
        &site.workers.pid(),
        "--pid",
        &job.pid(),
        "--interval",
        "1s",
    ];
    let agent = agent(&collector.grpc, &targets);
    site.load(100);
    job.release();
    collector.wait_for("burn", 20);
    agent.stop();
    for (service, function) in [("storefront", "Site\\render"), ("shop", "burn")] {
        let named = collector.query(&format!("{{service_name={service:?}}}"));
        named.assert_often(function, |stack| stack.has(function));
        assert_eq!(named.with(function), collector.query("{}").with(function));
    }
}
