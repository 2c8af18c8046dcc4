//! Reads a file of a revision from a git repository.
//!
//! One `git cat-file --batch` answers all the questions of a lookup. Names reach it as lines on its
//! standard input and never as arguments, so none can pass for an option.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::miss::{Lookup, Miss, admit, patience};
use super::name::Name;
use super::text;
use crate::store::Query;

/// The least that `git` abbreviates a commit to.
const SHORT_HASH: usize = 7;

/// What the labels of the samples say about their source. Each is empty if unknown.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Revision<'a> {
    pub service: &'a str,
    pub repository: &'a str,
    pub git_ref: &'a str,
    pub version: &'a str,
    /// The service's folder in its repository.
    pub root_path: &'a str,
}

fn is_hash(text: &str) -> bool {
    text.len() >= SHORT_HASH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether it is a name, and not an expression such as `HEAD~2`, `:/text` or `main@{1}`.
fn is_plain(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "._/+-@".contains(c);
    (1..=255).contains(&text.len()) && text.chars().all(is_allowed) && !text.contains("..")
}

impl Revision<'_> {
    /// What to ask git for, best first, and whether it may have moved since the samples.
    fn candidates(&self) -> Vec<(String, bool)> {
        let (git_ref, version, mut all) = (self.git_ref, self.version, Vec::new());
        if is_plain(git_ref) {
            let is_fixed = is_hash(git_ref) || git_ref.starts_with("refs/tags/");
            all.push((format!("refs/tags/{git_ref}"), false));
            all.push((git_ref.into(), !is_fixed));
        }
        if is_plain(version) {
            all.extend(["", "v"].map(|v| (format!("refs/tags/{v}{version}"), false)));
            // A hash alone, or at the end as in `git describe` and Go's pseudo-versions.
            let end = version.rsplit(['-', '+', '.']).next().unwrap_or_default();
            let end = end.strip_prefix('g').unwrap_or(end);
            all.extend(is_hash(end).then(|| (end.into(), false)));
        }
        // Such a tag or hash is better than a branch.
        all.sort_by_key(|&(_, may_move)| may_move);
        all
    }

    /// The revision as its labels spell it.
    pub fn name(&self) -> Option<&str> {
        let names = [self.git_ref, self.version];
        names.into_iter().find(|name| !name.is_empty())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Mirror {
    pub path: PathBuf,
    name: Option<String>,
}

/// A file of a commit.
pub(super) struct Blob {
    pub text: String,
    pub path: String,
    pub commit: String,
    /// The branch that led to the commit, if no tag or hash did.
    pub branch: Option<String>,
}

impl Mirror {
    pub fn new(name: Option<&str>, path: &Path) -> Result<Self, String> {
        let mirror = Self {
            path: path.into(),
            name: name.map(String::from),
        };
        let output = mirror.git().args(["rev-parse", "--git-dir"]).output();
        let output = output.map_err(|error| format!("cannot run git: {error}; install it"))?;
        match output.status.success() {
            true => Ok(mirror),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
        }
    }

    fn git(&self) -> Command {
        let inner = self.path.join(".git");
        let mut git = Command::new("git");
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_DIR", if inner.exists() { &inner } else { &self.path });
        // A partial clone would fetch what it lacks.
        git.env("GIT_ALLOW_PROTOCOL", "none");
        git
    }

    pub fn serves(&self, revision: &Revision<'_>) -> bool {
        fn bare(url: &str) -> &str {
            url.trim_end_matches('/').trim_end_matches(".git")
        }
        let is_it = |name| name == revision.service || bare(name) == bare(revision.repository);
        self.name.as_deref().is_none_or(is_it)
    }

    /// The first of `paths` that the revision has or, for `None`, that `HEAD` has.
    pub fn read(
        &self,
        revision: Option<&Revision<'_>>,
        paths: &[String],
        limit: u64,
        query: &Query,
    ) -> Lookup<Blob> {
        let names = revision.map_or_else(|| vec![("HEAD".into(), true)], Revision::candidates);
        if names.is_empty() {
            return Ok(None);
        }
        let mut batch = Batch::start(self.git())?;
        for (name, may_move) in names {
            let Some(commit) = batch.ask(&format!("{name}^{{commit}}"), query)? else {
                continue;
            };
            for path in paths {
                let found = batch.ask(&format!("{}:{path}", commit.id), query)?;
                if let Some(blob) = found.filter(|it| it.is_blob) {
                    admit(blob.size, limit, text::COPIES, query)?;
                    return Ok(Some(Blob {
                        text: text::decode(&batch.content(blob.size)?)?,
                        path: path.clone(),
                        commit: commit.id,
                        branch: may_move.then_some(name),
                    }));
                }
            }
            return Err(Miss::Because(format!("{name} has no such file")));
        }
        let name = revision.and_then(Revision::name).unwrap_or("HEAD");
        Err(Miss::Because(format!("it has no revision {name}")))
    }
}

/// The paths that a file may have in a repository.
pub(super) fn paths(name: &Name, is_library: bool, revision: &Revision<'_>) -> Vec<String> {
    let root = Name::new(revision.root_path).unwrap_or_default();
    let is_in_root = !root.is_hidden();
    let within = name.ends(is_library).filter(|_| is_in_root);
    let within = within.map(|end| format!("{}/{end}", root.relative()));
    // Code that services share lies outside their folders. A longer match is the better one.
    let mut all = Vec::from_iter(name.ends(is_library));
    if is_in_root {
        all = Vec::from_iter(within.zip(all).flat_map(<[String; 2]>::from));
    }
    all
}

struct Object {
    id: String,
    is_blob: bool,
    size: u64,
}

struct Batch {
    child: Child,
    /// A socket, because a pipe has no timeout.
    stream: BufReader<UnixStream>,
    /// What is left of the last answer.
    unread: u64,
}

impl Batch {
    fn start(mut git: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        git.args(["cat-file", "--batch"]).stderr(Stdio::null());
        git.stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs));
        Ok(Self {
            child: git.spawn()?,
            stream: BufReader::new(ours),
            unread: 0,
        })
    }

    fn ask(&mut self, name: &str, query: &Query) -> Lookup<Object> {
        self.stream
            .get_ref()
            .set_read_timeout(Some(patience(query)?))?;
        let mut header = String::new();
        let mut exchange = || {
            let mut rest = (&mut self.stream).take(std::mem::take(&mut self.unread));
            io::copy(&mut rest, &mut io::sink())?;
            self.stream
                .get_mut()
                .write_all(format!("{name}\n").as_bytes())?;
            self.stream.read_line(&mut header)
        };
        if !exchange().is_ok_and(|length| length > 0) {
            return Err(Miss::because("git did not answer"));
        }
        // Any other answer repeats the name, and ends in a word such as `missing`.
        let [id, kind, size] = Vec::from_iter(header.trim_end().splitn(3, ' '))[..] else {
            return Ok(None);
        };
        Ok(size.parse().ok().map(|size: u64| {
            self.unread = size.saturating_add(1);
            Object {
                id: id.into(),
                is_blob: kind == "blob",
                size,
            }
        }))
    }

    fn content(mut self, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
