//! Prometheus-style label selectors: `{service_name="api",host=~"web.*"}`.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::label;
use crate::pattern::{self, Spent};

const MAX_BYTES: usize = 8 << 10;
const MAX_MATCHERS: usize = 64;

/// Conditions on labels, all of which must hold. The default selects everything.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    matchers: Vec<Matcher>,
}

/// One condition of a [`Selector`].
#[derive(Clone, Debug)]
pub struct Matcher {
    name: String,
    negated: bool,
    pattern: Pattern,
}

#[derive(Clone, Debug)]
enum Pattern {
    Exact(String),
    OneOf(BTreeSet<String>),
    Regex(pattern::Pattern),
}

/// A selector could not be read.
#[derive(Debug, thiserror::Error)]
#[error("bad selector: {0}; a selector looks like {{service_name=\"api\",host=~\"web.*\"}}")]
pub struct SelectorError(String);

impl Selector {
    /// Tests the labels that `lookup` gives. A missing label counts as an empty one.
    pub fn matches<'a>(&self, lookup: impl Fn(&str) -> Option<&'a str>) -> bool {
        let mut matchers = self.matchers.iter();
        matchers.all(|matcher| matcher.accepts(lookup(&matcher.name).unwrap_or("")))
    }

    /// Adds the condition that a label has exactly this value.
    pub fn and(mut self, name: &str, value: &str) -> Self {
        self.matchers.push(Matcher {
            name: name.into(),
            negated: false,
            pattern: Pattern::Exact(value.into()),
        });
        self
    }

    /// Adds the condition that a label has one of these values.
    pub fn and_one_of(mut self, name: &str, values: BTreeSet<String>) -> Self {
        self.matchers.push(Matcher {
            name: name.into(),
            negated: false,
            pattern: Pattern::OneOf(values),
        });
        self
    }

    /// Removes the conditions on a label whose value is known, and tells whether they hold.
    pub fn settle(&mut self, name: &str, value: &str) -> bool {
        let settled = self.matchers.extract_if(.., |matcher| matcher.name == name);
        settled.filter(|matcher| !matcher.accepts(value)).count() == 0
    }

    /// The memory that it takes, with that of matching.
    pub fn bytes(&self) -> usize {
        let patterns = self.matchers.iter().map(|matcher| match &matcher.pattern {
            Pattern::Exact(value) => value.len(),
            Pattern::OneOf(values) => values.iter().map(|it| 64 + it.len()).sum(),
            Pattern::Regex(regex) => regex.bytes(),
        });
        patterns.sum()
    }

    pub fn matchers(&self) -> &[Matcher] {
        &self.matchers
    }
}

impl Matcher {
    /// The label that it tests.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn accepts(&self, value: &str) -> bool {
        let found = match &self.pattern {
            Pattern::Exact(expected) => value == expected,
            Pattern::OneOf(values) => values.contains(value),
            Pattern::Regex(regex) => regex.is_match(value),
        };
        found != self.negated
    }

    /// The most steps that [`Self::accepts`] can take, each of some nanoseconds.
    pub fn steps(&self, value: &str) -> usize {
        match &self.pattern {
            Pattern::Exact(_) | Pattern::OneOf(_) => 0,
            Pattern::Regex(regex) => regex.steps(value),
        }
    }

    /// For `=` and `!=`: the value, and whether it is the latter.
    pub fn exact(&self) -> Option<(&str, bool)> {
        match &self.pattern {
            Pattern::Exact(value) => Some((value, self.negated)),
            _ => None,
        }
    }

    /// The values of [`Selector::and_one_of`].
    pub fn one_of(&self) -> Option<&BTreeSet<String>> {
        match &self.pattern {
            Pattern::OneOf(values) => Some(values),
            _ => None,
        }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.len() > MAX_BYTES {
            return Err(SelectorError(format!("it is over {MAX_BYTES} bytes long")));
        }
        Parser(text).selector().map_err(SelectorError)
    }
}

/// Holds the text that has not been read yet.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn selector(&mut self) -> Result<Selector, String> {
        let braced = self.eat("{");
        let (mut matchers, mut spent) = (Vec::new(), Spent::default());
        while !self.0.trim().is_empty() && !self.0.trim_start().starts_with('}') {
            if matchers.len() == MAX_MATCHERS {
                return Err(format!("it has over {MAX_MATCHERS} conditions"));
            }
            matchers.push(self.matcher(&mut spent)?);
            if !self.eat(",") {
                break;
            }
        }
        if braced && !self.eat("}") {
            return Err(self.expected("`,` or `}`"));
        }
        if !self.0.trim().is_empty() {
            return Err(self.expected("the end"));
        }
        Ok(Selector { matchers })
    }

    fn matcher(&mut self, spent: &mut Spent) -> Result<Matcher, String> {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_.".contains(c));
        let name = match &text[..text.len() - self.0.len()] {
            "" if text.starts_with('"') => &self.quoted()?,
            plain => plain,
        };
        let name = label::normalize(name).into_owned();
        if name.is_empty() {
            return Err(self.expected("a label's name"));
        }
        let Some(operator) = ["=~", "!~", "!=", "="].into_iter().find(|op| self.eat(op)) else {
            return Err(self.expected("`=`, `!=`, `=~` or `!~`"));
        };
        let value = self.quoted()?;
        let pattern = if operator.ends_with('~') {
            let regex = pattern::Pattern::new(&value, spent);
            Pattern::Regex(regex.map_err(|cause| format!("the pattern for {name} {cause}"))?)
        } else {
            Pattern::Exact(value)
        };
        Ok(Matcher {
            name,
            negated: operator.starts_with('!'),
            pattern,
        })
    }

    fn quoted(&mut self) -> Result<String, String> {
        let Some(quote) = ["\"", "'", "`"].into_iter().find(|quote| self.eat(quote)) else {
            return Err(self.expected("a value in quotes"));
        };
        let mut value = String::new();
        let mut chars = self.0.chars();
        while let Some(c) = chars.next() {
            if quote.starts_with(c) {
                self.0 = chars.as_str();
                return Ok(value);
            } else if c != '\\' || quote == "`" {
                value.push(c);
                continue;
            }
            match chars.next() {
                Some('n') => value.push('\n'),
                Some('t') => value.push('\t'),
                Some(c @ ('\\' | '"' | '\'')) => value.push(c),
                // Left alone, so that `\.` and `\d` reach the regular expression.
                Some(c) => value.extend(['\\', c]),
                None => break,
            }
        }
        Err(format!("a value has no closing {quote}"))
    }

    fn eat(&mut self, token: &str) -> bool {
        let rest = self.0.trim_start().strip_prefix(token);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.0.trim().chars().take(24).collect::<String>() {
            rest if rest.is_empty() => format!("expected {what} at the end"),
            rest => format!("expected {what} at {rest:?}"),
        }
    }
}
