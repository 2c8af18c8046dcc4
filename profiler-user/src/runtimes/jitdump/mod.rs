//! Any generator of code that writes a jitdump. It maps the file, which is how that is found.

pub(super) mod format;

use std::rc::Rc;

use profiler_unwind::frame::Frame;

pub(super) use self::format::Records;
use super::logs::{Log, Target};
use super::{Changes, Functions, Generator, Instance, Sources, Status, Update, generated_address};
use crate::host;
use crate::process::{Process, procfs};

struct Attached {
    pid: u32,
    target: Option<Rc<Target>>,
    log: Log,
}

pub(super) fn attach(generator: &Generator) -> Box<dyn Instance> {
    let records = Records::new(host::time::namespace_offset(generator.pid));
    Box::new(Attached {
        pid: generator.pid,
        target: generator.target.clone(),
        log: Log::new(Box::new(records), generator.writer),
    })
}

impl Attached {
    fn find(&mut self, mapped: &Process) -> Option<()> {
        let target = self.target.as_ref()?;
        // A forked child still maps its parent's, and a process may have two writers.
        let (mapping, file) = (mapped.space.iter())
            .filter_map(|mapping| Some((mapping, mapping.file()?)))
            .find(|(_, file)| format::is_named_for(&file.path, target.own_pid()))?;
        let (start, end) = (mapping.addresses.start, mapping.addresses.end);
        let task = procfs::living_thread(self.pid);
        let direct = format!("/proc/{task}/map_files/{start:x}-{end:x}");
        self.log.follow(target.jitdump(file, direct.as_ref()));
        Some(())
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        self.log.name(generated_address(frame)?, sources.time)
    }

    fn refresh(&mut self, changes: &Changes) -> Vec<Update> {
        let mut files = changes
            .remaps
            .iter()
            .filter_map(|code| code.file.as_deref());
        if let Some((mapped, _)) = changes.whole {
            self.find(mapped);
        } else if files.any(format::is_named_so)
            && let Ok(mapped) = procfs::read(self.pid)
            && self.target.as_deref().is_some_and(Target::is_alive)
        {
            self.find(&mapped);
        }
        self.log.mark_sampled(changes);
        self.log.refresh();
        Vec::new()
    }

    fn heap_bytes(&self) -> usize {
        self.log.bytes()
    }

    fn status(&self) -> Status {
        self.log.status()
    }
}
