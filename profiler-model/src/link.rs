//! The trace and span that a sample was taken in.
//!
//! In a profile, a link is the sample's labels `trace_id` and `span_id`, so selectors and every
//! format handle it as they are. OTLP and the stores keep it apart from the other labels.

use crate::{LabelsId, Tables, label};

/// An id of all zeros is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Link {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
}

/// Only what prints as `text` again.
fn parse(text: Option<&str>, digits: usize) -> u128 {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let text = text.filter(|text| text.len() == digits && text.bytes().all(is_digit));
    text.and_then(|text| u128::from_str_radix(text, 16).ok())
        .unwrap_or(0)
}

impl Link {
    /// The names of its labels.
    pub const LABELS: [&str; 2] = [label::TRACE_ID, label::SPAN_ID];

    /// Whether the label `name` is one of its known ids.
    pub fn has(&self, name: &str) -> bool {
        match name {
            label::TRACE_ID => self.trace_id != [0; 16],
            label::SPAN_ID => self.span_id != [0; 8],
            _ => false,
        }
    }

    /// A known id, in lower-case hexadecimal.
    pub fn label(&self, name: &str) -> Option<String> {
        self.has(name).then(|| match name {
            label::TRACE_ID => format!("{:032x}", u128::from_be_bytes(self.trace_id)),
            _ => format!("{:016x}", u64::from_be_bytes(self.span_id)),
        })
    }

    /// Its known ids, as labels.
    pub fn labels(self) -> impl Iterator<Item = (&'static str, String)> {
        let names = Self::LABELS.into_iter();
        names.filter_map(move |name| Some((name, self.label(name)?)))
    }
}

impl Tables {
    /// The link in a sample's labels. A value that is no id stays a mere label.
    pub fn link(&self, labels: LabelsId) -> Link {
        let id = |name, digits| parse(self.label(labels, name), digits);
        Link {
            trace_id: id(label::TRACE_ID, 32).to_be_bytes(),
            span_id: (id(label::SPAN_ID, 16) as u64).to_be_bytes(),
        }
    }

    /// `labels`, with `link` in place of any that they had.
    pub fn add_link(&mut self, labels: LabelsId, link: Link) -> LabelsId {
        let old = self.labels(labels);
        let old = old.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let new = link.labels().map(|(name, value)| (name.to_owned(), value));
        self.add_labels(Vec::from_iter(old.chain(new)))
    }
}
