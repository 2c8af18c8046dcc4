//! Writing: a request goes into the log and the head, once there is memory for it.

use std::io;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use profiler_model::{Room, Window};
use prost::Message;

use super::head::Head;
use super::ids::{RecentIds, Run};
use super::log::{self, Log};
use super::part::Part;
use super::{Shared, State, lock, now};
use crate::store::{Batch, StoreError};

/// Full heads that may wait for their flush before writers have to.
const MAX_FULL_HEADS: usize = 2;
/// How long a writer waits for a flush before it is told to retry.
const PATIENCE: Duration = Duration::from_secs(10);
/// A head is also full when its memory is this many times [`super::Settings::flush_size`].
const MEMORY_PER_LOG_BYTE: u64 = 6;
const BEHIND: &str = "segments are not being written fast enough; the disk may be full or slow";

pub(super) struct Writer {
    pub log: Log,
    pub recent: RecentIds,
    /// The size of the last record, if it could not be written.
    failed_bytes: usize,
}

impl Writer {
    pub fn new(log: Log, recent: RecentIds) -> Self {
        Self {
            log,
            recent,
            failed_bytes: 0,
        }
    }
}

fn window(batch: &Batch) -> Window {
    let windows = batch.profiles.iter().map(|profile| profile.window);
    let window = windows.fold(Window::default(), Window::union);
    // As wide as the stored times: cut to the millisecond, and at least an instant.
    Window {
        start: window.start - window.start % crate::store::MILLISECOND,
        end: window.end.saturating_add(1),
    }
}

impl Shared {
    pub fn append(&self, batch: Batch) -> Result<(), StoreError> {
        let cost = Head::cost(&batch);
        // The encoded request and its record; then the record and the ids of what is copied.
        let held = batch.encoded.as_ref().map(Vec::len);
        let length = held.unwrap_or_else(|| batch.request.encoded_len());
        Room::new(batch.room).take(length - held.unwrap_or(0) + length.max(cost / 4))?;
        if cost > self.shares.heads {
            return Err(StoreError::NoRoom);
        }
        // Compressed before taking the lock, in the expectation that this is no retry.
        let encode = |batch: &Batch| log::encode(&batch.encoded(), window(batch));
        let (mut record, ids) = (encode(&batch)?, batch.ids().count());
        let mut writer = self.writer_with_room(cost, batch.deadline)?;
        let batch = batch.without(|id| writer.recent.contains(id))?;
        if batch.profiles.is_empty() {
            return Ok(());
        } else if batch.ids().count() < ids {
            record.clear();
            record = encode(&batch)?;
        }
        let written = writer.log.append(&self.folder, &record);
        writer.failed_bytes = if written.is_ok() { 0 } else { record.len() };
        written.inspect_err(|_| _ = self.replace_lost_log(&mut writer))?;
        self.marks
            .advance(writer.log.number, writer.log.length, window(&batch));
        writer.recent.extend(&Run::of(batch.ids()));
        self.change(|state| state.head.add(&batch, now()));
        drop(writer);
        (batch.on_stored)(&batch.profiles, None);
        Ok(())
    }

    /// Flushes, or waits for a flush, until the heads can take `bytes` more.
    fn writer_with_room(
        &self,
        bytes: usize,
        deadline: Instant,
    ) -> io::Result<MutexGuard<'_, Writer>> {
        let deadline = deadline.min(Instant::now() + PATIENCE);
        let is_crowded = |state: &mut State| {
            state.full.len() >= MAX_FULL_HEADS || state.head_bytes() + bytes > self.shares.heads
        };
        loop {
            let mut writer = lock(&self.writer);
            let may_rotate = lock(&self.state).full.len() < MAX_FULL_HEADS;
            if may_rotate {
                self.rotate_if_due(&mut writer, bytes)?;
            }
            let mut state = lock(&self.state);
            if may_rotate && state.head_bytes() + bytes <= self.shares.heads {
                return Ok(writer);
            }
            drop(writer);
            let (left, changes) = (
                deadline.saturating_duration_since(Instant::now()),
                state.changes,
            );
            if is_crowded(&mut state) {
                let waited = self
                    .changed
                    .wait_timeout_while(state, left, |it| it.changes == changes);
                drop(waited.unwrap_or_else(PoisonError::into_inner));
            }
            if left.is_zero() {
                return Err(io::Error::other(BEHIND));
            }
        }
    }

    /// Starts a new log and head if these are full or old, or have no room for `incoming` bytes.
    /// Returns whether it did.
    pub fn rotate_if_due(&self, writer: &mut Writer, incoming: usize) -> io::Result<bool> {
        let (settings, state) = (&self.settings, lock(&self.state));
        let age = Duration::from_nanos(now().saturating_sub(state.head.extent().received.start));
        let (memory, length) = (state.head.bytes(), writer.log.length);
        let is_due = age >= settings.flush_interval
            || length.max(memory as u64 / MEMORY_PER_LOG_BYTE) >= settings.flush_size
            // The log too is read whole at a start.
            || memory.max(length as usize) >= self.shares.heads / (MAX_FULL_HEADS + 1)
            || memory + incoming > self.shares.heads;
        if state.head.is_empty() || !is_due {
            return Ok(false);
        }
        drop(state);
        self.rotate(writer, Log::create(&self.folder, writer.log.number + 1)?);
        Ok(true)
    }

    fn rotate(&self, writer: &mut Writer, log: Log) {
        let head = Head::new(log.number, self.settings.max_series);
        writer.log = log;
        self.change(|state| {
            let full = std::mem::replace(&mut state.head, head);
            state.full.push_back(full);
        });
    }

    /// If the log was deleted or cut short, the head still has its content, which a flush saves.
    /// Returns whether it was.
    pub fn replace_lost_log(&self, writer: &mut Writer) -> bool {
        let is_lost = writer.log.is_lost(&self.folder);
        if is_lost {
            let path = self.folder.log(writer.log.number);
            tracing::error!(
                "{} was deleted or cut short; its content is saved from memory",
                path.display()
            );
            self.rotate(writer, Log::pending(writer.log.number + 1));
        }
        is_lost
    }

    /// Fails if a write would.
    pub fn probe(&self) -> io::Result<()> {
        let mut writer = lock(&self.writer);
        self.replace_lost_log(&mut writer);
        writer.log.ensure_created(&self.folder)?;
        let failed_bytes = writer.failed_bytes;
        drop(writer);
        Log::probe(&self.folder, failed_bytes)?;
        let state = lock(&self.state);
        let is_full =
            state.full.len() >= MAX_FULL_HEADS || state.head_bytes() > self.shares.heads / 3 * 2;
        match is_full && state.flush_failed {
            true => Err(io::Error::other(BEHIND)),
            false => Ok(()),
        }
    }
}
