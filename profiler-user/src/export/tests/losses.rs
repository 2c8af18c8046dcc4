//! Every sample that leaves the spool is delivered, or reported as lost exactly once.

use super::super::ledger::{Ledger, Losses, UNCOUNTED};
use super::*;

/// Delivered samples, reported losses, and whether there is a note, with one more profile of one sample.
fn account(outbox: &Outbox) -> (u64, u64, bool) {
    let mut profiles = drain(outbox);
    add(outbox, profile(1, 1));
    profiles.extend(drain(outbox));
    let is_noted = profiles.iter().any(|it| it.notes == [UNCOUNTED]);
    let lost = profiles.iter().map(|it| it.quality().lost).sum();
    (totals(&profiles).iter().sum::<u64>() - 1, lost, is_noted)
}

/// A file of 5 samples, which reports 7 as lost.
fn file() -> Vec<u8> {
    let (folder, mut profile) = (tempfile::tempdir().unwrap(), profile(5, 1));
    profile.add_lost("ring buffer full", 7);
    add(&outbox(Some(folder.path()), 1 << 20), profile);
    fs::read(folder.path().join(format!("spool/{:020}.batch", 0))).unwrap()
}

#[test]
fn no_flipped_bit_changes_the_account() {
    let file = file();
    for bit in (0..40 * 8).chain([file.len() * 8 - 1]) {
        let mut damaged = file.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let folder = folder_with(&[&damaged]);
        let is_in_request = matches!(bit / 8, 8..12 | 32..);
        let expected = if is_in_request {
            (0, 12, false)
        } else {
            (5, 7, false)
        };
        assert_eq!(
            account(&outbox(Some(folder.path()), 1 << 20)),
            expected,
            "bit {bit}"
        );
    }
}

#[test]
fn a_count_that_cannot_be_checked_becomes_a_note() {
    let mut flipped = VERSION_1.to_vec();
    flipped[18] ^= 0x40;
    for damaged in [&flipped, &file()[..25], &[]] {
        let folder = folder_with(&[damaged]);
        drain(&outbox(Some(folder.path()), 1 << 20));
        assert_eq!(account(&outbox(Some(folder.path()), 1 << 20)), (0, 0, true));
        assert_eq!(
            account(&outbox(Some(folder.path()), 1 << 20)),
            (0, 0, false)
        );
    }
}

#[test]
fn a_flipped_version_byte_of_version_1_loses_nothing() {
    for bit in 0..8 {
        let mut flipped = VERSION_1.to_vec();
        flipped[7] ^= 1 << bit;
        let folder = folder_with(&[&flipped]);
        let outbox = outbox(Some(folder.path()), 1 << 20);
        drain(&outbox);
        assert_eq!((outbox.stats().sent, outbox.stats().dropped), (3, 0));
    }
}

#[test]
fn a_kill_in_the_middle_of_a_move_counts_the_loss_once() {
    let losses = |count| {
        let mut losses = Losses::default();
        losses.add(None, "spool full", count);
        losses
    };
    let dropping = Ledger {
        owed: losses(12),
        dropped: Some(0),
        handed: None,
    };
    let handing = Ledger {
        handed: Some((0, losses(7))),
        ..Ledger::default()
    };
    let file = file();
    for (ledger, files, expected) in [
        (&dropping, &[&file[..]][..], (0, 12, false)),
        (&dropping, &[], (0, 12, false)),
        (&handing, &[&file[..]], (5, 7, false)),
        (&handing, &[], (0, 7, false)),
    ] {
        let folder = folder_with(files);
        fs::write(folder.path().join("spool/losses"), ledger.encode().unwrap()).unwrap();
        assert_eq!(account(&outbox(Some(folder.path()), 1 << 20)), expected);
        assert_eq!(
            account(&outbox(Some(folder.path()), 1 << 20)),
            (0, 0, false)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    /// The spool holds two files. Each step adds a profile, settles one, or kills the agent.
    #[test]
    fn taken_is_delivered_plus_lost(steps in prop::collection::vec(0..7u64, 0..24)) {
        let folder = tempfile::tempdir().unwrap();
        let open = || outbox(Some(folder.path()), 8192);
        let (mut outbox, mut taken, mut seen) = (open(), 0, 0);
        for step in steps {
            if step < 4 {
                let mut profile = profile(step, 1);
                profile.add_lost("ring buffer full", 10);
                add(&outbox, profile);
                taken += step + 10;
            } else if step == 6 {
                drop(outbox);
                outbox = open();
            } else if let Some(request) = outbox.lend() {
                let quality = format::profile(&request).unwrap().quality();
                seen += if step == 4 { quality.samples + quality.lost } else { 0 };
                outbox.settle(step == 4);
            }
        }
        drop(outbox);
        let (delivered, lost, _) = account(&open());
        prop_assert_eq!(seen + delivered + lost, taken);
    }
}
