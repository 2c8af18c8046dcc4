//! Lists of CPUs, as the kernel writes them: `0,2-3`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

/// The most that a kernel can be built for.
const MAX_CPUS: u32 = 8192;

pub(crate) fn parse(list: &str) -> Result<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    for part in list.split(',').map(str::trim) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse()) else {
            anyhow::bail!("{part:?} is neither a CPU's number nor a range such as 2-3");
        };
        ensure!(
            first <= last && last < MAX_CPUS,
            "{part:?} is not a range of CPUs below {MAX_CPUS}"
        );
        cpus.extend(first..=last);
    }
    Ok(cpus)
}

fn read(name: &str) -> Result<BTreeSet<u32>> {
    let path = format!("/sys/devices/system/cpu/{name}");
    let list = std::fs::read_to_string(&path)
        .with_context(|| format!("cannot read {path}; is /sys mounted?"))?;
    parse(&list)
}

pub(crate) fn online() -> Result<BTreeSet<u32>> {
    read("online")
}

/// One more than the highest number that a CPU can ever have here.
pub(crate) fn limit() -> Result<u32> {
    Ok(read("possible")?.last().map_or(1, |last| last + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_have_gaps_and_ranges() {
        assert_eq!(Vec::from_iter(parse("0,2-3\n").unwrap()), [0, 2, 3]);
        for bad in ["", "1,", "3-1", "a", "-1", "0-4000000000"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
