//! The thread that reads maps. It starts with the first script that needs it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::budget::Share;
use super::files::{self, Root};
use super::on_disk::{OnDisk, compare};
use super::table::Table;
use super::{emitted, is_built_in, is_compiled};
use crate::host;

pub(in crate::runtimes) const MAX_MAP_BYTES: usize = 64 << 20;
const MAX_QUEUED: usize = 4096;
/// How long frames may wait for a map, as on a file system that hangs.
const PATIENCE: Duration = Duration::from_secs(20);

/// A script as it runs.
pub(in crate::runtimes) struct Request {
    pub file: Arc<str>,
    /// Its `sourceMappingURL`: empty if it has none, and `None` if that is too long.
    pub url: Option<String>,
    /// In UTF-16 units: its length, and where each line but the first starts.
    pub length: u32,
    pub line_starts: Arc<[u32]>,
    /// Its text, if the runtime has printed that anew from the file.
    pub reprinted: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Loaded {
    pub table: Option<Arc<Table>>,
    /// The script's lines are those of the file that it is named after.
    pub has_own_lines: bool,
    /// How many columns a loader has put before the file's first line.
    pub indent: u32,
    pub note: Option<Arc<str>>,
}

#[derive(Debug)]
pub(in crate::runtimes) struct Pending {
    pub id: u64,
    file: Arc<str>,
    deadline: Instant,
    loaded: Mutex<Option<Loaded>>,
    is_loaded: Condvar,
}

impl Pending {
    pub(super) fn needless() -> Self {
        let loaded = Loaded {
            has_own_lines: true,
            ..Loaded::default()
        };
        Self {
            id: 0,
            file: Arc::default(),
            deadline: Instant::now(),
            loaded: Mutex::new(Some(loaded)),
            is_loaded: Condvar::new(),
        }
    }

    pub(super) fn wait(&self) -> Loaded {
        let loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let patience = self.deadline.saturating_duration_since(Instant::now());
        let waited = (self.is_loaded).wait_timeout_while(loaded, patience, |it| it.is_none());
        let loaded = waited.unwrap_or_else(PoisonError::into_inner).0.clone();
        loaded.unwrap_or_else(|| refused(&self.file, "it took too long to read"))
    }

    fn finish(&self, loaded: Loaded) {
        *self.loaded.lock().unwrap_or_else(PoisonError::into_inner) = Some(loaded);
        self.is_loaded.notify_all();
    }
}

fn refused(file: &str, why: &str) -> Loaded {
    let note = format!("{} has no usable source map: {why}", file.escape_debug());
    Loaded {
        note: Some(note.into()),
        ..Loaded::default()
    }
}

struct Job {
    request: Request,
    /// Where Deno has put the script with its map.
    emitted: Option<PathBuf>,
    root: Option<Arc<Root>>,
    pending: Arc<Pending>,
    _share: Share,
}

static QUEUE: LazyLock<SyncSender<Job>> = LazyLock::new(|| {
    let (queue, jobs) = sync_channel::<Job>(MAX_QUEUED);
    let run = move || {
        // It would inherit the sampling thread's priority.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 0);
        let mut tables = Tables::default();
        while let Ok(first) = jobs.recv() {
            for job in [first].into_iter().chain(jobs.try_iter()) {
                let load = || {
                    load(
                        &job.request,
                        job.emitted.as_deref(),
                        job.root.as_deref(),
                        &mut tables,
                    )
                };
                let loaded = catch_unwind(AssertUnwindSafe(load));
                let damaged = |_| refused(&job.request.file, "it is damaged");
                job.pending.finish(loaded.unwrap_or_else(damaged));
            }
            tables.retain(|_, table| table.strong_count() > 0);
            host::release_memory();
        }
    };
    // Without the thread, each job is refused.
    let _ = std::thread::Builder::new().name("maps".into()).spawn(run);
    queue
});

/// The sampling thread's end, for one process. It never waits.
#[derive(Default)]
pub(in crate::runtimes) struct Loader {
    /// It stays open only while it has jobs, which may outlast its process.
    root: Weak<Root>,
    /// If the process is Deno: its cache, once that has been sought.
    cache: Option<OnceLock<Option<PathBuf>>>,
    port_mark: &'static str,
}

impl Loader {
    pub fn for_deno(port_mark: &'static str) -> Self {
        Self {
            cache: Some(OnceLock::new()),
            port_mark,
            ..Self::default()
        }
    }

    fn emitted(&self, pid: u32, request: &Request) -> Option<PathBuf> {
        (request.url.as_deref() == Some("") && is_compiled(&request.file)).then_some(())?;
        let cache = self.cache.as_ref()?.get_or_init(|| emitted::cache_of(pid));
        emitted::path_in(cache.as_deref()?, &request.file, self.port_mark)
    }

