//! A service's name from the jar or the main class that `java` runs.

use std::path::Path;

/// Options whose value is the next argument.
const WITH_VALUE: &str = "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules \
    --limit-modules --add-exports --add-opens --add-reads --patch-module --enable-native-access --source \
    --illegal-native-access --describe-module -d";
/// Classes and jars whose names say nothing by themselves.
const GENERIC: &str =
    "app application bootstrap console launcher main run runner server service start";

/// `arguments` start with the program's name. Those after the jar or the class may be secrets, and
/// so may the options' values.
pub(super) fn name<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<String> {
    // The JDK's tools, and programs that embed a VM, have names and arguments of their own.
    (arguments.next()?.rsplit('/').next()? == "java").then_some(())?;
    let mut is_jar = false;
    loop {
        match arguments.next()? {
            "-jar" => is_jar = true,
            "-m" | "--module" => return class(arguments.next()?),
            option if WITH_VALUE.split(' ').any(|it| it == option) => drop(arguments.next()),
            option if option.starts_with("--module=") => return class(option.split_once('=')?.1),
            // A file of arguments may end in the main class, so that the program's own come next.
            option if option.starts_with('@') => {
                return arguments
                    .skip_while(|it| *it != "-jar")
                    .nth(1)
                    .and_then(jar);
            }
            option if option.starts_with('-') => {}
            path if is_jar => return jar(path),
            path if path.ends_with(".java") => {
                return Some(Path::new(path).file_stem()?.to_str()?.into());
            }
            main => return class(main),
        }
    }
}

fn is_generic(name: &str) -> bool {
    GENERIC.split(' ').any(|it| it.eq_ignore_ascii_case(name))
}

/// Without its version, so that a deploy does not make another service.
fn jar(path: &str) -> Option<String> {
    let path = Path::new(path);
    matches!(path.extension()?.to_str()?, "jar" | "war").then_some(())?;
    let stem = path.file_stem()?.to_str()?;
    let is_version =
        |&(at, _): &(usize, &str)| stem[at + 1..].starts_with(|c: char| c.is_ascii_digit());
    let end = stem
        .match_indices('-')
        .find(is_version)
        .map_or(stem.len(), |it| it.0);
    Some(stem[..end].to_owned()).filter(|name| !name.is_empty())
}

/// `main` may start with its module and a slash.
fn class(main: &str) -> Option<String> {
    let is_name = |c: char| c.is_alphanumeric() || "._$/".contains(c);
    (main.chars().all(is_name) && !main.is_empty()).then_some(())?;
    let (module, class) = main.split_once('/').unwrap_or(("", main));
    let simple = class.rsplit(['.', '/']).next()?;
    Some(match is_generic(simple) {
        true if module.contains('.') => module.into(),
        true => class.into(),
        false => simple.into(),
    })
}
