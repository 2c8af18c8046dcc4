//! `diff -o`: a comparison as a page or an image.

use std::path::PathBuf;

use anyhow::anyhow;
use profiler_collector::api;
use profiler_model::Profile;
use profiler_model::format::{Format, Options, Page, write_comparison};

use crate::{output, sudo};

#[derive(clap::Args)]
pub struct Files {
    /// Also write the comparison viewer (.html) or a differential flame graph (.svg). May be repeated
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    files: Vec<PathBuf>,
}

impl Files {
    /// Checks every name and that every file can be written, and touches none.
    pub fn open(&self) -> anyhow::Result<Vec<(Format, PathBuf)>> {
        let targets = self.files.iter().map(|path| {
            let format = Format::from_file_name(&path.to_string_lossy());
            let format = format.filter(|it| matches!(it, Format::Html | Format::Svg));
            let format = format.ok_or_else(|| {
                let name = path.display();
                anyhow!("cannot write a comparison to {name}: end its name in .html or .svg")
            })?;
            output::check_writable(path)?;
            Ok((format, path.clone()))
        });
        targets.collect()
    }
}

/// Writes every target, even if one fails. `sides` are the base and the new one, with their runtime frames.
pub fn write(
    targets: &[(Format, PathBuf)],
    mut sides: [Profile; 2],
    names: [&str; 2],
    comparison: &api::Comparison,
    params: &api::Query,
) -> anyhow::Result<()> {
    sides.iter_mut().for_each(|side| side.show(&params.view()));
    let page = Page {
        title: names.join(" → "),
        ownership: params.ownership(),
        ..Page::default()
    };
    let comparison = serde_json::to_value(comparison)?;
    let options = Options {
        lines: params.lines,
    };
    output::write_each(targets.iter().map(|(format, path)| {
        let mut sides = sides.clone();
        // The page has a switch for them.
        if *format != Format::Html && !params.runtime_frames {
            sides.iter_mut().for_each(Profile::hide_runtime_frames);
        }
        let ([base, new], mut bytes) = (&sides, Vec::new());
        write_comparison(*format, base, new, &comparison, &page, options, &mut bytes)?;
        sudo::write_output(path, &bytes)
    }))
}
