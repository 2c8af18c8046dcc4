//! Which server to ask or write to, and which to try when one fails.
//!
//! Without replicas, any server takes an insert and its `Distributed` table places the rows. With
//! replicas that would fail if one were down, so the collector picks the shard. It writes to each of
//! its replicas, since ClickHouse copies a block only later. Replication mends what one has missed.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::client::{Client, UNREACHABLE};
use crate::connections::lock;
use crate::store::StoreError;

/// A server that has failed comes last for this long.
const REST: Duration = Duration::from_secs(5);
/// A replica that takes longer over a write is left behind.
const REPLICA_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Server {
    /// From 0, in a cluster that has replicas.
    shard: OnceLock<usize>,
    failed: Mutex<Option<Instant>>,
}

pub(super) struct Cluster {
    servers: Vec<Server>,
    /// The number of shards, if there are replicas.
    replicated: OnceLock<usize>,
    turn: AtomicUsize,
}

impl Cluster {
    pub fn new(servers: usize) -> Self {
        Self {
            servers: (0..servers).map(|_| Server::default()).collect(),
            replicated: OnceLock::new(),
            turn: AtomicUsize::new(0),
        }
    }

    pub fn has_replicas(&self) -> bool {
        self.replicated.get().is_some()
    }

    /// How many parts the collector divides rows into.
    pub fn lanes(&self) -> usize {
        self.replicated.get().copied().unwrap_or(1)
    }
}

impl Client {
    /// Checks the URL against what a server knows of the cluster, and learns whether that has replicas.
    pub fn survey(&self, server: &str) -> io::Result<()> {
        let Some(cluster) = &self.address.cluster else {
            return Ok(());
        };
        let sql =
            format!("SELECT toUInt32(shard_num) FROM system.clusters WHERE cluster = '{cluster}'");
        let members = self.ask::<u32>(server, &sql)?;
        let (count, listed) = (members.len(), self.address.servers.len());
        let shards = members.into_iter().max().unwrap_or(0) as usize;
        let fault = if count == 0 {
            format!("{server} has no cluster {cluster} in its `remote_servers`")
        } else if count != listed {
            format!(
                "the cluster {cluster} has {count} servers, but the URL lists {listed}; list the HTTP address of each, with commas"
            )
        } else if count > shards {
            self.cluster.replicated.get_or_init(|| shards);
            return self.shard_of(server).map(drop);
        } else {
            return Ok(());
        };
        Err(io::Error::other(fault))
    }

    pub fn shard_of(&self, server: &str) -> io::Result<usize> {
        let known = &self.cluster.servers[self.position(server)].shard;
        if let Some(&shard) = known.get() {
            return Ok(shard);
        }
        let cluster = self.address.cluster.as_deref().unwrap_or_default();
        // Old servers call every replica of their shard local.
        let sql = format!(
            "SELECT DISTINCT toUInt32(shard_num) FROM system.clusters WHERE cluster = '{cluster}' AND is_local"
        );
        match self.ask::<u32>(server, &sql)?[..] {
            [number] if number > 0 => Ok(*known.get_or_init(|| number as usize - 1)),
            _ => Err(io::Error::other(format!(
                "{server} is not in just one shard of the cluster {cluster}: see `is_local` in its system.clusters"
            ))),
        }
    }

    fn is_resting(&self, server: &str) -> bool {
        let failed = lock(&self.cluster.servers[self.position(server)].failed);
        failed.is_some_and(|time| time.elapsed() < REST)
    }

    fn note_failure(&self, server: &str, error: &io::Error) {
        let failed = &self.cluster.servers[self.position(server)].failed;
        let last = lock(failed).replace(Instant::now());
        if last.is_none_or(|time| time.elapsed() > 12 * REST) {
            tracing::warn!("a replica has failed, so the others are used: {error}");
        }
    }

    /// The servers take turns at gathering the shards' answers. With replicas, each is tried.
    pub fn on_any<T>(&self, work: impl Fn(&str) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let mut servers = Vec::from_iter(&self.address.servers);
        servers.rotate_left(self.cluster.turn.fetch_add(1, Relaxed) % self.address.servers.len());
        servers.sort_by_cached_key(|server| self.is_resting(server));
        let mut outcome = work(servers[0]);
        for pair in servers.windows(2).filter(|_| self.cluster.has_replicas()) {
            let Err(StoreError::Io(error)) = &outcome else {
                break;
            };
            // Any other error may be that of a shard which it has asked.
            if error.kind() == UNREACHABLE {
                self.note_failure(pair[0], error);
            }
            outcome = work(pair[1]);
        }
        outcome
    }

    /// The servers of each shard. One that has never answered is in none.
    pub fn shards(&self) -> Vec<Vec<&str>> {
        let servers = self.address.servers.iter().map(String::as_str);
        if !self.cluster.has_replicas() {
            return servers.map(|server| vec![server]).collect();
        }
        let mut shards = vec![Vec::new(); self.cluster.lanes()];
        for server in servers {
            let is_known = self.cluster.servers[self.position(server)]
                .shard
                .get()
                .is_some();
            if is_known || !self.is_resting(server) {
                match self.shard_of(server) {
                    Ok(shard) => shards
                        .get_mut(shard)
                        .into_iter()
                        .for_each(|it| it.push(server)),
                    Err(error) => self.note_failure(server, &error),
                }
            }
        }
        shards
    }

    /// Inserts into each of `tables` in turn. One replica that takes them all is enough.
    pub fn write(
        &self,
        lane: usize,
        tables: &[(&str, &[u8])],
        deadline: Instant,
    ) -> Result<(), StoreError> {
        if tables.iter().all(|it| it.1.is_empty()) {
            return Ok(());
        }
        let write = |server: &str, name: fn(&Self, &str) -> String, deadline| {
            (tables.iter()).try_for_each(|(table, rows)| {
                self.insert(server, &name(self, table), rows, deadline)
            })
        };
        if !self.cluster.has_replicas() {
            return self.on_any(|server| Ok(write(server, Self::table, deadline)?));
        }
        let replicas = self.shards().swap_remove(lane).into_iter();
        let (resting, fit): (Vec<_>, Vec<_>) = replicas.partition(|it| self.is_resting(it));
        let mut failure =
            io::Error::other(format!("no replica of shard {} has answered", lane + 1));
        for group in [fit, resting] {
            let deadline = deadline.min(Instant::now() + REPLICA_PATIENCE);
            let outcomes = thread::scope(|scope| {
                let start = |&server| {
                    thread::Builder::new()
                        .spawn_scoped(scope, move || write(server, Self::local, deadline))
                };
                let running = Vec::from_iter(group.iter().map(start)).into_iter();
                Vec::from_iter(running.map(|it| {
                    it?.join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }))
            });
            let is_written = outcomes.iter().any(Result::is_ok);
            for (server, outcome) in group.into_iter().zip(outcomes) {
                if let Err(error) = outcome {
                    self.note_failure(server, &error);
                    failure = error;
                }
            }
            if is_written {
                return Ok(());
            }
        }
        Err(failure.into())
    }
}
