//! Folded stacks, and the claims that tests make about them.
//!
//! This reads the text by itself, so that a fault in Pilotlight's reader cannot hide one in its
//! writer.

use std::collections::BTreeMap;
use std::fmt;

/// Fewer samples than this prove nothing about a stack.
const ENOUGH: u64 = 20;

/// One line of folded text. Frames run from the root to the leaf.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stack {
    pub process: String,
    /// `[truncated]` or `[incomplete: REASON]`, if the walk did not reach the root.
    pub stop: Option<String>,
    pub user: Vec<String>,
    pub kernel: Vec<String>,
    pub count: u64,
}

impl Stack {
    fn parse(line: &str) -> Option<Self> {
        let (frames, count) = line.rsplit_once(' ')?;
        let mut frames = frames.split(';').map(str::to_owned).peekable();
        let process = frames.next()?;
        let stop =
            frames.next_if(|name| name == "[truncated]" || name.starts_with("[incomplete: "));
        let user = std::iter::from_fn(|| frames.next_if(|name| !name.ends_with("_[k]"))).collect();
        let kernel: Vec<_> = frames.collect();
        let count = count.parse().ok()?;
        let kernel_on_top = kernel.iter().all(|name| name.ends_with("_[k]"));
        kernel_on_top.then_some(Self {
            process,
            stop,
            user,
            kernel,
            count,
        })
    }

    /// Whether a user or kernel frame has this name.
    pub fn has(&self, name: &str) -> bool {
        self.user
            .iter()
            .chain(&self.kernel)
            .any(|frame| frame == name)
    }

    /// How many user frames have this name.
    pub fn depth_of(&self, name: &str) -> usize {
        self.user.iter().filter(|frame| *frame == name).count()
    }

    /// The innermost user frame.
    pub fn leaf(&self) -> &str {
        self.user.last().map_or("", String::as_str)
    }

    /// Whether `path` follows, frame for frame, from the first frame that has its first name.
    fn follows(&self, path: &[&str]) -> bool {
        let mut frames = self.user.iter().skip_while(|frame| *frame != path[0]);
        path.iter().all(|name| {
            frames
                .next()
                .is_some_and(|frame| *name == "*" || frame == name)
        })
    }
}

/// A profile, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stacks(Vec<Stack>);

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let parse = |line| Stack::parse(line).unwrap_or_else(|| panic!("bad stack: {line:?}"));
        let mut stacks: Vec<_> = folded.lines().map(parse).collect();
        stacks.sort();
        Self(stacks)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Stack> {
        self.0.iter()
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|stack| stack.count).sum()
    }

    pub fn filter(&self, keep: impl Fn(&Stack) -> bool) -> Self {
        Self(self.iter().filter(|stack| keep(stack)).cloned().collect())
    }

    /// The samples of processes with this name.
    pub fn of(&self, process: &str) -> Self {
        self.filter(|stack| stack.process == process)
    }

    /// The samples that have this frame.
    pub fn with(&self, frame: &str) -> Self {
        self.filter(|stack| stack.has(frame))
    }

    /// Leaves out kernel threads, and processes that have already let go of their memory.
    pub fn with_user_stack(&self) -> Self {
        self.filter(|stack| stack.stop.is_some() || !stack.user.is_empty())
    }

    /// The share of the samples with a user stack that reached the root.
    pub fn complete_share(&self) -> f64 {
        let stacks = self.with_user_stack();
        stacks.filter(|stack| stack.stop.is_none()).total() as f64 / stacks.total() as f64
    }

    /// How many samples stopped short, for each reason.
    pub fn stops(&self) -> BTreeMap<&str, u64> {
        let mut stops = BTreeMap::new();
        for stack in self.iter() {
            if let Some(reason) = &stack.stop {
                *stops.entry(reason.as_str()).or_default() += stack.count;
            }
        }
        stops
    }

    /// Asserts that at least this share of the samples with a user stack reached the root.
    #[track_caller]
    pub fn assert_complete(&self, least: f64) -> &Self {
        self.assert_enough("a user stack", &self.with_user_stack());
        let (share, rest) = (
            self.complete_share(),
            self.filter(|stack| stack.stop.is_some()),
        );
        assert!(
            share >= least,
            "{share:.4} of {} reached the root; not:\n{rest}",
            self.total()
        );
        self
    }

    /// Asserts that the last function of `path` (such as `main;outer;inner`) was often seen in a
    /// complete stack, and never by any other path. `*` stands for one frame of any name.
    #[track_caller]
    pub fn assert_path(&self, path: &str) -> &Self {
        let names: Vec<_> = path.split(';').collect();
        let function = names[names.len() - 1];
        let seen = self.filter(|stack| stack.stop.is_none() && stack.has(function));
        self.assert_enough(function, &seen);
        let wrong = seen.filter(|stack| !stack.follows(&names));
        assert!(wrong.total() == 0, "expected {path}, but saw:\n{wrong}");
        self
    }

    /// Asserts that many samples pass a test, and returns them.
    #[track_caller]
    pub fn assert_often(&self, what: &str, test: impl Fn(&Stack) -> bool) -> Self {
        let seen = self.filter(test);
        self.assert_enough(what, &seen);
        seen
    }

    /// Asserts that no sample passes a test.
    #[track_caller]
    pub fn assert_never(&self, what: &str, test: impl Fn(&Stack) -> bool) -> &Self {
        let seen = self.filter(test);
        assert!(seen.total() == 0, "saw {what}:\n{seen}");
        self
    }

    #[track_caller]
    fn assert_enough(&self, what: &str, part: &Self) {
        let count = part.total();
        assert!(
            count >= ENOUGH,
            "only {count} samples with {what}, among:\n{self}"
        );
    }
}

/// The heaviest stacks, with recursion folded, for the message of a failed test.
impl fmt::Display for Stacks {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stacks: Vec<_> = self.iter().collect();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.count));
        for stack in stacks.iter().take(12) {
            write!(out, "{:7} {}", stack.count, stack.process)?;
            let frames = stack.stop.iter().chain(&stack.user).chain(&stack.kernel);
            for run in frames.collect::<Vec<_>>().chunk_by(|a, b| a == b) {
                match run.len() {
                    1 => write!(out, ";{}", run[0])?,
                    times => write!(out, ";{} x{times}", run[0])?,
                }
            }
            writeln!(out)?;
        }
        write!(out, "({} samples in {} stacks)", self.total(), stacks.len())
    }
}
