//! Roll-up, with the copies that retries leave.

use super::*;
use crate::store::detail::IDS_ARE_LOST;

fn roll_up(store: &ClickHouseStore, days_later: u64) {
    let after = Duration::from_nanos(DAY);
    schema::catch_up(&store.client).unwrap();
    (RollUp::default().apply(&store.client, after, now() + days_later * DAY)).unwrap();
    schema::catch_up(&store.client).unwrap();
}

fn stored_samples(store: &ClickHouseStore) -> u64 {
    let sql = format!(
        "SELECT toUInt64(sum(length(gaps))) FROM {}",
        store.client.table(tables::SAMPLES)
    );
    store.client.select::<u64>(&query(""), &sql).unwrap()[0]
}

pub(super) fn counts_a_retry_once(url: &str) {
    let store = open(url);
    let send = |store: &ClickHouseStore, id| {
        let time = NOON + u64::from(id) * 1000 * MILLISECOND;
        store.append(batch(u128::from(id), time, "f")).unwrap();
    };
    let forget_profiles = || {
        on_each_server(
            &store,
            &format!("TRUNCATE TABLE {}", store.client.local(PROFILES)),
        )
    };
    // None of these was acknowledged. The first is retried at once, the second in another period
    // of arrival, and the third after roll-up.
    (1..=3_u8).for_each(|id| send(&store, id));
    schema::catch_up(&store.client).unwrap();
    forget_profiles();
    schema::catch_up(&store.client).unwrap();
    send(&store, 1);
    let sooner = Settings {
        roll_up_after: Duration::from_secs(61),
        ..settings()
    };
    send(
        &ClickHouseStore::open(url.parse().unwrap(), &sooner, &Shares::of(1 << 30)).unwrap(),
        2,
    );
    (4..=20).for_each(|id| send(&store, id));
    crate::store::tests::fill(&store, || {});
    let (selector, before) = ("service_name='f'", stored_samples(&store));
    assert_eq!(counts(&store, selector).0, 20 * 6);

    roll_up(&store, 0);
    assert_eq!(counts(&store, selector).0, 20 * 6);
    for _ in 0..2 {
        roll_up(&store, 3);
        assert_eq!(counts(&store, selector), (19 * 6, 19));
    }
    assert!(stored_samples(&store) < before - 100);
    (1..=4).for_each(|id| send(&store, id));
    assert_eq!(counts(&store, selector), (20 * 6, 20));
    roll_up(&store, 3);
    assert_eq!(counts(&store, "thread_name='f',process_pid='1'").0, 20 * 3);

    let traced = query("trace_id!=''");
    assert_eq!(store.profile(&traced, false).unwrap().notes, [IDS_ARE_LOST]);
}
