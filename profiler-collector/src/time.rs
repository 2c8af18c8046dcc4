//! Points in time as people type them: RFC 3339, Unix milliseconds, `now` or `now-15m`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

const LATEST_MILLIS: u64 = u64::MAX / 1_000_000;

/// Reads a point in time. The error says what is accepted.
pub fn parse_time(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    let text = text.trim();
    let time = match text.strip_prefix("now").map(str::trim_start) {
        Some("") => Some(now),
        Some(rest) => ago(rest).map(|ago| now.checked_sub(ago).unwrap_or(UNIX_EPOCH)),
        None => match text.parse() {
            Ok(millis @ ..=LATEST_MILLIS) => Some(UNIX_EPOCH + Duration::from_millis(millis)),
            Ok(_) => {
                return Err(format!(
                    "{text} is too late: a number is read as Unix milliseconds"
                ));
            }
            Err(_) => rfc3339(&text.to_ascii_uppercase()),
        },
    };
    time.map(|time| time.max(UNIX_EPOCH)).ok_or_else(|| {
        format!("{text:?} is not a time: use now, now-15m, Unix milliseconds, or RFC 3339 with a zone, such as 2026-01-31T09:00:00Z")
    })
}

/// Nanoseconds since the Unix epoch, held within what a `u64` can say.
pub fn unix_nanos(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    u64::try_from(since.as_nanos()).unwrap_or(u64::MAX)
}

fn ago(text: &str) -> Option<Duration> {
    humantime::parse_duration(text.strip_prefix('-')?).ok()
}

/// humantime reads only UTC, so the offset is applied here.
fn rfc3339(text: &str) -> Option<SystemTime> {
    let utc =
        |local: &str| humantime::parse_rfc3339(&format!("{}Z", local.replacen(' ', "T", 1))).ok();
    if let Some(local) = text.strip_suffix('Z') {
        return utc(local);
    }
    let (local, zone) = text.split_at_checked(text.rfind(['+', '-'])?)?;
    let (hours, minutes) = zone[1..].split_once(':')?;
    let field = |text: &str, limit| {
        text.parse::<u64>()
            .ok()
            .filter(|&n| text.len() == 2 && n < limit)
    };
    let offset = Duration::from_secs(field(hours, 24)? * 3600 + field(minutes, 60)? * 60);
    if zone.starts_with('+') {
        utc(local)?.checked_sub(offset)
    } else {
        utc(local)?.checked_add(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(text: &str) -> Option<u64> {
        let time = parse_time(text, UNIX_EPOCH + Duration::from_secs(10_000)).ok()?;
        Some(unix_nanos(time) / 1_000_000_000)
    }

    #[test]
    fn reads_relative_and_absolute_times() {
        assert_eq!(seconds("now"), Some(10_000));
        assert_eq!(seconds("now-15m"), Some(9_100));
        assert_eq!(seconds("now - 100y"), Some(0));
        // From `date -d 2026-01-31T09:00:00Z +%s`.
        for text in [
            "1769850000250",
            "2026-01-31T09:00:00Z",
            "2026-01-31t09:00:00.25z",
            "2026-01-31T14:30:00+05:30",
            "2026-01-31 01:00:00-08:00",
        ] {
            assert_eq!(seconds(text), Some(1_769_850_000), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_ambiguous() {
        for text in [
            "",
            "now15m",
            "now-15",
            "2026-01-31",
            "2026-01-31T09:00:00",
            "2026-02-30T09:00:00Z",
            "é+é:é",
        ] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
