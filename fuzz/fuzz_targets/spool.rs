//! Any bytes as a file of the agent's spool, or as its record of losses. The agent starts, the other
//! files are sent, and no count is believed that a checksum does not vouch for.

#![no_main]

mod budget;

use std::fs;

use profiler_collector::fuzzing::within;
use profiler_model::{Ending, LabelsId, Measure, Profile};

const INTACT: &[u8] = include_bytes!("../../profiler-user/tests/data/spool-v1.batch");
/// The largest request, as a file and unpacked.
const BUDGET: usize = 2 * profiler_proto::MAX_RECEIVE_BYTES;

fn holds(checksum: Option<&[u8]>, parts: &[Option<&[u8]>]) -> bool {
    let parts = parts.iter().copied().collect::<Option<Vec<_>>>();
    parts.is_some_and(|parts| checksum == Some(&crc32fast::hash(&parts.concat()).to_le_bytes()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, mut file)) = budget::expand(input) else {
        return;
    };
    if choices & 2 != 0 && file.len() > 32 {
        let start = if choices & 4 == 0 { 12 } else { 32 };
        let checksum = crc32fast::hash(&file[start..]);
        file[8..12].copy_from_slice(&checksum.to_le_bytes());
    }
    let folder = tempfile::tempdir().unwrap();
    let spool = folder.path().join("spool");
    fs::create_dir(&spool).unwrap();
    let name = if choices & 1 == 0 {
        format!("{:020}.batch", 0)
    } else {
        "losses".into()
    };
    fs::write(spool.join(name), &file).unwrap();
    fs::write(spool.join(format!("{:020}.batch", 1 << 30)), INTACT).unwrap();

    let mut last = Profile::new(Measure::cpu_clock(1));
    let stack = last.tables.add_stack(Vec::new(), Ending::Complete);
    last.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, Some(1), 1);
    let drain = || profiler_user::export::drain_spool(folder.path().into(), last);
    let has_header = holds(file.get(28..32), &[file.get(..8), file.get(12..28)]);
    let has_body = [12, 32]
        .iter()
        .any(|&start| holds(file.get(8..12), &[file.get(start..)]));
    match within("the spool", BUDGET, drain) {
        Ok((stats, _)) if has_header || has_body => assert!(stats.sent >= 3),
        Ok((stats, last)) => {
            assert_eq!((stats.sent, stats.dropped, last.quality().lost), (3, 0, 0));
            assert_eq!(last.notes.len(), 1, "the loss is noted");
        }
        Err(error) => assert!(has_header && file[7] > 2, "{error:#}"),
    }
});
