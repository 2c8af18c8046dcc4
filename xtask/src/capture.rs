//! `cargo xtask capture`: saves samples of each supported runtime, for the replay test.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use pilotlight_tests::{dotnet, java, machine, php, ruby, workload};

use crate::arch::Arch;
use crate::shell::{self, Run, command};
use crate::{conda, needs, unpacked, vm};

#[derive(clap::Args)]
pub struct Options {
    /// Make only the captures whose names start with this
    #[arg(default_value = "", conflicts_with = "output")]
    prefix: String,
    /// For arm64 they are made in a guest
    #[arg(long, value_enum, default_value_t, conflicts_with = "output")]
    arch: Arch,
    /// Capture a command of your own into this file. It prints `stack ` and its own backtrace, as
    /// the programs in tests/workloads/stacks do, and then stays where it is
    #[arg(short, long, value_name = "FILE", requires = "command")]
    output: Option<PathBuf>,
    #[arg(last = true, requires = "output")]
    command: Vec<OsString>,
}

const CAPTURES: &str = "profiler-user/tests/captures";

const PHP: [&str; 8] = ["7.4", "8.0", "8.1", "8.2", "8.3", "8.4", "8.4-zts", "8.5"];
const PYTHON: [&str; 8] = [
    "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t",
];
const NODE: [u32; 4] = [20, 22, 24, 26];
/// By the value of `--max-opt`.
const TIERS: [&str; 4] = ["ignition", "sparkplug", "maglev", "turbofan"];
/// With the option that is switched off for each.
const JSC_TIERS: [(&str, &str); 4] = [
    ("interpreter", "useBaselineJIT"),
    ("baseline", "useDFGJIT"),
    ("dfg", "useFTLJIT"),
    ("ftl", "useConcurrentJIT"),
];
const JAVA_TIERS: [(&str, &str); 3] = [
    ("interpreter", "-Xint"),
    ("c1", "-XX:TieredStopAtLevel=1"),
    ("c2", "-XX:-TieredCompilation"),
];

struct Scene {
    name: String,
    /// A conda environment, or else Debian's.
    environment: Option<String>,
    program: &'static str,
    options: String,
    /// Or a main class, or the argument of the .NET workload.
    script: &'static str,
}

