//! Decides, from their manifests alone, what to do next with the segments.

use std::ops::Range;
use std::time::Duration;

use super::Settings;
use super::segment::Manifest;

/// How many segments of one level make one of the next.
const FAN_IN: usize = 4;
const MAX_ROWS: u64 = 80 << 20;
/// Bounds the memory of reading the result.
const MAX_MEMORY: u64 = 256 << 20;
const MAX_SPAN: Duration = Duration::from_secs(24 * 3600);
/// Retention deletes whole segments, so none may hold more than one in this many parts of its limits.
const RETENTION_PARTS: u32 = 8;

#[derive(Debug, PartialEq)]
pub(super) enum Task {
    DeleteOldest,
    Rewrite {
        segments: Range<usize>,
        level: u32,
        roll_up: bool,
    },
}

/// `segments` come oldest first, and `now` is in Unix nanoseconds. No task needs over `room`
/// bytes, besides those for its rows.
pub(super) fn next(
    segments: &[&Manifest],
    settings: &Settings,
    room: usize,
    now: u64,
) -> Option<Task> {
    let age = |segment: &Manifest| Duration::from_nanos(now.saturating_sub(segment.received_ns[1]));
    let bytes =
        |segments: &[&Manifest]| segments.iter().map(|segment| segment.bytes()).sum::<u64>();
    if age(segments.first()?) > settings.retention || bytes(segments) > settings.retention_size {
        return Some(Task::DeleteOldest);
    }

    let belong_together = |group: &[&Manifest]| {
        let span = group[FAN_IN - 1].received_ns[1].saturating_sub(group[0].received_ns[0]);
        group.array_windows().all(|[a, b]| {
            (a.logs[1] + 1, a.level, a.rolled_up) == (b.logs[0], b.level, b.rolled_up)
        }) && group.iter().map(|segment| segment.rows).sum::<u64>() <= MAX_ROWS
            && group.iter().map(|segment| segment.memory).sum::<u64>() <= MAX_MEMORY
            && rewriting_bytes(group) <= room
            && bytes(group) <= settings.retention_size / u64::from(RETENTION_PARTS)
            && Duration::from_nanos(span) <= MAX_SPAN.min(settings.retention / RETENTION_PARTS)
    };
    if let Some(first) = segments.windows(FAN_IN).position(belong_together) {
        let &Manifest {
            level, rolled_up, ..
        } = segments[first];
        return Some(Task::Rewrite {
            segments: first..first + FAN_IN,
            level: level + 1,
            roll_up: rolled_up,
        });
    }

    let due = segments.iter().position(|segment| {
        !segment.rolled_up
            && age(segment) > settings.roll_up_after
            && rewriting_bytes(&[segment]) <= room
    })?;
    Some(Task::Rewrite {
        segments: due..due + 1,
        level: segments[due].level,
        roll_up: true,
    })
}

/// One source is read at a time. Several are copied into new tables, which are then numbered anew.
fn rewriting_bytes(sources: &[&Manifest]) -> usize {
    let sum = |bytes: fn(&Manifest) -> usize| sources.iter().map(|it| bytes(it)).sum::<usize>();
    let reading = sources.iter().map(|it| it.reading_bytes()).max();
    let tables = sum(Manifest::footprint);
    let copy = if sources.len() > 1 { tables } else { 0 };
    reading.unwrap_or(0) + copy + tables / 3 + sum(Manifest::id_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3600 * 1_000_000_000;

    /// Each segment is its log's number, its level, and the hour in which it was received.
    fn plan(segments: &[(u64, u32, u64)], now: u64) -> Option<Task> {
        let manifests = Vec::from_iter(segments.iter().map(|&(log, level, hour)| Manifest {
            logs: [log, log],
            level,
            received_ns: [hour * HOUR; 2],
            ..Manifest::default()
        }));
        next(
            &Vec::from_iter(&manifests),
            &Settings::default(),
            0,
            now * HOUR,
        )
    }

    #[test]
    fn four_neighbours_of_one_level_are_compacted() {
        let segments = [(1, 1, 0), (2, 0, 0), (3, 0, 0), (4, 0, 0), (5, 0, 0)];
        assert_eq!(
            plan(&segments, 0),
            Some(Task::Rewrite {
                segments: 1..5,
                level: 1,
                roll_up: false
            })
        );
        assert_eq!(plan(&segments[..4], 0), None);
    }

    #[test]
    fn compaction_spans_neither_a_missing_log_nor_over_a_day() {
        assert_eq!(plan(&[(1, 0, 0), (2, 0, 0), (3, 0, 0), (5, 0, 0)], 0), None);
        assert_eq!(
            plan(&[(1, 0, 0), (2, 0, 0), (3, 0, 0), (4, 0, 25)], 24),
            None
        );
    }

    #[test]
    fn a_segment_is_rolled_up_after_a_day_and_deleted_after_thirty() {
        assert_eq!(plan(&[(1, 0, 0)], 24), None);
        assert_eq!(
            plan(&[(1, 0, 0)], 25),
            Some(Task::Rewrite {
                segments: 0..1,
                level: 0,
                roll_up: true
            })
        );
        assert_eq!(plan(&[(1, 0, 0)], 30 * 24 + 1), Some(Task::DeleteOldest));
    }
}
