//! The options for tokens and TLS: a server's, and a client's.

use std::path::PathBuf;

use profiler_collector::{Access, Tls};
use profiler_proto::http::Credentials;

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct ServerArgs {
    /// Serve TLS with this certificate chain, in PEM. It is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve data only to clients with a certificate from these authorities
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// The tokens that may use queries, the UI and metrics, one a line
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// Serve an address other than loopback without authentication
    #[arg(long)]
    insecure: bool,
    /// On loopback, also take this name in Host and Origin headers, as a proxy needs. May be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
}

impl ServerArgs {
    pub fn access(&self) -> Access {
        let mut access = Access::default();
        let identity = self.tls_cert.clone().zip(self.tls_key.clone());
        access.tls = identity.map(|(certificate, key)| Tls {
            certificate,
            key,
            client_ca: self.tls_client_ca.clone(),
        });
        access.read_token_file = self.read_token_file.clone();
        access.insecure = self.insecure;
        access.allowed_hosts = self.allow_host.clone();
        access
    }
}

#[derive(clap::Args, Debug)]
pub struct ClientArgs {
    /// Send the first line of this file as a bearer token
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    token_file: Option<PathBuf>,
    /// Trust these authorities, in PEM, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_ca: Option<PathBuf>,
    /// Show the collector this certificate chain, in PEM
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key",
        help_heading = "Security"
    )]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_cert",
        help_heading = "Security"
    )]
    tls_key: Option<PathBuf>,
}

impl ClientArgs {
    pub fn credentials(&self) -> Credentials {
        Credentials {
            token_file: self.token_file.clone(),
            ca: self.tls_ca.clone(),
            identity: self.tls_cert.clone().zip(self.tls_key.clone()),
        }
    }
}
