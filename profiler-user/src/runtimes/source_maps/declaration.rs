//! Finds where compiled code gives a function its name.
//!
//! A map has the original names of identifiers, not of functions, and V8 says only where a
//! function's parameters start. So the text before them is read backwards:
//!
//! | Text | V8's name | The identifier |
//! |---|---|---|
//! | `function a(` | `a` | `a` |
//! | `var a=async(` | `a` | `a` |
//! | `a.prototype.run=function(` | `a.run` | `a` |
//! | `var a=class{constructor(` | `a` | `a` |
//! | `var a=n(x=>x,"price")`, as esbuild keeps a name | none | `n` |

/// esbuild's helper that gives a function its original name.
const KEEPER: &str = "__name";

/// In UTF-16 units.
pub(in crate::runtimes) const WINDOW_AFTER: u32 = 128;

/// How much text to read before a function. A class's name may lie far before its constructor.
pub(in crate::runtimes) fn window_before(near: &str) -> Option<u32> {
    near.trim_end().ends_with("constructor").then_some(16 << 10)
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::runtimes) struct Declaration {
    /// How many UTF-16 units the identifier starts before the function does.
    pub distance: Option<u32>,
    /// The string that a helper was given along with a nameless function.
    kept: Option<String>,
    /// That helper is known to be esbuild's.
    is_sure: bool,
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '$' | '#')
}

/// The text before the identifier at its end, and that identifier.
fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.split_at(text.trim_end_matches(is_word).len())
}

fn without<'a>(text: &'a str, keyword: &str) -> &'a str {
    match last_word(text) {
        (rest, word) if word == keyword => rest,
        _ => text,
    }
}

/// The text before `async function*`, or before whichever of these words it ends in.
fn before_keywords(text: &str) -> &str {
    let text = text.trim_end().trim_end_matches('*');
    without(without(text, "function"), "async").trim_end()
}

/// For text that ends in `a.b.c =` or `a:`, the text before `a`, and `a`.
fn assigned(text: &str) -> Option<(&str, &str)> {
    let mut found = last_word(text.trim_end().strip_suffix(['=', ':'])?);
    while let Some(rest) = found.0.strip_suffix('.') {
        found = last_word(rest);
    }
    Some(found).filter(|(_, word)| !word.is_empty())
}

/// The text before the identifier `name` in the last `class name` or `name = class`.
fn class<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.rmatch_indices("class").find_map(|(at, keyword)| {
        let (before, after) = (&text[..at], &text[at + keyword.len()..]);
        (!before.ends_with(is_word) && !after.starts_with(is_word)).then_some(())?;
        let after = after.trim_start();
        if (after.strip_prefix(name)).is_some_and(|rest| !rest.starts_with(is_word)) {
            return Some(&text[..text.len() - after.len()]);
        }
        assigned(before)
            .filter(|found| found.1 == name)
            .map(|found| found.0)
    })
}

/// The string in `, "name")`.
fn kept_name(after: &str) -> Option<&str> {
    let quoted = after.trim_start().strip_prefix(',')?.trim_start();
    let (name, rest) = quoted.strip_prefix('"')?.split_once('"')?;
    let is_name = !name.is_empty() && name.chars().all(is_word);
    (is_name && rest.trim_start().starts_with(')')).then_some(name)
}

impl Declaration {
    /// `name` is V8's, and the other two are the text on each side of the function.
    pub fn find(name: &str, before: &str, after: &str) -> Self {
        let distance = |rest: &str| before[rest.len()..].encode_utf16().count() as u32;
        let opening = before_keywords(before);
        if let (Some(call), Some(kept)) = (opening.strip_suffix('('), kept_name(after)) {
            let (rest, helper) = last_word(call);
            return Self {
                distance: (!helper.is_empty()).then(|| distance(rest)),
                kept: Some(kept.into()),
                is_sure: helper == KEEPER,
            };
        }
        let head = name.split('.').next().unwrap_or(name);
        let rest = match last_word(before) {
            _ if head.is_empty() => None,
            (rest, word) if word == name => Some(rest),
            (rest, "constructor") => class(rest, name),
            _ => assigned(opening)
                .filter(|found| found.1 == head)
                .map(|found| found.0),
        };
        Self {
            distance: rest.map(distance),
            ..Self::default()
        }
    }

    /// The function's original name, if it differs from `compiled`. `identifier` is what the map
    /// calls the identifier.
    pub(super) fn original(&self, compiled: &str, identifier: Option<&str>) -> Option<String> {
        if let Some(kept) = &self.kept {
            // Any other call may look the same: `const text = read(() => {}, "utf8")`.
            return (self.is_sure || identifier == Some(KEEPER)).then(|| kept.clone());
        }
        let path = compiled.find('.').map_or("", |dot| &compiled[dot..]);
        Some(format!("{}{path}", identifier?))
    }
}
