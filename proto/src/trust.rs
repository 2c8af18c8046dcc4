//! The certificate authorities that an HTTP client trusts.

use std::path::Path;

use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};

use crate::secret::{self, SecretError};

/// Those in the PEM file `ca`, or else the system's. A system that has none gets the built-in ones.
pub fn roots(ca: Option<&Path>) -> Result<TlsConfig, SecretError> {
    let mut found = Vec::new();
    if let Some(path) = ca {
        for item in parse_pem(secret::text(path)?.as_bytes()).flatten() {
            if let PemItem::Certificate(certificate) = item {
                found.push(certificate);
            }
        }
        if found.is_empty() {
            return Err(SecretError::new(path, "it holds no certificate in PEM"));
        }
    } else {
        let system = rustls_native_certs::load_native_certs().certs;
        found.extend(
            system
                .iter()
                .map(|der| Certificate::from_der(der).to_owned()),
        );
    }
    let roots = match found.is_empty() {
        true => RootCerts::WebPki,
        false => RootCerts::new_with_certs(&found),
    };
    Ok(TlsConfig::builder().root_certs(roots).build())
}
