use std::fs;
use std::path::Path;
use std::sync::Mutex;

use profiler_model::{Ending, LabelsId, Language, Location, Measure};
use profiler_proto::{
    ExportRequest, ExportResponse, PartialSuccess, ProfilesService, ProfilesServiceServer, decode,
    profile_ids,
};
use proptest::prelude::*;
use tonic::codec::CompressionEncoding;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::*;

mod losses;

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
    let service = ProfilesServiceServer::from_arc(peer.clone())
        .accept_compressed(CompressionEncoding::Gzip)
        .send_compressed(CompressionEncoding::Gzip);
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

fn in_folder(state_dir: Option<&Path>, max_bytes: u64) -> SpoolOptions {
    SpoolOptions {
        state_dir: state_dir.map(Path::to_owned),
        max_bytes,
    }
}

fn prepare(url: &str, state_dir: Option<&Path>) -> anyhow::Result<Prepared> {
    Prepared::new(
        Destination::Remote(Endpoint::new(url)),
        &in_folder(state_dir, 64 << 20),
    )
}

fn start(url: &str) -> Exporter {
    prepare(url, None).unwrap().start(None).unwrap()
}

/// The samples that were sent, dropped and left on disk, and the retries.
async fn finish(exporter: Exporter, patience: Duration) -> [u64; 4] {
    let stats = exporter.shutdown(patience).await;
    [stats.sent, stats.dropped, stats.spooled, stats.retries]
}

fn outbox(state_dir: Option<&Path>, max_bytes: u64) -> Outbox {
    Outbox::new(Spool::open(&in_folder(state_dir, max_bytes)).unwrap())
}

fn add(outbox: &Outbox, profile: Profile) {
    outbox.expect(&profile);
    outbox.add(profile);
}

/// Takes out all that waits, oldest first.
fn drain(outbox: &Outbox) -> Vec<Profile> {
    let mut profiles = Vec::new();
    while outbox.stats().spool_bytes > 0 {
        if let Some(bytes) = outbox.lend() {
            profiles.extend(decode(&prost::Message::decode(bytes).unwrap()).unwrap());
            outbox.settle(true);
        }
    }
    profiles
}

fn totals(profiles: &[Profile]) -> Vec<u64> {
    profiles.iter().map(Profile::total).collect()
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
    let exporter = start(&url);
    exporter.send(profile(3, 1));
    exporter.send(profile(3, 1));
    assert_eq!(finish(exporter, PATIENCE).await, [6, 0, 0, 2]);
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
    let exporter = start(&url);
    exporter.send(profile(3, 1));
    exporter.send(profile(4, 1));
    assert_eq!(finish(exporter, PATIENCE).await, [0, 7, 0, 0]);
    assert_eq!(peer.seen.lock().unwrap().len(), 2);
}

#[tokio::test]
async fn a_profile_over_four_mebibytes_is_split() {
    let (peer, url) = serve(|_| Ok(ExportResponse::default()));
    let exporter = start(&url);
    exporter.send(profile(500, 10_000));
    assert_eq!(finish(exporter, PATIENCE).await, [500, 0, 0, 0]);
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
    let exporter = start(&silent.local_addr().unwrap().to_string());
    exporter.send(profile(5, 1));
    assert_eq!(
        finish(exporter, Duration::from_millis(100)).await,
        [0, 5, 0, 0]
    );
}

#[tokio::test]
async fn a_connection_that_breaks_is_retried() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let exporter = start(&listener.local_addr().unwrap().to_string());
    exporter.send(profile(5, 1));
    for _ in 0..2 {
        let (stream, _) = tokio::time::timeout(PATIENCE, listener.accept())
            .await
            .unwrap()
            .unwrap();
        stream.readable().await.unwrap();
    }
    assert_eq!(exporter.watch()().dropped, 0);
}

#[tokio::test]
async fn a_refused_token_keeps_the_data() {
    let (_, url) = serve(|n| match n {
        0 => Err(Status::unauthenticated("who?")),
        1 => Err(Status::unimplemented("what?")),
        _ => Ok(ExportResponse::default()),
    });
    let exporter = start(&url);
    exporter.send(profile(3, 1));
    assert_eq!(finish(exporter, PATIENCE).await, [3, 0, 0, 2]);
}

#[tokio::test]
async fn what_is_unsent_at_shutdown_stays_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = silent.local_addr().unwrap().to_string();
    let exporter = prepare(&url, Some(folder.path()))
        .unwrap()
        .start(None)
        .unwrap();
    let error = prepare(&url, Some(folder.path())).err().unwrap();
    assert!(format!("{error:#}").contains("another agent"), "{error:#}");
    (1..=3).for_each(|samples| exporter.send(profile(samples, 1)));
    assert_eq!(
        finish(exporter, Duration::from_millis(100)).await,
        [0, 0, 6, 0]
    );
}