    pub fn submit(&mut self, pid: u32, request: Request) -> Arc<Pending> {
        let root = self.root.upgrade().or_else(|| Root::of(pid).map(Arc::new));
        self.root = root.as_ref().map(Arc::downgrade).unwrap_or_default();
        let pending = Arc::new(Pending {
            id: fastrand::u64(..),
            file: request.file.clone(),
            deadline: Instant::now() + PATIENCE,
            loaded: Mutex::default(),
            is_loaded: Condvar::new(),
        });
        let texts = request.url.iter().chain(&request.reprinted);
        let queued = Share::take(texts.map(String::len).sum()).and_then(|share| {
            let job = Job {
                emitted: self.emitted(pid, &request),
                request,
                root,
                pending: pending.clone(),
                _share: share,
            };
            QUEUE
                .try_send(job)
                .map_err(|_| "too many maps wait to be read".into())
        });
        if let Err(why) = queued {
            pending.finish(refused(&pending.file, &why));
        }
        pending
    }
}

/// By content and folder, so that a service's workers share one.
type Tables = FxHashMap<u128, Weak<Table>>;

fn load(
    request: &Request,
    emitted: Option<&Path>,
    root: Option<&Root>,
    tables: &mut Tables,
) -> Loaded {
    // A loader may add a query to a module's URL.
    let file = request.file.split('?').next().unwrap_or_default();
    let root_of_file = root.filter(|_| file.starts_with('/'));
    let bytes = root_of_file.and_then(|root| root.read(file.as_ref()).ok()?);
    if let Some(script) = request.reprinted.as_ref().filter(|_| file.starts_with('/')) {
        let table = (bytes.ok_or("its file cannot be read".into()))
            .and_then(|it| Table::aligned(script, file.into(), &String::from_utf8_lossy(&it)));
        let loaded = |table| Loaded {
            table: Some(Arc::new(table)),
            ..Loaded::default()
        };
        return table.map_or_else(|why| refused(file, &why), loaded);
    }
    let on_disk = bytes.map_or(OnDisk::Unknown, |bytes| {
        compare(&request.line_starts, request.length, &bytes)
    });
    let is_inline = (request.url.as_ref()).is_none_or(|url| url.starts_with("data:"));
    let has_own_lines = match on_disk {
        OnDisk::SameLines { .. } => true,
        OnDisk::Other => false,
        OnDisk::Unknown => !is_inline && !is_compiled(file),
    };
    let folder = Path::new(file).parent().unwrap_or("".as_ref());
    let table = match (request.url.as_deref(), emitted.zip(root)) {
        (None, _) => Err(files::too_large()),
        (Some(""), _) if has_own_lines || is_built_in(file) => Ok(None),
        (Some(""), None) => Err("it was compiled without one, so its frames have no lines".into()),
        (Some(""), Some((path, root))) => {
            emitted::map_url(root, path, &request.line_starts, request.length)
                .and_then(|url| read(&url, folder, None, on_disk, tables))
                .map(Some)
        }
        (Some(url), _) => read(url, folder, root, on_disk, tables).map(Some),
    };
    let loaded = match table {
        Ok(table) => Loaded {
            table,
            ..Loaded::default()
        },
        // Many packages are published without the maps that they name.
        Err(_) if has_own_lines && file.contains("/node_modules/") => Loaded::default(),
        Err(why) => refused(file, &why),
    };
    let indent = match on_disk {
        OnDisk::SameLines { indent } => indent,
        _ => 0,
    };
    Loaded {
        has_own_lines,
        indent,
        ..loaded
    }
}

fn read(
    url: &str,
    folder: &Path,
    root: Option<&Root>,
    script: OnDisk,
    tables: &mut Tables,
) -> Result<Arc<Table>, String> {
    let (bytes, folder) = match files::inline(url) {
        Some(bytes) => (bytes?, folder.to_owned()),
        None => {
            let url = url.split(['?', '#']).next().unwrap_or(url);
            let path = files::path_of(url, folder).filter(|path| path.is_absolute());
            let path = path.ok_or("it is not a local file")?;
            if script == OnDisk::Other {
                return Err("the script has changed on disk, so the map is another build's".into());
            }
            let root = root.ok_or("the process ended before it could be read")?;
            let bytes = root.read(&path)?.ok_or("its file is missing")?;
            (bytes, path.parent().unwrap_or(folder).to_owned())
        }
    };
    let key = xxh3_128_with_seed(&bytes, xxh3_64(folder.as_os_str().as_encoded_bytes()));
    if let Some(known) = tables.get(&key).and_then(Weak::upgrade) {
        return Ok(known);
    }
    let table = Arc::new(Table::parse(&bytes, &folder)?);
    tables.insert(key, Arc::downgrade(&table));
    Ok(table)
}
