//! A service's name from the script that Node.js or Deno runs.

use std::path::Path;

use super::versions::Host;

/// Options after which no script follows.
const INLINE: &[&str] = &[
    "-e", "--eval", "-p", "--print", "-pe", "-", "--run", "--test",
];
/// Options whose value is often a script too.
const WITH_VALUE: &[&str] = &[
    "-r",
    "--require",
    "--import",
    "--loader",
    "--experimental-loader",
    "-C",
    "--conditions",
    "--env-file",
    "--title",
    "--watch-path",
];
const DENO_WITH_VALUE: &[&str] = &[
    "-c",
    "--config",
    "--import-map",
    "--import",
    "--preload",
    "--require",
];
/// Deno's commands that run a script. It takes one with no command too.
const DENO_COMMANDS: &[&str] = &["run", "serve", "x"];
const EXTENSIONS: &[&str] = &["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"];
/// Names that say nothing, so that the folder above names the service.
const GENERIC: &[&str] = &[
    "app", "bin", "build", "cli", "dist", "index", "lib", "main", "mod", "out", "server", "src",
    "www",
];

/// `arguments` start with the program's name, and `folder` is the working directory.
///
/// Any other argument may be a secret. So the script has to come first after the options, and has
/// to look like one unless it is the very first argument, or the first after Deno's command.
pub(super) fn name<'a>(
    host: Host,
    mut arguments: impl Iterator<Item = &'a str>,
    folder: &Path,
) -> Option<String> {
    // A program that embeds Node.js, or has set its own title, has arguments of its own kind.
    let program = arguments.next()?.rsplit('/').next()?;
    let version = match host {
        Host::Node => program
            .strip_prefix("nodejs")
            .or(program.strip_prefix("node"))?,
        Host::Deno => program.strip_prefix("deno")?,
    };
    (!version.contains(char::is_alphabetic)).then_some(())?;
    let (inline, with_value, mut commands) = match host {
        Host::Node => (INLINE, WITH_VALUE, &[][..]),
        Host::Deno => (&["-"][..], DENO_WITH_VALUE, DENO_COMMANDS),
    };
    let mut may_be_value = false;
    let script = loop {
        let argument = arguments.next().filter(|argument| !argument.is_empty())?;
        let option = argument.split('=').next()?;
        if inline.contains(&option) {
            return None;
        } else if with_value.contains(&argument) {
            arguments.next();
            may_be_value = false;
        } else if argument.starts_with('-') {
            may_be_value = option == argument && argument != "--";
        } else if commands.contains(&argument) {
            (commands, may_be_value) = (&[], false);
        } else {
            break argument;
        }
    };
    if let Some(package) = script.strip_prefix("npm:").or(script.strip_prefix("jsr:")) {
        let last = package.rsplit('/').next()?.split('@').next();
        return last.filter(|name| !name.is_empty()).map(Into::into);
    }
    // Of a URL only the path is looked at: a password may come before it, and a token after it.
    let script = Path::new(match script.split_once("://") {
        Some((_, rest)) => {
            let rest = rest.split(['?', '#']).next()?;
            &rest[rest.find('/')?..]
        }
        None => script,
    });
    let is_script = (script.extension()).is_some_and(|end| EXTENSIONS.iter().any(|e| end == *e));
    // With no command before it, it may be another of Deno's.
    if (may_be_value || !commands.is_empty()) && !is_script {
        return None;
    }
    let mut path = folder.join(script);
    if is_script {
        path.set_extension("");
    }
    let parts = path.iter().rev().filter_map(|part| part.to_str());
    let mut names = parts.take_while(|part| !matches!(*part, "/" | ".." | "usr" | "home"));
    let own = names.clone().next();
    let name = names.find(|name| !GENERIC.contains(name)).or(own)?;
    Some(name.into())
}
