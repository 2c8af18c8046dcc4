//! Parsers for the kinds of value that several commands take.

use std::time::{Duration, SystemTime};

/// TIME: `500ms`, `10s` or `5m`, and more than nothing.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("the time must be more than zero".into()),
        Ok(duration) => Ok(duration),
        Err(_) => Err("a time is a number with a unit, such as 500ms, 10s or 5m".into()),
    }
}

/// T: RFC 3339, Unix milliseconds, `now` or `now-15m`.
pub fn time(text: &str) -> Result<SystemTime, String> {
    profiler_collector::parse_time(text, SystemTime::now())
}

/// SIZE: a number of bytes, or of `KiB`, `MiB` or `GiB`, however those are abbreviated.
pub fn size(text: &str) -> Result<u64, String> {
    let digits = text.find(|c: char| !c.is_ascii_digit());
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let shift = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| number.parse::<u64>().ok()?.checked_mul(1 << shift));
    let advice = "a size is a whole number with a unit, such as 64KiB or 256MiB";
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| advice.into())
}

/// PERCENT, as a share of one.
pub fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim_end_matches('%').parse::<f64>().ok();
    let number = number.filter(|number| (0.01..=100.0).contains(number));
    number
        .map(|number| number / 100.0)
        .ok_or_else(|| "give a number from 0.01 to 100".into())
}

/// K=V
pub fn label(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = pair.ok_or("a label is a name and a value, such as region=eu")?;
    Ok((name.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        assert_eq!(size("64KiB"), Ok(65536));
        assert_eq!(size("2 M"), Ok(2 << 20));
        for bad in ["", "0", "1.5G", "MiB", "99999999999G"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(duration("5m"), Ok(Duration::from_secs(300)));
        assert!(duration("10").unwrap_err().contains("unit"));
        assert!(duration("0s").unwrap_err().contains("more than zero"));
    }
}
