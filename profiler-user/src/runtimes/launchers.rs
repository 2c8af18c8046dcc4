//! A service's name from the script that Node.js, Deno, Bun or `jsc` runs.

use std::fs;
use std::path::Path;

use crate::process::procfs;

#[derive(Clone, Copy)]
pub(super) enum Launcher {
    Node,
    Deno,
    Bun,
    Jsc,
}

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
const BUN_WITH_VALUE: &[&str] = &["-r", "--preload", "--require", "--import", "--env-file"];
/// Deno's commands that run a script. It takes one with no command too.
const DENO_COMMANDS: &[&str] = &["run", "serve", "x"];
const EXTENSIONS: &[&str] = &["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"];
/// Names that say nothing, so that the folder above names the service.
const GENERIC: &[&str] = &[
    "app", "bin", "build", "cli", "dist", "index", "lib", "main", "mod", "out", "server", "src",
    "www",
];

pub(super) fn service(launcher: Launcher, pid: u32) -> Option<String> {
    let command = procfs::command_line(pid)?;
    let task = procfs::living_thread(pid);
    let folder = fs::read_link(format!("/proc/{task}/cwd")).unwrap_or_default();
    name(launcher, command.split('\0'), &folder)
}

/// `arguments` start with the program's name, and `folder` is the working directory.
///
/// Any other argument may be a secret. So the script has to come first after the options, and has
/// to look like one unless it is the very first argument, or the first after a command.
fn name<'a>(
    launcher: Launcher,
    mut arguments: impl Iterator<Item = &'a str>,
    folder: &Path,
) -> Option<String> {
    // A program that embeds Node.js, or has set its own title, has arguments of its own kind.
    let program = arguments.next()?.rsplit('/').next()?;
    let version = match launcher {
        Launcher::Node => program
            .strip_prefix("nodejs")
            .or(program.strip_prefix("node"))?,
        Launcher::Deno => program.strip_prefix("deno")?,
        Launcher::Bun => program.strip_prefix("bun")?,
        Launcher::Jsc => program.strip_prefix("jsc")?,
    };
    (!version.contains(char::is_alphabetic)).then_some(())?;
    let (inline, with_value, mut commands) = match launcher {
        Launcher::Node => (INLINE, WITH_VALUE, &[][..]),
        Launcher::Deno => (&["-"][..], DENO_WITH_VALUE, DENO_COMMANDS),
        Launcher::Bun => (INLINE, BUN_WITH_VALUE, &["run", "x"][..]),
        Launcher::Jsc => (INLINE, &[][..], &[][..]),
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
    // With no command before it, it may be another command.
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

#[test]
fn the_script_names_the_service() {
    for (command, expected) in [
        ("node billing.js --token secret", Some("billing")),
        (
            "/usr/bin/node --inspect=9229 /opt/api/dist/index.mjs",
            Some("api"),
        ),
        ("node -r ./tracing.js --no-warnings server.js", Some("shop")),
        ("node .", Some("shop")),
        ("nodejs /usr/local/bin/tsc", Some("tsc")),
        ("node /app/index.js", Some("index")),
        ("node --unknown secret worker.js", None),
        ("node -e secret", None),
        ("node", None),
        ("nodemon secret", None),
        ("deno run -A -c deno.ts billing.ts secret", Some("billing")),
        ("deno -q serve --port=80 api/mod.tsx", Some("api")),
        ("deno -A main.ts", Some("shop")),
        ("deno run -A npm:typescript@5/tsc", Some("tsc")),
        ("deno x jsr:@shop/cart@1.2", Some("cart")),
        (
            "deno run https://me:secret@host/main.ts?secret/a.ts",
            Some("main"),
        ),
        ("deno run --unknown secret a.ts", None),
        ("deno eval secret.js", None),
        ("deno task start", None),
        (
            "bun --hot run -r ./setup.ts billing.ts secret",
            Some("billing"),
        ),
        ("bun src/index.tsx", Some("shop")),
        ("bun -e secret.js", None),
        ("bun install secret", None),
        (
            "jsc --useFTLJIT=false -m report.js -- secret",
            Some("report"),
        ),
    ] {
        let launcher = match &command[..3] {
            "den" => Launcher::Deno,
            "bun" => Launcher::Bun,
            "jsc" => Launcher::Jsc,
            _ => Launcher::Node,
        };
        let name = name(launcher, command.split(' '), Path::new("/srv/shop"));
        assert_eq!(name.as_deref(), expected, "{command}");
    }
}
