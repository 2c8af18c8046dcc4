//! The thread that lists this node's pods, and then watches them.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use profiler_proto::http::Credentials;
use serde::Deserialize;
use ureq::Agent;
use ureq::http::{Uri, header};

use super::pods::{Object, Pods};

/// How long sampling is put off for the first list.
const FIRST_WAIT: Duration = Duration::from_secs(10);
/// The server is asked to end each watch this soon, since nothing else tells a dead connection
/// from a quiet node. The next watch goes on from there, on the same connection.
const WATCH_SECONDS: Range<u64> = 20..30;
const LIST_SECONDS: u64 = 45;
/// A request that outlasts its time by this much is dead.
const GRACE: Duration = Duration::from_secs(15);
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// The most bytes in a list, and in one event.
const MAX_BYTES: u64 = 64 << 20;

/// How to reach the API server, and which node this is.
#[derive(Clone, Debug)]
pub struct Kubernetes {
    pub url: String,
    pub node: String,
    /// Read for each request, since tokens expire.
    pub token_file: PathBuf,
    pub ca: PathBuf,
}

#[derive(Deserialize)]
struct List {
    metadata: super::pods::Metadata,
    items: Option<Vec<Object>>,
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    /// For an error, a `Status`.
    object: serde_json::Value,
}

struct Watcher {
    route: Uri,
    node: String,
    credentials: Credentials,
    pods: Weak<Mutex<Pods>>,
    /// Dropped once the first list has come, or failed.
    starting: Option<Sender<()>>,
    is_failing: bool,
}

/// Fails if the files cannot be used. An API server that is down is tried for as long as the result lives.
pub(super) fn watch(kubernetes: &Kubernetes) -> Result<Arc<Mutex<Pods>>> {
    let route = format!("{}/api/v1/pods", kubernetes.url.trim_end_matches('/'));
    let (pods, (starting, started)) = (Arc::default(), channel());
    let watcher = Watcher {
        route: route
            .parse()
            .with_context(|| format!("{:?} is not a URL", kubernetes.url))?,
        node: kubernetes.node.clone(),
        credentials: Credentials {
            token_file: Some(kubernetes.token_file.clone()),
            ca: Some(kubernetes.ca.clone()),
            identity: None,
        },
        pods: Arc::downgrade(&pods),
        starting: Some(starting),
        is_failing: false,
    };
    watcher.credentials.authorization()?;
    watcher.credentials.http_client(&watcher.route)?;
    std::thread::Builder::new()
        .name("pods".into())
        .spawn(move || watcher.run())?;
    let _ = started.recv_timeout(FIRST_WAIT);
    Ok(pods)
}

impl Watcher {
    fn run(mut self) {
        let mut backoff = BACKOFF[0];
        while self.pods.strong_count() > 0 {
            let began = Instant::now();
            if let Err(error) = self.list_and_watch()
                && !std::mem::replace(&mut self.is_failing, true)
            {
                tracing::warn!(
                    "cannot watch the pods at {}, and will keep trying: {error:#}",
                    self.route
                );
            }
            self.starting = None;
            if began.elapsed() > BACKOFF[1] {
                backoff = BACKOFF[0];
            }
            std::thread::sleep(backoff.mul_f64(0.5 + fastrand::f64()));
            backoff = BACKOFF[1].min(2 * backoff);
        }
    }

    fn change(&self, change: impl FnOnce(&mut Pods)) {
        if let Some(pods) = self.pods.upgrade() {
            change(&mut pods.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Returns when the pods have to be listed again.
    fn list_and_watch(&mut self) -> Result<()> {
        let mut config = self.credentials.http_client(&self.route)?;
        if is_own_cluster(&self.route) {
            // `NO_PROXY` would name it by a range of addresses, which ureq does not understand.
            config = config.proxy(None);
        }
        let client = Agent::from(config.accept_encoding("").build());
        // Version 0 lets the server answer from its cache, as it does for the kubelet.
        let answer = self.get(&client, &[("resourceVersion", "0")], LIST_SECONDS)?;
        let list: List = serde_json::from_reader(answer.take(MAX_BYTES))?;
        self.change(|pods| pods.replace(list.items.unwrap_or_default()));
        self.starting = None;

        let mut version = Some(list.metadata.resource_version);
        while let Some(from) = version.filter(|_| self.pods.strong_count() > 0) {
            let began = Instant::now();
            version = self.watch_from(&client, from)?;
            // A server that ends watches at once gets the pauses of one that fails.
            version.take_if(|_| began.elapsed().as_secs() < WATCH_SECONDS.start / 2);
        }
        Ok(())
    }

    /// Returns the version from which the next watch can go on, if there is one.
    fn watch_from(&mut self, client: &Agent, mut version: String) -> Result<Option<String>> {
        let query = [
            ("watch", "true"),
            // They keep the version fresh on a node where nothing changes.
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version),
        ];
        let mut events = self.get(client, &query, fastrand::u64(WATCH_SECONDS))?;
        if std::mem::take(&mut self.is_failing) {
            tracing::info!("watching the pods again");
        }
        loop {
            let mut line = Vec::new();
            if (&mut events).take(MAX_BYTES).read_until(b'\n', &mut line)? == 0 {
                return Ok(Some(version));
            }
            let Event {
                r#type: kind,
                object,
            } = serde_json::from_slice(&line)?;
            if kind == "ERROR" {
                // Most often the version is too old, which the next list mends.
                tracing::debug!("the watch of the pods ended: {}", object["message"]);
                return Ok(None);
            }
            let object = Object::deserialize(object)?;
            version.clone_from(&object.metadata.resource_version);
            self.change(|pods| match &*kind {
                "BOOKMARK" => {}
                "DELETED" => pods.delete(&object),
                _ => pods.insert(object),
            });
        }
    }

    fn get(
        &self,
        client: &Agent,
        query: &[(&str, &str)],
        seconds: u64,
    ) -> Result<impl BufRead + use<>> {
        let response = client
            .get(&self.route)
            .header(
                header::AUTHORIZATION,
                self.credentials.authorization()?.unwrap_or_default(),
            )
            .query("fieldSelector", format!("spec.nodeName={}", self.node))
            .query("timeoutSeconds", seconds.to_string())
            .query_pairs(query.iter().copied())
            .config()
            .timeout_global(Some(Duration::from_secs(seconds) + GRACE))
            .build()
            .call()?;
        let (status, body) = (
            response.status(),
            BufReader::new(response.into_body().into_reader()),
        );
        if !status.is_success() {
            let answer: serde_json::Value =
                serde_json::from_reader(body.take(MAX_BYTES)).unwrap_or_default();
            bail!("the API server refused ({status}): {}", answer["message"]);
        }
        Ok(body)
    }
}

/// Whether this is the address that the kubelet gives a pod for its API server.
fn is_own_cluster(route: &Uri) -> bool {
    let host = route.host().unwrap_or_default().trim_matches(['[', ']']);
    std::env::var("KUBERNETES_SERVICE_HOST").is_ok_and(|own| own == host)
}
