//! Installs Debian packages, or says what to install where that cannot be done.

use anyhow::{Result, ensure};
use pilotlight_tests::machine::find;

use crate::progress::watch;
use crate::shell::{self, Run, command};

/// Something from apt: the program that shows that it is here, and the package that brings it.
/// A program from any other source will do.
pub type Package = (&'static str, &'static str);

/// Stands for the program where only the package will do.
pub const PACKAGE_ITSELF: &str = "";

/// Installs what it can of the packages, and names the rest.
pub fn offer(packages: &[Package]) -> Result<()> {
    let outcome = install(packages);
    let missing = missing(packages);
    if !missing.is_empty() {
        println!("{}", advice(&missing));
        println!("Every stage that can run without them will. A test that lacks one fails.");
    }
    outcome
}

/// Installs the packages, and fails if that leaves a program missing.
pub fn require(packages: &[Package]) -> Result<()> {
    install(packages)?;
    let mut missing = missing(packages);
    if find("dpkg-query").is_none() {
        // There is no telling whether a library is here.
        missing.retain(|(program, _)| *program != PACKAGE_ITSELF);
    }
    ensure!(missing.is_empty(), "{}", advice(&missing));
    Ok(())
}

fn advice(missing: &[Package]) -> String {
    let cause = match find("apt-get") {
        Some(_) => "apt did not bring all packages",
        None => "This system has no apt",
    };
    let names = Vec::from_iter(missing.iter().map(|(_, package)| *package)).join(" ");
    format!("{cause}. Install your system's likes of these from Debian 12:\n    {names}")
}

/// Installs the missing packages that apt has, as root, without starting their services.
fn install(packages: &[Package]) -> Result<()> {
    let names = Vec::from_iter(missing(packages).into_iter().map(|(_, package)| package));
    if names.is_empty() || find("apt-get").is_none() {
        return Ok(());
    }
    println!("installing {}", names.join(" "));
    let mut script = shell::as_root("sh", &[])?;
    if !rustix::process::geteuid().is_root() {
        // It asks for a password now, before lines of progress can bury the question.
        command("sudo").arg("true").run()?;
    }
    script.args(["-c", include_str!("install.sh"), "sh"]);
    watch("Debian packages", script.args(names)).map(drop)
}

/// Each package once.
fn missing(packages: &[Package]) -> Vec<Package> {
    let mut missing = packages.to_vec();
    missing.retain(|(program, package)| find(program).is_none() && !is_installed(package));
    missing.sort_by_key(|(_, package)| *package);
    missing.dedup_by_key(|(_, package)| *package);
    missing
}

fn is_installed(package: &str) -> bool {
    let query = command("dpkg-query")
        .args(["-W", "-f=${db:Status-Status}", package])
        .output();
    query.is_ok_and(|output| output.stdout == b"installed")
}
