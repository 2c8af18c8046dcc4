//! Start-up: what the data folder holds, however the last collector ended.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::{fs, io};

use super::folder::{Folder, blame};
use super::head::Head;
use super::ids::{REMEMBERED, RecentIds};
use super::log::Log;
use super::part::Part;
use super::segment::{self, Segment};
use super::{Settings, Shared, State, Writer};
use crate::time::unix_nanos;

pub(super) fn open(data_dir: &Path, settings: Settings) -> io::Result<Shared> {
    let folder = Folder::open(data_dir)?;
    let cache = Arc::default();
    let mut segments = segment::open_all(&folder, &cache)?;
    let last_flushed = segments.last().map_or(0, |last| last.manifest.logs[1]);
    let mut recent = recent_ids(&folder, &mut segments)?;

    let numbers = folder.log_numbers()?;
    let mut full = VecDeque::new();
    let mut open = None;
    for (position, &number) in numbers.iter().enumerate() {
        let path = folder.log(number);
        if segments.iter().any(|segment| segment.holds_log(number)) {
            fs::remove_file(&path).map_err(blame(&path))?;
            continue;
        }
        let received = fs::metadata(&path).and_then(|file| file.modified());
        let received = unix_nanos(received.map_err(blame(&path))?);
        let mut head = Head::new(number, settings.max_series);
        let log = Log::replay(&folder, number, position + 1 == numbers.len(), |batch| {
            head.add(&batch, received)
        })?;
        recent.extend(&head.ids()?);
        match log {
            Some(log) => open = Some((log, head)),
            None => full.push_back(head),
        }
    }
    let (log, head) = match open {
        Some(open) => open,
        None => {
            let number = 1 + last_flushed.max(numbers.last().copied().unwrap_or(0));
            (
                Log::create(&folder, number)?,
                Head::new(number, settings.max_series),
            )
        }
    };
    Ok(Shared {
        folder,
        settings,
        cache,
        writer: Mutex::new(Writer { log, recent }),
        state: Mutex::new(State {
            head,
            full,
            segments,
            changes: 0,
            closing: false,
        }),
        changed: Condvar::new(),
    })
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
