//! .NET's runtimes, and the programs in `workloads/dotnet`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::machine::{cache, conda, full_matrix};
use crate::workload::{once, source};
use crate::{cmd, run};

pub const ALL: [&str; 3] = ["8", "9", "10"];
pub const NEWEST: &str = "10";
/// In place of a version: the environment with the SDK and ASP.NET Core.
pub const SDK: &str = "sdk";

/// The oldest and the newest, or all for the full matrix.
pub fn versions() -> impl Iterator<Item = &'static str> {
    (ALL.into_iter()).filter(|&version| full_matrix() || [ALL[0], NEWEST].contains(&version))
}

/// The folder that holds `dotnet`.
pub fn root(version: &str) -> PathBuf {
    let root = cache()
        .unwrap()
        .join(format!("conda/dotnet-{version}/lib/dotnet"));
    let name = root.display();
    assert!(
        root.is_dir(),
        "{name} is missing; `cargo xtask test` installs it"
    );
    root
}

/// The one version that a folder of them holds.
pub fn installed(folder: PathBuf) -> PathBuf {
    let mut paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths.find(|path| path.is_dir()).unwrap()
}

pub fn libraries(version: &str) -> PathBuf {
    installed(root(version).join("shared/Microsoft.NETCore.App"))
}

/// The folder of the SDK's C# compiler.
pub fn compiler() -> PathBuf {
    installed(root(SDK).join("sdk")).join("Roslyn/bincore")
}

/// A .NET program that calls nobody, and opens no socket for debuggers.
pub fn quiet(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.envs([
        ("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),
        ("DOTNET_EnableDiagnostics_Debugger", "0"),
        ("DOTNET_EnableDiagnostics_IPC", "0"),
        ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
        ("DOTNET_SYSTEM_GLOBALIZATION_PREDEFINED_CULTURES_ONLY", "0"),
        ("POWERSHELL_DIAGNOSTICS_OPTOUT", "1"),
        ("POWERSHELL_TELEMETRY_OPTOUT", "1"),
        ("POWERSHELL_UPDATECHECK", "Off"),
    ]);
    command
}

pub fn dotnet(version: &str, assembly: &Path) -> Command {
    let mut command = quiet(root(version).join("dotnet"));
    command.arg(assembly);
    command
}

/// Runs one of the workloads' scripts. PowerShell keeps its caches and sockets in `home`.
pub fn powershell(script: &str, home: &Path) -> Command {
    let mut command = quiet(conda("powershell-7", "pwsh"));
    command.args(["-NoProfile", "-NonInteractive", "-File"]);
    command.arg(source("dotnet").join(script));
    command.env("HOME", home).env("TMPDIR", home);
    command
}

/// A folder that a script fills, once for each content of the workloads.
fn made(what: &str, script: &str, arguments: impl FnOnce(&Path) -> Vec<String>) -> PathBuf {
    let files = fs::read_dir(source("dotnet")).unwrap();
    let mut files = Vec::from_iter(files.map(|entry| fs::read(entry.unwrap().path()).unwrap()));
    files.sort();
    files.push(what.into());
    once(&files.concat(), "dotnet", |folder| {
        run(cmd!("rm", "-rf", folder));
        let home = crate::machine::scratch();
        let mut command = powershell(script, home.path());
        command.args(arguments(folder));
        run(command);
    })
}

/// Each job is an assembly's name, a kind that `compile.ps1` knows, and the names of its sources.
fn compile(libraries: &[PathBuf], framework: &str, jobs: &[(&str, &str, &[&str])]) -> PathBuf {
    made(&format!("{libraries:?}{jobs:?}"), "compile.ps1", |folder| {
        let libraries = std::env::join_paths(libraries).unwrap();
        let mut arguments = vec![libraries.into_string().unwrap()];
        fs::create_dir(folder).unwrap();
        for (name, kind, sources) in jobs {
            let settings = format!(
                r#"{{"runtimeOptions":{{"rollForward":"LatestMajor","framework":{{"name":"{framework}","version":"8.0.0"}}}}}}"#
            );
            fs::write(folder.join(format!("{name}.runtimeconfig.json")), settings).unwrap();
            let path = |name| source(&format!("dotnet/{name}.cs")).display().to_string();
            let sources = Vec::from_iter(sources.iter().map(path)).join("|");
            arguments.push(format!("{}/{name}.dll|{kind}|{sources}", folder.display()));
        }
        arguments
    })
}

/// `Shapes.cs`: `shop` is optimised and has its PDB beside it, `embedded` has it inside, and `debug`
/// is not optimised. `probe` is `Probe.cs` alone.
pub fn assembly(name: &str) -> PathBuf {
    let shapes = &["Shapes", "Probe"][..];
    let jobs = [
        ("shop", "beside", shapes),
        ("embedded", "embedded", shapes),
        ("debug", "debug", shapes),
        ("probe", "beside", &["Probe"]),
        ("Even", "embedded", &["Even"]),
        ("Odd", "embedded", &["Odd"]),
    ];
    compile(&[libraries(ALL[0])], "Microsoft.NETCore.App", &jobs).join(format!("{name}.dll"))
}

/// `server` or `analyzer`, which take the SDK.
pub fn sdk_assembly(name: &str) -> PathBuf {
    const WEB: &str = "Microsoft.AspNetCore.App";
    let libraries = [
        libraries(SDK),
        installed(root(SDK).join("shared").join(WEB)),
        compiler(),
    ];
    let jobs = [
        ("server", "beside", &["Server", "Probe"][..]),
        ("analyzer", "beside", &["Analyzer", "Probe"]),
    ];
    compile(&libraries, WEB, &jobs).join(format!("{name}.dll"))
}

/// `shop` and its runtime in one file. `options` is one of the SDK's `BundleOptions`.
pub fn single_file(options: &str) -> PathBuf {
    let (root, shop) = (root(SDK), assembly("shop"));
    let arguments = |folder: &Path| {
        let all = [root.as_path(), shop.as_path(), folder, Path::new(options)];
        all.map(|path: &Path| path.display().to_string()).into()
    };
    made(options, "bundle.ps1", arguments).join("shop")
}
