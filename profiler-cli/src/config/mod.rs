//! Gives every option of a server command a `PILOTLIGHT_*` variable and a key in a TOML file.
//!
//! Both are turned into flags before clap parses, so a command declares each option once, and its
//! rules hold for every source. A flag beats a variable, which beats the file.

mod file;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};

const CONFIG: &str = "config";
const HELP: &str = "Each option also has a variable and a key in the --config file: --some-name is \
                    PILOTLIGHT_SOME_NAME and some_name. A flag beats a variable, which beats the file.";

/// Values for one option, from outside the command line.
struct Setting<'a> {
    option: &'a Arg,
    values: Vec<OsString>,
    /// Where they were found, for messages.
    origin: String,
}

/// Adds `--config` to the subcommands named in `servers`.
pub fn extend(root: Command, servers: &[&str]) -> Command {
    root.mut_subcommands(|command| {
        if !servers.contains(&command.get_name()) {
            return command;
        }
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf));
        command
            .arg(config.help("Read options from this TOML file"))
            .after_help(HELP)
    })
}

/// Adds to `arguments` the flags that variables and the file stand for.
pub fn complete(
    root: &Command,
    mut arguments: Vec<OsString>,
    variable: impl Fn(&str) -> Option<OsString>,
) -> anyhow::Result<Vec<OsString>> {
    let command = arguments.get(1).and_then(|name| root.find_subcommand(name));
    let Some(command) =
        command.filter(|command| command.get_arguments().any(|arg| arg.get_id() == CONFIG))
    else {
        return Ok(arguments);
    };
    // Errors are left for the real parse, and so is `--help`.
    let Ok(typed) = command
        .clone()
        .ignore_errors(true)
        .try_get_matches_from(&arguments[1..])
    else {
        return Ok(arguments);
    };
    let variable = |long: &str| variable(&variable_name(long)).filter(|value| !value.is_empty());
    let path = typed
        .get_one(CONFIG)
        .cloned()
        .or_else(|| variable(CONFIG).map(PathBuf::from));
    let from_file = path
        .map(|path| file::read(command, &path))
        .transpose()?
        .unwrap_or_default();
    let from_variables = options(command)
        .filter_map(|(long, option)| Some(from_variable(long, option, variable(long)?)));

    let is_typed =
        |arg: &&Arg| typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut decided: Vec<&Arg> = command.get_arguments().filter(is_typed).collect();
    let mut flags = Vec::new();
    for mut layer in [from_variables.collect(), from_file] {
        layer.retain(|setting: &Setting<'_>| {
            !decided
                .iter()
                .any(|arg| excludes(command, arg, setting.option))
        });
        for setting in layer {
            flags.extend(setting.flags().with_context(|| setting.origin.clone())?);
            decided.push(setting.option);
        }
    }
    arguments.splice(2..2, flags);
    Ok(arguments)
}

/// The options that can be set from outside, with their long names.
fn options(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    command
        .get_arguments()
        .filter_map(|arg| Some((arg.get_long()?, arg)))
        .filter(|(long, _)| *long != CONFIG)
}

fn variable_name(long: &str) -> String {
    format!("PILOTLIGHT_{}", long.to_uppercase().replace('-', "_"))
}

fn repeats(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// Splits at the commas that are outside a selector's braces.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let items = list.split(move |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth <= 0
    });
    items.map(str::trim)
}

fn from_variable<'a>(long: &str, option: &'a Arg, value: OsString) -> Setting<'a> {
    let values = match value.to_str() {
        Some(list) if repeats(option) => split_list(list).map(OsString::from).collect(),
        _ => vec![value],
    };
    Setting {
        option,
        values,
        origin: variable_name(long),
    }
}

/// Whether setting one leaves no room for the other: `--pid` overrides a file's `all = true`.
fn excludes(command: &Command, a: &Arg, b: &Arg) -> bool {
    let conflicts = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
    let alternatives = command.get_groups().any(|group| {
        let holds = |arg: &Arg| group.get_args().any(|id| id == arg.get_id());
        holds(a) && holds(b) && !group.clone().is_multiple()
    });
    a == b || conflicts(a, b) || conflicts(b, a) || alternatives
}

impl Setting<'_> {
    fn flags(&self) -> anyhow::Result<Vec<OsString>> {
        if self.values.len() != 1 && !repeats(self.option) {
            bail!("it takes one value, not a list");
        }
        let long = self.option.get_long().unwrap_or_default();
        let mut flags = Vec::new();
        for value in &self.values {
            let mut flag = OsString::from(format!("--{long}"));
            if self.option.get_action().takes_values() {
                flag.extend(["=".as_ref(), value.as_os_str()]);
                self.check(long, &flag)?;
            } else if !switch(value)? {
                continue;
            }
            flags.push(flag);
        }
        Ok(flags)
    }

    /// Parses the flag alone, so that a bad value is blamed on where it came from.
    fn check(&self, long: &str, flag: &OsString) -> anyhow::Result<()> {
        let alone = Arg::new("VALUE")
            .long(long.to_owned())
            .value_parser(self.option.get_value_parser().clone())
            .value_delimiter(self.option.get_value_delimiter());
        let parser = Command::new("")
            .no_binary_name(true)
            .disable_help_flag(true)
            .arg(alone);
        if let Err(error) = parser.try_get_matches_from([flag]) {
            bail!(
                "{}",
                error.to_string().trim_start_matches("error: ").trim_end()
            );
        }
        Ok(())
    }
}

fn switch(value: &OsString) -> anyhow::Result<bool> {
    match value.to_string_lossy().to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        other => bail!("it is true or false, not {other:?}"),
    }
}
