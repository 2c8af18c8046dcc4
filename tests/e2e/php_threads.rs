//! Thread-safe PHP in Apache's threads. It is built from source, so only the full matrix has it.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::{full_matrix, scratch, tool};
use pilotlight_tests::php::{THREAD_SAFE, folder};
use pilotlight_tests::sites::Site;
use pilotlight_tests::workload::install;
use pilotlight_tests::{Process, cmd, needs_root, recorder, run};

use crate::php::{assert_agrees, interpreter, opcache, script};
use crate::php_servers::assert_requests_keep_their_names;
use crate::requests_web::{PARALLEL, assert_endpoints};

/// `fill` puts an `index.php` into the site's folder.
fn apache(jit: Option<&str>, fill: impl FnOnce(&Path)) -> Site {
    let module = folder(THREAD_SAFE).join("modules/libphp.so");
    Site::apache_with("event", &module, |root| {
        let options = jit.iter().flat_map(|jit| opcache(THREAD_SAFE, jit));
        let settings = options.map(|option| format!("{}\n", &option[2..]));
        fs::write(root.join("php.ini"), String::from_iter(settings)).unwrap();
        fill(root);
    })
}

/// The first of these becomes `index.php`.
fn pages(names: &[&str]) -> impl FnOnce(&Path) {
    move |root| {
        fs::copy(script(names[0]), root.join("index.php")).unwrap();
        for name in &names[1..] {
            fs::copy(script(name), root.join(name)).unwrap();
        }
    }
}

pub fn short_requests() {
    let site = apache(None, pages(&["page.php", "module_Ez.php", "module_FY.php"]));
    let live = recorder().attach(&["--pid", &site.server.pid()]);
    site.request(&["/"], 400, &PARALLEL);
    assert_requests_keep_their_names(&live.interrupt().stacks);
}

#[test]
fn each_thread_has_its_own_stack() {
    needs_root!();
    for jit in [None, Some("tracing")]
        .into_iter()
        .filter(|_| full_matrix())
    {
        let site = apache(
            jit,
            pages(&["served.php", "shop.php", "support.php", "included.php"]),
        );
        let mut curl = cmd!(tool("curl"), "--disable", "--silent", "--noproxy", "*");
        curl.arg(&site.url);
        let output = run(curl);
        assert_eq!(output.contains("jit 1\n"), jit.is_some(), "{output}");
        let recorder = recorder().rate(999).options(&["--lines"]);
        let live = recorder.attach(&["--pid", &site.server.pid()]);
        site.request(&["/"], 9, &PARALLEL);
        assert_agrees(&live.interrupt().stacks, &output, "ap_run_handler");
    }
}

#[test]
fn each_thread_has_its_own_request() {
    needs_root!();
    if full_matrix() {
        assert_endpoints(&apache(None, pages(&["../requests/index.php"])));
    }
}

#[test]
fn slim_and_twig_have_complete_stacks() {
    needs_root!();
    for jit in [None, Some("tracing")]
        .into_iter()
        .filter(|_| full_matrix())
    {
        let site = apache(jit, pages(&["catalogue.php"]));
        let urls = ["/items/300", "/items/40"];
        site.request(&urls, 30, &PARALLEL);
        let live = recorder().rate(999).attach(&["--pid", &site.server.pid()]);
        site.request(&urls, 150, &PARALLEL);
        let stacks = live.interrupt().stacks.with_user_stack();
        println!("{jit:?}: {}, {:?}", stacks.total(), stacks.stops());
        stacks.assert_complete(0.995);
        stacks.assert_never("a frame without a name", |stack| {
            stack.user.iter().any(|frame| frame.starts_with("[php]"))
        });
        let rendering = stacks.assert_often("Twig", |stack| stack.has("Twig\\Template::render"));
        rendering.assert_never("Twig without Slim", |stack| {
            stack.stop.is_none() && !stack.has("Slim\\App::run")
        });
    }
}

/// The copy claims to be 8.5, whose frames it does not have. So only the note is looked at.
#[test]
fn a_version_that_is_untested_says_so() {
    needs_root!();
    if !full_matrix() {
        return;
    }
    let messages = |program: &Path| {
        let workload = Process::gated(cmd!(program, "-n", script("shop.php"), "10"));
        recorder().follow(workload).output.stderr
    };
    let original = interpreter(THREAD_SAFE);
    assert!(!messages(&original).contains("untested"));

    let mut bytes = fs::read(original).unwrap();
    let banner = b"X-Powered-By: PHP/8.4";
    let at = bytes.windows(banner.len()).position(|text| text == banner);
    bytes[at.unwrap() + banner.len() - 1] = b'5';
    let folder = scratch();
    let copy = folder.path().join("php");
    install(&copy, &bytes);
    let said = messages(&copy);
    assert!(said.contains("thread-safe build of PHP 8.5."), "{said}");
    assert!(said.contains("which is untested"), "{said}");
}
