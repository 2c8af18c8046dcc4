//! One process's memory: its ledger, squared with the kernel's counts.

use profiler_unwind::resident::{ANONYMOUS, Fault, Resident};

use super::ledger::{Entry, Ledger, State};
use super::report::{Holding, Kind, Owner};
use crate::host;
use crate::process::resident::{Page, Sizes};

/// The kernel's counts are rough. A fall of more than this shows that memory has been freed.
const NOISE: u64 = 1 << 20;

/// Which state of a process is kept for the time after its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    Nothing,
    /// The last in which it was not giving its memory back, as many programs do on their way out.
    Last,
    Peak,
}

pub(super) struct Account {
    pub ledger: Ledger,
    /// What it held when it was first seen.
    start: (Owner, Sizes),
    /// At the last check, and a time just after they were read.
    checked: (Sizes, u64),
    /// At the last fault, if that came after the last check.
    latest: Option<Sizes>,
    /// At the last fault, whenever that came.
    at_fault: Sizes,
    /// When memory was last seen to have been freed, and what that time was at the last check.
    freed: [u64; 2],
    is_unsettled: bool,
    keep: Keep,
    pub kept: Vec<Holding>,
    /// The most that it has been seen to hold.
    pub peak: u64,
}

pub(super) fn in_bytes(pages: Resident) -> Sizes {
    pages.map(|pages| pages.saturating_mul(host::page_bytes()))
}

/// All but the pages of files, which the kernel may take back at any time.
fn owned(sizes: Sizes) -> u64 {
    sizes.iter().sum::<u64>() - sizes[Kind::File as usize]
}

fn is_fall(before: Sizes, after: Sizes) -> bool {
    owned(after) + NOISE < owned(before)
}

fn total(holdings: &[Holding], kind: Kind) -> u64 {
    let of_kind = holdings.iter().filter(|it| it.kind == kind);
    of_kind.map(|it| it.bytes).sum()
}

/// Makes the holdings of one kind add up to no more than `size`.
fn scale_down(holdings: &mut [Holding], kind: Kind, size: u64) {
    let claimed = total(holdings, kind);
    if claimed > size {
        let (mut sum, mut given) = (0, 0);
        for holding in holdings.iter_mut().filter(|it| it.kind == kind) {
            sum += u128::from(holding.bytes);
            let due = (sum * u128::from(size) / u128::from(claimed)) as u64;
            holding.bytes = due - std::mem::replace(&mut given, due);
        }
    }
}

impl Account {
    pub fn new(owner: Owner, sizes: Sizes, keep: Keep) -> Self {
        Self {
            ledger: Ledger::default(),
            start: (owner, sizes),
            checked: (sizes, 0),
            latest: None,
            at_fault: sizes,
            freed: [0; 2],
            is_unsettled: false,
            keep,
            kept: Vec::new(),
            peak: 0,
        }
    }

    pub fn forget_start(&mut self) {
        self.start = (Owner::Before, Sizes::default());
    }

    pub fn add(&mut self, fault: &Fault) {
        let (sizes, time) = (in_bytes(fault.resident), fault.ticket);
        let before = std::mem::replace(&mut self.at_fault, sizes);
        if time >= self.checked.1 {
            self.notice(sizes, time);
        } else {
            // The last check has overtaken it, so its sizes are older than the check's.
            self.latest.get_or_insert(self.checked.0);
            if is_fall(sizes, self.checked.0) {
                self.freed[0] = self.freed[0].max(time + 1);
            } else if is_fall(before, sizes) {
                // The check could only say that this fall had come before it.
                self.freed[0] = time;
            }
        }
        self.ledger.add(fault, self.start.0 == Owner::Parent);
    }

    /// Takes sizes that have come without a check.
    pub fn notice(&mut self, sizes: Sizes, time: u64) {
        let before = self.latest.replace(sizes).unwrap_or(self.checked.0);
        if is_fall(before, sizes) {
            self.freed[0] = time;
        }
    }

    /// Whether any of its pages may have changed since the last check.
    pub fn needs_pages(&self, sizes: Sizes) -> bool {
        self.ledger.len() > 0
            && (self.latest.is_some() || self.is_unsettled || sizes != self.checked.0)
    }

    /// `pages` are those of the ledger, if it [needs them](Self::needs_pages). The times are from
    /// before those were read, and from after `sizes` were. The process runs on in between.
    pub fn check(&mut self, sizes: Sizes, pages: Option<&[Page]>, [began, now]: [u64; 2]) {
        if let Some(pages) = pages {
            self.is_unsettled = self.ledger.check(pages, began);
        }
        self.notice(sizes, now);
        self.consider(sizes, |account| {
            account.square(account.held(), sizes, Owner::NoFault)
        });
        (self.checked, self.latest, self.freed[1]) = ((sizes, now), None, self.freed[0]);
    }

