//! pprof's legacy formats as Go and gperftools really write them, and the link that `import` prints.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, browser, cmd, pilotlight, run, workload};
use profiler_model::Profile;
use profiler_model::format::{Format, Options, read};

fn profile(file: &Path, event: &str) -> Profile {
    let profiles = read(&fs::read(file).unwrap(), "file").unwrap();
    let found = profiles.into_iter().find(|it| it.measure.event == event);
    found.unwrap_or_else(|| panic!("{} has no {event}", file.display()))
}

/// The weight of the stacks whose folded text has `path`.
fn weight(profile: &Profile, path: &str) -> u64 {
    let mut folded = Vec::new();
    (Format::Folded.write(profile, Options::default(), &mut folded)).unwrap();
    let folded = String::from_utf8(folded).unwrap();
    let lines = folded.lines().filter_map(|line| line.rsplit_once(' '));
    let values = lines.filter(|(stack, _)| stack.contains(path));
    let value = values.map(|(_, value)| value.parse::<u64>().unwrap()).sum();
    profile.measure.weight(value)
}

#[test]
fn gos_text_profiles_agree_with_its_protocol_buffers() {
    let folder = scratch();
    run(cmd!(
        workload::program("self_profile_text.go"),
        folder.path()
    ));
    for (name, event, path) in [
        ("goroutine", "goroutine", "main.inlined;main.park"),
        ("heap", "inuse_space", "main.main;main.hoard"),
        ("heap", "alloc_objects", "main.main;main.hoard"),
        ("block", "contentions", "main.contend"),
        ("block", "delay", "main.contend"),
        ("mutex", "contentions", "main.contend"),
        ("mutex", "delay", "main.contend"),
    ] {
        let [buffer, text] = ["pb", "txt"].map(|extension| {
            let file = folder.path().join(name).with_extension(extension);
            weight(&profile(&file, event), path)
        });
        // Each side rounds each row.
        let agree = buffer > 0 && buffer.abs_diff(text) <= buffer / 10_000;
        assert!(agree, "{name}, {event}: {buffer} and {text}");
    }
    let mut blue = profile(&folder.path().join("goroutine.txt"), "goroutine");
    blue.filter(&"tenant='blue'".parse().unwrap());
    assert_eq!(blue.total(), 3);
}

#[test]
fn a_cpu_profile_of_gperftools_has_its_samples_in_the_hot_function() {
    let folder = scratch();
    let (program, file) = (workload::program("basic.c"), folder.path().join("cpu"));
    let mut profiled = cmd!(program, "300");
    profiled.env("LD_PRELOAD", "libprofiler.so.0");
    profiled.env("CPUPROFILE", &file);
    let said = Process::start(profiled).finish().succeeded().stderr;
    let count = said.split_once("interrupts/evictions/bytes = ");
    let count = count
        .unwrap_or_else(|| panic!("{said}"))
        .1
        .split('/')
        .next();
    let count: u64 = count.unwrap().parse().unwrap();

    let profile = profile(&file, "cpu-clock");
    assert_eq!(weight(&profile, ""), count * 10_000_000);
    // In this program, an address in the symbol table is an offset in the file.
    let symbols = run(cmd!("nm", "--print-size", program));
    let inner = symbols.lines().find(|it| it.ends_with(" inner")).unwrap();
    let mut numbers = inner.split(' ').flat_map(|it| u64::from_str_radix(it, 16));
    let (start, size) = (numbers.next().unwrap(), numbers.next().unwrap());
    let tables = &profile.tables;
    let in_inner = profile.samples.iter().filter(|sample| {
        let mut frames = tables[sample.stack].locations.iter().map(|&id| &tables[id]);
        frames.any(|frame| frame.module.is_some() && (start..start + size).contains(&frame.address))
    });
    let in_inner: u64 = in_inner.map(|sample| sample.value).sum();
    assert!(in_inner * 2 > count, "{in_inner} of {count}");
}

#[test]
fn the_link_of_an_import_opens_that_data_and_no_other() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let import = |text: &str, options: &[&str]| {
        let file = folder.path().join("shop.txt");
        fs::write(&file, text).unwrap();
        let mut import = cmd!(pilotlight(), "import", "--url", collector.ui, file);
        import
            .args(["--time", "2025-01-01T00:00:00Z"])
            .args(options);
        Process::start(import).wait_for_line("open: ")
    };
    let counts =
        |name| format!("goroutine profile: total 1\n1 @ 0x11\n#\t0x10\t{name}+0x1\ta.go:1\n");
    let perf = |comm, name| format!("{comm} 42420 1.0: cpu-clock:\n\t11 {name} (/bin/a)\n\n");
    let awkward = ["--label", r#"build.id=a&b #"\+é"#];

    let of_counts = import(&counts("wanted"), &awkward);
    let of_services = import(&(perf("c++", "first") + &perf("a.b", "second")), &[]);
    import(&counts("other_label"), &["--label", "build.id=2"]);
    import("other_measure 1\n", &awkward);
    import(&perf("aXb", "other_service"), &[]);

    for (link, functions) in [
        (of_counts, &["wanted"][..]),
        (of_services, &["first", "second"]),
    ] {
        let page = browser::render(&link);
        let has_all = functions.iter().all(|name| browser::shows(&page, name));
        assert!(has_all && !page.contains("other_"), "{link}\n{page}");
    }
}
