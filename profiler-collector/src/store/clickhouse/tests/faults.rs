//! What real servers do only when they are set up for it, from a mock on loopback; and TLS.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Mutex;

use pilotlight_tests::certificates::Authority;

use super::super::wire::Put;
use super::*;
use crate::access::{Certificates, Tls};
use crate::store::WRITE_TIMEOUT;

/// The status with any headers, and the body.
type Reply = (&'static str, Vec<u8>);
/// Each request's first line and body.
type Seen = Arc<Mutex<Vec<String>>>;

fn rows(rows: &[impl Put]) -> Reply {
    let mut bytes = Vec::new();
    rows.iter().for_each(|row| row.put(&mut bytes));
    ("200 OK", bytes)
}

/// It has `settings`. A request that `reply` has nothing for is left hanging.
fn mock(settings: &'static [&str], reply: fn(&str) -> Option<Reply>) -> (Client, Seen) {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Seen::default());
    let (url, log) = (
        format!("http://{}", listener.local_addr().unwrap()),
        seen.clone(),
    );
    std::thread::spawn(move || {
        let mut hanging = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = Vec::from_iter(
                (&mut reader)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|it| !it.is_empty()),
            );
            let length = head
                .iter()
                .find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            reader.read_exact(&mut body).unwrap();
            let request = format!("{} {}", head[0], String::from_utf8_lossy(&body));
            log.lock().unwrap().push(request.clone());
            let reply = if request.contains("system.settings") {
                Some(("200 OK", settings.join("\n").into()))
            } else {
                reply(&request)
            };
            match reply {
                Some((status, body)) => {
                    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
                    stream
                        .write_all(&[head.as_bytes(), &body].concat())
                        .unwrap();
                }
                None => hanging.push(stream),
            }
        }
    });
    (Client::new(url.parse().unwrap()).unwrap(), seen)
}

fn insert(client: &Client) -> Result<(), StoreError> {
    client.write(0, &[("samples", b"x")], Instant::now() + WRITE_TIMEOUT)
}

#[test]
fn an_error_under_a_200_is_an_error() {
    let (client, _) = mock(&[], |_| {
        Some(("200 OK", b"Code: 252. Too many parts".into()))
    });
    let error = insert(&client).unwrap_err();
    assert!(error.to_string().contains("Too many parts"), "{error}");
    let (client, _) = mock(&[], |_| {
        Some(("200 OK\r\nX-ClickHouse-Exception-Code: 252", Vec::new()))
    });
    assert!(insert(&client).is_err());
    assert!(client.select::<u8>(&query(""), "SELECT 1").is_err());
}

#[test]
fn settings_go_to_the_servers_that_have_them() {
    for settings in [&[][..], &["async_insert", "max_partition_size_to_drop"]] {
        let (client, seen) = mock(settings, |_| Some(("200 OK", Vec::new())));
        insert(&client).unwrap();
        let insert = seen.lock().unwrap().pop().unwrap();
        assert!(insert.contains("send_progress_in_http_headers=0"));
        for setting in ["async_insert=0", "max_partition_size_to_drop=0"] {
            assert_eq!(insert.contains(setting), !settings.is_empty(), "{insert}");
        }
    }
}

#[test]
fn a_day_that_is_too_large_to_drop_does_not_keep_the_next() {
    let (client, seen) = mock(&[], |request| {
        Some(match request {
            _ if request.contains("system.parts") => {
                let tables = ["stacks_3_local", "samples_3_local"];
                rows(
                    &["1", "2"]
                        .map(|day| tables.map(|it| (it, day, 9_u64, 0_u64)))
                        .concat(),
                )
            }
            _ if request.ends_with("PARTITION 1") => ("500 Oops", b"Code: 359. It is large".into()),
            _ => ("200 OK", Vec::new()),
        })
    });
    let retention = Retention {
        bytes: 0,
        ..FOREVER
    };
    let error = retention.apply(&client, NOON).unwrap_err().to_string();
    assert!(error.contains("max_partition_size_to_drop"), "{error}");
    let drops = |day| {
        seen.lock()
            .unwrap()
            .iter()
            .filter(|it| it.ends_with(day))
            .count()
    };
    assert_eq!([drops("PARTITION 1"), drops("PARTITION 2")], [1, 2]);
}

