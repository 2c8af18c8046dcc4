//! Asks a debuginfod server for a binary, or for one of its source files.

use std::io::Read;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use profiler_proto::http::Credentials;
use ureq::http::{StatusCode, Uri};

use super::miss::{Lookup, Miss, admit, patience};
use super::name::Name;
use super::text;
use crate::store::Query;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
const MAX_BINARY_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub(super) struct Server {
    url: String,
    /// For readers: the URL may hold a password.
    pub name: String,
    agent: ureq::Agent,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// Whether it is safe in a URL and in a path.
pub(super) fn is_build_id(text: &str) -> bool {
    (4..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Server {
    pub fn new(url: &str, ca: Option<&Path>) -> Result<Self, String> {
        let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let uri = url.parse().ok().filter(is_http);
        let uri: Uri = uri.ok_or("a debuginfod server's URL starts with http:// or https://")?;
        let credentials = Credentials {
            ca: ca.map(Into::into),
            ..Credentials::default()
        };
        let client = credentials.download_client(&uri);
        let client = client.map_err(|error| format!("{error:#}"))?;
        Ok(Self {
            url: url.trim_end_matches('/').into(),
            name: format!("debuginfod at {}", uri.host().unwrap_or_default()),
            agent: client.user_agent("pilotlight").build().into(),
        })
    }

    pub fn text(&self, build_id: &str, name: &Name, limit: u64, query: &Query) -> Lookup<String> {
        if !name.is_absolute {
            return Ok(None);
        }
        let path = format!("source/{}", utf8_percent_encode(&name.relative(), IN_PATH));
        let bytes = self.get(build_id, &path, limit, text::COPIES, query)?;
        bytes.map(|bytes| text::decode(&bytes)).transpose()
    }

    pub fn binary(&self, build_id: &str, query: &Query) -> Lookup<Vec<u8>> {
        // A vector that grows may have twice the room that it needs.
        self.get(build_id, "executable", MAX_BINARY_BYTES, 2, query)
    }

    fn get(
        &self,
        build_id: &str,
        what: &str,
        limit: u64,
        copies: usize,
        query: &Query,
    ) -> Lookup<Vec<u8>> {
        if !is_build_id(build_id) {
            return Ok(None);
        }
        let url = format!("{}/buildid/{}/{what}", self.url, build_id.to_lowercase());
        let request = self
            .agent
            .get(url)
            .config()
            .timeout_global(Some(patience(query)?));
        let response = request.build().call().map_err(Miss::because)?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(None),
            status => return Err(Miss::Because(format!("it answered {status}"))),
        }
        let body = response.into_body();
        admit(body.content_length().unwrap_or(0), limit, copies, query)?;
        let (mut body, mut bytes) = (body.into_reader(), Vec::new());
        while (&mut body).take(CHUNK_BYTES).read_to_end(&mut bytes)? > 0 {
            admit(bytes.len() as u64, limit, copies, query)?;
        }
        Ok(Some(bytes))
    }
}
