//! The ledger and the account against a simulated kernel.

use std::collections::{BTreeMap, BTreeSet};

use profiler_unwind::resident::{BLOCK_SHIFT, Fault, Resident, flag, losses, witness};
use proptest::prelude::*;

use super::MAX_OF_ONE;
use super::account::{Account, Keep, in_bytes};
use super::report::Owner;
use crate::host;
use crate::process::resident::Page;

const BLOCK: u64 = 1 << BLOCK_SHIFT;

/// A process whose owners are numbers, which serve as their tickets.
struct Simulated {
    key: u64,
    level: u32,
    /// The owner of each block that is resident.
    blocks: BTreeMap<u64, u64>,
    /// Those of them that are in swap.
    swapped: BTreeSet<u64>,
    account: Account,
}

impl Simulated {
    fn new(key: u64) -> Self {
        Self {
            key,
            level: 0,
            blocks: BTreeMap::new(),
            swapped: BTreeSet::new(),
            account: Account::new(Owner::Before, [0; 4], Keep::Last),
        }
    }

    fn touch(&mut self, blocks: std::ops::Range<u64>, owner: u64) {
        for block in blocks {
            if !self.blocks.contains_key(&block) {
                self.report(self.fault(block, owner));
            }
            self.blocks.entry(block).or_insert(owner);
        }
    }

    fn fault(&self, block: u64, ticket: u64) -> Option<Fault> {
        let is_watched = losses::<10>(self.key, block).trailing_zeros() >= self.level;
        is_watched.then(|| Fault {
            flags: flag::WRITE,
            level: self.level,
            ticket,
            key: self.key,
            page: witness(self.key, block),
            resident: self.resident(),
            ..Fault::default()
        })
    }

    fn report(&mut self, faults: impl IntoIterator<Item = Fault>) {
        for fault in faults {
            self.account.add(&fault);
            self.account.ledger.shrink_to(MAX_OF_ONE);
        }
    }

    fn resident(&self) -> Resident {
        let (all, swapped) = (self.blocks.len(), self.swapped.len());
        [0, all - swapped, swapped, 0].map(|blocks| blocks as u64 * BLOCK)
    }

    fn bytes(&self) -> u64 {
        self.blocks.len() as u64 * BLOCK * host::page_bytes()
    }

    fn check(&mut self) {
        self.check_at(0);
    }

    fn check_at(&mut self, now: u64) {
        self.check_between([now; 2]);
    }

    fn check_between(&mut self, times: [u64; 2]) {
        let page = |number| match number / BLOCK {
            block if self.swapped.contains(&block) => Page(Page::SWAPPED),
            block => Page(Page::PRESENT * u64::from(self.blocks.contains_key(&block))),
        };
        let pages = Vec::from_iter(self.account.ledger.pages().map(page));
        self.account
            .check(in_bytes(self.resident()), Some(&pages), times);
    }

    fn held_by(&self, owner: u64) -> u64 {
        let holdings = self.account.holdings().into_iter();
        holdings
            .filter(|it| it.owner == Owner::Fault(owner))
            .map(|it| it.bytes)
            .sum()
    }
}

#[test]
fn ten_gigabytes_take_few_entries_and_keep_their_weights() {
    let (mut process, blocks) = (Simulated::new(7), (10 << 30) / host::page_bytes() / BLOCK);
    process.touch(0..blocks / 10, 1);
    process.touch(blocks / 10..blocks, 2);
    process.check();
    assert!(process.account.ledger.len() <= MAX_OF_ONE);
    assert!(process.held_by(1).abs_diff(1 << 30) < 8 << 20);
    assert!(process.held_by(2).abs_diff(9 << 30) < 8 << 20);
}

#[test]
fn after_the_last_check_only_faults_that_no_fall_has_followed_count() {
    let mut process = Simulated::new(7);
    process.touch(0..100, 1);
    process.check();
    process.touch(1000..2000, 2);
    process.blocks.retain(|_, owner| *owner != 2);
    process.touch(100..200, 3);
    let share = |owner| process.held_by(owner) * 100 / process.bytes();
    assert_eq!([1, 2, 3].map(share), [49, 0, 49]);
}

#[test]
fn a_check_in_the_middle_of_a_fall_does_not_save_what_goes_after_it() {
    for checked in [3000, 2000, 1000, 0] {
        let mut process = Simulated::new(7);
        process.touch(0..3000, 1);
        process.check_at(2);
        process.blocks.retain(|&block, _| block < checked);
        process.check_at(3);
        process.blocks.clear();
        process.touch(5000..6000, 4);
        let share = |owner| process.held_by(owner) * 100 / process.bytes();
        assert_eq!([1, 4].map(share), [0, 99], "{checked}");
    }
}

