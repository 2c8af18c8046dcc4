//! A Ruby service's default name: its script, or the program in the title that it has given itself.
//! No other argument is kept.

use crate::process::procfs;

pub(super) fn name(pid: u32) -> Option<String> {
    from_command(&procfs::command_line(pid)?)
}

pub(super) fn from_command(command: &str) -> Option<String> {
    // A title takes the place of all arguments, and is padded.
    let title = command.trim_end_matches(['\0', ' ']);
    if !title.contains('\0') {
        let program = stem(title.split(' ').next()?.trim_end_matches(':'))?;
        return (!is_interpreter(program)).then(|| program.to_owned());
    }
    // An argument that the limit has cut is no name.
    let mut words = command.rsplit_once('\0')?.0.split('\0');
    // A program that embeds Ruby has arguments of its own kind.
    is_interpreter(stem(words.next()?)?).then_some(())?;
    let script = stem(script(&mut words)?)?;
    // Bundler loads the command into its own process.
    let is_launcher = matches!(script, "bundle" | "bundler") && words.next() == Some("exec");
    let command = is_launcher.then(|| words.find(|word| !word.starts_with('-')).and_then(stem));
    Some(command.flatten().unwrap_or(script).to_owned())
}

fn is_interpreter(program: &str) -> bool {
    let version = program.strip_prefix("ruby");
    version.is_some_and(|rest| rest.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

fn stem(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?;
    Some(name.strip_suffix(".rb").unwrap_or(name)).filter(|name| !name.is_empty())
}

/// The first argument that is no option, unless the code comes from elsewhere.
fn script<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const WITH_VALUE: &[&str] = &[
        "--backtrace-limit",
        "--crash-report",
        "--disable",
        "--dump",
        "--enable",
        "--encoding",
        "--external-encoding",
        "--internal-encoding",
        "--parser",
    ];
    loop {
        let word = words.next()?;
        let takes_next = match word.strip_prefix('-') {
            None => return Some(word),
            Some("") => return None,
            Some("-") => return words.next().filter(|word| *word != "-"),
            Some(long) if long.starts_with('-') => WITH_VALUE.contains(&word),
            // Flags can be joined, as in `-wI lib`. These end such a run.
            Some(flags) => match flags.find(['e', 'C', 'X', 'E', 'I', 'r', 'F', 'i', 'x', ':']) {
                Some(at) if flags[at..].starts_with('e') => return None,
                Some(at) => ["C", "X", "E", "I", "r"].contains(&&flags[at..]),
                None => false,
            },
        };
        if takes_next {
            words.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_among_the_options() {
        for (command, expected) in [
            ("ruby /srv/worker.rb --queue mail", Some("worker")),
            ("/usr/bin/ruby3.1 /usr/bin/rubocop -a", Some("rubocop")),
            (
                "ruby -wI lib -rjson -r set --yjit bin/rails s",
                Some("rails"),
            ),
            ("ruby -W:no-deprecated --enable yjit a.rb", Some("a")),
            ("ruby -- -odd.rb", Some("-odd")),
            (
                "ruby /bin/bundle exec --keep-file-descriptors puma",
                Some("puma"),
            ),
            ("ruby /bin/bundle install secret", Some("bundle")),
            ("ruby -e secret", None),
            ("ruby -ne secret file", None),
            ("ruby - secret", None),
            ("ruby", None),
            ("vim secret", None),
        ] {
            let command = command.replace(' ', "\0") + "\0";
            assert_eq!(from_command(&command).as_deref(), expected, "{command:?}");
        }
    }

    #[test]
    fn of_a_title_only_the_program_is_kept() {
        for (title, expected) in [
            ("puma 6.4.2 (tcp://127.0.0.1:80) [shop]\0\0\0", "puma"),
            ("puma: cluster worker 0: 17 [shop]   \0", "puma"),
            ("/usr/local/bin/sidekiq -q secret\0", "sidekiq"),
        ] {
            assert_eq!(from_command(title).as_deref(), Some(expected));
        }
    }
}
