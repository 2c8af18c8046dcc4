//! Real ClickHouse on loopback: a cluster of Debian's servers, and the current engine.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::machine::{scratch, tool};
use crate::{Process, cmd, wait_until};

/// The password of the user `pilot`. The user `default` has none.
pub const PASSWORD: &str = "s3cret";

/// Two shards of one server each, in a cluster named `fleet`.
pub struct Cluster {
    servers: [Option<Process>; 2],
    /// For HTTP and for the native protocol.
    ports: [[u16; 2]; 2],
    folder: TempDir,
}

/// A free port below those that the kernel hands out, so that it stays free while a shard is down.
fn quiet_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next =
        || 20_000 + (std::process::id() * 64 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000;
    let mut ports = std::iter::repeat_with(|| next() as u16).take(12_000);
    ports
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

impl Cluster {
    pub fn start() -> Self {
        let ports = [(); 2].map(|()| [quiet_port(), quiet_port()]);
        let mut cluster = Self {
            servers: [None, None],
            ports,
            folder: scratch(),
        };
        cluster.start_shard(0);
        cluster.start_shard(1);
        cluster
    }

    /// `HOST:PORT` of a shard's HTTP interface.
    pub fn shard(&self, shard: usize) -> String {
        format!("127.0.0.1:{}", self.ports[shard][0])
    }

    /// What `--store` takes.
    pub fn url(&self, database: &str) -> String {
        let (first, second) = (self.shard(0), self.shard(1));
        format!("http://pilot:{PASSWORD}@{first},{second}/{database}?cluster=fleet")
    }

    pub fn kill_shard(&mut self, shard: usize) {
        self.servers[shard] = None;
    }

    pub fn start_shard(&mut self, shard: usize) {
        let folder = self.folder.path().join(shard.to_string());
        fs::create_dir_all(&folder).unwrap();
        let config = folder.join("config.xml");
        fs::write(&config, self.config(shard, &folder)).unwrap();
        let mut command = cmd!(
            tool("clickhouse-server"),
            format!("--config-file={}", config.display())
        );
        command.current_dir(&folder);
        let server = Process::start(command);
        let settled =
            |log: &String| log.contains("Ready for connections") || log.contains("shutting down");
        let log = wait_until(|| Some(server.stdout() + &server.stderr()).filter(settled));
        assert!(
            log.is_some_and(|log| log.contains("Ready for")),
            "{}",
            server.stderr()
        );
        self.servers[shard] = Some(server);
    }

    fn config(&self, shard: usize, folder: &Path) -> String {
        let ([http, native], folder) = (self.ports[shard], folder.display());
        let shards = self.ports.map(|[_, port]| {
            format!("<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>")
        });
        let users = [("default", ""), ("pilot", PASSWORD)].map(|(name, password)| {
            format!(
                "<{name}><password>{password}</password><networks><ip>127.0.0.1</ip></networks>
                 <profile>default</profile><quota>default</quota></{name}>"
            )
        });
        // A server that would skip a shard, or queue inserts for it, must not make the collector do so.
        format!(
            "<yandex>
               <logger><level>information</level><console>1</console></logger>
               <listen_host>127.0.0.1</listen_host>
               <http_port>{http}</http_port><tcp_port>{native}</tcp_port>
               <path>{folder}/</path><tmp_path>{folder}/tmp/</tmp_path>
               <mark_cache_size>5368709120</mark_cache_size><timezone>UTC</timezone>
               <remote_servers><fleet>{}</fleet></remote_servers>
               <profiles><default>
                 <skip_unavailable_shards>1</skip_unavailable_shards>
                 <insert_distributed_sync>0</insert_distributed_sync>
               </default></profiles>
               <users>{}</users><quotas><default/></quotas>
             </yandex>",
            shards.concat(),
            users.concat(),
        )
    }
}

/// The current engine: one server, which is also the only shard of a cluster named `fleet`.
pub struct Engine {
    _server: Process,
    address: String,
    _folder: TempDir,
}

impl Engine {
    pub fn start() -> Self {
        let folder = scratch();
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/chdb_server.py");
        let mut server = Process::start(cmd!(tool("python3"), script, folder.path()));
        let address = server.wait_for_line("listening on ");
        Self {
            _server: server,
            address,
            _folder: folder,
        }
    }

    /// What `--store` takes.
    pub fn url(&self, database: &str) -> String {
        format!("http://{}/{database}", self.address)
    }
}
