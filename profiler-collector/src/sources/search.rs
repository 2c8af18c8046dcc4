//! The order in which places are tried for a source file: first those that are sure to hold what ran.

use super::Sources;
use super::folder::{Folder, Opened};
use super::git::{self, Revision};
use super::miss::Misses;
use super::name::Name;
use super::recorded;
use crate::store::{Query, StoreError};

const MAX_FILE_BYTES: u64 = 16 << 20;
const NOWHERE: &str = "no --source-dir, --source-git or --source-debuginfod is set";

/// A source file of a profile.
pub(crate) struct Wanted<'a> {
    pub file: &'a str,
    /// The path and the build id of the binary that it was compiled into; empty for a script.
    pub module: (&'a str, &'a str),
    pub is_library: bool,
    /// The last of its lines that have samples.
    pub last_line: u32,
    pub revision: &'a Revision<'a>,
    /// In Unix nanoseconds.
    pub sampled_at: u64,
}

#[derive(Default)]
pub(crate) struct Text {
    pub text: String,
    /// Empty if it was not found.
    pub found_in: String,
    /// Sentences that say why it is missing, or may not be what ran.
    pub warnings: Vec<String>,
}

struct Search<'a> {
    sources: &'a Sources,
    wanted: &'a Wanted<'a>,
    name: Name,
    query: &'a Query,
    misses: Misses,
}

type Outcome = Result<Option<Text>, StoreError>;

impl Search<'_> {
    fn changed(&self, opened: &Opened) -> Option<String> {
        let sampled_at = self.sources.sampled_at.unwrap_or(self.wanted.sampled_at);
        (sampled_at > 0 && opened.modified() > sampled_at)
            .then(|| "The file was changed after sampling began.".into())
    }

    fn recorded(&mut self) -> Outcome {
        let Some(recorded) = &self.sources.recorded else {
            return Ok(None);
        };
        let Wanted { file, module, .. } = *self.wanted;
        let lookup = || {
            let Some(seen) = recorded.open(file, &self.name)? else {
                return Ok(None);
            };
            let binary = || recorded.open(module.0, &Name::new(module.0)?).ok()?;
            let (event, time) = match module.1.is_empty() {
                true => ("its process started", seen.started),
                false => (
                    "the binary was built",
                    binary().map(|it| it.opened.modified()),
                ),
            };
            let is_newer = time.is_some_and(|time| seen.opened.modified() > time);
            let newer = is_newer.then(|| format!("The file was changed after {event}."));
            let mut warnings = Vec::from_iter(self.changed(&seen.opened).or(newer));
            if seen.in_several_containers {
                warnings.push("Several containers ran a file of this name.".into());
            }
            let text = seen.opened.text(MAX_FILE_BYTES, self.query)?;
            recorded::check_is_source(file, &text)?;
            Ok(Some(Text {
                text,
                found_in: (seen.inside).map_or("this host".into(), |pid| {
                    format!("the root of process {pid}")
                }),
                warnings,
            }))
        };
        self.misses.note("this host", lookup())
    }

    /// At the samples' revision, or else at `HEAD`.
    fn mirrors(&mut self, at_revision: bool) -> Outcome {
        let revision = self.wanted.revision;
        let paths = git::paths(&self.name, self.wanted.is_library, revision);
        for mirror in self.sources.mirrors.iter().filter(|it| it.serves(revision)) {
            let at = at_revision.then_some(revision);
            let lookup = mirror.read(at, &paths, MAX_FILE_BYTES, self.query);
            let place = mirror.path.display().to_string();
            if let Some(blob) = self.misses.note(&place, lookup)? {
                let warning = match blob.branch {
                    Some(_) if !at_revision => Some(self.no_revision("the repository's HEAD")),
                    Some(name) => Some(format!("{name} may have moved since these samples.")),
                    None => None,
                };
                return Ok(Some(Text {
                    text: blob.text,
                    found_in: format!("{place} at {:.12}: {}", blob.commit, blob.path),
                    warnings: Vec::from_iter(warning),
                }));
            }
        }
        Ok(None)
    }

    fn no_revision(&self, place: &str) -> String {
        match self.wanted.revision.name() {
            Some(name) => format!("This is {place}, which may not be the revision {name}."),
            None => format!("No revision is known, so this is {place}."),
        }
    }

    fn servers(&mut self) -> Outcome {
        for server in &self.sources.servers {
            let lookup = server.text(self.wanted.module.1, &self.name, MAX_FILE_BYTES, self.query);
            if let Some(text) = self.misses.note(&server.name, lookup)? {
                return Ok(Some(Text {
                    text,
                    found_in: server.name.clone(),
                    warnings: Vec::new(),
                }));
            }
        }
        Ok(None)
    }

    fn folders(&mut self) -> Outcome {
        for (folder, path, is_guess) in self.sources.paths(&self.name, self.wanted.is_library) {
            let read = |opened: Opened| {
                let text = opened.text(MAX_FILE_BYTES, self.query)?;
                Ok((text, self.changed(&opened)))
            };
            let lookup = folder.open(&path).and_then(|it| it.map(read).transpose());
            let found_in = folder.path.join(path).display().to_string();
            if let Some((text, changed)) = self.misses.note(&found_in, lookup)? {
                let state = changed.unwrap_or_else(|| self.no_revision("the file as it is now"));
                let guess = is_guess.then(|| "Only the end of its path matches.".into());
                return Ok(Some(Text {
                    text,
                    found_in,
                    warnings: Vec::from_iter([state].into_iter().chain(guess)),
                }));
            }
        }
        Ok(None)
    }
}

