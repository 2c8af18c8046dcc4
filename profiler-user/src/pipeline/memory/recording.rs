//! What a recording shows of processes that are gone by its end.

use profiler_model::Measure;

use super::account::Account;
use super::report::{Holding, Snapshot};
use crate::pipeline::options::Options;
use crate::pipeline::raw::RawSample;
use crate::process::target::Target;

/// The most holdings of processes that have ended. Past it, the smallest processes are left out.
const MAX_HOLDINGS: usize = 65_536;
/// What a process takes here, in holdings.
const OVERHEAD: usize = 16;

pub(super) struct Recording {
    shows_peak: bool,
    is_of_command: bool,
    ended: Vec<Snapshot>,
    holdings: usize,
    left_out: usize,
    /// The highest peak among them, and what that process is shown with.
    peak: (u64, u64),
}

fn total(holdings: &[Holding]) -> u64 {
    holdings.iter().map(|it| it.bytes).sum()
}

fn snapshot(process: RawSample, holdings: Vec<Holding>) -> Snapshot {
    Snapshot {
        process,
        holdings,
        kill: None,
    }
}

impl Recording {
    pub fn new(options: &Options) -> Self {
        Self {
            shows_peak: options.memory_peak,
            is_of_command: options.target == Target::Commands,
            ended: Vec::new(),
            holdings: 0,
            left_out: 0,
            peak: (0, 0),
        }
    }

    pub fn ended(&self) -> &[Snapshot] {
        &self.ended
    }

    pub fn add_ended(&mut self, process: RawSample, account: Account) {
        if account.kept.is_empty() {
            return;
        }
        self.peak = self.peak.max((account.peak, total(&account.kept)));
        self.holdings += OVERHEAD + account.kept.len();
        self.ended.push(snapshot(process, account.kept));
        if self.holdings > MAX_HOLDINGS {
            (self.ended).sort_by_cached_key(|it| std::cmp::Reverse(total(&it.holdings)));
            while self.holdings > MAX_HOLDINGS / 4 * 3
                && let Some(smallest) = self.ended.pop()
            {
                self.holdings -= OVERHEAD + smallest.holdings.len();
                self.left_out += 1;
            }
        }
    }

    /// Those that have ended count if they are a command's, or if nothing else is left.
    pub fn snapshots<'a>(
        &mut self,
        living: impl Iterator<Item = (RawSample, &'a Account)>,
        notes: &mut Vec<String>,
    ) -> Vec<Snapshot> {
        let mut all = Vec::from_iter(living.map(|(process, account)| match self.shows_peak {
            true => snapshot(process, account.kept.clone()),
            false => snapshot(process, account.holdings()),
        }));
        let ended = std::mem::take(&mut self.ended);
        let (peak, shown) = std::mem::take(&mut self.peak);
        let left_out = std::mem::take(&mut self.left_out);
        self.holdings = 0;
        if ended.is_empty() || !(self.is_of_command || self.shows_peak || all.is_empty()) {
            return all;
        }
        all.extend(ended);
        if !self.shows_peak {
            notes.push(
                "A process that has ended is shown as it last was, before it gave its memory back."
                    .into(),
            );
            if peak > shown / 4 * 5 {
                let peak = Measure::show(peak, Measure::BYTES);
                notes.push(format!("One held {peak} at its peak, which --peak shows."));
            }
        }
        if all.len() > 1 {
            let count = all.len();
            notes.push(format!(
                "The {count} processes are added up, but may not have held this at one time."
            ));
        }
        if left_out > 0 {
            notes.push(format!(
                "{left_out} smaller processes that have ended are left out."
            ));
        }
        all
    }
}
