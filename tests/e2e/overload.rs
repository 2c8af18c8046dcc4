//! A collector under a hard cap on memory, with everything going wrong at once.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::{Collector, agent, metric};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, wait_until};
use prost::Message;
use tonic::{Code, Status};

use crate::store_client::{MILLISECOND, THAT_DAY, add, block_on, empty, json};

const MAX_MEMORY_MIB: u64 = 160;
const WRITERS: u64 = 3;
const WRITES: u64 = 10;

fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None);
    config
        .timeout_global(Some(Duration::from_secs(120)))
        .build()
        .into()
}

fn connect(url: &str) -> TcpStream {
    TcpStream::connect(url.trim_start_matches("http://")).unwrap()
}

/// One of the shapes that are costly in different ways, and its number of samples.
fn upload(rng: &mut Rng, id: u64) -> (profiler_proto::ExportRequest, u64) {
    let (mut profile, name) = (empty(), id.to_string());
    let process = [("service_name", "uploads"), ("upload", &*name)];
    let (shape, long) = (rng.u8(..8), "n".repeat(20_000));
    let samples = match shape {
        0 => 1,
        // Too large for this collector.
        1 => 50_000,
        _ => rng.u64(1..8000),
    };
    for n in 0..samples {
        let (path, thread) = match shape {
            0 => (vec![&*long; 4000].join(";"), String::new()),
            2 => (
                Vec::from_iter((0..13).map(|bit| ["a", "b"][(n as usize >> bit) & 1])).join(";"),
                String::new(),
            ),
            3 => ("main;work".into(), format!("thread-{id}-{n}")),
            _ => (
                format!("main;module_{id}_{};function_{id}_{n}", n / 9),
                String::new(),
            ),
        };
        add(
            &mut profile,
            &path,
            [&process, &[("thread_name", &thread)]],
            1,
        );
    }
    (
        profiler_proto::encode(&profile, u128::from(id) << 64),
        samples,
    )
}

/// One try over gRPC. The request is encoded beforehand, as an agent's is: a client that connects
/// and then spends seconds on that would count as silent.
fn export(url: &str, body: &[u8]) -> Result<(), Status> {
    block_on(async {
        let channel = tonic::transport::Endpoint::new(url.to_owned())
            .unwrap()
            .connect_lazy();
        let mut grpc = tonic::client::Grpc::new(channel);
        grpc.ready().await.unwrap();
        let request = tonic::Request::new(body.to_vec().into());
        let method = profiler_proto::GRPC_METHOD.parse().unwrap();
        grpc.unary(request, method, profiler_proto::Unparsed)
            .await
            .map(drop)
    })
}

/// Sends until the answer is final, and sometimes once more. Returns the samples that must be stored.
fn write(collector: &Collector, rng: &mut Rng, id: u64) -> u64 {
    let ((request, samples), over_grpc) = (upload(rng, id), rng.bool());
    let body = request.encode_to_vec();
    let attempt = || {
        if over_grpc {
            return match export(&collector.grpc, &body) {
                Ok(()) => Ok(true),
                Err(status) if profiler_proto::retry_delay(&status).is_some() => {
                    Err(status.to_string())
                }
                Err(status) if status.code() == Code::ResourceExhausted => Ok(false),
                Err(status) => panic!("a write got {status}"),
            };
        }
        let post = client().post(format!("{}/api/v1/import", collector.ui));
        let response = post.content_type(profiler_proto::PROTOBUF).send(&body[..]);
        let mut response = response.map_err(|error| error.to_string())?;
        match response.status().as_u16() {
            204 => Ok(true),
            413 => Ok(false),
            503 => Err(response.body_mut().read_to_string().unwrap_or_default()),
            status => panic!("a write got {status}"),
        }
    };
    let settle = || {
        let retried = || {
            attempt()
                .inspect_err(|cause| println!("write {id}: {cause}"))
                .ok()
        };
        wait_until(retried).expect("a write is never settled")
    };
    let is_stored = settle();
    if rng.u8(..4) == 0 {
        assert_eq!(settle(), is_stored);
    }
    if is_stored { samples } else { 0 }
}