fn scenes() -> Vec<Scene> {
    let mut scenes = Vec::new();
    for version in PHP {
        let jit = php::opcache(
            version,
            if version < "8.4" {
                "function"
            } else {
                "tracing"
            },
        )
        .join(" ");
        let modes = [("", ""), ("-jit", &jit)];
        for (suffix, options) in modes.into_iter().take(if version == "7.4" { 1 } else { 2 }) {
            let is_debians = version == "8.2";
            scenes.push(Scene {
                name: format!("php-{version}{suffix}"),
                environment: (!is_debians).then(|| format!("php-{version}")),
                program: if is_debians { "php8.2" } else { "php" },
                options: format!("-n {options}"),
                script: "stack.php",
            });
        }
    }
    scenes.extend(PYTHON.map(|version| Scene {
        name: format!("python-{version}"),
        environment: Some(format!("python-{version}")),
        program: "python3",
        options: "-ISB".into(),
        script: "stack.py",
    }));
    for version in ruby::ALL {
        let modes = [("", ""), ("-yjit", "--yjit --yjit-call-threshold=1")];
        let count = 1 + usize::from(ruby::has_yjit(version));
        scenes.extend(
            modes
                .into_iter()
                .take(count)
                .map(|(suffix, options)| Scene {
                    name: format!("ruby-{version}{suffix}"),
                    environment: (version != ruby::DEBIAN).then(|| format!("ruby-{version}")),
                    program: "ruby",
                    options: format!("--disable-gems {options}"),
                    script: "stack.rb",
                }),
        );
    }
    scenes.extend(
        ["5.26", "5.30", "5.32", "5.36", "5.44"].map(|version| Scene {
            name: format!("perl-{version}"),
            environment: (version != "5.36").then(|| format!("perl-{version}")),
            program: "perl",
            options: String::new(),
            script: "stack.pl",
        }),
    );
    for build in ["debian", "debian2", "2025", "openresty"] {
        scenes.extend(["off", "on"].map(|jit| Scene {
            name: format!("luajit-{build}-j{jit}"),
            environment: (!build.starts_with("debian")).then(|| format!("luajit-{build}")),
            program: "luajit",
            options: format!("-j{jit}"),
            script: "stack.lua",
        }));
    }
    let debians = ["lua5.1", "lua5.2", "lua5.3", "lua5.4"].into_iter();
    scenes.extend(
        debians
            .chain(["lua"])
            .zip(1..)
            .map(|(program, minor)| Scene {
                name: format!("lua-5.{minor}"),
                environment: (program == "lua").then(|| "lua-5.5".into()),
                program,
                options: String::new(),
                script: "stack.lua",
            }),
    );
    scenes.extend((25..=29).map(|release| Scene {
        name: format!("otp-{release}"),
        environment: (release != 25).then(|| format!("erlang-{release}")),
        program: "escript",
        options: String::new(),
        script: "stack.escript",
    }));
    for (name, program) in [("jsc-2.50", "jsc"), ("bun-1.5", "bun")] {
        scenes.extend(JSC_TIERS.map(|(tier, without)| Scene {
            name: format!("{name}-{tier}"),
            environment: None,
            program,
            options: without.into(),
            script: "stack.jsc.js",
        }));
    }
    for version in NODE {
        let tiers = TIERS.iter().enumerate();
        for (level, tier) in tiers.filter(|(_, tier)| **tier != "maglev" || version >= 24) {
            scenes.push(Scene {
                name: format!("node-{version}-{tier}"),
                environment: Some(format!("node-{version}")),
                program: "node",
                options: format!("--allow-natives-syntax --sparkplug --no-concurrent-recompilation --max-opt={level}"),
                script: "stack.js",
            });
        }
    }
    for release in ["2.8", "2.9"] {
        let with_lines = (TIERS.iter().enumerate()).map(|it| (it, "", ",--detailed-line-info"));
        let without = (TIERS.iter().enumerate().skip(2)).map(|it| (it, "-default", ""));
        scenes.extend(with_lines.chain(without).map(|((level, tier), suffix, flag)| Scene {
            name: format!("deno-{release}-{tier}{suffix}"),
            environment: (release == "2.8").then(|| "deno".into()),
            program: "deno",
            options: format!("run -A --no-config --v8-flags=--allow-natives-syntax,--no-concurrent-recompilation,--max-opt={level}{flag}"),
            script: "stack.mjs",
        }));
    }
    for version in java::ALL {
        scenes.extend(JAVA_TIERS.map(|(tier, options)| Scene {
            name: format!("java-{version}-{tier}"),
            environment: Some(format!("openjdk-{version}")),
            program: "java",
            options: format!("-Xbatch {options}"),
            script: "Stack",
        }));
    }
    for version in dotnet::ALL {
        scenes.extend(
            [("", "stay"), ("-dynamic", "dynamic")].map(|(suffix, scene)| Scene {
                name: format!("dotnet-{version}{suffix}"),
                environment: Some(format!("dotnet-{version}")),
                program: "../lib/dotnet/dotnet",
                options: String::new(),
                script: scene,
            }),
        );
    }
    scenes
}

/// The starts of the names of those whose programs an arm64 guest has.
const ON_ARM64: [&str; 19] = [
    "bun-",
    "deno-2.9",
    "dotnet-10-dynamic",
    "java-17",
    "jsc-",
    "luajit-debian-",
    "otp-25",
    "lua-5.1",
    "lua-5.2",
    "lua-5.3",
    "lua-5.4",
    "node-",
    "perl-5.36",
    "php-8.2",
    "python-3.9",
    "python-3.10",
    "python-3.11",
    "python-3.12",
    "ruby-debian",
];