#[test]
fn losses_outlive_empty_profiles_and_a_full_spool() {
    let folder = tempfile::tempdir().unwrap();
    for state_dir in [None, Some(folder.path())] {
        let outbox = outbox(state_dir, 1);
        let mut empty = profile(0, 1);
        empty.add_lost("ring buffer full", 7);
        for profile in [empty, profile(2, 1), profile(3, 1), profile(4, 1)] {
            add(&outbox, profile);
        }
        assert_eq!(outbox.stats().dropped, 5);

        let mut delivered = drain(&outbox).remove(0);
        add(&outbox, profile(1, 1));
        delivered.merge(&drain(&outbox)[0]).unwrap();
        assert_eq!(delivered.total(), 5);
        let lost = [("spool full".into(), 5), ("ring buffer full".into(), 7)];
        assert_eq!(delivered.lost, lost.into());
    }
}

#[test]
fn a_folder_that_cannot_be_written_to_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let outbox = outbox(Some(folder.path()), 1 << 20);
    let draft = folder.path().join("spool/draft");
    add(&outbox, profile(1, 1));
    std::os::unix::fs::symlink("/dev/full", &draft).unwrap();
    add(&outbox, profile(2, 1));
    add(&outbox, profile(3, 1));
    assert_eq!(
        fs::read_dir(folder.path().join("spool")).unwrap().count(),
        2
    );
    assert_eq!(totals(&drain(&outbox)), [1, 2, 3]);
}

const VERSION_1: &[u8] = include_bytes!("../../tests/data/spool-v1.batch");
const VERSION_2: &[u8] = include_bytes!("../../tests/data/spool-v2.batch");

/// A state folder whose spool holds these files.
fn folder_with(files: &[&[u8]]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("spool")).unwrap();
    for (number, content) in files.iter().enumerate() {
        fs::write(
            folder.path().join(format!("spool/{number:020}.batch")),
            content,
        )
        .unwrap();
    }
    folder
}

#[test]
fn each_version_opens_whole() {
    for file in [VERSION_1, VERSION_2] {
        let folder = folder_with(&[file]);
        let outbox = outbox(Some(folder.path()), 1 << 20);
        assert_eq!(outbox.stats().spooled, 3);
        let request = include_bytes!("../../../proto/tests/data/request.pb");
        assert_eq!(outbox.lend().unwrap(), request[..]);
    }
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let mut later = VERSION_2.to_vec();
    later[7] = 3;
    let checksum = crc32fast::hash(&[&later[..8], &later[12..28]].concat());
    later[28..32].copy_from_slice(&checksum.to_le_bytes());
    let folder = folder_with(&[&later]);
    let error = Spool::open(&in_folder(Some(folder.path()), 1))
        .err()
        .unwrap();
    assert!(format!("{error:#}").contains("version 3"), "{error:#}");
    assert!(
        folder
            .path()
            .join(format!("spool/{:020}.batch", 0))
            .exists()
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn damage_costs_only_its_own_file(at in 8..VERSION_1.len(), flip in 1..=255u8, cut: bool) {
        let mut damaged = VERSION_1.to_vec();
        if cut { damaged.truncate(at) } else { damaged[at] ^= flip }
        let folder = folder_with(&[VERSION_1, &damaged, VERSION_1]);
        let outbox = outbox(Some(folder.path()), 1 << 20);
        drain(&outbox);
        prop_assert_eq!(outbox.stats().sent, 6);
        prop_assert_eq!(fs::read(folder.path().join("spool/damaged")).unwrap(), damaged);
    }

    /// Each step adds a profile, sends one, or restarts.
    #[test]
    fn requests_leave_once_and_in_order(steps in prop::collection::vec(0..4u8, 0..16)) {
        let folder = tempfile::tempdir().unwrap();
        let open = || outbox(Some(folder.path()), 1 << 20);
        let (mut outbox, mut added, mut sent) = (open(), 0, 0);
        for step in steps {
            if step < 2 {
                added += 1;
                add(&outbox, profile(added, 1));
            } else if outbox.lend().is_some() && step == 2 {
                outbox.settle(true);
                sent += 1;
            } else {
                drop(outbox);
                outbox = open();
            }
        }
        prop_assert_eq!(totals(&drain(&outbox)), Vec::from_iter(sent + 1..=added));
    }
}

#[tokio::test]
async fn a_bad_url_is_refused_with_an_example() {
    for url in ["ftp://collector.invalid", "http://", "not a url"] {
        let error = prepare(url, None).err().unwrap().to_string();
        assert!(error.contains("http://127.0.0.1:4317"), "{error}");
    }
}