impl Sources {
    /// Where `name` may lie in the folders, and whether that is a guess. The best come first.
    pub(super) fn paths(&self, name: &Name, is_library: bool) -> Vec<(&Folder, String, bool)> {
        let mut all = Vec::new();
        for folder in &self.folders {
            all.extend(folder.exact(name).map(|path| (folder, path, false)));
            let guesses = folder.guesses(name, is_library).into_iter();
            all.extend(guesses.map(|path| (folder, path, true)));
        }
        all.sort_by_key(|(_, path, is_guess)| is_guess.then(|| std::cmp::Reverse(path.len())));
        all
    }

    pub(super) fn absent(&self) -> &'static str {
        let places = self.folders.len() + self.mirrors.len() + self.servers.len();
        match places == 0 && self.recorded.is_none() {
            true => NOWHERE,
            false => "it was not found; name its folder with --source-dir",
        }
    }

    /// The same, without the places that take a process or a request for each file.
    pub(crate) fn on_disk(&self) -> Self {
        Self {
            mirrors: Vec::new(),
            servers: Vec::new(),
            ..self.clone()
        }
    }

    pub(crate) fn text(&self, wanted: &Wanted<'_>, query: &Query) -> Result<Text, StoreError> {
        let missing = |reason: &str| Text {
            warnings: vec![format!("No text: {reason}.")],
            ..Text::default()
        };
        let name = match Name::new(wanted.file) {
            None => return Ok(missing("its name is not a path")),
            Some(name) if name.is_hidden() => return Ok(missing("hidden files are not shown")),
            Some(name) => name,
        };
        let mut search = Search {
            sources: self,
            wanted,
            name,
            query,
            misses: Misses::default(),
        };
        let steps: [fn(&mut Search<'_>) -> Outcome; 5] = [
            |search| search.recorded(),
            |search| search.mirrors(true),
            |search| search.servers(),
            |search| search.folders(),
            |search| search.mirrors(false),
        ];
        for step in steps {
            if let Some(mut text) = step(&mut search)? {
                let (lines, last) = (text.text.lines().count(), wanted.last_line);
                if last as usize > lines {
                    let warning = format!(
                        "This is not what ran: it has {lines} lines, and line {last} has samples."
                    );
                    text.warnings.insert(0, warning);
                }
                if !text.warnings.is_empty() && !search.misses.is_empty() {
                    text.warnings
                        .push(format!("Tried first: {}.", search.misses.or("")));
                }
                return Ok(text);
            }
        }
        Ok(missing(&search.misses.or(self.absent())))
    }
}