fn run_in_guest(prefix: &str) -> Result<()> {
    const RUNTIMES: &str = "/cache/pilotlight/conda";
    let mut scenes = scenes();
    scenes.retain(|scene| {
        let is_there = ON_ARM64.iter().any(|start| scene.name.starts_with(start))
            || ["python-3.13", "python-3.14"].contains(&&*scene.name);
        is_there && scene.name.starts_with(prefix) && !scene.name.ends_with("-yjit")
    });
    let stacks = workload::source("stacks");
    let mut script = format!(
        "cp -r '{}' /tmp/workload-arm64; cd /tmp/workload-arm64\n\
         export DO_NOT_TRACK=1 DENO_NO_UPDATE_CHECK=1 DENO_DIR=$PWD\n\
         export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_EnableDiagnostics=0\n",
        stacks.display()
    );
    for Scene {
        name,
        environment,
        program,
        options,
        script: file,
    } in scenes
    {
        let (variable, options) = match program {
            "jsc" => (format!("JSC_{options}=0"), ""),
            "bun" => (format!("BUN_JSC_{options}=0"), ""),
            _ => (String::new(), &*options),
        };
        let program = match (environment.filter(|name| name != "python-3.11"), program) {
            _ if file == "dynamic" => "/bin/shop".into(),
            (Some(environment), _) => format!("{RUNTIMES}/{environment}/bin/{program}"),
            (_, "bun") => format!("{RUNTIMES}/node_modules/{}", machine::BUN_ON_ARM64),
            (_, "deno") => format!("{RUNTIMES}/node_modules/{}", machine::DENO_ON_ARM64),
            _ => program.into(),
        };
        let arguments = match file {
            "Stack" => "-cp /cache/pilotlight/workloads/*/classes Stack".into(),
            "dynamic" => "trimmed".into(),
            // See the same for x86-64, below.
            "stack.pl" => format!("$(cp {file} {file:_>42}; echo $PWD/{file:_>42})"),
            _ => format!("$PWD/{file}"),
        };
        script += &format!(
            "{variable} timeout -s KILL 60 capture /out/{name}.json {program} {options} {arguments} || status=1\n"
        );
    }
    script += "exit $status";
    vm::run(vm::Options {
        arch: Arch::Arm64,
        kernel: Some("6.12".into()),
        script: Some(script),
        out: Some(shell::root().join(CAPTURES).join(Arch::Arm64.name())),
        ..vm::Options::default()
    })
}

pub fn run(options: Options) -> Result<()> {
    if options.arch == Arch::Arm64 {
        return run_in_guest(&options.prefix);
    }
    let built = shell::build(
        "debug build",
        &["build", "--workspace", "--example=capture"],
    )?;
    let tool = built.executable("capture")?;
    if let Some(output) = options.output {
        return Command::new(tool).arg(output).args(options.command).run();
    }
    let mut scenes = scenes();
    scenes.retain(|scene| scene.name.starts_with(&options.prefix));
    ensure!(
        !scenes.is_empty(),
        "no capture's name starts with {:?}",
        options.prefix
    );
    let folder = shell::root().join(CAPTURES).join(ARCH);
    fs::create_dir_all(&folder)?;
    // The scripts' paths end up in the files.
    let neutral = tempfile::Builder::new()
        .prefix("workload-")
        .tempdir_in("/tmp")?;
    for scene in scenes {
        let program = match &scene.environment {
            Some(name) if let Some(build) = php::unpacked(name) => {
                crate::builds::install_php(build).map(|()| php::interpreter(build))?
            }
            Some(name) => conda::install(name).map(|()| machine::conda(name, scene.program))?,
            None if scene.program == "deno" => {
                needs::node_modules().map(|()| machine::node_module(machine::DENO))?
            }
            None if scene.program == "bun" => {
                needs::node_modules().map(|()| machine::node_module(machine::BUN))?
            }
            None if scene.name.starts_with("luajit-debian2") => {
                unpacked::install().map(|()| machine::unpacked("usr/bin/luajit"))?
            }
            None => needs::apt(needs::TESTS).map(|()| machine::tool(scene.program))?,
        };
        let mut capture = command(tool);
        capture
            .arg(folder.join(format!("{}.json", scene.name)))
            .arg(program);
        match scene.program {
            "jsc" => capture.env(format!("JSC_{}", scene.options), "0"),
            "bun" => {
                (capture.env(format!("BUN_JSC_{}", scene.options), "0")).env("DO_NOT_TRACK", "1")
            }
            _ => capture.args(scene.options.split_whitespace()),
        };
        (capture.env("DENO_DIR", neutral.path())).env("DENO_NO_UPDATE_CHECK", "1");
        if scene.program == "java" {
            conda::install("openjdk-8")?;
            capture.arg("-cp").arg(java::classes()).arg(scene.script);
        } else if scene.name.starts_with("dotnet") {
            ["dotnet-8", "powershell-7"]
                .into_iter()
                .try_for_each(conda::install)?;
            for name in ["embedded.dll", "embedded.runtimeconfig.json"] {
                let built = dotnet::assembly("embedded").with_file_name(name);
                fs::copy(built, neutral.path().join(name))?;
            }
            let quiet = dotnet::quiet("");
            capture.envs(
                quiet
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            );
            capture
                .arg(neutral.path().join("embedded.dll"))
                .arg(scene.script);
        } else {
            // Perl's step reads 64 bytes at a time, and a path of this machine may follow a short one.
            let width = if scene.program == "perl" { 42 } else { 0 };
            let script = neutral.path().join(format!("{:_>width$}", scene.script));
            fs::copy(workload::source("stacks").join(scene.script), &script)?;
            capture.arg(script);
        }
        capture.run()?;
    }
    Ok(())
}
