//! All that a profiler costs, read from outside: its processes, its eBPF programs and its maps.

use std::collections::{BTreeMap, HashSet};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result};
use pilotlight_tests::sandbox::children;
use rustix::param::page_size;

/// While the result is open, the kernel times every eBPF program.
pub fn time_ebpf() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: u32 = 32;
    // SAFETY: the kernel reads four bytes, which ask for run time.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &0u32, 4) };
    if fd < 0 {
        return Err(io::Error::last_os_error()).context("cannot have eBPF programs timed");
    }
    // SAFETY: the descriptor is new and ours.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// Of a process and its children. Times are in seconds since its start, or shares of one core.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub cpu: f64,
    pub ebpf: f64,
    /// Each page once, however often it is mapped.
    pub resident_megabytes: f64,
    /// The sum of the resident sizes, as `ps` gives them.
    pub summed_megabytes: f64,
    /// The part that is not a file's, and which a leak would show in.
    pub heap_megabytes: f64,
    pub map_megabytes: f64,
    pub descriptors: f64,
}

fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// Threads that have ended are included, and so are children that have been waited for.
fn cpu_seconds(pid: u32) -> Option<f64> {
    let (mut clock, mut time) = (0, libc::timespec::default());
    // SAFETY: each call writes only to its last argument.
    let status = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) | libc::clock_gettime(clock, &mut time)
    };
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))
        .ok()
        .filter(|_| status == 0)?;
    // cutime and cstime
    let ticks = stat
        .rsplit_once(") ")?
        .1
        .split(' ')
        .skip(13)
        .take(2)
        .flat_map(str::parse::<f64>);
    let reaped = ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64;
    Some(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9 + reaped)
}

/// Adds the physical pages that a process has mapped, apart from those of eBPF maps.
fn resident_pages(pid: u32, pages: &mut HashSet<u64>) -> Option<()> {
    const PRESENT: u64 = 1 << 63;
    const FRAME: u64 = (1 << 55) - 1;
    let table = fs::File::open(format!("/proc/{pid}/pagemap")).ok()?;
    let text = fs::read_to_string(format!("/proc/{pid}/smaps")).ok()?;
    let is_counted = |it: &&str| {
        field(it, "Rss:").is_some_and(|it| it > 0) && !it.contains("anon_inode:bpf-map")
    };
    // That key starts the last line of each mapping.
    let mappings = text.split("VmFlags:").filter(is_counted);
    for range in mappings.filter_map(|it| it.split_whitespace().find(|word| word.contains('-'))) {
        let (start, end) = range.split_once('-')?;
        let [start, end] =
            [start, end].map(|it| usize::from_str_radix(it, 16).unwrap_or(0) / page_size());
        let mut entries = vec![0; 8 * (end - start)];
        table.read_exact_at(&mut entries, 8 * start as u64).ok()?;
        let entries = entries
            .as_chunks()
            .0
            .iter()
            .map(|it| u64::from_ne_bytes(*it));
        pages.extend(entries.filter(|it| it & PRESENT != 0).map(|it| it & FRAME));
    }
    Some(())
}

impl Cost {
    pub fn of(pid: u32) -> Result<Self> {
        let mut cost = Self::default();
        cpu_seconds(pid).with_context(|| format!("process {pid} has ended"))?;
        let (mut programs, mut maps) = (BTreeMap::new(), BTreeMap::new());
        let mut pages = HashSet::new();
        for pid in [pid].into_iter().chain(children(pid)) {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let megabytes = |name| field(&status, name).unwrap_or(0) as f64 * 1024.0 / 1e6;
            cost.cpu += cpu_seconds(pid).unwrap_or(0.0);
            resident_pages(pid, &mut pages);
            cost.summed_megabytes += megabytes("VmRSS:");
            cost.heap_megabytes += megabytes("RssAnon:");
            for file in fs::read_dir(format!("/proc/{pid}/fdinfo"))
                .into_iter()
                .flatten()
                .flatten()
            {
                let text = fs::read_to_string(file.path()).unwrap_or_default();
                programs.extend(field(&text, "prog_id:").zip(field(&text, "run_time_ns:")));
                maps.extend(field(&text, "map_id:").zip(field(&text, "memlock:")));
                cost.descriptors += 1.0;
            }
        }
        cost.resident_megabytes = (pages.len() * page_size()) as f64 / 1e6;
        cost.ebpf = programs.values().sum::<u64>() as f64 / 1e9;
        cost.map_megabytes = maps.values().sum::<u64>() as f64 / 1e6;
        Ok(cost)
    }

    /// The cost in each of `count` windows, one after another, with the memory at its end.
    pub fn watch(pid: u32, window: Duration, count: usize) -> Result<Vec<Self>> {
        let mut last = (Instant::now(), Self::of(pid)?);
        let next = |_| {
            thread::sleep(window);
            let (began, before) = std::mem::replace(&mut last, (Instant::now(), Self::of(pid)?));
            let (seconds, now) = ((last.0 - began).as_secs_f64(), last.1);
            Ok(Self {
                cpu: (now.cpu - before.cpu) / seconds,
                ebpf: (now.ebpf - before.ebpf) / seconds,
                ..now
            })
        };
        (0..count).map(next).collect()
    }

    pub fn all_cpu(&self) -> f64 {
        self.cpu + self.ebpf
    }

    pub fn all_megabytes(&self) -> f64 {
        self.resident_megabytes + self.map_megabytes
    }
}

/// The least, the median and the most.
pub fn spread(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|place| values[place])
}

/// A table with a row for each title, from one list of titles and values for each round.
pub fn print_rounds<const ROWS: usize>(heading: &str, rounds: &[[(&str, f64); ROWS]]) {
    println!(
        "| {heading} | Median of {} | Range |\n|---|---|---|",
        rounds.len()
    );
    for (row, (title, _)) in rounds[0].iter().enumerate() {
        let [least, median, most] = spread(rounds.iter().map(|round| round[row].1));
        let digits = (2.0 - median.abs().log10().floor()).clamp(0.0, 4.0) as usize;
        println!("| {title} | {median:.digits$} | {least:.digits$} to {most:.digits$} |");
    }
}
