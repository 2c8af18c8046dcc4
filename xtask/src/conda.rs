//! Environments from conda-forge, which has the versions of runtimes that Debian lacks.
//!
//! Tests find their programs with `machine::conda(NAME, PROGRAM)`.

use std::fs;

use anyhow::{Context, Result};
use pilotlight_tests::machine::find;

use crate::shell::{self, Run, command};

/// Each environment's name, and the packages in it.
const ENVIRONMENTS: &[(&str, &[&str])] = &[
    ("deno", &["deno=2"]),
    ("go", &["go-nocgo=1.26"]),
    (
        "kubernetes",
        &["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"],
    ),
    ("node-22", &["nodejs=22"]),
    ("openjdk-21", &["openjdk=21"]),
    ("php-7.4", &["php=7.4"]),
    ("php-8.0", &["php=8.0"]),
    ("php-8.1", &["php=8.1"]),
    ("php-8.5", &["php=8.5"]),
    ("powershell-7", &["powershell=7"]),
    ("node-20", &["nodejs=20"]),
    ("node-24", &["nodejs=24"]),
    ("node-26", &["nodejs=26", "typescript=5.9"]),
    ("python-3.9", &["python=3.9"]),
    ("python-3.10", &["python=3.10"]),
    ("python-3.11", &["python=3.11"]),
    ("python-3.12", &["python=3.12"]),
    ("python-3.13", &["python=3.13"]),
    ("python-3.13t", &["python-freethreading=3.13"]),
    ("python-3.14", &["python=3.14"]),
    ("python-3.14t", &["python-freethreading=3.14"]),
];

/// Creates the environments whose names start with `prefix`, unless the cache has them.
pub fn install(prefix: &str) -> Result<()> {
    (ENVIRONMENTS.iter())
        .filter(|(name, _)| name.starts_with(prefix))
        .try_for_each(|(name, packages)| create(name, packages))
}

fn create(name: &str, packages: &[&str]) -> Result<()> {
    let folder = shell::cache()?.join("conda").join(name);
    let (record, wanted) = (folder.join("installed.txt"), packages.join(" "));
    if fs::read_to_string(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let micromamba = find("micromamba").with_context(|| {
        format!("put micromamba on PATH: it installs {wanted} from conda-forge")
    })?;
    println!("installing {wanted}");
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot remove {}", folder.display()))?;
    }
    command(micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(&folder)
        .args(packages)
        .run()?;
    Ok(fs::write(record, wanted)?)
}
