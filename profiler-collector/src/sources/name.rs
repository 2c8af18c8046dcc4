//! A file's name from a profile, and the paths that it may have in another tree.
//!
//! `/srv/shop/cart/views.py` may be `srv/shop/cart/views.py`, `shop/cart/views.py`,
//! `cart/views.py` or `views.py` of a checkout. The longest that exists is taken.

const MAX_BYTES: usize = 4096;
const MAX_PARTS: usize = 64;
/// A shorter end of a library's path, such as `json/utils.py`, is as likely one of the user's files.
const LIBRARY_PARTS: usize = 3;

/// A path with no `.`, `..` or control character in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Name {
    pub is_absolute: bool,
    parts: Vec<String>,
}

impl Name {
    /// A `..` that would lead above the start is dropped. `None` for what is no path.
    pub fn new(text: &str) -> Option<Self> {
        (text.len() <= MAX_BYTES && !text.contains(char::is_control)).then_some(())?;
        let mut parts = Vec::new();
        for part in text.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()),
                part => parts.push(part.to_owned()),
            }
        }
        (parts.len() <= MAX_PARTS).then_some(Self {
            is_absolute: text.starts_with('/'),
            parts,
        })
    }

    /// Such files hold settings and secrets. A hidden folder such as `.venv` may hold code.
    pub fn is_hidden(&self) -> bool {
        let is_private = |part: &String| [".git", ".ssh"].contains(&part.as_str());
        self.parts.last().is_none_or(|last| last.starts_with('.'))
            || self.parts.iter().any(is_private)
    }

    /// Without the first slash.
    pub fn relative(&self) -> String {
        self.parts.join("/")
    }

    /// The rest of the path, if it lies in `folder`.
    pub fn below(&self, folder: &Self) -> Option<String> {
        let rest = self.parts.strip_prefix(folder.parts.as_slice())?;
        (self.is_absolute == folder.is_absolute && !rest.is_empty()).then(|| rest.join("/"))
    }

    /// Its ends, the whole of it first.
    pub fn ends(&self, is_library: bool) -> impl Iterator<Item = String> {
        let least = if is_library { LIBRARY_PARTS } else { 1 };
        let starts = 0..=self.parts.len().saturating_sub(least);
        starts.map(|start| self.parts[start..].join("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_of_any_name_leads_upward() {
        let mut random = fastrand::Rng::with_seed(5);
        let pieces = ["/", "/", "..", ".", "a", "é", " ", "\n", "\0", "-", ":"];
        for _ in 0..20_000 {
            let pieces = (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap());
            let text = String::from_iter(pieces);
            let Some(name) = Name::new(&text).filter(|name| !name.is_hidden()) else {
                continue;
            };
            for end in name.ends(random.bool()) {
                let is_plain = |part| !["", ".", ".."].contains(&part);
                assert!(end.split('/').all(is_plain), "{text:?} gave {end:?}");
                assert!(!end.contains(['\n', '\0']), "{text:?} gave {end:?}");
            }
        }
    }
}