fn heavy_query(rng: &mut Rng) -> String {
    let costly = format!("top?selector=a=~%22(?i){}%22", "%5B%5Cs%5CS%5D".repeat(500));
    let routes = [
        "top?lines=true&limit=1000000",
        "profile?format=flamegraph",
        "profile?format=folded",
        "profile?format=svg",
        "profile?format=speedscope",
        "profile?format=otlp&all_labels=true",
        "profile?format=pprof&all_labels=true",
        "diff?limit=1000000",
        "calls?function=main",
        "series?by=thread_name&step=1s&limit=1000000",
        "search?function=9&by=thread_name&selector=thread_name=~%22(%5Cw%7C-)*%22",
        &costly,
    ];
    format!(
        "/api/v1/{}&from={}&to={}",
        rng.choice(routes).unwrap(),
        THAT_DAY[0].1,
        THAT_DAY[1].1
    )
}

/// A client that goes silent at some point. It lasts as long as the result.
fn stalled(collector: &Collector, rng: &mut Rng) -> TcpStream {
    let upload = "POST /api/v1/import HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\nContent-Length: 3000000\r\n\r\n";
    let (url, start) = match rng.u8(..40) {
        0 => (
            &collector.ui,
            format!(
                "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n",
                heavy_query(rng)
            ),
        ),
        1 => (
            &collector.ui,
            upload.to_owned() + &"x".repeat(rng.usize(..1_000_000)),
        ),
        2..10 => (&collector.ui, upload.into()),
        10..20 => (
            &collector.ui,
            format!("GET /{}", "x".repeat(rng.usize(..60_000))),
        ),
        20..30 => (&collector.grpc, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into()),
        _ => (&collector.grpc, String::new()),
    };
    let mut stream = connect(url);
    // The collector may have hung up already.
    let _ = stream.write_all(start.as_bytes());
    stream
}

/// Runs `step` on a thread of its own until all is `over`.
fn repeat<'a>(
    scope: &'a thread::Scope<'a, '_>,
    over: &'a AtomicBool,
    seed: u64,
    mut step: impl FnMut(&mut Rng) + Send + 'a,
) {
    scope.spawn(move || {
        let mut rng = Rng::with_seed(seed);
        while !over.load(Relaxed) {
            step(&mut rng);
            thread::sleep(Duration::from_millis(40));
        }
    });
}

