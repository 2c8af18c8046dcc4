//! What a cluster's network may be like: IPv6, proxies, and connections that die without a word.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use pilotlight_tests::certificates::Authority;
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::sandbox::Sandbox;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run, wait_until};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

/// The addresses that a manifest has its container listen on.
fn listening(manifest: &str) -> Vec<String> {
    let path = format!(
        "{}/../deploy/kubernetes/{manifest}",
        env!("CARGO_MANIFEST_DIR")
    );
    let text = fs::read_to_string(path).unwrap();
    let words = text.split_whitespace().map(|word| word.trim_matches('"'));
    let options = words.filter(|word| word.starts_with("--http=") || word.starts_with("--grpc="));
    options.map(String::from).collect()
}

#[test]
fn the_manifests_addresses_take_both_families_or_whichever_there_is() {
    needs_root!();
    // These settings are the sandbox's own, and so is its only interface, loopback.
    for (setting, hosts) in [
        ("bindv6only", &["127.0.0.1", "::1"][..]),
        ("conf/all/disable_ipv6", &["127.0.0.1"]),
    ] {
        let (sandbox, data) = (Sandbox::with_network(), scratch());
        run(sandbox.command(cmd!(
            "sh",
            "-c",
            format!("echo 1 > /proc/sys/net/ipv6/{setting}")
        )));
        let mut collector = cmd!(
            pilotlight(),
            "collector",
            "--insecure",
            "--data-dir",
            data.path()
        );
        collector.args(listening("collector.yaml"));
        let mut agent = cmd!(
            pilotlight(),
            "agent",
            "--collector",
            "http://127.0.0.1:4317"
        );
        agent.args(listening("agent.yaml"));
        let servers = [collector, agent].map(|server| Process::start(sandbox.command(server)));
        for (host, port) in hosts
            .iter()
            .flat_map(|host| [4317, 4040, 4041].map(|port| (*host, port)))
        {
            let connected =
                sandbox.in_network(|| wait_until(|| TcpStream::connect((host, port)).ok()));
            assert!(
                connected.is_some(),
                "{host} {port}: {:?}",
                servers.each_ref().map(Process::stderr)
            );
        }
    }
}

type Connection = StreamOwned<ServerConnection, TcpStream>;

fn accept(listener: &TcpListener, [chain, key]: &[String; 2]) -> Connection {
    listener.set_nonblocking(true).unwrap();
    let (socket, _) = wait_until(|| listener.accept().ok()).expect("a connection");
    socket
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    let (chain, key) = (
        CertificateDer::from_pem_file(chain),
        PrivateKeyDer::from_pem_file(key),
    );
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config
        .with_single_cert(vec![chain.unwrap()], key.unwrap())
        .unwrap();
    StreamOwned::new(ServerConnection::new(config.into()).unwrap(), socket)
}

/// Takes the next request, and returns its first line.
fn request(connection: &mut Connection) -> String {
    let lines = BufReader::new(connection).lines().map(Result::unwrap);
    Vec::from_iter(lines.take_while(|line| !line.is_empty())).remove(0)
}

fn answer(connection: &mut Connection, body: &serde_json::Value) {
    let body = format!("{body}\n");
    write!(
        connection,
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
}

#[test]
fn a_silent_watch_is_given_up_within_a_minute_and_no_proxy_is_asked() {
    needs_root!();
    // Loopback addresses never go through a proxy, so the sandbox gets another of its own.
    const SERVICE: &str = "10.96.0.1";
    let (sandbox, folder) = (Sandbox::with_network(), scratch());
    run(sandbox.command(cmd!(tool("ip"), "address", "add", SERVICE, "dev", "lo")));
    let (api, proxy) = (
        sandbox.in_network(|| TcpListener::bind((SERVICE, 0)).unwrap()),
        sandbox.listen(),
    );
    let identity = Authority::new(folder.path(), "ca").issue_for("api", &format!("IP:{SERVICE}"));
    fs::write(folder.path().join("token"), "token").unwrap();
    let mut agent = cmd!(
        pilotlight(),
        "agent",
        "--collector",
        "http://127.0.0.1:4317",
        "--kubernetes-node=node-1"
    );
    agent.arg(format!(
        "--kubernetes-url=https://{}",
        api.local_addr().unwrap()
    ));
    agent
        .arg("--kubernetes-token-file")
        .arg(folder.path().join("token"));
    agent
        .arg("--kubernetes-ca")
        .arg(folder.path().join("ca.pem"));
    agent
        .env("KUBERNETES_SERVICE_HOST", SERVICE)
        .env("NO_PROXY", "10.96.0.0/12")
        .env("no_proxy", "10.96.0.0/12");
    agent.env(
        "ALL_PROXY",
        format!("http://{}", proxy.local_addr().unwrap()),
    );
    let _agent = Process::start(sandbox.command(agent));

    let mut first = accept(&api, &identity);
    assert!(request(&mut first).contains("resourceVersion=0"));
    answer(
        &mut first,
        &json!({ "metadata": { "resourceVersion": "7" }, "items": [] }),
    );
    let watch = request(&mut first);
    assert!(
        watch.contains("watch=true") && watch.contains("resourceVersion=7"),
        "{watch}"
    );

    // A watch that ends in good time is followed by the next, with no list between.
    std::thread::sleep(Duration::from_secs(11));
    answer(
        &mut first,
        &json!({ "type": "BOOKMARK", "object": { "metadata": { "resourceVersion": "9" } } }),
    );
    let watch = request(&mut first);
    assert!(
        watch.contains("watch=true") && watch.contains("resourceVersion=9"),
        "{watch}"
    );

    write!(
        &mut first,
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    .unwrap();
    let silent_since = Instant::now();
    assert!(request(&mut accept(&api, &identity)).contains("resourceVersion=0"));
    assert!(silent_since.elapsed() < Duration::from_secs(60));
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}
