//! `-o` and its companions, for every command that ends with a profile.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use profiler_collector::{api, text, top_of};
use profiler_model::format::{Format, Options, Page};
use profiler_model::{Mode, Profile, Quality};

use crate::breakdown::{self, By};
use crate::lens::Lens;
use crate::{answers, sudo};

/// Of a table, unless `--limit` says otherwise.
pub const ROWS: usize = 25;

#[derive(clap::Args, Debug, Default)]
pub struct OutputArgs {
    /// Write to FILE (.pb.gz, .folded, .svg, .html or .speedscope.json), or `-` for folded text on
    /// standard output. May be repeated. Without it, a table is printed
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Tell frames apart by source line; without -o, list the hottest lines
    #[arg(long)]
    pub lines: bool,

    /// Show interpreters' own dispatch frames
    #[arg(long)]
    pub runtime_frames: bool,

    /// Break the result down by thread, cpu, state or any label: a table of totals, and in files a
    /// frame at the root of each stack
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    pub by: Vec<By>,

    /// The most entries in a list
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,

    #[command(flatten)]
    lens: Lens,
}

/// Destinations that have been checked, and not yet touched.
#[derive(Debug)]
pub struct Outputs {
    /// No path means standard output.
    targets: Vec<(Format, Option<PathBuf>)>,
    pub params: api::Query,
    /// What an HTML file holds beside the profile.
    pub page: Page,
    by: Vec<By>,
}

impl OutputArgs {
    /// `query`, with what these options say of its analysis.
    pub fn on(&self, query: api::Query) -> api::Query {
        self.lens.on(api::Query {
            lines: self.lines,
            runtime_frames: self.runtime_frames,
            limit: self.limit.unwrap_or_default(),
            ..query
        })
    }

    /// Checks every name and that every file can be written. Call it before recording.
    pub fn open(&self) -> anyhow::Result<Outputs> {
        let mut targets = self
            .files
            .iter()
            .map(|path| target(path))
            .collect::<anyhow::Result<Vec<_>>>()?;
        if targets.is_empty() {
            targets.push((Format::Table, None));
        }
        let params = self.on(api::Query::default());
        Ok(Outputs {
            targets,
            page: Page {
                ownership: params.ownership(),
                ..Page::default()
            },
            params,
            by: self.by.clone(),
        })
    }
}

pub fn target(path: &Path) -> anyhow::Result<(Format, Option<PathBuf>)> {
    if path == Path::new("-") {
        return Ok((Format::Folded, None));
    }
    let Some(format) = Format::from_file_name(&path.to_string_lossy()) else {
        let suffixes: Vec<_> = Format::SUFFIXES.iter().map(|entry| entry.0).collect();
        bail!(
            "cannot tell the format of {}: end its name in one of {}",
            path.display(),
            suffixes.join(", ")
        );
    };
    check_writable(path)?;
    Ok((format, Some(path.to_owned())))
}

/// Finds out whether `path` can be written, and leaves it as it was.
pub fn check_writable(path: &Path) -> anyhow::Result<()> {
    let probe = match fs::metadata(path) {
        Ok(found) if found.is_file() || found.is_dir() => {
            OpenOptions::new().write(true).open(path).map(drop)
        }
        // To open a pipe and close it again would end its reader's input.
        Ok(_) => Ok(()),
        Err(_) => OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .and_then(|_| fs::remove_file(fs::canonicalize(path)?)),
    };
    probe.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::NotFound => "create its folder, or choose another path",
            _ => "choose a path that you can write to",
        };
        anyhow!("cannot write {}: {error}; {advice}", path.display())
    })
}

impl Outputs {
    /// Whether standard output is to carry folded text.
    pub fn pipes(&self) -> bool {
        self.targets.contains(&(Format::Folded, None))
    }

    pub fn has_page(&self) -> bool {
        self.targets.iter().any(|it| it.0 == Format::Html)
    }

    /// Whether it is to print a table, and write no file.
    pub fn is_table(&self) -> bool {
        self.targets.contains(&(Format::Table, None))
    }

    /// That of the frames that files and tables hold, so that all give one figure.
    pub fn quality(&self, profile: &Profile) -> Quality {
        let mut shown = profile.clone();
        if !self.params.runtime_frames {
            shown.hide_runtime_frames();
        }
        shown.quality()
    }

    /// The tables' rows, uncut.
    pub fn top(&self, mut profile: Profile) -> api::TopAnswer {
        if !self.params.runtime_frames {
            profile.hide_runtime_frames();
        }
        let params = api::Query {
            limit: u32::MAX,
            ..self.params.clone()
        };
        top_of(profile, &params)
    }