#[test]
fn a_write_has_one_deadline_for_all_of_its_statements() {
    let (client, _) = mock(&[], |request| {
        (!request.contains("INSERT")).then(|| ("200 OK", Vec::new()))
    });
    let (start, batch) = (Instant::now(), batch(1, NOON, "f"));
    let deadline = start + Duration::from_millis(300);
    let writer = Writer::new(&settings(), &Shares::of(1 << 30));
    let receipt = writer.submit(Batch { deadline, ..batch }).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| writer.run(&client));
        let outcome = receipt.blocking_recv();
        writer.close();
        assert!(outcome.unwrap().is_err());
    });
    assert!(start.elapsed() < WRITE_TIMEOUT);
}

#[test]
fn requests_that_wait_share_their_inserts() {
    let (client, seen) = mock(&[], |_| Some(("200 OK", Vec::new())));
    let writer = Writer::new(&settings(), &Shares::of(1 << 30));
    let receipts = Vec::from_iter((1..=50).map(|id| writer.submit(batch(id, NOON, "f")).unwrap()));
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| writer.run(&client));
        let outcomes = Vec::from_iter(receipts.into_iter().map(|it| it.blocking_recv()));
        writer.close();
        outcomes
    });
    assert!(outcomes.iter().all(|it| matches!(it, Ok(Ok(())))));
    let seen = seen.lock().unwrap();
    assert_eq!(seen.iter().filter(|it| it.contains("INSERT")).count(), 6);
}

/// On a real server, with a query that would never end.
pub(super) fn kills_a_query_whose_client_has_left(client: &Client) {
    let query = Query::new(Window::default(), Instant::now() + Duration::from_secs(300));
    let sql = "SELECT count() FROM system.processes WHERE position(query, '/* pilotlight') = 1";
    let running = || client.ask::<u64>(&client.address.servers[0], sql).unwrap()[0];
    std::thread::scope(|scope| {
        let endless =
            scope.spawn(|| client.select::<u64>(&query, "SELECT count() FROM system.numbers"));
        pilotlight_tests::wait_until(|| (running() == 1).then_some(())).unwrap();
        query.meter.abandon();
        assert!(endless.join().unwrap().is_err());
    });
    assert!(Instant::now() < query.deadline && running() == 0);
}

/// Puts TLS in front of the real server at `url`.
pub(super) fn trusts_a_private_authority(url: &str) {
    let folder = tempfile::tempdir().unwrap();
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(folder.path(), name));
    let [certificate, key] = ours.issue("server").map(Into::into);
    let tls = Tls {
        certificate,
        key,
        client_ca: None,
    };
    let acceptor = Certificates::new(tls, "http/1.1").unwrap().acceptor();
    let plain: Address = url.parse().unwrap();
    let server = plain.servers[0].trim_start_matches("http://").to_owned();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let servers = vec![format!("https://{}", listener.local_addr().unwrap())];
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, server) = (acceptor.accept(stream), server.clone());
            tokio::spawn(async move {
                let mut behind = tokio::net::TcpStream::connect(server).await?;
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut behind).await
            });
        }
    });
    let address = Address {
        servers,
        ..plain.clone()
    };
    for untrusting in [
        address.clone(),
        address.clone().trusting(other.pem).unwrap(),
    ] {
        let error = try_open(untrusting).err().unwrap();
        assert!(error.to_string().contains("certificate"), "{error}");
    }
    assert!(plain.trusting(ours.pem.clone()).is_err());
    let store = try_open(address.trusting(ours.pem).unwrap()).unwrap();
    store.append(batch(1, NOON, "f")).unwrap();
    assert_eq!(counts(&store, ""), (6, 1));
}
