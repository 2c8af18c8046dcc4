//! A service's name from the script that Node.js runs.

use std::path::Path;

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
const EXTENSIONS: &[&str] = &["js", "mjs", "cjs", "ts", "mts", "cts"];
/// Names that say nothing, so that the folder above names the service.
const GENERIC: &[&str] = &[
    "app", "bin", "build", "cli", "dist", "index", "lib", "main", "out", "server", "src", "www",
];

/// `arguments` start with the program's name, and `folder` is the working directory.
///
/// Any other argument may be a secret. So the script has to come first after the options, and has
/// to look like one unless it is the very first argument.
pub(super) fn name<'a>(
    mut arguments: impl Iterator<Item = &'a str>,
    folder: &Path,
) -> Option<String> {
    // A program that embeds Node.js, or has set its own title, has arguments of its own kind.
    let program = arguments.next()?.rsplit('/').next()?;
    let version = program
        .strip_prefix("nodejs")
        .or(program.strip_prefix("node"))?;
    (!version.contains(char::is_alphabetic)).then_some(())?;
    let mut may_be_value = false;
    let script = loop {
        let argument = arguments.next().filter(|argument| !argument.is_empty())?;
        let option = argument.split('=').next()?;
        if INLINE.contains(&option) {
            return None;
        } else if WITH_VALUE.contains(&argument) {
            arguments.next();
            may_be_value = false;
        } else if argument.starts_with('-') {
            may_be_value = option == argument && argument != "--";
        } else {
            break Path::new(argument);
        }
    };
    let is_script = (script.extension()).is_some_and(|end| EXTENSIONS.iter().any(|e| end == *e));
    if may_be_value && !is_script {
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
