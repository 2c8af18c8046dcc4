//! Start-up: what the data folder holds, however the last collector ended.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::{fs, io};

use profiler_model::Room;

use super::folder::{Folder, blame};
use super::head::Head;
use super::ids::{REMEMBERED, RecentIds};
use super::log::{Log, Marks};
use super::part::Part;
use super::segment::{self, Cache, Segment};
use super::writer::Writer;
use super::{Settings, Shared, State, lock};
use crate::budget::{Shares, process};
use crate::time::unix_nanos;

pub(super) fn open(data_dir: &Path, settings: Settings, shares: Shares) -> io::Result<Shared> {
    let folder = Folder::open(data_dir)?;
    let cache = Arc::new(Cache::new(shares.cache));
    let mut segments = segment::open_all(&folder, &cache)?;
    let last_flushed = segments.last().map_or(0, |last| last.manifest.logs[1]);
    let recent = recent_ids(&folder, &mut segments)?;

    let (marks, files) = (Marks::open(folder.acknowledged()), folder.log_numbers()?);
    let mut numbers = files.clone();
    numbers.extend(marks.all().iter().map(|mark| mark.log));
    numbers.sort_unstable();
    numbers.dedup();
    let next = last_flushed
        .max(numbers.last().copied().unwrap_or(0))
        .saturating_add(1);
    let shared = Shared {
        writer: Mutex::new(Writer::new(Log::pending(next), recent)),
        state: Mutex::new(State {
            head: Head::new(next, settings.max_series),
            full: VecDeque::new(),
            segments,
            changes: 0,
            closing: false,
            flush_failed: false,
        }),
        changed: Condvar::new(),
        folder,
        marks,
        settings,
        shares,
        cache,
    };
    for &number in &numbers {
        let is_last = Some(&number) == numbers.last();
        process::releasing(|| shared.recover(number, files.contains(&number), is_last))?;
    }
    if let Err(error) = lock(&shared.writer).log.ensure_created(&shared.folder) {
        tracing::error!("writes will be refused until there is a log: {error}");
    }
    Ok(shared)
}

impl Shared {
    fn recover(&self, number: u64, exists: bool, is_last: bool) -> io::Result<()> {
        let path = self.folder.log(number);
        let mark = self.marks.all().into_iter().find(|mark| mark.log == number);
        if lock(&self.state)
            .segments
            .iter()
            .any(|it| it.holds_log(number))
        {
            self.marks.forget(number)?;
            return if exists {
                fs::remove_file(&path).map_err(blame(&path))
            } else {
                Ok(())
            };
        }
        let (mut head, mut log) = (Head::new(number, self.settings.max_series), None);
        if exists {
            let received = fs::metadata(&path).and_then(|file| file.modified());
            let received = unix_nanos(received.map_err(blame(&path))?);
            // Nothing else runs yet, so a log that was written under a higher limit may take it all.
            let room = Room::new(self.shares.total() - self.shares.flush);
            room.take(lock(&self.state).head_bytes())
                .map_err(io::Error::other)?;
            log = Log::replay(&self.folder, number, (is_last, mark), &room, |batch| {
                room.fits(Head::cost(&batch))?;
                let before = head.bytes();
                head.add(&batch, received);
                room.take(head.bytes() - before)
            })?;
        } else if let Some(mark) = mark {
            tracing::error!(
                "{} is gone, with requests that were acknowledged",
                path.display()
            );
            self.folder
                .keep_damaged(&path, mark.window, |_, to| fs::write(to, ""));
        }
        let mut writer = lock(&self.writer);
        writer.recent.extend(&head.ids()?);
        let mut state = lock(&self.state);
        match log.filter(|_| head.bytes() <= self.shares.heads) {
            Some(log) => (writer.log, state.head) = (log, head),
            None => state.full.push_back(head),
        }
        drop((writer, state));
        // If this fails, as on a full disk, the flush job goes on trying.
        while lock(&self.state).head_bytes() > self.shares.heads && matches!(self.flush(), Ok(true))
        {
        }
        Ok(())
    }
}

/// Reads only as many of the newest segments as it takes to fill the list.
fn recent_ids(folder: &Folder, segments: &mut Vec<Arc<Segment>>) -> io::Result<RecentIds> {
    let mut lists = Vec::new();
    let mut runs = 0;
    for segment in segments.iter().rev() {
        match segment.ids() {
            Ok(ids) => {
                runs += ids.len();
                lists.push(ids);
            }
            Err(_) if segment.is_damaged() => segment.set_aside(folder),
            Err(error) => return Err(error),
        }
        if runs >= REMEMBERED {
            break;
        }
    }
    segments.retain(|segment| !segment.is_damaged());
    let mut recent = RecentIds::default();
    lists.iter().rev().for_each(|ids| recent.extend(ids));
    Ok(recent)
}
