//! A function's source with the cost of each line, and its instructions with theirs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profiler_model::analysis::{Functions, Identity, Row};
use profiler_model::{Language, Price, Profile, label};

use self::excerpt::{Costs, excerpt};
use self::sites::{Module, REVISION_LABELS, Sites};
use super::functions::rows;
use super::{Call, Failure};
use crate::api;
use crate::sources::{Revision, Wanted, code, shorten};
use crate::store::Query;

mod excerpt;
mod sites;

const MAX_FILES: usize = 8;
const MAX_OTHERS: usize = 20;
const MAX_NAMED_REVISIONS: usize = 4;
const DEFAULT_LINES: usize = 1000;
const DEFAULT_INSTRUCTIONS: usize = 2000;
/// Shown before the first line that is known to be the function's, and after the last.
const MARGIN: (u32, u32) = (2, 5);
/// What a line takes in the answer, beside its text.
const LINE_BYTES: usize = 2 * size_of::<api::SourceLine>();

pub(crate) fn source(call: &Call) -> Result<api::SourceAnswer, Failure> {
    let call = &call.resolved()?;
    let (name, params) = (call.function()?, &call.params);
    let query = Query {
        kept: REVISION_LABELS,
        ..call.query.clone()
    };
    let mut profile = call.profile(&query, Price::TABLE)?;
    let mut answer = api::SourceAnswer {
        measure: call.measure(),
        total: profile.measure.amount(profile.total()),
        notes: profile.notes.clone(),
        ..Default::default()
    };
    profile.show(&params.view());
    let ownership = params.ownership();
    let found = Functions::new(&profile, &ownership, false).calls(params.wanted());
    let is_script = found
        .functions
        .first()
        .is_some_and(|it| it.function.is_script());
    if is_script && found.lines.iter().any(|row| row.line > 0) {
        // The interpreter's own work is the line's.
        profile.show_scripts(true);
    }
    call.query.check(0)?;
    let functions = Functions::new(&profile, &ownership, false);
    let mut found = functions.calls(params.wanted());
    if found.functions.is_empty() {
        answer.others = rows(functions.like(name), MAX_OTHERS);
        return Ok(answer);
    }
    let function = found.functions.remove(0);
    found.lines.retain(|row| row.function == function.function);
    let sites = Sites::new(&profile, &function.function, &call.query)?;
    let subject = Subject {
        call,
        profile: &profile,
        function: &function,
        sites: &sites,
    };
    answer.files = subject.files(&found.lines, &mut answer.notes)?;
    if params.instructions {
        answer.instructions = subject.instructions(&mut answer.notes)?;
    }
    answer.samples = sites.samples;
    answer.others = rows(found.functions, MAX_OTHERS);
    answer.function = Some(function.into());
    Ok(answer)
}

struct Subject<'a> {
    call: &'a Call,
    profile: &'a Profile,
    function: &'a Row<'a>,
    sites: &'a Sites<'a>,
}

fn is_machine_code(function: &Identity<'_>) -> bool {
    let language = Language::from_frame_type(function.frame_type);
    matches!(language, Language::Native | Language::Go)
}

