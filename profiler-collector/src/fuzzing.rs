//! For the fuzz targets and the tests of the budget: a collector that is called without a socket,
//! and a count of the memory that a call takes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use http_body_util::BodyExt;
use tokio::runtime::{Builder, Runtime};
use tonic::codegen::Service;

use crate::budget::{MIN_BYTES, Shares};
use crate::port::Peer;
use crate::{Collector, Config, Error};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The global allocator that [`within`] needs.
pub struct Counting;

fn count(added: usize) {
    PEAK.fetch_max(LIVE.fetch_add(added, Relaxed) + added, Relaxed);
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LIVE.fetch_sub(layout.size(), Relaxed);
        count(size);
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// Panics if the heap grows by more than `budget` during `work`. Half as much again is allowed for
/// the spare capacity of lists, which counts here but is never touched, and so takes no memory.
#[track_caller]
pub fn within<T>(what: &str, budget: usize, work: impl FnOnce() -> T) -> T {
    let before = LIVE.load(Relaxed);
    assert!(before > 0, "`Counting` is not the global allocator");
    PEAK.store(before, Relaxed);
    let outcome = work();
    let grown = PEAK.load(Relaxed) - before;
    tracing::debug!("{what}: {grown} of {budget} bytes");
    assert!(
        grown <= budget + budget / 2,
        "{what} took {grown} bytes, with a budget of {budget}"
    );
    outcome
}

/// A collector with the least `--max-memory`. Every call fails if it passes its share of that.
pub struct Subject {
    runtime: Runtime,
    /// For gRPC, and for HTTP.
    routers: [Router; 2],
    query_budget: usize,
}

/// An answer.
#[derive(Debug)]
pub struct Reply {
    /// That of HTTP or, for gRPC, its own.
    pub status: u16,
    pub body: Vec<u8>,
}

impl Subject {
    pub const QUERY_MEMORY: usize = 8 << 20;

    /// With `flushes`, every request becomes a segment.
    pub fn open(folder: &Path, flushes: bool) -> Result<Self, Error> {
        let mut config = Config::new(folder, "127.0.0.1:0", "127.0.0.1:0");
        config.max_memory = Some(MIN_BYTES);
        config.query_memory = Self::QUERY_MEMORY as u64;
        config.query_timeout = Duration::from_secs(30);
        if flushes {
            config.storage.flush_size = 1;
        }
        let shares = Shares::of(MIN_BYTES);
        let collector = within("the start", shares.total(), || Collector::bind(&config))?;
        let runtime = Builder::new_current_thread().enable_time().build();
        Ok(Self {
            runtime: runtime.map_err(|error| Error(error.to_string()))?,
            routers: [collector.grpc_routes(), collector.http_routes()],
            // One segment is read, while it may still be written.
            query_budget: Self::QUERY_MEMORY
                + if flushes {
                    shares.heads + shares.flush
                } else {
                    0
                },
        })
    }

    pub fn get(&self, uri: &str) -> Reply {
        self.call("GET", uri, &[], Vec::new())
    }

    /// It goes to the gRPC port if its content type says so. An address that HTTP does not allow gets 400.
    #[track_caller]
    pub fn call(&self, method: &str, uri: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Reply {
        let is_grpc = headers.contains(&("content-type", "application/grpc"));
        let ends = ["/Export", "/Push", "/profiles", "/import"];
        let is_write = uri.starts_with("/ingest") || ends.iter().any(|end| uri.ends_with(end));
        let shares = Shares::of(MIN_BYTES);
        let budget = match is_write {
            true => shares.uploads + shares.ingest + shares.heads,
            // A selector's patterns are apart from the sums.
            false if uri.contains("%7E") || !body.is_empty() => shares.queries,
            false => self.query_budget,
        };
        let peer = Peer {
            address: (Ipv4Addr::LOCALHOST, 1).into(),
            has_certificate: false,
        };
        let request = Request::builder()
            .method(method)
            .uri(uri)
            .extension(ConnectInfo(peer));
        let request = headers.iter().fold(request, |request, &(name, value)| {
            request.header(name, value)
        });
        let Ok(request) = request.body(Body::from(body)) else {
            return Reply {
                status: 400,
                body: Vec::new(),
            };
        };
        let mut router = self.routers[usize::from(!is_grpc)].clone();
        let (head, body) = within(uri, budget, || {
            self.runtime.block_on(async {
                let Ok(response) = router.call(request).await;
                let (head, body) = response.into_parts();
                (
                    head,
                    body.collect().await.expect("a body is whole").to_bytes(),
                )
            })
        });
        let code = head.headers.get("grpc-status");
        let code = code.and_then(|code| code.to_str().ok()?.parse().ok());
        let status = if is_grpc {
            code.unwrap_or(0)
        } else {
            head.status.as_u16()
        };
        // A panic on a worker is caught, and comes as one of these.
        let is_fault = matches!((is_grpc, status), (true, 13 | 14) | (false, 500..));
        assert!(!is_fault, "{uri}: {status} {:?} {body:?}", head.headers);
        Reply {
            status,
            body: body.into(),
        }
    }

    /// Asks every kind of query about all that is stored, and gives each one's status.
    pub fn ask_everything(&self) -> Vec<(&'static str, u16)> {
        let routes = [
            "top?lines=true",
            "profile?format=flamegraph&lines=true",
            "profile?format=folded",
            "profile?format=svg",
            "profile?format=speedscope",
            "profile?format=pprof&all_labels=true",
            "profile?format=otlp&all_labels=true",
            "calls?function=f",
            "diff?lines=true",
            "regressions?",
            "threads?",
            "endpoints?limit=1000000",
            "growth?limit=1000000",
            "oom_kills?",
            "source?function=f",
            "measures?",
            "labels?",
            "labels/service_name/values?limit=1000000",
            "labels/trace_id/values?limit=1000000",
            "series?by=thread_name&limit=1000000",
            "search?function=f&by=host",
        ];
        let ask = |route| {
            self.get(&format!("/api/v1/{route}&from=0&to=18000000000000"))
                .status
        };
        routes
            .into_iter()
            .map(|route| (route, ask(route)))
            .collect()
    }
}
