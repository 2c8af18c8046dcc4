//! Fetches debug files from debuginfod servers in the background, into a folder of bounded size.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::{Context, ensure};
use profiler_proto::http::Credentials;
use rustc_hash::FxHashSet;
use ureq::http::StatusCode;

use super::{SymbolOptions, hex};
use crate::binary::elf::Elf;

const QUEUE_LENGTH: usize = 1024;
/// When this many build IDs have been asked for, the list starts afresh.
const REMEMBERED_REQUESTS: usize = 1 << 16;

pub struct Debuginfod {
    fetcher: Arc<Fetcher>,
    queue: Option<SyncSender<Vec<u8>>>,
    requested: FxHashSet<Vec<u8>>,
}

struct Fetcher {
    urls: Vec<String>,
    credentials: Credentials,
    folder: PathBuf,
    time_limit: Duration,
    size_limit: u64,
    finished: AtomicU64,
    /// The requests that are queued or under way.
    pending: AtomicU64,
}

impl Debuginfod {
    /// `None` unless a server is configured.
    pub fn new(options: &SymbolOptions, ca: Option<PathBuf>) -> Option<Self> {
        if options.debuginfod_urls.is_empty() {
            return None;
        }
        let cache = options.cache_dir.clone().unwrap_or_else(default_cache);
        Some(Self {
            fetcher: Arc::new(Fetcher {
                urls: options.debuginfod_urls.clone(),
                credentials: Credentials {
                    ca,
                    ..Credentials::default()
                },
                folder: cache.join("debuginfod"),
                time_limit: options.download_time_limit,
                size_limit: options.download_size_limit,
                finished: AtomicU64::new(0),
                pending: AtomicU64::new(0),
            }),
            queue: None,
            requested: FxHashSet::default(),
        })
    }

    /// How many files have arrived.
    pub fn finished(&self) -> u64 {
        self.fetcher.finished.load(Ordering::Acquire)
    }

    pub fn is_busy(&self) -> bool {
        self.fetcher.pending.load(Ordering::Acquire) > 0
    }

    /// Gives every build ID another turn.
    pub fn forget_requests(&mut self) {
        self.requested.clear();
    }

    pub fn cached(&self, build_id: &[u8]) -> Option<PathBuf> {
        Some(self.fetcher.path(build_id)).filter(|path| path.is_file())
    }

    /// Queues a download, unless this build ID has had its turn. Never waits.
    pub fn request(&mut self, build_id: &[u8]) {
        if !(2..=64).contains(&build_id.len()) || self.requested.contains(build_id) {
            return;
        }
        if self.queue.is_none() {
            let (sender, receiver) = mpsc::sync_channel(QUEUE_LENGTH);
            let fetcher = Arc::clone(&self.fetcher);
            let thread = std::thread::Builder::new().name("debuginfod".into());
            let started = thread.spawn(move || fetcher.serve(receiver));
            self.queue = started.is_ok().then_some(sender);
        }
        self.fetcher.pending.fetch_add(1, Ordering::Release);
        if (self.queue.as_ref()).is_some_and(|queue| queue.try_send(build_id.to_vec()).is_ok()) {
            if self.requested.len() == REMEMBERED_REQUESTS {
                self.requested.clear();
            }
            self.requested.insert(build_id.to_vec());
        } else {
            self.fetcher.pending.fetch_sub(1, Ordering::Release);
        }
    }
}

impl Fetcher {
    fn path(&self, build_id: &[u8]) -> PathBuf {
        self.folder.join(hex(build_id) + ".debug")
    }

    fn client(&self, server: &str) -> anyhow::Result<ureq::Agent> {
        let config = (self.credentials.download_client(&server.parse()?)?)
            .timeout_global(Some(self.time_limit))
            .user_agent("pilotlight");
        Ok(config.build().into())
    }

    fn serve(self: Arc<Self>, queue: mpsc::Receiver<Vec<u8>>) {
        // Each with its client, and whether it has been warned of.
        let mut servers = Vec::new();
        for server in &self.urls {
            match self.client(server) {
                Ok(agent) => servers.push((server, agent, false)),
                Err(error) => tracing::error!("a debuginfod server is not used: {error:#}"),
            }
        }
        // Once the symbolizer is gone, what is still queued is of no use.
        for build_id in queue.iter().take_while(|_| Arc::strong_count(&self) > 1) {
            for (server, agent, warned) in &mut servers {
                match self.fetch(agent, server, &build_id) {
                    Ok(true) => {
                        self.finished.fetch_add(1, Ordering::Release);
                        break;
                    }
                    Ok(false) => {}
                    Err(error) if std::mem::replace(warned, true) => {
                        tracing::debug!("debuginfod, build ID {}: {error:#}", hex(&build_id));
                    }
                    Err(error) => {
                        tracing::warn!("debuginfod, build ID {}: {error:#}", hex(&build_id));
                    }
                }
            }
            self.pending.fetch_sub(1, Ordering::Release);
        }
    }

    /// Returns whether the server has the file.
    fn fetch(&self, agent: &ureq::Agent, server: &str, build_id: &[u8]) -> anyhow::Result<bool> {
        (DirBuilder::new().recursive(true).mode(0o700))
            .create(&self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))?;
        let server = server.trim_end_matches('/');
        let url = format!("{server}/buildid/{}/debuginfo", hex(build_id));
        let response = agent.get(&url).call()?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        ensure!(status.is_success(), "the server answered {status}");
        let body = response.into_body();
        let size = body.content_length().unwrap_or(0);
        ensure!(size <= self.size_limit, "{size} bytes is over the limit");

        let path = self.path(build_id);
        let partial = path.with_extension(format!("{:x}.partial", fastrand::u64(..)));
        let result = (self.store(body.into_reader(), &partial, build_id))
            .and_then(|()| Ok(fs::rename(&partial, &path)?));
        if result.is_err() {
            let _ = fs::remove_file(&partial);
        }
        self.trim();
        result.map(|()| true)
    }

    fn store(&self, body: impl Read, path: &Path, build_id: &[u8]) -> anyhow::Result<()> {
        let mut file =
            File::create_new(path).with_context(|| format!("cannot write {}", path.display()))?;
        let size = io::copy(&mut body.take(self.size_limit.saturating_add(1)), &mut file)?;
        ensure!(size <= self.size_limit, "the file is over the size limit");
        // Section headers come last, so a file that was cut short has none.
        let elf = Elf::parse(&file).filter(|elf| !elf.sections.is_empty());
        let found = elf.context("the server sent no whole ELF file")?.build_id;
        ensure!(
            found.as_deref() == Some(build_id),
            "the server sent a file with another build ID"
        );
        Ok(file.sync_data()?)
    }

    /// Removes the oldest files that do not fit.
    fn trim(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), entry.path()))
            })
            .collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.iter().rev() {
            total += size;
            if total > self.size_limit.saturating_mul(4) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn default_cache() -> PathBuf {
    let folder = |name| (std::env::var_os(name).map(PathBuf::from)).filter(|p| p.is_absolute());
    folder("XDG_CACHE_HOME")
        .or_else(|| Some(folder("HOME")?.join(".cache")))
        .unwrap_or_else(|| "/var/cache".into())
        .join("pilotlight")
}