impl Subject<'_> {
    fn files(
        &self,
        lines: &[Row<'_>],
        notes: &mut Vec<String>,
    ) -> Result<Vec<api::SourceFile>, Failure> {
        let mut files = BTreeMap::<&str, Costs>::new();
        for row in lines
            .iter()
            .filter(|row| row.line > 0 && !row.file.is_empty())
        {
            let costs = files.entry(row.file).or_default();
            costs.insert(row.line, (row.own, row.total));
        }
        let has_line = |row: &Row<'_>| row.line > 0 && !row.file.is_empty();
        if files.is_empty() && is_machine_code(&self.function.function) {
            notes.push(
                "The function has no line numbers: its binary had no debug information.".into(),
            );
        } else if files.is_empty() {
            notes.push("The function has no line numbers.".into());
        } else if !lines.iter().all(has_line) {
            notes.push("Some of the function's samples have no line number.".into());
        }
        let mut files = Vec::from_iter(files);
        files.sort_by_key(|(_, costs)| Reverse(costs.values().map(|it| it.1).max()));
        if files.len() > MAX_FILES {
            notes.push(format!(
                "Only {MAX_FILES} of its {} files are shown.",
                files.len()
            ));
        }
        let files = files.into_iter().take(MAX_FILES);
        files
            .map(|(file, costs)| self.file(file, &costs, notes))
            .collect()
    }

    fn file(
        &self,
        file: &str,
        costs: &Costs,
        notes: &mut Vec<String>,
    ) -> Result<api::SourceFile, Failure> {
        let (query, site) = (&self.call.query, &self.sites.files[file]);
        let revisions = self.sites.revisions();
        let [first, last] =
            [costs.keys().next(), costs.keys().next_back()].map(|it| it.map_or(0, |&it| it));
        let wanted = Wanted {
            file,
            module: site.module(),
            is_library: !self.function.is_mine,
            last_line: last,
            revision: revisions[0],
            sampled_at: self.profile.window.start,
        };
        let mut found = self.call.sources.text(&wanted, query)?;
        let length = found.text.lines().count() as u32;
        if length > 0 && !mentions(&found.text, &self.function.function) {
            found
                .warnings
                .push("The function's name is not in it.".into());
        }
        found.warnings.extend(mixture(&revisions, site.builds()));

        let start = Some(site.start_line).filter(|start| (1..first).contains(start));
        let start = start.unwrap_or(first).saturating_sub(MARGIN.0).max(1);
        let end = last.saturating_add(MARGIN.1).min(length);
        let shown = excerpt(costs, start..=end, self.call.limit(DEFAULT_LINES));
        if costs.keys().any(|line| !shown.contains(line)) {
            notes.push("Only the costliest lines are shown; raise `limit` for more.".into());
        }
        let (mut texts, mut lines) = ((1..).zip(found.text.lines()), Vec::new());
        for line in shown {
            let text = shorten(texts.find(|it| it.0 == line).map_or("", |it| it.1));
            query.hold(LINE_BYTES + text.capacity())?;
            let (self_, total) = costs.get(&line).copied().unwrap_or_default();
            lines.push(api::SourceLine {
                line,
                text,
                self_,
                total,
            });
        }
        Ok(api::SourceFile {
            file: file.into(),
            found_in: found.found_in,
            warning: found.warnings.join(" "),
            lines,
        })
    }

    fn instructions(&self, notes: &mut Vec<String>) -> Result<Vec<api::Instruction>, Failure> {
        let is_native = is_machine_code(&self.function.function);
        let busiest = self.sites.code.iter().max_by_key(|it| it.1.total);
        let Some((&module, binary)) = busiest.filter(|_| is_native) else {
            // A page asks for every function's, and nobody expects a script to have any.
            if !self.function.function.is_script() {
                notes.push(
                    "Only the code of a program's or a library's file has instructions to show."
                        .into(),
                );
            }
            return Ok(Vec::new());
        };
        let ((path, build_id), query): (Module<'_>, _) = (module, &self.call.query);
        let mut all = match self
            .call
            .sources
            .instructions(module, &binary.costs, query)?
        {
            Ok(all) => all,
            Err(reason) => {
                notes.push(format!("No instructions of {path}: {reason}."));
                return Ok(Vec::new());
            }
        };
        if self.sites.code.len() > 1 {
            let builds = self.sites.code.len();
            notes.push(format!(
                "{builds} binaries have the function. The instructions and their samples are those of {path} with the build id {build_id}."
            ));
        }
        let sampled = (0..).zip(&all).filter(|(_, it)| it.total > 0);
        let costs = Costs::from_iter(sampled.map(|(index, it)| (index, (it.self_, it.total))));
        let whole = 0..=all.len().saturating_sub(1) as u32;
        let shown = excerpt(&costs, whole, self.call.limit(DEFAULT_INSTRUCTIONS));
        let (count, mut indices) = (all.len(), 0u32..);
        all.retain_mut(|instruction| match indices.next() {
            Some(index) if shown.contains(&index) => true,
            Some(index) if index == 0 || shown.contains(&(index - 1)) => {
                *instruction = code::gap(instruction.offset);
                true
            }
            _ => false,
        });
        let listed: u128 = all.iter().map(|it| u128::from(it.total)).sum();
        if listed < binary.costs.values().map(|it| u128::from(it.total)).sum() {
            notes.push("Some instructions with samples are left out.".into());
        } else if shown.len() < count {
            notes.push(format!(
                "Of {count} instructions, only those near samples are shown."
            ));
        }
        Ok(all)
    }
}

/// False if a script's function has a plain name, and the text nowhere has it. Macros and
/// compilers make up names, so native code is not held to this.
fn mentions(text: &str, function: &Identity<'_>) -> bool {
    let last = function
        .name
        .rsplit(['.', ':', '\\'])
        .next()
        .unwrap_or_default();
    let is_plain = last.chars().all(|c| c.is_alphanumeric() || c == '_');
    !function.is_script() || !is_plain || text.contains(last)
}

/// The warning for lines that may be numbered in more than one way.
fn mixture(revisions: &[&Revision<'_>], builds: usize) -> Option<String> {
    let names = revisions
        .iter()
        .map(|it| it.name().unwrap_or("an unknown one"));
    let names = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(names));
    match names.len() {
        2.. => Some(format!(
            "The samples are of {} revisions, whose lines may differ: {}. Select one by {} or service_git_ref.",
            names.len(),
            names[..names.len().min(MAX_NAMED_REVISIONS)].join(", "),
            label::SERVICE_VERSION,
        )),
        _ if builds > 1 => Some(format!(
            "The samples are of {builds} builds, whose lines may differ."
        )),
        _ => None,
    }
}
