//! A Python service's default name: the script or the module that the interpreter was given.
//! No other argument is kept.

use crate::process::procfs;

pub(super) fn name(pid: u32) -> Option<String> {
    from_words(procfs::command_line(pid)?.split('\0'))
}

fn from_words<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<String> {
    // A program that embeds Python, or has set its own title, has arguments of its own kind.
    let program = words.next()?.rsplit('/').next()?;
    let suffix = program
        .strip_prefix("platform-")
        .unwrap_or(program)
        .strip_prefix("python")?;
    let is_version = |c: char| c.is_ascii_digit() || ".dt".contains(c);
    suffix.chars().all(is_version).then_some(())?;

    while let Some(word) = words.next() {
        match word {
            "-" => return None,
            "--" => return script(words.next()?),
            "--check-hash-based-pycs" => drop(words.next()),
            _ if word.starts_with("--") => {}
            _ if word.starts_with('-') => {
                let Some(at) = word.find(['c', 'm', 'W', 'X']) else {
                    continue;
                };
                let value = Some(&word[at + 1..]).filter(|rest| !rest.is_empty());
                let value = value.or_else(|| words.next())?;
                match &word[at..=at] {
                    "c" => return None,
                    "m" => return Some(value.to_owned()).filter(|name| !name.is_empty()),
                    _ => {}
                }
            }
            _ => return script(word),
        }
    }
    None
}

fn script(path: &str) -> Option<String> {
    let mut names = path.rsplit('/');
    let name = names.find(|name| !matches!(*name, "" | "." | ".." | "__main__.py"))?;
    let stem = [".py", ".pyc", ".pyz"]
        .iter()
        .find_map(|end| name.strip_suffix(end));
    Some(
        stem.filter(|stem| !stem.is_empty())
            .unwrap_or(name)
            .to_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_or_module_names_the_service() {
        for (command, expected) in [
            ("python3 shop.py --port 80", Some("shop")),
            (
                "/venv/bin/python3.13t /venv/bin/gunicorn app:app",
                Some("gunicorn"),
            ),
            (
                "python -u -X dev -Wignore -m shop.api secret",
                Some("shop.api"),
            ),
            ("python -Bumhttp.server", Some("http.server")),
            (
                "python --check-hash-based-pycs never -- -odd.py",
                Some("-odd"),
            ),
            ("python /srv/shop/__main__.py", Some("shop")),
            ("python -Xcpu_count=2 shop/", Some("shop")),
            ("python -Ic print(1) secret", None),
            ("python - secret", None),
            ("python -m", None),
            ("python ", None),
            ("gunicorn: worker [app]", None),
            ("python-host secret", None),
        ] {
            assert_eq!(
                from_words(command.split(' ')).as_deref(),
                expected,
                "{command}"
            );
        }
    }
}