    /// Call this when the process has ended.
    pub fn close(&mut self) {
        if let Some(sizes) = self.latest {
            self.consider(sizes, Self::holdings);
        }
    }

    /// Keeps this state, if it is the one to keep.
    fn consider(&mut self, sizes: Sizes, holdings: impl FnOnce(&Self) -> Vec<Holding>) {
        let all = sizes.iter().sum();
        let is_wanted = match self.keep {
            Keep::Nothing => false,
            Keep::Peak => all >= self.peak,
            Keep::Last => {
                self.kept.is_empty() || owned(sizes) >= owned(self.checked.0) || self.is_growing()
            }
        };
        self.peak = self.peak.max(all);
        if is_wanted {
            self.kept = holdings(self);
        }
    }

    fn is_growing(&self) -> bool {
        let since = self.checked.1.max(self.freed[0]);
        let is_new = |it: &&Entry| it.ticket >= since && it.likely_kind() == Some(Kind::Anonymous);
        let new = self.ledger.entries().filter(is_new);
        new.map(Entry::bytes).sum::<u64>() > NOISE
    }

    /// As far as it is known. The faults since the last check count if the process has room for
    /// them all. Otherwise only those do that no fall in size has followed.
    pub fn holdings(&self) -> Vec<Holding> {
        let Some(sizes) = self.latest else {
            return self.square(self.held(), self.checked.0, Owner::NoFault);
        };
        let mut holdings = self.held();
        let explained = total(&holdings, Kind::Anonymous);
        let is_before = |it: &Holding, end| matches!(it.owner, Owner::Fault(time) if time < end);
        let is_too_much = |new: &[Holding]| {
            // The size at the last check includes the faults that it has overtaken.
            let (overtaken, later): (Vec<_>, Vec<_>) =
                new.iter().partition(|it| is_before(it, self.checked.1));
            let then =
                self.checked.0[ANONYMOUS].max(explained + total(&overtaken, Kind::Anonymous));
            then + total(&later, Kind::Anonymous) > sizes[ANONYMOUS] / 8 * 9
        };
        let new = (self.ledger.entries()).filter(|it| it.state == State::Unchecked);
        let mut new = Vec::from_iter(new.filter_map(|it| Some(holding(it, it.likely_kind()?))));
        if is_too_much(&new) {
            new.retain(|it| !is_before(it, self.freed[0]));
        }
        if self.freed[0] != self.freed[1] && is_too_much(&new) {
            // Much of what was checked is gone. What had outlasted an earlier fall is likely not.
            holdings.retain(|it| it.kind != Kind::Anonymous || is_before(it, self.freed[1]));
            let room = sizes[ANONYMOUS].saturating_sub(total(&new, Kind::Anonymous));
            // If most of that is gone too, nothing tells which part is left.
            let is_known = total(&holdings, Kind::Anonymous) <= 2 * room;
            scale_down(
                &mut holdings,
                Kind::Anonymous,
                if is_known { room } else { 0 },
            );
        }
        holdings.extend(new);
        self.square(holdings, sizes, Owner::Unchecked)
    }

    fn held(&self) -> Vec<Holding> {
        let held = |entry: &Entry| match entry.state {
            State::Held(kind) => Some(holding(entry, kind)),
            _ => None,
        };
        self.ledger.entries().filter_map(held).collect()
    }

    /// Makes each kind add up to its size: scales it down, or adds what no fault accounts for.
    fn square(&self, mut holdings: Vec<Holding>, sizes: Sizes, rest: Owner) -> Vec<Holding> {
        let (first, mut old) = self.start;
        for (kind, size) in Kind::ALL.into_iter().zip(sizes) {
            scale_down(&mut holdings, kind, size);
            let left = size - total(&holdings, kind);
            let before = left.min(old[kind as usize]);
            if kind == Kind::Anonymous {
                old[Kind::Swapped as usize] += old[ANONYMOUS] - before;
            }
            let parts = [(first, before), (rest, left - before)];
            holdings.extend(parts.map(|(owner, bytes)| Holding { owner, kind, bytes }));
        }
        holdings.retain(|it| it.bytes > 0);
        holdings
    }
}

fn holding(entry: &Entry, kind: Kind) -> Holding {
    Holding {
        owner: Owner::Fault(entry.ticket),
        kind,
        bytes: entry.bytes(),
    }
}
