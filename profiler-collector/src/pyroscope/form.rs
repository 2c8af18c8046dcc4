//! The parts of a multipart request to `/ingest`, besides the profile itself.

use std::collections::{BTreeMap, HashMap};

use axum::body::Body;
use futures_util::FutureExt;
use profiler_model::format::Contexts;
use profiler_model::{Profile, Room};
use profiler_proto::MAX_RECEIVE_BYTES;
use prost::Message;
use serde::Deserialize;

use super::push::{MESSAGE_BYTES, messages};
use crate::http::body::unpack;
use crate::store::StoreError;

const MAX_PARTS: usize = 8;
const MAX_CONFIG_BYTES: usize = 64 << 10;

pub(super) type Parts = BTreeMap<String, Vec<u8>>;

pub(super) fn parts(content_type: &str, body: &[u8], room: &Room) -> Result<Parts, StoreError> {
    // The parser's input, its buffer, and the parts.
    room.take(4 * body.len())?;
    let read = async {
        let boundary = multer::parse_boundary(content_type)?;
        let stream = Body::from(body.to_vec()).into_data_stream();
        let (mut form, mut parts) = (multer::Multipart::new(stream, boundary), Vec::new());
        while parts.len() <= MAX_PARTS
            && let Some(part) = form.next_field().await?
        {
            let name = part.name().unwrap_or_default().to_owned();
            parts.push((name, part.bytes().await?.into()));
        }
        Ok(parts)
    };
    // All of it is here, so the parser never has to wait.
    let cause = match read
        .now_or_never()
        .unwrap_or(Err(multer::Error::IncompleteStream))
    {
        Ok(parts) if parts.len() > MAX_PARTS => format!("it has over {MAX_PARTS} parts"),
        Ok(parts) => match (parts.len(), Parts::from_iter(parts)) {
            (count, parts) if parts.len() == count => return Ok(parts),
            _ => "two parts have one name".into(),
        },
        Err(error) => error.to_string(),
    };
    let cause = format!("the multipart body makes no sense: {cause:.300}");
    Err(StoreError::Refused(cause))
}

/// The part `sample_type_config`.
#[derive(Default, Deserialize)]
pub(super) struct SampleTypes(HashMap<String, SampleType>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct SampleType {
    display_name: String,
    aggregation: String,
}

impl SampleTypes {
    pub fn parse(json: &[u8]) -> Result<Self, StoreError> {
        let parsed = match json.len() {
            ..=MAX_CONFIG_BYTES => serde_json::from_slice(json).map_err(|it| it.to_string()),
            _ => Err(format!("it is over {MAX_CONFIG_BYTES} bytes")),
        };
        parsed.map_err(|cause| StoreError::Refused(format!("bad sample_type_config: {cause:.300}")))
    }

    pub fn is_level(&self, profile: &Profile) -> bool {
        let found = self.0.get(&profile.measure.event);
        found.is_some_and(|it| it.aggregation == "average")
    }

    /// The `__name__` of a file's profiles. Only this tells Go's mutex profile from its block profile.
    pub fn family(&self, profiles: &[Profile]) -> &'static str {
        if profiles.iter().any(|it| it.measure.event == "wall-clock") {
            return "wall";
        }
        let types = profiles
            .iter()
            .filter_map(|it| self.0.get(&it.measure.event));
        let mut families = types.flat_map(|it| {
            let is_named = |family: &&str| it.display_name.starts_with(family);
            ["mutex", "block"].into_iter().find(is_named)
        });
        families.next().unwrap_or_default()
    }
}

/// The part `labels`, which Java's SDK sends beside a flight recording.
#[derive(Message)]
pub(super) struct JavaLabels {
    #[prost(map = "uint64, message", tag = "1")]
    contexts: HashMap<u64, Context>,
    #[prost(map = "uint64, string", tag = "2")]
    strings: HashMap<u64, String>,
}

#[derive(Clone, PartialEq, Message)]
struct Context {
    /// The ids of names and values.
    #[prost(btree_map = "uint64, uint64", tag = "1")]
    labels: BTreeMap<u64, u64>,
}

impl JavaLabels {
    pub fn parse(part: &[u8], room: &Room) -> Result<Self, StoreError> {
        let encoding = if part.starts_with(b"\x1f\x8b") {
            "gzip"
        } else {
            "identity"
        };
        let plain = unpack(encoding.as_bytes(), part, MAX_RECEIVE_BYTES, room)?;
        room.take(plain.len() + messages(&plain, 2) * MESSAGE_BYTES)?;
        Self::decode(&*plain).map_err(|error| StoreError::Refused(format!("bad labels: {error}")))
    }
}

impl Contexts for JavaLabels {
    fn labels(&self, context: u64) -> Vec<(&str, &str)> {
        let ids = self
            .contexts
            .get(&context)
            .into_iter()
            .flat_map(|it| &it.labels);
        ids.map(|(&name, &value)| (self.string(name), self.string(value)))
            .collect()
    }

    fn string(&self, id: u64) -> &str {
        self.strings.get(&id).map_or("", String::as_str)
    }
}
