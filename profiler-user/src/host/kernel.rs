//! The kernel's version, which says only that it has some fix. Its features are probed.

type Version = (u32, u32, u32);

pub(crate) fn release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// Whether every kernel of this version has the fix of `copy_from_user_nofault`.
pub(crate) fn is_known_to_have_fix() -> bool {
    let build = rustix::system::uname()
        .version()
        .to_string_lossy()
        .into_owned();
    let signature = std::fs::read_to_string("/proc/version_signature").unwrap_or_default();
    has_fix(&release(), &format!("{build} {signature}"))
}

fn parse(text: &str) -> Option<Version> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let mut numbers = text[..end].split('.').map(|number| number.parse().ok());
    Some((
        numbers.next()??,
        numbers.next()??,
        numbers.next().flatten().unwrap_or(0),
    ))
}

/// Debian and Ubuntu put 0 in the release's third place, and the true version in `details`.
fn has_fix(release: &str, details: &str) -> bool {
    let Some(named) = parse(release) else {
        return false;
    };
    let same_series = |other: &Version| (other.0, other.1) == (named.0, named.1);
    let stated = details
        .split_whitespace()
        .filter_map(parse)
        .filter(same_series);
    let version = stated.fold(named, Version::max);
    version >= (6, 3, 10) || matches!(version, (6, 1, 36..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn these_may_lack_the_fix() {
        for (release, details) in [
            ("5.14.0-503.14.1.el9_5.x86_64", ""),
            ("6.1.25-37.47.amzn2023.x86_64", ""),
            ("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)"),
            ("6.2.0-39-generic", "Ubuntu 6.2.0-39.40-generic 6.2.16"),
            ("6.3.9", ""),
            ("custom", ""),
        ] {
            assert!(!has_fix(release, details), "{release}");
        }
    }

    #[test]
    fn these_have_it() {
        assert!(has_fix(
            "6.1.0-37-amd64",
            "#1 SMP Debian 6.1.140-1 (2025-05-22)"
        ));
        assert!(has_fix("6.3.10", ""));
        assert!(has_fix("7.0", "#1 SMP"));
    }
}
