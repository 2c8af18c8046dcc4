//! A real Kubernetes API server and its etcd, on loopback, with tokens and RBAC.
//!
//! There is no controller manager, scheduler or kubelet: objects are stored as they are given, and
//! a test sets a pod's node and status itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::certificates::Authority;
use crate::machine::{conda, free_port, scratch};
use crate::servers::curl;
use crate::{Process, cmd, run, wait_until};

const ADMIN_TOKEN: &str = "token-of-the-administrator";

pub struct ApiServer {
    /// `https://127.0.0.1:PORT`
    pub url: String,
    /// The certificate that signed the server's.
    pub ca: PathBuf,
    port: u16,
    server: Option<Process>,
    etcd_url: String,
    _etcd: Process,
    folder: TempDir,
}

impl ApiServer {
    pub fn start() -> Self {
        let (folder, port) = (scratch(), free_port());
        let path = |name| folder.path().join(name);
        Authority::new(folder.path(), "ca").issue("server");
        let users = format!("{ADMIN_TOKEN},admin,admin,system:masters\n");
        fs::write(path("users.csv"), users).unwrap();

        let [etcd_url, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = cmd!(conda("kubernetes", "etcd"), "--data-dir", path("etcd"));
        etcd.args(["--unsafe-no-fsync", "--log-level=warn"]).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]);
        let mut api = Self {
            url: format!("https://127.0.0.1:{port}"),
            ca: path("ca.pem"),
            port,
            server: None,
            etcd_url,
            _etcd: Process::start(etcd),
            folder,
        };
        api.restart();
        api
    }

    /// Kills the server, which cuts every watch, and starts it again with the same port and objects.
    pub fn restart(&mut self) {
        self.server = None;
        let mut command = cmd!(conda("kubernetes", "kube-apiserver"));
        command.current_dir(self.folder.path()).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // The default one refuses a loopback address.
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.key",
            "--token-auth-file=users.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=pilotlight-tests",
            "--service-account-key-file=ca.pem",
            "--service-account-signing-key-file=ca.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            // It waits for an account that only the controller manager makes.
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
        ]);
        let server = Process::start(command);
        let answers = |path| self.request("GET", path, "").0 == 200;
        let ready = wait_until(|| {
            let ready = answers("/readyz") && answers("/api/v1/namespaces/default");
            let failed = server.stderr().contains("\"command failed\"");
            (ready || failed).then_some(ready)
        });
        assert_eq!(ready, Some(true), "{}", server.stderr());
        self.server = Some(server);
    }

    /// Asks as the administrator, and returns the status and the answer. The body of a `PATCH` is a
    /// JSON merge patch.
    pub fn request(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let kind = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        let (kind, ca) = (
            format!("content-type: application/{kind}"),
            self.ca.to_str().unwrap(),
        );
        let options = [
            "--cacert",
            ca,
            "--oauth2-bearer",
            ADMIN_TOKEN,
            "--request",
            method,
        ];
        let options = [&options[..], &["--header", &kind, "--data-raw", body]].concat();
        let (status, answer) = curl(&format!("{}{path}", self.url), &options);
        (
            status,
            serde_json::from_str(&answer).unwrap_or_else(|_| answer.into()),
        )
    }

    /// `kubectl`, as the administrator.
    pub fn kubectl(&self) -> Command {
        let mut kubectl = cmd!(conda("kubernetes", "kubectl"), "--server", self.url);
        kubectl.args(["--token", ADMIN_TOKEN, "--kubeconfig=/dev/null"]);
        kubectl.arg("--certificate-authority").arg(&self.ca);
        kubectl.arg("--cache-dir").arg(self.folder.path());
        kubectl
    }

    /// `helm`, as the administrator.
    pub fn helm(&self) -> Command {
        let mut helm = cmd!(conda("helm", "helm"), "--kube-apiserver", self.url);
        helm.args(["--kube-token", ADMIN_TOKEN, "--kube-ca-file"])
            .arg(&self.ca);
        helm.env("HOME", self.folder.path())
            .env_remove("KUBECONFIG");
        helm
    }

    /// Creates the objects of a file or a folder. An unknown field or a warning is a failure.
    #[track_caller]
    pub fn apply(&self, file: impl AsRef<Path>) {
        let mut apply = self.kubectl();
        apply.args(["apply", "--validate=strict", "--warnings-as-errors", "-f"]);
        apply.arg(file.as_ref());
        run(apply);
    }

    /// A token of a service account that exists.
    #[track_caller]
    pub fn token_for(&self, namespace: &str, service_account: &str) -> String {
        let path =
            format!("/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token");
        let (status, answer) = self.request("POST", &path, r#"{"spec": {}}"#);
        assert_eq!(status, 201, "{answer:#}");
        answer["status"]["token"].as_str().unwrap().to_owned()
    }
}
