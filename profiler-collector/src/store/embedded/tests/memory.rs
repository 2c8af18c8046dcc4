//! The store within its shares of memory.

use super::*;

fn open_within(folder: &Path, change: fn(&mut Shares)) -> EmbeddedStore {
    let mut shares = Shares::of(2 << 30);
    change(&mut shares);
    EmbeddedStore {
        shared: recover::open(folder, Settings::default(), shares)
            .unwrap()
            .into(),
        jobs: Vec::new(),
    }
}

#[test]
fn full_heads_are_flushed_and_until_then_writes_are_to_be_retried() {
    let folder = tempfile::tempdir().unwrap();
    let store = open_within(folder.path(), |shares| shares.heads = 8000);
    let hasty = |n| Batch {
        deadline: Instant::now(),
        ..batch(n)
    };
    let refused = (1..100).find(|&n| store.append(hasty(n)).is_err()).unwrap();
    assert!(matches!(
        store.append(hasty(refused)),
        Err(StoreError::Io(_))
    ));
    assert!(lock(&store.shared.state).head_bytes() <= 8000);
    flush(&store);
    store.append(hasty(refused)).unwrap();
    assert_eq!(everything(&store).total(), (1..=refused).sum::<u64>());
}

#[test]
fn logs_from_a_larger_collector_are_flushed_at_the_start() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    (1..=9).for_each(|n| store.append(batch(n)).unwrap());
    drop(store);
    let store = open_within(folder.path(), |shares| shares.heads = 2000);
    assert_eq!(lock(&store.shared.state).segments.len(), 1);
    assert_eq!(folded(&everything(&store)), expected(1..=9));
    let large = batch_of(10, &["a", "b", "c", "d", "e"]);
    assert!(matches!(store.append(large), Err(StoreError::NoRoom)));
}

#[test]
fn a_compaction_that_would_not_fit_is_not_started() {
    let folder = tempfile::tempdir().unwrap();
    let store = open_with(folder.path(), eager()).unwrap();
    for n in 1..=4 {
        store.append(batch(n)).unwrap();
        flush(&store);
    }
    drop(store);
    assert!(
        !open_within(folder.path(), |it| it.compaction = 4000)
            .shared
            .tidy()
            .unwrap()
    );
    assert!(open(folder.path()).shared.tidy().unwrap());
}
