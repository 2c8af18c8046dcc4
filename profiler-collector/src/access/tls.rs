//! The server's side of TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use profiler_proto::secret::{self, SecretError};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::watched::Watched;

/// The PEM files of a server. They are read again when they change.
#[derive(Clone, Debug)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With this, data is only for clients whose certificate one of these authorities has signed.
    pub client_ca: Option<PathBuf>,
}

pub(crate) struct Certificates(Watched<ServerConfig>);

impl Certificates {
    /// `protocol` is the one that the port speaks, by its ALPN name.
    pub fn new(tls: Tls, protocol: &'static str) -> Result<Self, SecretError> {
        Watched::new(move || configure(&tls, protocol)).map(Self)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.get().into()
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SecretError> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(secret::text(path)?.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| SecretError::new(path, "it holds no whole certificate in PEM"))
}

fn configure(tls: &Tls, protocol: &str) -> Result<ServerConfig, SecretError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = match &tls.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            // Health probes have no certificate. Each route that holds data asks for one.
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .allow_unauthenticated()
                .build()
                .map_err(|error| SecretError::new(path, error))?
        }
    };
    let chain = certificates(&tls.certificate)?;
    let key = PrivateKeyDer::from_pem_slice(secret::text(&tls.key)?.as_bytes())
        .map_err(|_| SecretError::new(&tls.key, "it holds no unencrypted private key in PEM"))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|it| {
            it.with_client_cert_verifier(verifier)
                .with_single_cert(chain, key)
        })
        .map_err(|error| {
            let cause = format!("it does not go with {}: {error}", tls.certificate.display());
            SecretError::new(&tls.key, cause)
        })?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(config)
}
