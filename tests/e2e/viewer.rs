//! The flame-graph viewer, on one profile and on two. The steps are in `tests/browser/viewer*.js`.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::{rate, scratch};
use pilotlight_tests::servers::curl;
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, browser, cmd, needs_root, pilotlight, run};
use profiler_model::format::{self, Format, Options, Page, SourceText};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Profile, Window, label};
use serde_json::{Value, json};

const SECOND: u64 = 1_000_000_000;
/// 2024-05-06 07:08:09 UTC.
const START: u64 = 1_714_979_289 * SECOND;

/// Ten seconds of stacks, root first. A frame is `NAME FILE START_LINE LINE`, or the name of one that has no file.
fn profile(measure: Measure, stacks: &[(String, u64)]) -> Profile {
    let mut profile = Profile::new(measure);
    profile.window = Window {
        start: START,
        end: START + 10 * SECOND,
    };
    let process = profile.tables.add_labels([(label::PROCESS_NAME, "shop")]);
    for (stack, value) in stacks {
        let tables = &mut profile.tables;
        let locations = Vec::from_iter(stack.rsplit(';').map(|frame| {
            let words = Vec::from_iter(frame.split(' '));
            let (name, file, start, line) = match words[..] {
                [name, file, start, line] => (name, file, start, line),
                _ => (frame, "", "0", "0"),
            };
            let language = match file {
                "" if name.starts_with("sys_") => Language::Kernel,
                "" => Language::Native,
                _ => Language::JavaScript,
            };
            let function = tables.add_function(name, file, start.parse().unwrap());
            tables.add_location(Location {
                runtime_internal: name.starts_with("Builtins_"),
                ..Location::named(function, line.parse().unwrap(), language)
            })
        }));
        let stack = tables.add_stack(locations, Ending::Complete);
        profile.add_sample(stack, process, LabelsId::EMPTY, None, *value);
    }
    profile
}

fn cpu(stacks: &[(String, u64)]) -> Profile {
    profile(Measure::cpu_clock(SECOND / 1000), stacks)
}

fn save(profile: &Profile, path: &Path) -> String {
    let mut bytes = Vec::new();
    let format = Format::from_file_name(path.to_str().unwrap()).unwrap();
    format
        .write(profile, Options::default(), &mut bytes)
        .unwrap();
    fs::write(path, bytes).unwrap();
    path.display().to_string()
}

/// The address of the page.
fn save_page(page: &Page, profile: &Profile, path: &Path) -> String {
    let mut bytes = Vec::new();
    page.write(profile, Options::default(), &mut bytes).unwrap();
    fs::write(path, bytes).unwrap();
    format!("file://{}", path.display())
}

/// The server, and the link that it printed.
fn view(files: &[&str]) -> (Process, String) {
    let mut command = cmd!(pilotlight(), "view");
    command.args(files);
    let mut view = Process::start(command);
    let link = view.wait_for_line("open: ");
    (view, link)
}

#[test]
fn a_script_leads_with_its_own_functions_and_their_source() {
    needs_root!();
    let folder = scratch();
    let saved = folder.path().join("out.pb.gz");
    let script = source("namesakes/orders.py");
    let mut record = cmd!(pilotlight(), "record", "-F", rate().to_string());
    record.arg("-o").arg(&saved);
    record.args(["--", "/usr/bin/python3", "-B"]).arg(&script);
    run(record);

    let profile = format::read(&fs::read(&saved).unwrap(), "out.pb.gz").unwrap();
    let images = script.with_file_name("images.py").display().to_string();
    let text = SourceText {
        text: fs::read_to_string(&images).unwrap().replace('\n', "\r\n"),
        found_in: images.clone(),
        warning: "The file is newer than the profile.".into(),
    };
    let page = Page {
        title: "python3 </title>&amp; orders.py".into(),
        sources: [(images, text)].into(),
        ..Page::default()
    };
    let page = save_page(&page, &profile[0], &folder.path().join("out.html"));
    let (server, link) = view(&[saved.to_str().unwrap()]);
    browser::drive("viewer_script.js", &[&page]);
    browser::drive("viewer_sums.js", &[&link]);
    server.stop();
}

