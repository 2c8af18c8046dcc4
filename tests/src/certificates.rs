//! Certificates and keys, made by OpenSSL.

use std::path::{Path, PathBuf};

use crate::machine::tool;
use crate::{cmd, run};

pub struct Authority {
    /// Its certificate. Its key lies beside that, as `NAME.key`.
    pub pem: PathBuf,
}

fn request(pem: &Path, options: &[&str]) {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let mut openssl = cmd!(tool("openssl"));
    openssl.args(common.split(' ')).args(options);
    openssl
        .arg("-subj")
        .arg(format!("/CN={}", pem.file_stem().unwrap().display()));
    openssl
        .arg("-out")
        .arg(pem)
        .arg("-keyout")
        .arg(pem.with_extension("key"));
    run(openssl);
}

impl Authority {
    pub fn new(folder: &Path, name: &str) -> Self {
        let pem = folder.join(name).with_extension("pem");
        request(&pem, &[]);
        Self { pem }
    }

    /// Writes `NAME.pem` and `NAME.key`, for a client or for a server on loopback, and returns their paths.
    pub fn issue(&self, name: &str) -> [String; 2] {
        self.issue_for(name, "IP:127.0.0.1,DNS:localhost")
    }

    /// The same, for a server with these alternative names.
    pub fn issue_for(&self, name: &str, names: &str) -> [String; 2] {
        let text = |path: &Path| path.display().to_string();
        let pem = self.pem.with_file_name(name).with_extension("pem");
        let (ca, key) = (text(&self.pem), text(&self.pem.with_extension("key")));
        let names = &format!("subjectAltName={names}");
        let leaf = "basicConstraints=CA:FALSE";
        request(
            &pem,
            &[
                "-CA", &ca, "-CAkey", &key, "-addext", names, "-addext", leaf,
            ],
        );
        [text(&pem), text(&pem.with_extension("key"))]
    }
}
