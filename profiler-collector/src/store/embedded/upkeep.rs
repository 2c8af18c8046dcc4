//! The two background jobs: flushing, and tidying the segments.
//!
//! Each step writes what is new before it removes what is old. Whatever a crash leaves of the old
//! is covered by the new one's log numbers, and is removed at the next start.

use std::fs;
use std::io::ErrorKind;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::folder::sync;
use super::head::Head;
use super::part::Part;
use super::plan::{self, Task};
use super::segment::{self, Recipe, Segment};
use super::{Shared, lock, now};
use crate::budget::process;
use crate::store::StoreError;

/// How often a job looks at the clock.
const TICK: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// One step of a job. It returns whether there was anything to do.
pub(super) type Job = fn(&Shared) -> Result<bool, StoreError>;

impl Shared {
    /// Runs `job` until the store closes. After a failure, such as a full disk, it pauses and tries again.
    pub fn keep_up(&self, name: &str, job: Job) {
        let mut pause = TICK;
        loop {
            let changes = lock(&self.state).changes;
            let outcome = job(self);
            let state = lock(&self.state);
            if state.closing {
                return;
            }
            pause = match &outcome {
                Ok(true) => continue,
                Ok(false) => TICK,
                Err(error) => {
                    tracing::warn!("{name} will be tried again: {error}");
                    MAX_PAUSE.min(2 * pause)
                }
            };
            let waiting = self.changed.wait_timeout_while(state, pause, |state| {
                !state.closing && (outcome.is_err() || state.changes == changes)
            });
            drop(waiting.unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Turns the oldest full log into a segment.
    pub fn flush(&self) -> Result<bool, StoreError> {
        let oldest = lock(&self.state).full.front().cloned();
        let Some(head) = oldest else {
            let mut writer = lock(&self.writer);
            let has_content = !lock(&self.state).head.is_empty();
            let is_replaced = has_content && self.replace_lost_log(&mut writer);
            return Ok(is_replaced || self.rotate_if_due(&mut writer, 0)?);
        };
        process::releasing(|| {
            let flushed = self.flush_head(head);
            lock(&self.state).flush_failed = flushed.is_err();
            flushed.map(|()| true)
        })
    }

    fn flush_head(&self, head: Head) -> Result<(), StoreError> {
        // The log may be the only other trace of its damage.
        self.folder.save_damage()?;
        let segment = (!head.is_empty()).then(|| self.write(&[&head], 0, false, self.shares.flush));
        let segment = segment.transpose()?;
        // Before retention can see the segment: a log that outlived it would be read again, and a
        // mark would have it missed.
        let number = head.extent().logs[0];
        let log = self.folder.log(number);
        let removed = self.marks.forget(number).and(match fs::remove_file(&log) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync(&self.folder.logs())),
        });
        if let Err(error) = removed {
            tracing::warn!("cannot remove {}: {error}", log.display());
        }
        drop(head);
        self.change(|state| {
            state.full.pop_front();
            state.segments.extend(segment);
        });
        Ok(())
    }

    /// Does one deletion, compaction or roll-up.
    pub fn tidy(&self) -> Result<bool, StoreError> {
        let all = lock(&self.state).segments.clone();
        let manifests = Vec::from_iter(all.iter().map(|segment| &segment.manifest));
        let share = self.shares.compaction;
        let (old, new) = match plan::next(&manifests, &self.settings, share / 4 * 3, now()) {
            None => return Ok(false),
            Some(Task::DeleteOldest) => (&all[..1], None),
            Some(Task::Rewrite {
                segments,
                level,
                roll_up,
            }) => {
                let old = &all[segments];
                let parts = Vec::from_iter(old.iter().map(|segment| &**segment as &dyn Part));
                match process::releasing(|| self.write(&parts, level, roll_up, share)) {
                    Err(_) if self.set_aside_damaged(old) => return Ok(true),
                    written => (old, Some(written?)),
                }
            }
        };
        self.change(|state| {
            state
                .segments
                .retain(|segment| !old.iter().any(|old| Arc::ptr_eq(old, segment)));
            state.segments.extend(new);
            state.segments.sort_by_key(|segment| segment.manifest.logs);
        });
        for error in old.iter().filter_map(|segment| segment.retire().err()) {
            tracing::warn!("cannot remove an old segment: {error}");
        }
        Ok(true)
    }

    fn write(
        &self,
        parts: &[&dyn Part],
        level: u32,
        roll_up: bool,
        share: usize,
    ) -> Result<Arc<Segment>, StoreError> {
        let cancelled = &|| lock(&self.state).closing;
        let recipe = Recipe {
            parts,
            level,
            roll_up,
            row_bytes: share / 2,
            cancelled,
        };
        segment::write(&self.folder, &self.cache, &recipe).map(Arc::new)
    }

    /// Takes out of use those of `segments` in which a reader met damage. Returns whether there were any.
    pub fn set_aside_damaged(&self, segments: &[Arc<Segment>]) -> bool {
        let any = segments.iter().any(|segment| segment.is_damaged());
        if any {
            self.change(|state| {
                for segment in state
                    .segments
                    .extract_if(.., |segment| segment.is_damaged())
                {
                    segment.set_aside(&self.folder);
                }
            });
        }
        any
    }
}
