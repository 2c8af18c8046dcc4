//! Kernels that cannot, or must not, be profiled.

use anyhow::{Result, bail};

type Version = (u32, u32, u32);

/// The first with the mapping tree that the programs search.
const OLDEST: Version = (6, 1, 0);

pub(crate) fn release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub(crate) fn check(allow_unsafe: bool) -> Result<()> {
    let build = rustix::system::uname()
        .version()
        .to_string_lossy()
        .into_owned();
    let signature = std::fs::read_to_string("/proc/version_signature").unwrap_or_default();
    judge(&release(), &format!("{build} {signature}"), allow_unsafe)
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
fn judge(release: &str, details: &str, allow_unsafe: bool) -> Result<()> {
    let Some(named) = parse(release) else {
        return Ok(());
    };
    let same_series = |other: &Version| (other.0, other.1) == (named.0, named.1);
    let stated = details
        .split_whitespace()
        .filter_map(parse)
        .filter(same_series);
    let version = stated.fold(named, Version::max);
    if version < OLDEST {
        bail!("kernel {release} is too old: upgrade to Linux 6.1 or later");
    }
    // This cannot be probed, since the symptom is a frozen host. The fix is commit d319f344561d,
    // "mm: Fix copy_from_user_nofault()".
    if !allow_unsafe && matches!(version, (6, 1, ..36) | (6, 2, _) | (6, 3, ..10)) {
        bail!(
            "kernel {release} can deadlock when a profiler reads a stack: upgrade to 6.1.36, \
             6.3.10, 6.4 or later. If your vendor has backported the fix to \
             copy_from_user_nofault, pass --allow-unsafe-kernel"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(release: &str, details: &str) -> String {
        judge(release, details, false).map_or_else(|error| error.to_string(), |()| "fine".into())
    }

    #[test]
    fn old_and_unsafe_kernels_are_refused() {
        assert!(verdict("5.15.0-91-generic", "").contains("too old"));
        assert!(verdict("6.1.25-37.47.amzn2023.x86_64", "").contains("deadlock"));
        assert!(
            verdict("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)").contains("deadlock")
        );
        assert!(
            verdict("6.2.0-39-generic", "Ubuntu 6.2.0-39.40-generic 6.2.16").contains("deadlock")
        );
        assert!(judge("6.2.0", "", true).is_ok());
        assert!(judge("5.10.0", "", true).is_err());
    }

    #[test]
    fn fixed_kernels_pass() {
        assert_eq!(
            verdict("6.1.0-37-amd64", "#1 SMP Debian 6.1.140-1 (2025-05-22)"),
            "fine"
        );
        assert_eq!(verdict("6.3.10", ""), "fine");
        assert_eq!(verdict("7.0", "#1 SMP"), "fine");
    }
}
