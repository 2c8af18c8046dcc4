//! What an agent says of itself. It travels in a header, which other receivers ignore.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 2048;

/// Counts are since the agent started. A reader ignores fields that it does not know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentReport {
    /// The same across restarts, for an agent with a state folder.
    pub id: String,
    pub host: String,
    pub version: String,
    /// The present rate, which a limit may have lowered from `asked_frequency`. 0 once it has stopped.
    pub frequency: u32,
    pub asked_frequency: u32,
    pub samples: u64,
    /// Taken by the kernel, and never part of a profile.
    pub lost: u64,
    /// Pushed out of a full spool, or refused by the collector.
    pub dropped: u64,
    pub spool_bytes: u64,
    pub uptime_ms: u64,
    /// Of the agent, its helper and its eBPF programs.
    pub cpu_ms: u64,
    /// Resident in the agent and its helper, plus the eBPF maps.
    pub memory_bytes: u64,
}

impl AgentReport {
    pub const HEADER: &str = "pilotlight-agent";

    /// JSON, with what a header cannot hold percent-encoded.
    pub fn to_header(&self) -> String {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let json = serde_json::to_string(self).unwrap_or_default();
        utf8_percent_encode(&json, ESCAPED).to_string()
    }

    pub fn from_header(value: &[u8]) -> Option<Self> {
        let json = (value.len() <= MAX_BYTES).then(|| Vec::from_iter(percent_decode(value)))?;
        serde_json::from_slice(&json).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_fits_a_header() {
        let report = AgentReport {
            host: "b\u{e4}r \"%41\"\r\n\u{7f}<b>".into(),
            samples: u64::MAX,
            ..AgentReport::default()
        };
        let header = report.to_header();
        assert!(header.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        assert_eq!(AgentReport::from_header(header.as_bytes()), Some(report));
    }

    #[test]
    fn fields_of_a_later_agent_are_ignored() {
        let report = AgentReport::from_header(br#"{"host":"a","later":[1]}"#);
        assert_eq!(report.unwrap().host, "a");
    }
}
