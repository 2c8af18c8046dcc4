//! Reads the `--config` file: flat TOML whose keys are the names of options.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use clap::Command;
use toml::{Table, Value};

use super::{Setting, options, repeats};

const MAX_BYTES: u64 = 1 << 20;

pub(super) fn read<'a>(command: &'a Command, path: &Path) -> anyhow::Result<Vec<Setting<'a>>> {
    let name = path.display();
    let text = text(path).with_context(|| format!("cannot read the config file {name}"))?;
    let table: Table = text
        .parse()
        .with_context(|| format!("the config file {name} is not valid TOML"))?;
    let mut settings: Vec<Setting<'_>> = Vec::new();
    for (key, value) in &table {
        let Some((_, option)) = options(command).find(|(long, _)| *long == key.replace('_', "-"))
        else {
            let known: Vec<_> = options(command)
                .map(|(long, _)| long.replace('-', "_"))
                .collect();
            bail!(
                "unknown key {key:?} in {name}: `{}` takes {}",
                command.get_name(),
                known.join(", ")
            );
        };
        let origin = format!("the key {key:?} in {name}");
        ensure!(
            settings.iter().all(|setting| setting.option != option),
            "{origin} is there twice"
        );
        let values: Option<_> = match value {
            Value::Array(items) => items.iter().map(|item| scalar("", item)).collect(),
            Value::Table(pairs) if repeats(option) => pairs
                .iter()
                .map(|(key, item)| scalar(&format!("{key}="), item))
                .collect(),
            _ => scalar("", value).map(|value| vec![value]),
        };
        let values =
            values.with_context(|| format!("{origin} cannot hold nested tables or lists"))?;
        settings.push(Setting {
            option,
            values,
            origin,
        });
    }
    Ok(settings)
}

fn scalar(prefix: &str, value: &Value) -> Option<OsString> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Array(_) | Value::Table(_) => return None,
        other => other.to_string(),
    };
    Some(format!("{prefix}{text}").into())
}

/// UTF-8, or UTF-16 with a byte-order mark, as some Windows editors save it.
fn text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is over the limit of {MAX_BYTES} bytes"
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "its encoding is not known; save it as UTF-8"
    );
    Ok(text.into_owned())
}
