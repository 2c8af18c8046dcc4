//! Profiles from files, as `import` and `view` take them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use profiler_model::format::{self, MAX_FILE_BYTES};
use profiler_model::{Profile, Signal, Window, label};
use rustix::fs::{MemfdFlags, memfd_create};

const SECOND: u64 = 1_000_000_000;

/// Reads a file, or standard input for `-`.
pub fn read(path: &Path, folded: impl Into<Signal>) -> anyhow::Result<Vec<Profile>> {
    let name = path.to_string_lossy();
    let content = || {
        let bytes = match &*name {
            "-" => limited(io::stdin())?,
            _ => limited(File::open(path)?)?,
        };
        if !bytes.starts_with(b"PERFILE2") || bytes.len() > MAX_FILE_BYTES {
            return Ok(bytes);
        }
        let mut copy = File::from(memfd_create("perf.data", MemfdFlags::CLOEXEC)?);
        copy.write_all(&bytes)?;
        drop(bytes);
        perf_script(copy)
    };
    let bytes = content().with_context(|| format!("cannot read {name}"))?;
    Ok(format::read_signal(&bytes, &name, folded.into())?)
}

fn limited(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (source.take(MAX_FILE_BYTES as u64 + 1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A `perf.data` holds addresses and copies of stacks. perf unwinds and names them, from the
/// binaries that it has kept.
fn perf_script(data: File) -> anyhow::Result<Vec<u8>> {
    let mut perf = Command::new("perf");
    perf.args([
        "script",
        "--force",
        "--ns",
        "--show-lost-events",
        "-F",
        "+pid",
    ]);
    // perf seeks, so it needs a file even for what came through a pipe.
    perf.args(["-i", "/proc/self/fd/0"]).stdin(data);
    let mut perf = (perf.stdout(Stdio::piped()).spawn()).context(
        "it is perf's own data, and `perf` cannot be run: install it, or give the output of `perf script` from the host that recorded it",
    )?;
    let text = perf.stdout.take().map(limited).transpose();
    let (status, text) = (perf.wait()?, text?.unwrap_or_default());
    ensure!(
        status.success() || text.len() > MAX_FILE_BYTES,
        "`perf script` failed on it ({status})"
    );
    Ok(text)
}

/// The time that the profiles of a file cover, which is never empty.
pub fn span(profiles: &[Profile]) -> Window {
    let windows = profiles.iter().map(|profile| profile.window);
    let Window { start, end } = windows.fold(Window::default(), Window::union);
    Window {
        start,
        end: end.max(start + 1),
    }
}

/// Moves the profiles to begin at `start`, or to end a moment ago.
pub fn place(profiles: &mut [Profile], start: Option<SystemTime>) {
    let old = span(profiles);
    let recent = || {
        profiler_collector::unix_nanos(SystemTime::now())
            .saturating_sub(old.duration().saturating_add(SECOND / 100))
    };
    let start = start
        .map_or_else(recent, profiler_collector::unix_nanos)
        .max(1);
    let moved = |time: u64| time.saturating_sub(old.start).saturating_add(start);
    for profile in profiles {
        profile.window = Window {
            start,
            end: moved(old.end),
        };
        for sample in &mut profile.samples {
            sample.timestamp = sample.timestamp.map(moved);
        }
    }
}

/// Sets `labels` on every sample. One that has no service then gets its process's name or the file's.
pub fn add_labels(profile: &mut Profile, path: &Path, labels: &[(String, String)]) {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = file
        .split('.')
        .find(|part| !part.is_empty() && *part != "-");
    let (tables, mut known) = (&mut profile.tables, HashMap::new());
    for sample in &mut profile.samples {
        sample.process = *known.entry(sample.process).or_insert_with_key(|&process| {
            let service = tables.label(process, label::PROCESS_NAME).or(stem);
            let service = [(label::SERVICE_NAME, service.unwrap_or("import"))];
            let all = service.into_iter().chain(tables.labels(process));
            tables.add_labels(Vec::from_iter(
                all.map(|(name, value)| (name.to_owned(), value.to_owned())),
            ))
        });
    }
    profile.set_labels(labels);
}
