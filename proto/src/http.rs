//! The one set-up of HTTP and gRPC clients: what they prove themselves with, and whom they trust.
//! The files are read anew for each use.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{self, ClientCert, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::secret::{self, SecretError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: u32 = 10;

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    /// Its first line is sent as a bearer token.
    pub token_file: Option<PathBuf>,
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A certificate chain and its key, for mutual TLS.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The content of the TLS files at one moment, as PEM.
#[derive(Clone, Default, PartialEq)]
pub struct Pems {
    ca: Option<String>,
    identity: Option<(String, String)>,
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .collect()
}

fn read_certificates(path: &Path) -> Result<String, SecretError> {
    let pem = secret::text(path)?;
    if certificates(&pem).is_empty() {
        return Err(SecretError::new(path, "it holds no certificate in PEM"));
    }
    Ok(pem)
}

fn read_identity(chain: &Path, key: &Path) -> Result<(String, String), SecretError> {
    let pems = (read_certificates(chain)?, secret::text(key)?);
    let parsed = PrivateKeyDer::from_pem_slice(pems.1.as_bytes())
        .map_err(|_| SecretError::new(key, "it holds no unencrypted private key in PEM"))?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    CertifiedKey::from_der(certificates(&pems.0), parsed, &provider).map_err(|error| {
        let cause = format!("it does not go with {}: {error}", chain.display());
        SecretError::new(key, cause)
    })?;
    Ok(pems)
}

impl Credentials {
    /// The value of the `Authorization` header, if there is to be one.
    pub fn authorization(&self) -> Result<Option<String>> {
        let tokens = self.token_file.as_deref().map(secret::tokens).transpose()?;
        Ok(tokens.map(|tokens| format!("Bearer {}", tokens[0])))
    }

    /// The start of an HTTP client for `url`. It follows no redirect, and takes no status for an error.
    pub fn http_client(&self, url: &Uri) -> Result<ConfigBuilder<AgentScope>> {
        self.pems(url)?.http_client(url)
    }

    /// The same for downloads from `url`. It follows redirects, which may lead from HTTP to HTTPS.
    pub fn download_client(&self, url: &Uri) -> Result<ConfigBuilder<AgentScope>> {
        let config = plain_client(url).tls_config(self.read()?.tls()?);
        Ok(config.max_redirects(MAX_REDIRECTS))
    }

    /// What the TLS files hold now. It is an error to have any for a URL that is not encrypted.
    pub fn pems(&self, url: &Uri) -> Result<Pems> {
        ensure!(
            is_https(url) || (self.ca.is_none() && self.identity.is_none()),
            "certificates are given, but {url} does not start with https://"
        );
        self.read()
    }

    fn read(&self) -> Result<Pems> {
        let identity = self.identity.as_ref();
        Ok(Pems {
            ca: self.ca.as_deref().map(read_certificates).transpose()?,
            identity: (identity.map(|(chain, key)| read_identity(chain, key))).transpose()?,
        })
    }
}

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

pub fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn plain_client(url: &Uri) -> ConfigBuilder<AgentScope> {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT));
    match is_loopback(url) {
        true => config.proxy(None),
        false => config,
    }
}

impl Pems {
    pub fn grpc(&self) -> ClientTlsConfig {
        // A proxy in front of a collector may not offer HTTP/2 by name.
        let config = ClientTlsConfig::new().assume_http2(true);
        let config = match &self.ca {
            Some(ca) => config.ca_certificate(Certificate::from_pem(ca)),
            None => config.with_native_roots(),
        };
        match &self.identity {
            Some((chain, key)) => config.identity(Identity::from_pem(chain, key)),
            None => config,
        }
    }

    pub fn http_client(&self, url: &Uri) -> Result<ConfigBuilder<AgentScope>> {
        Ok(match is_https(url) {
            true => plain_client(url).tls_config(self.tls()?),
            false => plain_client(url),
        })
    }

    fn tls(&self) -> Result<TlsConfig> {
        let convert = |found: Vec<CertificateDer<'_>>| {
            Vec::from_iter(
                found
                    .iter()
                    .map(|der| tls::Certificate::from_der(der).to_owned()),
            )
        };
        let roots = match &self.ca {
            Some(ca) => certificates(ca),
            None => rustls_native_certs::load_native_certs().certs,
        };
        // A bare container has no authorities of its own, and gets the built-in ones.
        let roots = match roots.is_empty() {
            true => RootCerts::WebPki,
            false => RootCerts::new_with_certs(&convert(roots)),
        };
        let identity = self.identity.as_ref().map(|(chain, key)| {
            let key = tls::PrivateKey::from_pem(key.as_bytes()).context("cannot read the key")?;
            anyhow::Ok(ClientCert::new_with_certs(
                &convert(certificates(chain)),
                key,
            ))
        });
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .client_cert(identity.transpose()?);
        Ok(tls.build())
    }
}

/// What to do about a failure to connect whose text is `cause`, if it is one of TLS.
pub fn tls_advice(cause: &str) -> Option<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if has(&["invalid peer certificate"]) {
        Some("the server's certificate is not trusted: check the host name, and --tls-ca")
    } else if has(&["CertificateRequired"]) {
        Some("the server needs a client certificate: give --tls-cert and --tls-key")
    } else if has(&["received fatal alert"]) {
        Some("the server does not trust the client certificate of --tls-cert")
    } else if has(&["corrupt message", "InvalidContentType"]) {
        Some("the server does not speak TLS: use http://")
    } else {
        None
    }
}
