//! One process, from when it is first seen until its last snapshot.

use profiler_unwind::resident::OomKill;

use super::account::Account;
use super::report::Snapshot;
use crate::host::time;
use crate::pipeline::raw::RawSample;
use crate::process::procfs;
use crate::process::resident::Space;

pub(super) struct Followed {
    pub account: Account,
    /// From its first sampled fault, with the time of that.
    pub image: Option<(u64, u64)>,
    pub since: u64,
    /// Its latest sample. Without one it has no labels, and is not reported.
    pub sample: Option<RawSample>,
    pub is_due: bool,
    pub kill: Option<OomKill>,
    pub ended: Option<u64>,
}

impl Followed {
    pub fn new(account: Account, since: u64) -> Self {
        Self {
            account,
            image: None,
            since,
            sample: None,
            is_due: false,
            kill: None,
            ended: None,
        }
    }

    /// Takes the labels of a sample with its PID, if that is its own and its latest.
    pub fn observe(&mut self, raw: &RawSample) {
        let latest = self.sample.as_ref().map_or(0, |it| it.sample.time);
        let seems_own = self.ended.is_none() && raw.sample.time >= self.since;
        // A process that is ending has lost some of its labels.
        if self.image.map_or(seems_own, |it| it.0 == raw.sample.image)
            && (latest == 0 || raw.sample.time > latest && raw.user.is_some())
        {
            self.sample = Some(RawSample {
                user: None,
                kernel: None,
                scripts: None,
                generated: None,
                ..raw.clone()
            });
        }
    }

    pub fn check(&mut self, pid: u32, now: u64) {
        if self.ended.is_none() && self.read(pid).is_none() {
            self.end(now);
        }
    }

    fn read(&mut self, pid: u32) -> Option<()> {
        let (mut space, account) = (Space::of(pid)?, &mut self.account);
        let began = time::monotonic();
        let pages = match account.needs_pages(space.sizes) {
            true => Some(space.pages(account.ledger.pages())?),
            false => None,
        };
        account.check(space.sizes, pages.as_deref(), [began, time::monotonic()]);
        self.is_due = false;
        Some(())
    }

    pub fn exit_or_exec(&mut self, pid: u32, time: u64, now: u64) {
        let lives_on = || procfs::status(pid).is_some_and(|it| it.has_ended && it.running);
        if time <= self.since || lives_on() {
            return;
        }
        match self.image {
            // Its faults are already those of the next program.
            Some((_, first)) if time < first => self.account.forget_start(),
            _ => self.end(now),
        }
    }

    pub fn end(&mut self, now: u64) {
        if self.ended.is_none() {
            self.ended = Some(now);
            self.account.close();
        }
    }

    pub fn snapshot(&self) -> Option<Snapshot> {
        Some(Snapshot {
            process: self.sample.clone()?,
            holdings: self.account.holdings(),
            kill: self.kill,
        })
    }
}
