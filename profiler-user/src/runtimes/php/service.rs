//! The name that a PHP process gives its service: its FPM pool, or its script.

use std::path::Path;

use crate::process::procfs;

/// The options that are followed by a value.
const WITH_VALUE: &[&str] = &["-c", "-d", "-t", "-z", "--php-ini", "--define", "--docroot"];
/// The options that are followed by code, which is nobody's business, or by no script.
const WITHOUT_SCRIPT: &[&str] = &[
    "-r",
    "-B",
    "-R",
    "-E",
    "-S",
    "--run",
    "--process",
    "--server",
];

pub(super) fn name(pid: u32, is_cli: bool) -> Option<String> {
    let command = procfs::command_line(pid)?;
    let name = if is_cli {
        script(&command)
    } else {
        pool(&command)
    };
    name.filter(|name| !name.is_empty()).map(str::to_owned)
}

fn pool(title: &str) -> Option<&str> {
    let pool = title.strip_prefix("php-fpm: pool ")?;
    pool.split('\0').next().map(str::trim_end)
}

fn script(command: &str) -> Option<&str> {
    // An argument that the limit has cut is no name.
    let mut arguments = command.rsplit_once('\0')?.0.split('\0').skip(1);
    while let Some(argument) = arguments.next() {
        let path = argument
            .strip_prefix("--file=")
            .or(argument.strip_prefix("-f"));
        let path = path.filter(|path| !path.is_empty()).unwrap_or(argument);
        if !path.starts_with('-') {
            let name = Path::new(path).file_name()?.to_str()?;
            return name
                .strip_suffix(".php")
                .or(name.strip_suffix(".phar"))
                .or(Some(name));
        }
        // Flags can be joined, as in `-nr`.
        let option = match argument.strip_prefix("--") {
            Some(_) => argument.to_owned(),
            None => format!(
                "-{}",
                argument[1..].trim_start_matches(['n', 'q', 'e', 'C', 'H'])
            ),
        };
        if option == "--" || WITHOUT_SCRIPT.iter().any(|known| option.starts_with(known)) {
            return None;
        }
        if WITH_VALUE.contains(&option.as_str()) {
            arguments.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_among_the_options() {
        for (command, expected) in [
            ("php /srv/worker.php --queue mail", Some("worker")),
            (
                "php -n -d a=b -dc=d -c x.ini artisan serve",
                Some("artisan"),
            ),
            ("php -nd a=b -f tools/composer.phar", Some("composer")),
            ("php --file=job.php", Some("job")),
            ("php -r secret();", None),
            ("php -nr secret();", None),
            ("php -S 127.0.0.1:80", None),
            ("php -- password", None),
            ("php", None),
        ] {
            let command = command.replace(' ', "\0") + "\0";
            assert_eq!(script(&command), expected, "{command:?}");
        }
    }

    #[test]
    fn only_workers_have_a_pool() {
        assert_eq!(pool("php-fpm: pool shop   \0\0\0"), Some("shop"));
        assert_eq!(pool("php-fpm: master process (/etc/fpm.conf)\0"), None);
    }
}
