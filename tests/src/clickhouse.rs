//! Real ClickHouse on loopback: a cluster of Debian's servers, and the current engine.

use std::fs;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tempfile::TempDir;

use crate::machine::{scratch, tool};
use crate::{Process, cmd, java, wait_until};

/// The password of the user `pilot`. The user `default` has none.
pub const PASSWORD: &str = "s3cret";

/// Two shards, in a cluster named `fleet`. Server `n` belongs to shard `n % 2`.
pub struct Cluster {
    servers: Vec<Option<Process>>,
    /// For HTTP, for the native protocol and for replication.
    ports: Vec<[u16; 3]>,
    zookeeper: Option<(Process, u16)>,
    folder: TempDir,
}

/// A free port below those that the kernel hands out, so that it stays free while a server is down.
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
    /// With one server a shard.
    pub fn start() -> Self {
        Self::of(2)
    }

    /// With two replicas a shard, and ZooKeeper.
    pub fn replicated() -> Self {
        Self::of(4)
    }

    /// With only one shard, of one server.
    pub fn single() -> Self {
        Self::of(1)
    }

    fn of(servers: usize) -> Self {
        let folder = scratch();
        let mut cluster = Self {
            servers: (0..servers).map(|_| None).collect(),
            ports: (0..servers)
                .map(|_| [(); 3].map(|()| quiet_port()))
                .collect(),
            zookeeper: (servers > 2).then(|| zookeeper(folder.path())),
            folder,
        };
        (0..servers).for_each(|server| cluster.start_server(server));
        cluster
    }

    /// `HOST:PORT` of a server's HTTP interface.
    pub fn server(&self, server: usize) -> String {
        format!("127.0.0.1:{}", self.ports[server][0])
    }

    pub fn pid(&self, server: usize) -> String {
        self.servers[server].as_ref().unwrap().pid()
    }

    /// What `--store` takes.
    pub fn url(&self, database: &str) -> String {
        let servers = Vec::from_iter((0..self.ports.len()).map(|it| self.server(it)));
        format!(
            "http://pilot:{PASSWORD}@{}/{database}?cluster=fleet",
            servers.join(",")
        )
    }

    pub fn kill_server(&mut self, server: usize) {
        self.servers[server] = None;
    }

    pub fn start_server(&mut self, number: usize) {
        let folder = self.folder.path().join(number.to_string());
        fs::create_dir_all(&folder).unwrap();
        let config = folder.join("config.xml");
        fs::write(&config, self.config(number, &folder)).unwrap();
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
        self.servers[number] = Some(server);
    }

    fn config(&self, server: usize, folder: &Path) -> String {
        let ([http, native, peers], folder) = (self.ports[server], folder.display());
        let shards = Vec::from_iter((0..self.ports.len().min(2)).map(|shard| {
            let ports = self.ports.iter().skip(shard).step_by(2);
            let replicas = ports.map(|it| {
                format!(
                    "<replica><host>127.0.0.1</host><port>{}</port></replica>",
                    it[1]
                )
            });
            format!(
                "<shard><internal_replication>true</internal_replication>{}</shard>",
                String::from_iter(replicas)
            )
        }));
        let replication = self.zookeeper.as_ref().map_or(String::new(), |(_, port)| {
            format!(
                "<zookeeper><node><host>127.0.0.1</host><port>{port}</port></node>
                   <session_timeout_ms>6000</session_timeout_ms></zookeeper>
                 <interserver_http_host>127.0.0.1</interserver_http_host>
                 <interserver_http_port>{peers}</interserver_http_port>"
            )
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
               <compression><case><method>zstd</method><level>3</level></case></compression>{replication}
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

/// Debian's, and its port.
fn zookeeper(folder: &Path) -> (Process, u16) {
    let (port, config) = (quiet_port(), folder.join("zoo.cfg"));
    let settings = format!(
        "dataDir={}/zookeeper\nclientPortAddress=127.0.0.1\nclientPort={port}\nadmin.enableServer=false\nforceSync=no\n",
        folder.display()
    );
    fs::write(&config, settings).unwrap();
    let mut java = cmd!(
        java::home(java::NEWEST).join("bin/java"),
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC"
    );
    java.args([
        "-cp",
        "/usr/share/java/zookeeper.jar",
        "org.apache.zookeeper.server.ZooKeeperServerMain",
    ]);
    java.arg(config);
    let server = Process::start(java);
    // It listens before it serves, and hangs up on the clients that come in between.
    let serves = wait_until(|| status(port).ok().filter(|it| it.contains("Mode: ")));
    assert!(serves.is_some(), "{}{}", server.stdout(), server.stderr());
    (server, port)
}

/// What ZooKeeper says of itself.
fn status(port: u16) -> io::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(Duration::from_secs(2)))?;
    stream.write_all(b"srvr")?;
    io::read_to_string(stream)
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
