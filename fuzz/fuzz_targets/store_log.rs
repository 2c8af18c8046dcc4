//! Any bytes as a log, as the marks beside one, or as a record whose checksums hold. The collector
//! starts, answers, and takes a write.

#![no_main]

mod budget;

use std::fs;

use profiler_collector::fuzzing::Subject;

const LOG: &[u8] = include_bytes!("../../profiler-collector/tests/data/v1/log/0000000002.log");

fn sealed(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

fn with_record(body: &[u8]) -> Vec<u8> {
    let (length, checksum) = (body.len() as u32, crc32fast::hash(body));
    let header = [
        &b"\xf1REC"[..],
        &length.to_le_bytes(),
        &[1; 16],
        &checksum.to_le_bytes(),
    ];
    [LOG, &sealed(&header.concat()), body].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, mut body)) = budget::expand(input) else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let log = match choices & 3 {
        0 => body,
        1 => with_record(&body),
        2 => with_record(&zstd::bulk::compress(&body, 1).unwrap()),
        _ => {
            body.resize(256, 0);
            let marks = sealed(&[b"PILOTAK1", &body[..]].concat());
            fs::write(folder.path().join("acknowledged"), marks).unwrap();
            LOG.into()
        }
    };
    fs::create_dir(folder.path().join("log")).unwrap();
    fs::write(folder.path().join("log/0000000002.log"), log).unwrap();
    match Subject::open(folder.path(), true) {
        Ok(subject) => {
            let headers = [("content-type", profiler_proto::PROTOBUF)];
            let reply = subject.call("POST", "/api/v1/import", &headers, budget::REQUEST.into());
            assert_eq!(reply.status, 204);
            assert_eq!(subject.get("/api/v1/top?from=0").status, 200);
        }
        // Only an intact file may stop it: one of a later version, or from a larger collector.
        Err(error) => {
            let is_expected =
                ["log format", "--max-memory"].map(|it| error.to_string().contains(it));
            assert!(is_expected.contains(&true), "{error}");
        }
    }
});
