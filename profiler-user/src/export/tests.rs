use std::sync::Mutex;

use profiler_model::{Ending, LabelsId, Language, Location, Measure};
use profiler_proto::{
    ExportRequest, ExportResponse, PartialSuccess, ProfilesService, ProfilesServiceServer, decode,
    profile_ids,
};
use tonic::codec::CompressionEncoding;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

type Reply = Result<ExportResponse, Status>;

/// A server with gRPC's usual size limit, which answers its nth request with `reply(n)`.
struct Peer {
    reply: fn(usize) -> Reply,
    seen: Mutex<Vec<ExportRequest>>,
}

#[tonic::async_trait]
impl ProfilesService for Peer {
    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<ExportResponse>, Status> {
        assert_eq!(request.metadata().get("grpc-encoding").unwrap(), "gzip");
        let mut seen = self.seen.lock().unwrap();
        seen.push(request.into_inner());
        (self.reply)(seen.len() - 1).map(Response::new)
    }
}

fn serve(reply: fn(usize) -> Reply) -> (Arc<Peer>, String) {
    let peer = Arc::new(Peer {
        reply,
        seen: Mutex::default(),
    });
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let service =
        ProfilesServiceServer::from_arc(peer.clone()).accept_compressed(CompressionEncoding::Gzip);
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    (peer, url)
}

fn profile(samples: u64, name_length: usize) -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(1000));
    for n in 0..samples {
        let function =
            profile
                .tables
                .add_function(&format!("{n}{}", "x".repeat(name_length)), "", 0);
        let location = profile
            .tables
            .add_location(Location::named(function, 0, Language::Native));
        let stack = profile.tables.add_stack(vec![location], Ending::Complete);
        profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, Some(1 + n), 1);
    }
    profile
}

fn stats(sent: u64, dropped: u64, retries: u64) -> ExportStats {
    ExportStats {
        sent,
        dropped,
        retries,
    }
}

#[tokio::test]
async fn a_retry_repeats_the_request_and_the_next_profile_has_a_new_id() {
    let (peer, url) = serve(|n| {
        if n < 2 {
            Err(Status::unavailable("later"))
        } else {
            Ok(ExportResponse::default())
        }
    });
    let exporter = Exporter::start(&url).unwrap();
    exporter.send(profile(3, 1));
    exporter.send(profile(3, 1));
    assert_eq!(exporter.shutdown(PATIENCE).await, stats(6, 0, 2));
    let seen = peer.seen.lock().unwrap();
    assert_eq!(seen[..2], seen[1..3]);
    assert_ne!(profile_ids(&seen[2]).next(), profile_ids(&seen[3]).next());
}

#[tokio::test]
async fn refusals_and_partial_successes_are_not_retried() {
    let (peer, url) = serve(|n| match n {
        0 => Err(Status::invalid_argument("no")),
        _ => Ok(ExportResponse {
            partial_success: Some(PartialSuccess {
                rejected_profiles: 1,
                error_message: "no".into(),
            }),
        }),
    });
    let exporter = Exporter::start(&url).unwrap();
    exporter.send(profile(3, 1));
    exporter.send(profile(4, 1));
    assert_eq!(exporter.shutdown(PATIENCE).await, stats(0, 7, 0));
    assert_eq!(peer.seen.lock().unwrap().len(), 2);
}

#[tokio::test]
async fn a_profile_over_four_mebibytes_is_split() {
    let (peer, url) = serve(|_| Ok(ExportResponse::default()));
    let exporter = Exporter::start(&url).unwrap();
    exporter.send(profile(500, 10_000));
    assert_eq!(exporter.shutdown(PATIENCE).await, stats(500, 0, 0));
    let seen = peer.seen.lock().unwrap();
    assert_eq!(
        Vec::from_iter(
            seen.iter()
                .map(|request| decode(request).unwrap()[0].total())
        ),
        [250, 250]
    );
}

#[tokio::test]
async fn shutdown_gives_up_on_a_collector_that_stalls() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let exporter = Exporter::start(&silent.local_addr().unwrap().to_string()).unwrap();
    exporter.send(profile(5, 1));
    assert_eq!(
        exporter.shutdown(Duration::from_millis(100)).await,
        stats(0, 5, 0)
    );
}

#[tokio::test]
async fn a_connection_that_breaks_is_retried() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let exporter = Exporter::start(&listener.local_addr().unwrap().to_string()).unwrap();
    exporter.send(profile(5, 1));
    for _ in 0..2 {
        let (stream, _) = tokio::time::timeout(PATIENCE, listener.accept())
            .await
            .unwrap()
            .unwrap();
        stream.readable().await.unwrap();
    }
    assert_eq!(exporter.stats().dropped, 0);
}

#[tokio::test]
async fn losses_outlive_empty_profiles_and_a_full_queue() {
    let outbox = Outbox::new(1);
    let mut empty = profile(0, 1);
    empty.add_lost("ring buffer full", 7);
    for profile in [empty, profile(2, 1), profile(3, 1), profile(4, 1)] {
        outbox.add(profile);
    }
    assert_eq!(outbox.stats().dropped, 5);

    let mut delivered = profile(0, 1);
    for _ in 0..2 {
        let request =
            prost::Message::decode(outbox.next().await.unwrap().bytes.as_slice()).unwrap();
        delivered.merge(&decode(&request).unwrap()[0]).unwrap();
        outbox.add(profile(1, 1));
    }
    assert_eq!(delivered.total(), 5);
    assert_eq!(
        delivered.lost,
        [
            ("export queue full".into(), 5),
            ("ring buffer full".into(), 7)
        ]
        .into()
    );
}

#[tokio::test]
async fn a_bad_url_is_refused_with_an_example() {
    for url in ["https://collector.invalid", "http://", "not a url"] {
        let error = Exporter::start(url).err().unwrap().to_string();
        assert!(error.contains("http://127.0.0.1:4317"), "{error}");
    }
}
