//! Turns the entries that the kernel has read into labels, within one service's limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use profiler_model::label::{self, Class};
use profiler_unwind::request::entries::{self, kind};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::vocabulary::{OTHER, Place, Room, Vocabulary};
use super::{names, paths};
use crate::pipeline::extra::ExtraLabels;

/// A value that was too long to copy. Its start could pass for another value.
const LONG: &str = "{long}";
const MAX_LABELS: usize = 16;
const NAMES: Room = Room { free: 32, most: 64 };
/// For the values of one label, and for the names and values of all.
const VALUES: Room = Room {
    free: 128,
    most: 256,
};
const ROOM: Room = Room {
    free: 1024,
    most: 2048,
};
const REMEMBERED_READINGS: usize = 256;

/// What gives the entries of one process their meaning.
#[derive(Clone, Copy)]
pub(super) struct Glossary<'a> {
    pub keys: &'a [String],
    /// A hash of `keys`.
    pub hash: u64,
    /// The names of the operator's labels.
    pub taken: &'a [String],
}

pub(super) struct Service {
    paths: Vocabulary,
    values: Vocabulary,
    /// By a hash of the entries. It has only those in which every word found room.
    readings: FxHashMap<u64, ExtraLabels>,
}

impl Service {
    pub fn new() -> Self {
        Self {
            paths: Vocabulary::new(paths::ROOM),
            values: Vocabulary::new(ROOM),
            readings: FxHashMap::default(),
        }
    }

    pub fn renew(&mut self) {
        self.paths.renew();
        self.values.renew();
        self.readings = FxHashMap::default();
    }

    /// All but the ids of a thread context.
    pub fn labels(&mut self, bytes: &[u8], glossary: Glossary) -> ExtraLabels {
        let hash = xxh3_64_with_seed(bytes, glossary.hash);
        if let Some(known) = self.readings.get(&hash) {
            return known.clone();
        }
        let refusals = |it: &Self| it.paths.refusals + it.values.refusals;
        let before = refusals(self);
        let labels = self.read(bytes, glossary).into_iter();
        let labels = Arc::from_iter(labels.map(|(name, value)| (name.into(), value.into())));
        if refusals(self) == before {
            if self.readings.len() >= REMEMBERED_READINGS {
                self.readings.clear();
            }
            self.readings.insert(hash, labels.clone());
        }
        labels
    }

    fn read(&mut self, bytes: &[u8], glossary: Glossary) -> BTreeMap<String, String> {
        let (mut given, mut path, mut method) = (BTreeMap::new(), None, None);
        let own = |name: &str| names::of_program(name, glossary.taken);
        for (kind, name, value) in entries::decode(bytes) {
            match kind {
                // Of two attributes the last counts, and of two labels the first.
                kind::ATTRIBUTE => {
                    let key = name.first().and_then(|&it| glossary.keys.get(it as usize));
                    given.extend(key.map(|key| (own(key), value)));
                }
                kind::LABEL | kind::LONG_LABEL => {
                    let is_long = kind == kind::LONG_LABEL;
                    let name = own(&String::from_utf8_lossy(name));
                    (given.entry(name)).or_insert(if is_long { LONG.as_bytes() } else { value });
                }
                kind::PATH => path = Some(value),
                kind::METHOD => method = Some(value),
                _ => {}
            }
        }
        let given_path = (given.remove(names::PATH))
            .and_then(|path| path.split(|byte| b"?#;".contains(byte)).next());
        let mut labels = BTreeMap::new();
        given.retain(|name, value| !name.is_empty() && !value.is_empty());
        // A link and an endpoint are worth more than the labels that sort before them.
        let mut given = Vec::from_iter(given);
        given.sort_by_key(|(name, _)| Class::known(name).is_none());
        for (name, value) in given.into_iter().take(MAX_LABELS) {
            labels.extend(self.value(&name, value).map(|value| (name, value)));
        }
        if let Some((method, _)) = method.zip(path) {
            (labels.entry(names::METHOD.into())).or_insert(names::method(method).into());
        }
        if !labels.contains_key(label::ENDPOINT) {
            let folded = || Some(paths::fold(path.or(given_path)?, &mut self.paths));
            let endpoint = labels.get(names::ROUTE).cloned().or_else(folded);
            labels.extend(endpoint.map(|it| (label::ENDPOINT.into(), it)));
        }
        labels
    }

    /// `None` if the label itself finds no room.
    fn value(&mut self, name: &str, value: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(value).replace(char::is_control, "\u{fffd}");
        // Stores keep these apart from the labels that make series, and drop them first.
        if Class::known(name) == Some(Class::Request) {
            return Some(text);
        }
        let place = self.values.admit(Place::default(), name, NAMES)?;
        Some(match self.values.admit(place, &text, VALUES) {
            Some(_) => text,
            None => OTHER.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn labels(service: &mut Service, entries: &[(u8, &str, &str)]) -> String {
        let bytes = entries.iter().flat_map(|&(kind, name, value)| {
            let head = [kind, name.len() as u8, value.len() as u8];
            [&head, name.as_bytes(), value.as_bytes()].concat()
        });
        let glossary = Glossary {
            keys: &["http.route".into(), "url.path".into()],
            hash: 0,
            taken: &["team".into()],
        };
        let labels = service.labels(&Vec::from_iter(bytes), glossary);
        Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    #[test]
    fn a_programs_own_route_comes_before_the_path() {
        let request = [(kind::METHOD, "", "BREW"), (kind::PATH, "", "/pots/7")];
        let mut service = Service::new();
        assert_eq!(
            labels(&mut service, &request),
            "endpoint=/pots/{id} http_request_method=_OTHER"
        );
        let route = [
            (kind::ATTRIBUTE, "\0", "old"),
            (kind::ATTRIBUTE, "\0", "/pots/:n"),
        ];
        assert_eq!(
            labels(&mut service, &[route, request].concat()),
            "endpoint=/pots/:n http_request_method=_OTHER http_route=/pots/:n"
        );
        let path = [(kind::ATTRIBUTE, "\x01", "/pots/7?key=1")];
        assert_eq!(labels(&mut service, &path), "endpoint=/pots/{id}");
    }

    #[test]
    fn a_program_cannot_take_another_labels_name() {
        let given = ["service.name", "state", "team", "tenant", "tenant"];
        let mut entries = Vec::from_iter(given.map(|name| (kind::LABEL, name, "a\n")));
        entries[4].2 = "outer";
        entries.push((kind::LONG_LABEL, "sql", ""));
        assert_eq!(
            labels(&mut Service::new(), &entries).replace('\u{fffd}', "?"),
            "program_service_name=a? program_state=a? program_team=a? sql={long} tenant=a?"
        );
    }

    #[test]
    fn values_are_capped_and_ids_are_not() {
        let mut service = Service::new();
        let mut count = |name| {
            let each = |n| labels(&mut service, &[(kind::LABEL, name, &*format!("{n:016x}"))]);
            BTreeSet::from_iter((0..3000).map(|n| n / 3).map(each)).len()
        };
        assert_eq!([count("user"), count("span_id")], [VALUES.most + 1, 1000]);
    }
}
