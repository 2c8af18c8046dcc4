//! Who may write and who may read: tokens, client certificates, and the rules for a port without them.

mod layers;
mod tls;
mod watched;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use profiler_proto::secret;
use subtle::ConstantTimeEq;

pub(crate) use self::layers::{guard, guard_grpc};
pub(crate) use self::tls::Certificates;
pub use self::tls::Tls;
use self::watched::Watched;
use crate::Error;
use crate::port::Peer;

/// The default lets anyone in, on loopback only.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Access {
    pub tls: Option<Tls>,
    /// Tokens for sending profiles, one a line.
    pub write_token_file: Option<PathBuf>,
    /// Tokens for queries, the UI and metrics, one a line.
    pub read_token_file: Option<PathBuf>,
    /// Serves a network without authentication.
    pub insecure: bool,
    /// The names by which a proxy reaches a loopback port, or by which browsers reach the proxy.
    pub allowed_hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Write,
    Read,
}

impl Role {
    fn flag(self) -> &'static str {
        match self {
            Self::Write => "--write-token-file",
            Self::Read => "--read-token-file",
        }
    }
}

/// Why a request is turned away.
pub(crate) enum Denial {
    /// Other credentials may do.
    Unauthenticated(String),
    Forbidden(String),
}

/// The rules of one port.
pub(crate) struct Gate {
    /// By [`Role`].
    tokens: [Option<Watched<Vec<String>>>; 2],
    needs_certificate: bool,
    /// Whether a role that has no tokens may be used.
    is_open: bool,
    is_loopback: bool,
    allowed_hosts: Vec<String>,
    denied: AtomicU64,
}

impl Gate {
    /// Fails if anyone on a network could use the port for its `purpose`. Its other role, if that
    /// has no authentication, is closed.
    pub fn new(access: &Access, address: SocketAddr, purpose: Role) -> Result<Self, Error> {
        let watch = |path: &Option<PathBuf>| {
            let watched = path
                .clone()
                .map(|path| Watched::new(move || secret::tokens(&path)));
            watched
                .transpose()
                .map_err(|error| Error(error.to_string()))
        };
        let needs_certificate = access
            .tls
            .as_ref()
            .is_some_and(|tls| tls.client_ca.is_some());
        let is_loopback = address.ip().to_canonical().is_loopback();
        let gate = Self {
            tokens: [
                watch(&access.write_token_file)?,
                watch(&access.read_token_file)?,
            ],
            needs_certificate,
            is_open: is_loopback || needs_certificate || access.insecure,
            is_loopback,
            allowed_hosts: access.allowed_hosts.iter().map(|it| host_of(it)).collect(),
            denied: AtomicU64::new(0),
        };
        let has_tokens = gate.tokens[purpose as usize].is_some();
        if !has_tokens && !gate.is_open {
            return Err(Error(format!(
                "{} is not a loopback address, and has no authentication: give {} or \
                 --tls-client-ca, or --insecure to let in anyone who can reach it",
                address.ip(),
                purpose.flag()
            )));
        } else if !is_loopback && !has_tokens && !needs_certificate {
            tracing::warn!(
                "{} has no authentication: anyone who can reach it can use it",
                address.ip()
            );
        } else if !is_loopback && access.tls.is_none() {
            tracing::warn!(
                "tokens reach {} unencrypted: give --tls-cert and --tls-key",
                address.ip()
            );
        }
        Ok(gate)
    }

    /// The requests that have been turned away.
    pub fn denied(&self) -> u64 {
        self.denied.load(Relaxed)
    }

    pub fn check(
        &self,
        role: Role,
        uri: &Uri,
        headers: &HeaderMap,
        peer: Peer,
    ) -> Result<(), Denial> {
        let checked = self
            .check_site(uri, headers)
            .and_then(|()| self.check_client(role, headers, peer));
        checked.inspect_err(|(Denial::Unauthenticated(why) | Denial::Forbidden(why))| {
            // Logging each would let anyone fill the disk.
            if (self.denied.fetch_add(1, Relaxed) + 1).is_power_of_two() {
                tracing::warn!("refused a request from {}: {why}", peer.address);
            }
        })
    }

    /// Any page in a browser on this host can send to a loopback port, and its site can point a name there.
    fn check_site(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Denial> {
        if !self.is_loopback {
            return Ok(());
        }
        let text = |name| {
            headers
                .get(name)
                .map(|it| String::from_utf8_lossy(it.as_bytes()))
        };
        let authority = uri.authority().map(|it| it.as_str().into());
        let authority = authority.or_else(|| text(header::HOST));
        let foreign = |what: &str, value: &str| {
            let value: String = value.chars().take(100).collect();
            Err(Denial::Forbidden(format!(
                "the {what} {value:?} is foreign to this loopback address; if it is your proxy's, \
                 name it with --allow-host"
            )))
        };
        let is_allowed = |text: &str| self.allowed_hosts.contains(&host_of(text));
        if let Some(host) = authority
            .as_ref()
            .filter(|it| !is_local(it) && !is_allowed(it))
        {
            return foreign("Host", host);
        }
        let is_own = |origin: &str| origin.split_once("://").map(|it| it.1) == authority.as_deref();
        match text(header::ORIGIN) {
            Some(origin) if !is_own(&origin) && !is_allowed(&origin) => foreign("Origin", &origin),
            _ => Ok(()),
        }
    }

    fn check_client(&self, role: Role, headers: &HeaderMap, peer: Peer) -> Result<(), Denial> {
        let doing = match role {
            Role::Write => "writing",
            Role::Read => "reading",
        };
        if self.needs_certificate && !peer.has_certificate {
            let why = "this collector needs a client certificate: give --tls-cert and --tls-key";
            return Err(Denial::Forbidden(why.into()));
        }
        let Some(tokens) = &self.tokens[role as usize] else {
            let why = || {
                format!(
                    "{doing} is closed on this port until the collector has {}",
                    role.flag()
                )
            };
            return self
                .is_open
                .then_some(())
                .ok_or_else(|| Denial::Forbidden(why()));
        };
        let Some(offered) = offered_token(headers) else {
            let why = format!("the token is missing: {doing} needs one, which --token-file gives");
            return Err(Denial::Unauthenticated(why));
        };
        let is_offered = |token: &String| bool::from(token.as_bytes().ct_eq(&offered));
        if tokens.get().iter().any(is_offered) {
            return Ok(());
        }
        Err(Denial::Unauthenticated(format!(
            "the token is not valid for {doing}"
        )))
    }
}

/// A bearer token, or the password of basic authentication, which is what browsers can send.
fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, value) = value.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    let pair = BASE64_STANDARD.decode(value.trim()).ok();
    let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(
        pair.splitn(2, |&byte| byte == b':')
            .nth(1)?
            .trim_ascii()
            .into(),
    )
}

/// The host of `[SCHEME://]HOST[:PORT]`, in lower case.
fn host_of(text: &str) -> String {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.trim_end_matches('/').parse::<Authority>();
    let host = authority.as_ref().map_or(rest, Authority::host);
    host.trim_matches(['[', ']']).to_ascii_lowercase()
}

fn is_local(authority: &str) -> bool {
    let host = host_of(authority);
    let is_loopback = |ip: IpAddr| ip.to_canonical().is_loopback();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_loopback)
}