    fn print_tables(&self, profile: Profile) -> anyhow::Result<()> {
        let mut out = String::new();
        if !self.by.is_empty() {
            out = breakdown::table(&profile, &self.by) + "\n";
        }
        let known = profile.notes.len();
        let answer = self.top(profile);
        answer.notes[known..]
            .iter()
            .for_each(|note| eprintln!("{note}"));
        let limit = Some(self.params.limit as usize).filter(|&it| it > 0);
        out += &text::top(&answer, self.params.lines, limit.unwrap_or(ROWS));
        answers::print(&out).context("cannot write to standard output")
    }

    /// Whether any destination has a use for labels.
    pub fn keep_labels(&self, mode: Mode) -> bool {
        !self.by.is_empty()
            || mode == Mode::Wall && self.is_table()
            || self
                .targets
                .iter()
                .any(|(format, _)| *format == Format::Pprof)
    }

    /// Writes every destination, even if one fails.
    pub fn write(self, mut profile: Profile) -> anyhow::Result<()> {
        breakdown::warn_of_missing(&profile, &self.by);
        if self.is_table() {
            return self.print_tables(profile);
        }
        profile.show(&self.params.view());
        // The page has a switch for runtime frames, so it needs them all.
        let is_page = |format: Format| format == Format::Html;
        let mut whole = self.has_page().then(|| profile.clone());
        if !self.params.runtime_frames {
            profile.hide_runtime_frames();
        }
        if !self.by.is_empty() {
            for profile in whole.iter_mut().chain([&mut profile]) {
                breakdown::add_frames(profile, &self.by);
            }
        }
        let failures: Vec<_> = self
            .targets
            .iter()
            .filter_map(|(format, path)| {
                let whole = whole.as_ref().filter(|_| is_page(*format));
                write_one(
                    whole.unwrap_or(&profile),
                    *format,
                    &self.page,
                    Options {
                        lines: self.params.lines,
                    },
                    path.as_deref(),
                )
                .err()
            })
            .map(|error| format!("{error:#}"))
            .collect();
        if !failures.is_empty() {
            bail!(failures.join("; "));
        }
        Ok(())
    }
}

fn write_one(
    profile: &Profile,
    format: Format,
    page: &Page,
    options: Options,
    path: Option<&Path>,
) -> anyhow::Result<()> {
    // In memory first: an existing file is replaced only once its successor is whole.
    let mut bytes = Vec::new();
    match format {
        Format::Html => page.write(profile, options, &mut bytes)?,
        _ => format.write(profile, options, &mut bytes)?,
    }
    match path {
        Some(path) => sudo::write_output(path, &bytes),
        None => answers::print(&bytes).context("cannot write to standard output"),
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::{Ending, LabelsId, Language, Location, Measure};

    use super::*;

    fn args(folder: &Path, names: &[&str]) -> OutputArgs {
        OutputArgs {
            files: names.iter().map(|name| folder.join(name)).collect(),
            ..OutputArgs::default()
        }
    }

    fn profile() -> Profile {
        let mut profile = Profile::new(Measure::cpu_clock(1));
        let frames = [("dispatch", true), ("main", false)].map(|(name, runtime_internal)| {
            let function = profile.tables.add_function(name, "", 0);
            profile.tables.add_location(Location {
                runtime_internal,
                ..Location::named(function, 0, Language::Native)
            })
        });
        let stack = profile.tables.add_stack(frames.to_vec(), Ending::Complete);
        profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, 2);
        profile
    }

    #[test]
    fn files_change_only_when_there_is_a_profile() {
        let folder = tempfile::tempdir().unwrap();
        let old = folder.path().join("old.folded");
        fs::write(&old, "yesterday's longer profile 1\n").unwrap();
        let outputs = args(folder.path(), &["old.folded", "new.svg"])
            .open()
            .unwrap();
        assert_eq!(
            fs::read_to_string(&old).unwrap(),
            "yesterday's longer profile 1\n"
        );
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        outputs.write(profile()).unwrap();
        assert_eq!(fs::read_to_string(&old).unwrap(), "main 2\n");
    }

    #[test]
    fn bad_destinations_are_refused_with_advice() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("folder.svg")).unwrap();
        for (name, advice) in [
            ("out.txt", ".speedscope.json"),
            ("missing/out.svg", "create its folder"),
            ("folder.svg", "Is a directory"),
        ] {
            let error = args(folder.path(), &[name]).open().unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(advice), "{error}");
        }
    }

    #[test]
    fn one_failure_does_not_cost_the_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let outputs = OutputArgs {
            runtime_frames: true,
            ..args(folder.path(), &["a.svg", "b.folded"])
        }
        .open()
        .unwrap();
        fs::create_dir(folder.path().join("a.svg")).unwrap();
        assert!(
            outputs
                .write(profile())
                .unwrap_err()
                .to_string()
                .contains("a.svg")
        );
        assert_eq!(
            fs::read_to_string(folder.path().join("b.folded")).unwrap(),
            "main;dispatch 2\n"
        );
    }
}
