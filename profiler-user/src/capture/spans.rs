//! The parts of a process's memory that have been read.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// By first address. They neither overlap nor touch.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spans(BTreeMap<u64, Bytes>);

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Bytes(Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}

impl Spans {
    /// From single bytes, by address.
    pub fn of(bytes: &BTreeMap<u64, u8>) -> Self {
        let mut spans = Self::default();
        for (&address, &byte) in bytes {
            match spans.0.iter_mut().next_back() {
                Some((start, last)) if start + last.0.len() as u64 == address => last.0.push(byte),
                _ => drop(spans.0.insert(address, Bytes(vec![byte]))),
            }
        }
        spans
    }

    pub fn read(&self, address: u64, out: &mut [u8]) -> Option<()> {
        if !out.is_empty() {
            let (start, bytes) = self.0.range(..=address).next_back()?;
            out.copy_from_slice(
                bytes
                    .0
                    .get((address - start) as usize..)?
                    .get(..out.len())?,
            );
        }
        Some(())
    }

    pub fn contents(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.0.values_mut().map(|bytes| &mut bytes.0[..])
    }
}
