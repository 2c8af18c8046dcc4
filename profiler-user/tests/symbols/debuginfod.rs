//! Downloads, from a mock server on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use pilotlight_tests::certificates::Authority;
use pilotlight_tests::{Process, cmd};
use profiler_user::symbols::{SymbolOptions, Symbolizer};

use crate::support::{Folder, NESTED, Target};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A stripped program, and a server that the test drives by hand.
struct Scene {
    folder: Folder,
    offset: u64,
    server: TcpListener,
}

impl Scene {
    fn new() -> Self {
        let folder = Folder::new();
        let offset = folder.nested("");
        folder.sh("objcopy --only-keep-debug app full; strip app");
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        Self {
            folder,
            offset,
            server,
        }
    }

    fn options(&self) -> SymbolOptions {
        SymbolOptions {
            debuginfod_urls: vec![format!("http://{}/", self.server.local_addr().unwrap())],
            cache_dir: Some(self.folder.path("cache")),
            ..SymbolOptions::default()
        }
    }

    /// Waits for the next request, which must be for this binary.
    fn expect(&self, target: &Target) -> TcpStream {
        let (stream, _) = eventually(|| self.server.accept().ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let wanted = format!("GET /buildid/{}/debuginfo HTTP/1.1", target.build_id_hex());
        assert_eq!(head[0], wanted);
        stream
    }

    /// Downloads run in order, so once another binary's request arrives, earlier ones are over.
    fn expect_nothing_more(&self, names: &mut Symbolizer) {
        self.folder
            .sh("gcc -s -DSALT=9 -Wl,--build-id nested.c -o other");
        let other = self.folder.open("other");
        other.naming(names);
        reply(self.expect(&other), "404 Not Found", b"");
    }
}

fn reply(mut stream: TcpStream, status: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
    // The client may hang up on a body that it does not want.
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn a_download_improves_names_and_is_kept() {
    let scene = Scene::new();
    let (app, mut names) = (scene.folder.open("app"), Symbolizer::new(scene.options()));
    assert_eq!(app.frames(&mut names, scene.offset), "");
    assert_eq!(names.generation(), 0);
    let full = fs::read(scene.folder.path("full")).unwrap();
    reply(scene.expect(&app), "200 OK", &full);
    eventually(|| (names.generation() == 1).then_some(()));
    assert_eq!(app.frames(&mut names, scene.offset), NESTED);

    let mut restarted = Symbolizer::new(scene.options());
    assert_eq!(app.frames(&mut restarted, scene.offset), NESTED);
    scene.expect_nothing_more(&mut restarted);
}

pub fn bad_answers_are_asked_for_once_and_not_kept() {
    let scene = Scene::new();
    scene
        .folder
        .sh("gcc -g -DSALT=2 -Wl,--build-id nested.c -o wrong");
    let read = |name| fs::read(scene.folder.path(name)).unwrap();
    for (status, body, download_size_limit) in [
        ("404 Not Found", Vec::new(), 1 << 20),
        ("500 Oops", read("full"), 1 << 20),
        ("200 OK", read("wrong"), 1 << 20),
        ("200 OK", read("full")[..2000].to_vec(), 1 << 20),
        ("200 OK", read("full"), 4096),
    ] {
        let mut names = Symbolizer::new(SymbolOptions {
            download_size_limit,
            ..scene.options()
        });
        let app = scene.folder.open("app");
        assert_eq!(app.frames(&mut names, scene.offset), "");
        reply(scene.expect(&app), status, &body);
        let again = scene.folder.open("app");
        assert_eq!(again.frames(&mut names, scene.offset), "");
        scene.expect_nothing_more(&mut names);
        assert_eq!(names.generation(), 0);
        assert_eq!(scene.folder.sh("find cache -type f"), "");
    }
}

pub fn a_hanging_server_delays_nothing() {
    let scene = Scene::new();
    let app = scene.folder.open("app");
    let mut names = Symbolizer::new(scene.options());
    app.naming(&mut names);
    let mut unanswered = scene.expect(&app);
    assert_eq!(app.frames(&mut names, scene.offset), "");
    drop(names);
    unanswered.set_nonblocking(true).unwrap();
    assert!(unanswered.read(&mut [0]).is_err(), "it waited for the end");

    let mut impatient = Symbolizer::new(SymbolOptions {
        download_time_limit: Duration::from_secs(2),
        ..scene.options()
    });
    app.naming(&mut impatient);
    assert_eq!(scene.expect(&app).read(&mut [0]).unwrap(), 0);
}

pub fn a_private_authority_is_trusted_when_it_is_given() {
    let scene = Scene::new();
    let (folder, app) = (&scene.folder, scene.folder.open("app"));
    let authority = Authority::new(&folder.path(""), "ours");
    let [certificate, key] = authority.issue("server");
    let id = app.build_id_hex();
    folder.sh(&format!(
        "mkdir -p buildid/{id} && cp full buildid/{id}/debuginfo"
    ));
    let mut server = cmd!(
        "openssl",
        "s_server",
        "-WWW",
        "-accept",
        "127.0.0.1:0",
        "-cert",
        certificate,
        "-key",
        key
    );
    server.current_dir(folder.path(""));
    let server = Process::start(server);
    let address = eventually(|| {
        Some(
            server
                .stdout()
                .split_once("ACCEPT ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    let options = || SymbolOptions {
        debuginfod_urls: vec![format!("https://{address}")],
        ..scene.options()
    };
    let mut untrusting = Symbolizer::new(options());
    app.naming(&mut untrusting);
    server.wait_for_message("SSL routines");
    assert_eq!(untrusting.generation(), 0);

    let mut names = Symbolizer::trusting(options(), Some(authority.pem));
    app.naming(&mut names);
    eventually(|| (names.generation() == 1).then_some(()));
    assert_eq!(app.frames(&mut names, scene.offset), NESTED);
}