#[test]
fn a_check_that_overtakes_faults_costs_them_nothing() {
    // How many of the last owner's blocks are there at the check, and how many faults are unread.
    for (touched, unread) in [(500, 250), (500, 500), (1000, 250), (250, 2000), (0, 2000)] {
        let (mut process, mut faults) = (Simulated::new(7), Vec::new());
        for (blocks, owner) in [(0..3000, 1), (5000..5000 + touched, 3)] {
            process.blocks.clear();
            for block in blocks {
                faults.extend(process.fault(block, owner));
                process.blocks.insert(block, owner);
            }
        }
        let late = faults.split_off(faults.len() - unread);
        process.report(faults);
        process.check_at(4);
        process.report(late);
        process.touch(5000 + touched..6000, 5);
        let share = (process.held_by(3) + process.held_by(5)) * 100 / process.bytes();
        assert!(share >= 99, "{share}% with {touched} and {unread}");
        assert_eq!(process.held_by(1), 0);
    }
}

#[test]
fn growth_during_a_slow_check_is_no_fall() {
    let (mut process, mut unread) = (Simulated::new(7), Vec::new());
    process.touch(0..3000, 1);
    process.check_at(2);
    process.blocks.clear();
    for (blocks, owner) in [(5000..5700, 3), (5700..5950, 5)] {
        for block in blocks {
            unread.extend(process.fault(block, owner));
            process.blocks.insert(block, owner);
        }
    }
    process.check_between([4, 6]);
    process.report(unread);
    process.touch(5950..6000, 7);
    let found: u64 = [3, 5, 7].map(|it| process.held_by(it)).iter().sum();
    assert_eq!(found * 100 / process.bytes(), 99);
}

#[test]
fn a_leak_that_no_check_has_seen_counts_if_there_is_room_for_it() {
    let mut process = Simulated::new(7);
    for round in 0..50 {
        process.touch(20 * round..20 * round + 80, 2);
        process.blocks.retain(|_, owner| *owner != 2);
        process.touch(20 * round..20 * round + 20, 1);
    }
    assert!(process.held_by(1) > process.bytes() / 10 * 9);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn each_group_has_one_winner(key: u64, group in 0..1u64 << 24, level in 0..7u32) {
        let blocks = group << level..(group + 1) << level;
        let winners = blocks.filter(|&it| losses::<10>(key, it).trailing_zeros() >= level);
        prop_assert_eq!(winners.count(), 1);
    }

    /// Sampling may be finer or coarser by then, and a check may overtake the faults.
    #[test]
    fn pages_that_come_back_from_swap_keep_their_owner(
        key: u64,
        levels in [0..4u32, 0..4u32],
        swapped in prop::collection::btree_set(0..256u64, 1..256),
        is_overtaken: bool,
    ) {
        let mut process = Simulated::new(key);
        process.level = levels[0];
        process.touch(0..256, 1);
        (process.level, process.swapped) = (levels[1], swapped);
        process.check_at(2);
        let mut faults = Vec::new();
        while let Some(&block) = process.swapped.first() {
            faults.extend(process.fault(block, 3));
            process.swapped.pop_first();
        }
        if is_overtaken {
            process.check_at(4);
        }
        process.report(faults);
        process.check_at(5);
        prop_assert_eq!(process.held_by(1), process.bytes());
    }

    /// The level only rises here. The kernel reports each rise with the fault that causes it.
    #[test]
    fn no_owner_is_charged_for_a_page_that_has_passed_to_another(
        key: u64,
        steps in prop::collection::vec((0..4u8, 0..300u64, 1..100u64), 1..30),
    ) {
        let mut process = Simulated::new(key);
        for (owner, (action, start, length)) in (1..).zip(steps) {
            match action {
                0 => process.blocks.retain(|block, _| !(start..start + length).contains(block)),
                1 => process.check(),
                2 if process.level < 3 => {
                    process.level += 1;
                    process.touch(owner << 10..(owner << 10) + 8, owner);
                }
                _ => process.touch(start..start + length, owner),
            }
        }
        process.check();
        let ledger = &process.account.ledger;
        for (page, entry) in ledger.pages().zip(ledger.entries()) {
            let owner = process.blocks.get(&(page / BLOCK));
            prop_assert!(owner.is_none_or(|&owner| owner == entry.ticket));
        }
        let total: u64 = process.account.holdings().iter().map(|it| it.bytes).sum();
        prop_assert_eq!(total, process.bytes());
    }
}
