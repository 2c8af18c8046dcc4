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

/// The CPUs to sample: `0,2-3` picks those, and `^2-3` spares those. By default, all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuChoice {
    picked: Option<BTreeSet<u32>>,
    spared: BTreeSet<u32>,
}

impl std::str::FromStr for CpuChoice {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.strip_prefix('^') {
            Some(list) => Self {
                picked: None,
                spared: parse(list)?,
            },
            None => Self {
                picked: Some(parse(text)?),
                spared: BTreeSet::new(),
            },
        })
    }
}

impl CpuChoice {
    pub(crate) fn includes(&self, cpu: u32) -> bool {
        !self.spared.contains(&cpu)
            && self
                .picked
                .as_ref()
                .is_none_or(|picked| picked.contains(&cpu))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (limit, online) = (limit()?, online()?);
        if let Some(cpu) = self
            .picked
            .iter()
            .flatten()
            .chain(&self.spared)
            .find(|&&cpu| cpu >= limit)
        {
            anyhow::bail!(
                "--cpus names CPU {cpu}, but this machine's CPUs are 0 to {}",
                limit - 1
            );
        }
        ensure!(
            online.into_iter().any(|cpu| self.includes(cpu)),
            "--cpus leaves no CPU that is online"
        );
        Ok(())
    }

    /// Keeps this thread, and those that it starts, off the spared CPUs if it may run elsewhere.
    pub(crate) fn avoid_spared(&self) {
        if let Ok(mut allowed) = rustix::thread::sched_getaffinity(None) {
            let spared = self.spared.iter().map(|&cpu| cpu as usize);
            spared
                .filter(|&cpu| cpu < rustix::thread::CpuSet::MAX_CPU)
                .for_each(|cpu| allowed.unset(cpu));
            let _ = rustix::thread::sched_setaffinity(None, &allowed);
        }
    }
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