/// Sets its flag when it is dropped, so that a failure in one thread ends the others.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_capped_collector_stays_up_and_stores_each_write_once() {
    needs_root!();
    let seed = std::env::var("E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    let data = scratch();
    // The kernel refuses it more than this, reserved or used, and half of it is the default budget.
    let cap = format!("--data={}", (2 * MAX_MEMORY_MIB) << 20);
    let command = cmd!(
        tool("prlimit"),
        cap,
        "--nofile=256",
        "--core=0",
        pilotlight(),
        "collector",
        "--query-timeout",
        "3s",
        "--max-series",
        "20000"
    );
    let collector = &Collector::with(command, data.path());
    assert_eq!(
        metric(&collector.ui, "pilotlight_collector_max_memory_bytes") as u64,
        MAX_MEMORY_MIB << 20
    );
    let workload = Process::start(cmd!(program("basic.c"), "600000"));
    let agents = [(&collector.grpc, "grpc"), (&collector.ui, "http")].map(|(url, protocol)| {
        let (pid, label) = (workload.pid(), format!("agent={protocol}"));
        let options = [
            "--pid",
            &pid,
            "--interval",
            "500ms",
            "--protocol",
            protocol,
            "--label",
            &label,
        ];
        (protocol, agent(url, &options))
    });

    let over = &AtomicBool::new(false);
    let expected = thread::scope(|scope| {
        let _ending = Ending(over);
        repeat(scope, over, seed << 8 | 100, |_| {
            let mut stream = connect(&collector.ui);
            stream
                .set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
            let mut answer = String::new();
            stream
                .read_to_string(&mut answer)
                .expect("/healthz answers");
            assert!(answer.ends_with("ok\n"), "{answer}");
        });
        for number in 101..104 {
            repeat(scope, over, seed << 8 | number, |rng| {
                // A client that the collector pushes out gets no status.
                if let Ok(mut response) = client()
                    .get(collector.ui.clone() + &heavy_query(rng))
                    .call()
                {
                    assert!(
                        [200, 400, 422, 503].contains(&response.status().as_u16()),
                        "{response:?}"
                    );
                    let _ =
                        std::io::copy(&mut response.body_mut().as_reader(), &mut std::io::sink());
                }
            });
        }
        let mut open = std::collections::VecDeque::new();
        repeat(scope, over, seed << 8 | 104, move |rng| {
            open.push_back(stalled(collector, rng));
            open.drain(..open.len().saturating_sub(300));
        });
        let writers = Vec::from_iter((0..WRITERS).map(|writer| {
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed << 8 | writer);
                let ids = (1..=WRITES).map(|n| writer * WRITES + n);
                Vec::from_iter(ids.map(|id| (id.to_string(), write(collector, &mut rng, id))))
            })
        }));
        BTreeMap::from_iter(writers.into_iter().flat_map(|it| it.join().unwrap()))
    });

    let sent = agents.map(|(protocol, agent)| {
        let log = agent.stop().succeeded().stderr;
        let (before, _) = log.split_once(" samples were sent").unwrap();
        (
            protocol,
            before.rsplit(' ').next().unwrap().parse::<u64>().unwrap(),
        )
    });
    let status = fs::read_to_string(format!("/proc/{}/status", collector.process.pid())).unwrap();
    let peak = status
        .split("VmHWM:")
        .nth(1)
        .expect("it is alive")
        .split_whitespace()
        .next();
    let peak = peak.unwrap().parse::<u64>().unwrap() >> 10;
    let [answered, failed] = ["queries", "queries_failed"]
        .map(|it| metric(&collector.ui, &format!("pilotlight_collector_{it}_total")));
    let refused = expected.values().filter(|&&samples| samples == 0).count();
    println!(
        "peak {peak} MiB; {refused} of {} writes refused; {answered} queries answered, {failed} not; {sent:?}",
        expected.len()
    );
    assert!(peak <= MAX_MEMORY_MIB, "{peak} MiB");
    assert!(answered > 0.0 && (1..expected.len() / 2).contains(&refused));
    assert!(!collector.process.stderr().contains("panicked"));

    // What was acknowledged is on disk. A collector with more patience counts it.
    collector.process.signal(rustix::process::Signal::KILL);
    let is_free = || {
        fs::File::open(data.path().join("lock"))
            .unwrap()
            .try_lock()
            .ok()
    };
    wait_until(is_free).unwrap();
    let collector = &crate::store_client::start(
        data.path(),
        &[
            "--max-memory",
            &format!("{MAX_MEMORY_MIB}MiB"),
            "--max-series",
            "20000",
        ],
    );
    let values = json(collector, "labels/upload/values", &THAT_DAY);
    let stored = BTreeMap::from_iter(values["values"].as_array().unwrap().iter().map(|it| {
        (
            it["value"].as_str().unwrap().to_owned(),
            it["total"].as_u64().unwrap() / MILLISECOND,
        )
    }));
    assert_eq!(
        stored,
        BTreeMap::from_iter(expected.into_iter().filter(|it| it.1 > 0))
    );
    assert_eq!(json(collector, "top", &THAT_DAY)["total"], values["total"]);
    for (protocol, samples) in sent {
        let quality = &json(
            collector,
            "top",
            &[("selector", &format!("agent='{protocol}'"))],
        )["quality"];
        assert!(
            samples > 0 && quality["samples"] == samples,
            "{protocol}: {samples} {quality}"
        );
    }
}
