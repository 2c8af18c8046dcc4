//! OpenTelemetry's process context (OTEP 4719): a mapping with a well-known name, in which an SDK
//! publishes its resource and the keys of its threads' attributes.

use std::fs::File;
use std::io::{BufRead, BufReader};

use bytemuck::{Pod, Zeroable};
use profiler_unwind::memory::Memory;
use prost::Message;

use super::procfs;

const NAMES: [&[u8]; 3] = [
    b"/memfd:OTEL_CTX",
    b"[anon_shmem:OTEL_CTX]",
    b"[anon:OTEL_CTX]",
];
const SIGNATURE: [u8; 8] = *b"OTEL_CTX";
const VERSION: u32 = 2;
const MAX_PAYLOAD_BYTES: u32 = 64 << 10;
const MAX_RESOURCE_ATTRIBUTES: usize = 24;
const MAX_TEXT_BYTES: usize = 128;
/// A thread's attribute gives its key in one byte.
const MAX_KEYS: usize = 256;
const SCHEMAS: [&str; 2] = ["tlsdesc_v1_dev", "tls_v1"];
/// The starts of the resource's attributes that are kept. Others hold the program's arguments, or
/// whatever an operator has put in its environment.
const KEPT: [&str; 6] = [
    "service.",
    "deployment.",
    "cloud.",
    "telemetry.",
    "process.runtime.name",
    "process.runtime.version",
];

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Header {
    signature: [u8; 8],
    version: u32,
    size: u32,
    /// Zero while it is being changed.
    published_at: u64,
    payload: u64,
}

#[derive(Message)]
struct Payload {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<Value>,
}

/// Of `AnyValue`, only the kinds that are needed, and without its recursion.
#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(message, optional, tag = "5")]
    array: Option<Array>,
}

#[derive(Message)]
struct Array {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Text>,
}

#[derive(Message)]
struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Context {
    pub resource: Vec<(String, String)>,
    /// By their number. One that is unfit for a label's name is empty.
    pub keys: Vec<String>,
    /// The layout of its threads' contexts, if that is not the known one.
    pub unknown_schema: Option<String>,
}

/// No event tells of this mapping, since it holds no code.
pub(crate) fn find(pid: u32) -> Option<u64> {
    let maps = File::open(format!("/proc/{}/maps", procfs::living_thread(pid))).ok()?;
    let mut lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| {
        let name = line.splitn(6, |&byte| byte == b' ').nth(5)?.trim_ascii();
        (NAMES.iter().any(|known| name.starts_with(known))).then_some(())?;
        let start = line.split(|&byte| byte == b'-').next()?;
        u64::from_str_radix(str::from_utf8(start).ok()?, 16).ok()
    })
}

/// `None` also while the process is changing it.
pub(crate) fn read(memory: &impl Memory, address: u64) -> Option<Context> {
    let header: Header = memory.read(address)?;
    let is_known = (header.signature, header.version) == (SIGNATURE, VERSION);
    (is_known && header.published_at != 0 && header.size <= MAX_PAYLOAD_BYTES).then_some(())?;
    let mut bytes = vec![0; header.size as usize];
    (memory.read_bytes(header.payload, &mut bytes) && memory.read(address) == Some(header))
        .then(|| parse(&bytes))?
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Context> {
    let payload = Payload::decode(bytes).ok()?;
    let is_fit =
        |text: &str| (1..=MAX_TEXT_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    let fit = |text: &str| if is_fit(text) { text } else { "" }.to_owned();
    let attribute = |key: &str| {
        let found = payload.attributes.iter().rfind(|it| it.key == key);
        found?.value.as_ref()
    };
    let keys = attribute("threadlocal.attribute_key_map").and_then(|it| it.array.as_ref());
    let keys = keys.iter().flat_map(|array| &array.values).take(MAX_KEYS);
    let schema = attribute("threadlocal.schema_version").map(|it| it.text.as_str());
    let resource = (payload.resource.iter().flat_map(|it| &it.attributes))
        .filter(|it| is_fit(&it.key) && KEPT.iter().any(|start| it.key.starts_with(start)))
        .filter_map(|it| Some((it.key.clone(), it.value.as_ref()?.text.clone())))
        .filter(|(_, value)| is_fit(value));
    Some(Context {
        resource: resource.take(MAX_RESOURCE_ATTRIBUTES).collect(),
        keys: keys.map(|it| fit(&it.text)).collect(),
        unknown_schema: schema.filter(|it| !SCHEMAS.contains(it)).map(fit),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pair(key: &str, text: &str, list: &[&str]) -> KeyValue {
        let values = list.iter().map(|&text| Text { text: text.into() });
        KeyValue {
            key: key.into(),
            value: Some(Value {
                text: text.into(),
                array: Some(Array {
                    values: values.collect(),
                }),
            }),
        }
    }

    fn published(schema: &str, published_at: u64) -> Vec<u8> {
        let payload = Payload {
            resource: Some(Resource {
                attributes: vec![
                    pair("service.name", "shop", &[]),
                    pair("process.command_line", "shop --password=hunter2", &[]),
                    pair("service.version", "1\x1b[2J", &[]),
                ],
            }),
            attributes: vec![
                pair("threadlocal.schema_version", schema, &[]),
                pair("threadlocal.attribute_key_map", "", &["a\n", "http.route"]),
            ],
        };
        let header = Header {
            signature: SIGNATURE,
            version: VERSION,
            size: payload.encoded_len() as u32,
            published_at,
            payload: size_of::<Header>() as u64,
        };
        [bytemuck::bytes_of(&header), &payload.encode_to_vec()].concat()
    }

    #[test]
    fn the_service_and_the_keys_are_kept_and_the_arguments_are_not() {
        let expected = Context {
            resource: vec![("service.name".into(), "shop".into())],
            keys: vec![String::new(), "http.route".into()],
            unknown_schema: None,
        };
        assert_eq!(read(&&published("tls_v1", 1)[..], 0), Some(expected));
        assert_eq!(read(&&published("tls_v1", 0)[..], 0), None);
        let other = read(&&published("nodejs_v1_dev", 1)[..], 0).unwrap();
        assert_eq!(other.unknown_schema.unwrap(), "nodejs_v1_dev");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_never_lets_the_arguments_out(changes in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
            let mut bytes = published("tls_v1", 1);
            for (place, byte) in changes {
                let place = place % bytes.len();
                bytes[place] = byte;
            }
            let found = format!("{:?}", read(&&bytes[..], 0));
            prop_assert!(!found.contains("hunter2"));
        }
    }
}
