//! The options that say where source is, and what `record` does with it.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use profiler_collector::{Local, Sources, api, text};
use profiler_model::Profile;
use profiler_user::Options;

use crate::output::Outputs;
use crate::symbols::SymbolArgs;
use crate::{answers, input, sudo};

#[derive(clap::Args, Debug, Default, PartialEq)]
struct FolderArgs {
    /// Read source files and binaries under DIR. With PREFIX, DIR stands for that folder of the
    /// profiled host. May be repeated
    #[arg(long, value_name = "[PREFIX=]DIR", help_heading = "Source")]
    source_dir: Vec<String>,
}

/// Splits `[NAME=]DIR`. A folder whose own name has a `=` needs no escape.
fn named(value: &str) -> (Option<&str>, &Path) {
    match value.split_once('=').filter(|_| !Path::new(value).is_dir()) {
        Some((name, folder)) => (Some(name), folder.as_ref()),
        None => (None, value.as_ref()),
    }
}

impl FolderArgs {
    fn sources(&self) -> anyhow::Result<Sources> {
        let mut sources = Sources::default();
        for (prefix, folder) in self.source_dir.iter().map(|value| named(value)) {
            let added = sources.add_folder(prefix, folder);
            added.map_err(|error| anyhow!("bad --source-dir: {error}"))?;
        }
        Ok(sources)
    }
}

fn with_current_folder(mut sources: Sources) -> Sources {
    // One that has been deleted holds no source.
    let _ = sources.add_folder(None, ".".as_ref());
    sources
}

#[derive(clap::Args, Debug, Default, PartialEq)]
pub struct PlaceArgs {
    #[command(flatten)]
    folders: FolderArgs,

    /// Read source from this git repository, at the samples' revision. With NAME, only for that
    /// service_repository or service_name. May be repeated
    #[arg(long, value_name = "[NAME=]DIR", help_heading = "Source")]
    source_git: Vec<String>,

    /// Ask this debuginfod server for source files and binaries. May be repeated
    #[arg(long, value_name = "URL", help_heading = "Source")]
    source_debuginfod: Vec<String>,

    /// The authorities to trust for these debuginfod servers, as PEM [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "Source")]
    source_ca: Option<PathBuf>,

    #[command(flatten)]
    symbols: SymbolArgs,
}

impl PlaceArgs {
    pub fn are_given(&self) -> bool {
        *self != Self::default()
    }

    pub fn sources(&self) -> anyhow::Result<Sources> {
        let mut sources = self.folders.sources()?;
        for (name, folder) in self.source_git.iter().map(|value| named(value)) {
            let added = sources.add_mirror(name, folder);
            added.map_err(|error| anyhow!("bad --source-git: {error}"))?;
        }
        for url in &self.source_debuginfod {
            let added = sources.add_debuginfod(url, self.source_ca.as_deref());
            added.map_err(|error| anyhow!("bad --source-debuginfod: {error}"))?;
        }
        self.symbols
            .apply(&mut sources, self.source_ca.as_deref())?;
        Ok(sources)
    }

    /// For a saved file, which may be a stranger's. Call it before the profiles' times are moved.
    pub fn for_file(&self, profiles: &[Profile]) -> anyhow::Result<Sources> {
        let mut sources = with_current_folder(self.sources()?);
        sources.set_sampled_at(input::span(profiles).start);
        Ok(sources)
    }
}

/// Reads `FILE[:LINE]` as a function's origin and the line at which a closure starts.
pub fn origin(place: &str) -> (&str, u32) {
    let closure = place.rsplit_once(':');
    let closure = closure.and_then(|(file, line)| Some((file, line.parse().ok()?)));
    closure.unwrap_or((place, 0))
}

/// The listing or, on standard error, the names that may have been meant.
pub fn table(name: &str, answer: &api::SourceAnswer) -> String {
    if answer.function.is_none() {
        eprintln!("{}", text::not_found(name, &answer.others));
    }
    text::source(answer)
}

#[derive(clap::Args, Debug)]
pub struct RecordArgs {
    /// Print this function's source with the cost of each line, in place of the table
    #[arg(long, value_name = "FUNCTION", help_heading = "Source")]
    source: Option<String>,

    /// Of the functions of that name, that of this file or module; add `:LINE` for the closure that starts there
    #[arg(
        long = "in",
        value_name = "FILE[:LINE]",
        requires = "source",
        help_heading = "Source"
    )]
    origin: Option<String>,

    /// Print its instructions too, if it is native code
    #[arg(long, requires = "source", help_heading = "Source")]
    instructions: bool,

    /// Leave the text of the sampled source files out of an .html file
    #[arg(long, help_heading = "Source")]
    no_source: bool,

    #[command(flatten)]
    folders: FolderArgs,
}

impl RecordArgs {
    /// Checks the options. The profiler's say which debuginfod servers to ask.
    pub fn open(&self, options: &Options) -> anyhow::Result<Sources> {
        let mut sources = with_current_folder(self.folders.sources()?);
        let (servers, ca) = (
            &options.symbols.debuginfod_urls,
            options.debuginfod_ca.as_deref(),
        );
        for url in servers.iter().filter(|_| self.source.is_some()) {
            if let Err(error) = sources.add_debuginfod(url, ca) {
                tracing::warn!("a debuginfod server is not asked for source: {error}");
            }
        }
        Ok(sources)
    }

    /// Writes `outputs`, with the source that they and these options call for.
    pub fn write(
        &self,
        mut sources: Sources,
        mut outputs: Outputs,
        profile: Profile,
    ) -> anyhow::Result<()> {
        let embeds = outputs.has_page() && !self.no_source;
        if embeds || self.source.is_some() {
            sources.add_recorded(&profile);
        }
        if embeds {
            let (ownership, page) = (outputs.params.ownership(), &mut outputs.page);
            page.sources = sudo::as_caller(|| sources.for_page(&profile, &ownership))?;
            let count = page
                .sources
                .values()
                .filter(|it| !it.text.is_empty())
                .count();
            if count > 0 {
                let files = if count == 1 { "file" } else { "files" };
                eprintln!(
                    "note: the page holds source from {count} {files}; --no-source leaves it out"
                );
            }
        }
        let Some(function) = &self.source else {
            return outputs.write(profile);
        };
        let (origin, start_line) = origin(self.origin.as_deref().unwrap_or_default());
        let query = api::Query {
            function: function.clone(),
            origin: origin.into(),
            start_line,
            instructions: self.instructions,
            ..outputs.params.clone()
        };
        let is_piped = outputs.pipes();
        let written = match outputs.is_table() {
            true => Ok(()),
            false => outputs.write(profile.clone()),
        };
        let known = profile.notes.clone();
        let ask = || {
            Local::new(vec![profile])
                .with_sources(sources)
                .ask("source", &query)
        };
        let answer: api::SourceAnswer = serde_json::from_value(sudo::as_caller(ask)??)?;
        let listing = table(function, &answer);
        match is_piped {
            true => eprint!("{listing}"),
            false => answers::print(&listing).context("cannot write to standard output")?,
        }
        for note in answer.notes.iter().filter(|note| !known.contains(note)) {
            eprintln!("note: {}", answers::plain(note));
        }
        written
    }
}