#[test]
fn the_viewers_sums_are_the_servers() {
    const FRAMES: &[&str] = &[
        "route /app/a.js 1 2",
        "route /app/a.js 1 3",
        "route /app/b.js 1 2",
        "(anonymous) /app/a.js 10 11",
        "(anonymous) /app/a.js 20 21",
        "handle /app/node_modules/router/index.js 5 6",
        "Builtins_Call",
        "memcpy",
        "main",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let stacks = Vec::from_iter((0..400).map(|_| {
        let depth = random.usize(1..7);
        let mut frames = Vec::from_iter((0..depth).map(|_| *random.choice(FRAMES).unwrap()));
        frames.extend((random.u8(..4) == 0).then_some("sys_read"));
        (frames.join(";"), random.u64(1..9))
    }));
    let folder = scratch();
    let (server, link) = view(&[&save(&cpu(&stacks), &folder.path().join("a.pb.gz"))]);
    browser::drive("viewer_sums.js", &[&link]);
    server.stop();
}

#[test]
fn the_controls_keep_their_place_and_awkward_names_fit() {
    let mut stacks = vec![
        (format!("main;{}", "long_name_".repeat(900)), 3000),
        ("main;Builtins_Call;route /app/a.js 1 2".into(), 2000),
        (format!("main;{}", "👨‍👩‍👧".repeat(60)), 500),
    ];
    stacks.extend((0..150).map(|i| (format!("main;work_{i}"), 160 - i)));
    let folder = scratch();
    let path = folder.path().join("out.html");
    let page = save_page(&Page::default(), &cpu(&stacks), &path);
    let (server, link) = view(&[&save(&cpu(&stacks), &path.with_extension("pb.gz"))]);
    browser::drive("viewer_controls.js", &[&page, &link]);
    server.stop();
}

/// A release in a folder of its own, whose closure starts at `line`.
fn release(folder: &str, line: u32, audit: u64) -> Profile {
    let route = format!("main;(anonymous) {folder}/app.js {line} {}", line + 1);
    let price = format!("{route};price {folder}/price.js 1 2");
    let mut stacks = vec![(price, 3000), (route.clone(), 1000)];
    for leaf in ["hash", "encode", "copy"].iter().filter(|_| audit > 0) {
        let stack = format!("{route};audit {folder}/audit.js 1 2;{leaf} {folder}/util.js 1 2");
        stacks.push((stack, audit / 3));
    }
    cpu(&stacks)
}

fn heap(held: u64, extra: u64) -> Profile {
    let measure = Measure {
        event: "inuse_space".into(),
        unit: Measure::BYTES.into(),
        ..Measure::cpu_clock(1)
    };
    let stacks = [("main;leak".into(), held), ("main;small".into(), extra)];
    let mut profile = profile(measure, &stacks);
    profile.samples.iter_mut().for_each(|it| it.count = 1);
    profile
}

#[test]
fn two_files_are_compared_with_no_collector() {
    let folder = scratch();
    let path = |name: &str| folder.path().join(name);
    let base = save(&release("/srv/1", 10, 0), &path("base.pb.gz"));
    let new = save(&release("/srv/2", 14, 1200), &path("new.pb.gz"));
    let [page, image, heaps, waits] = ["cpu.html", "cpu.svg", "heap.html", "wall.html"].map(path);
    let diff = || cmd!(pilotlight(), "diff");
    let mut command = diff();
    command.args([&base, &new]).arg("-o").arg(&page);
    command.arg("-o").arg(&image);
    run(command);

    let mut command = diff();
    command.arg(save(&heap(64 << 20, 0), &path("1.pb.gz")));
    command.arg(save(&heap(128 << 20, 4200), &path("2.pb.gz")));
    command.arg("-o").arg(&heaps);
    run(command);

    let mut command = diff();
    for (name, [first, second]) in [("1.folded", [3, 1]), ("2.folded", [1, 3])] {
        let text = format!("main;first {first}000000\nmain;second {second}000000\n");
        fs::write(path(name), text).unwrap();
        command.arg(path(name));
    }
    command.args(["--mode", "wall", "-o"]).arg(&waits);
    run(command);

    let mut command = diff();
    command.arg(save(&release("/srv/1", 10, 0), &path("base.folded")));
    command.arg(&new).arg("-o").arg(path("mixed.html"));
    run(command);

    let (server, link) = view(&[&base, &new]);
    let files = format!("file://{}/", folder.path().display());
    browser::drive("viewer_comparison.js", &[&files, &link]);
    server.stop();

    let unlike = cmd!(pilotlight(), "view", base, path("1.pb.gz"));
    let refused = Process::start(unlike).finish();
    refused.assert_refused(&["cpu-clock", "inuse_space"]);
}

#[test]
fn a_graph_that_is_to_be_compared_takes_the_other_sides_files_and_lines() {
    let [mut both, mut new] = [release("/srv/1", 10, 0), release("/srv/2", 14, 1200)];
    both.set_labels(&[("release".into(), "1".into())]);
    new.set_labels(&[("release".into(), "2".into())]);
    both.merge(&new).unwrap();
    let folder = scratch();
    let (server, link) = view(&[&save(&both, &folder.path().join("both.pb.gz"))]);
    let closure = |more: &str| {
        let route = link.replace("/?", "/api/v1/profile?");
        let (_, graph) = curl(&format!("{route}&selector=release%3D%221%22{more}"), &[]);
        let graph: Value = serde_json::from_str(&graph).unwrap();
        let mut frames = graph["frames"].as_array().unwrap().iter();
        let frame = frames.find(|it| it["name"] == "(anonymous)").unwrap();
        json!([frame["origin"], frame["start_line"], frame["mine"]])
    };
    assert_eq!(closure(""), json!(["/srv/1/app.js", 10, true]));
    assert_eq!(closure("&not_mine=app"), json!(["/srv/1/app.js", 10, null]));
    assert_eq!(
        closure("&base_selector=release%3D%222%22"),
        json!(["/srv/2/app.js", 14, true])
    );
    server.stop();
}
