//! The part of the loop in which its frame is the thread's current one, before 3.11.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::arch;
use crate::runtimes::machine::Instruction;

/// Far more instructions than a prologue or the epilogues have.
const MAX_UNLINKED: usize = 1000;

/// What may follow an instruction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sequel {
    Next,
    /// The next, and it does nothing.
    Padding,
    /// The next, and it gives back stack.
    Pops,
    Call,
    Branch(u64),
    Jump(u64),
    Return,
    Unknown,
}

impl Sequel {
    fn target(self) -> Option<u64> {
        match self {
            Self::Branch(target) | Self::Jump(target) => Some(target),
            _ => None,
        }
    }
}

/// The loop's code, less what runs before it stores its frame in the thread state and after it has
/// put the caller's back. `member` is that member's offset, and `code` starts at the entry.
///
/// A store at the same offset in some other struct can only make the part left out smaller.
pub(super) fn linked_code(code: &[Instruction], member: u64) -> Option<Vec<Range<u64>>> {
    let stores: FxHashSet<_> = code
        .iter()
        .filter(|step| arch::is_store(step, member))
        .map(Instruction::ip)
        .collect();
    let flow = Flow::of(code);
    let before = flood(vec![code.first()?.ip()], &flow.forward, &stores)?;
    let mut after = flood(flow.exits, &flow.backward, &stores)?;
    // An instruction that has been interrupted is yet to run.
    after.retain(|address| !stores.contains(address));

    let mut ranges: Vec<Range<u64>> = Vec::new();
    for step in code
        .iter()
        .filter(|step| !before.contains(&step.ip()) && !after.contains(&step.ip()))
    {
        match ranges.last_mut() {
            Some(last) if last.end == step.ip() => last.end = step.next_ip(),
            _ => ranges.push(step.ip()..step.next_ip()),
        }
    }
    Some(ranges)
}

type Edges = FxHashMap<u64, Vec<u64>>;

/// Which instruction may follow which, as far as direct jumps tell.
#[derive(Default)]
struct Flow {
    forward: Edges,
    backward: Edges,
    exits: Vec<u64>,
}

impl Flow {
    fn of(code: &[Instruction]) -> Self {
        let sequels = Vec::from_iter(code.iter().map(arch::sequel));
        let labels = FxHashSet::from_iter(sequels.iter().filter_map(|it| it.target()));
        let own = FxHashSet::from_iter(code.iter().map(Instruction::ip));
        let mut flow = Self::default();
        for (index, (step, &sequel)) in code.iter().zip(&sequels).enumerate() {
            let goes_on = match sequel {
                Sequel::Next | Sequel::Padding | Sequel::Pops | Sequel::Branch(_) => true,
                // A call that never returns is followed by padding or by a label.
                Sequel::Call => code.get(index + 1).is_some_and(|next| {
                    sequels[index + 1] != Sequel::Padding && !labels.contains(&next.ip())
                }),
                _ => false,
            };
            if goes_on {
                flow.add(step.ip(), step.next_ip());
            }
            if let Some(target) = sequel.target() {
                flow.add(step.ip(), target);
            }
            let is_tail_call = matches!(sequel, Sequel::Jump(target) if !own.contains(&target))
                && sequels[..index].last() == Some(&Sequel::Pops);
            if is_tail_call || sequel == Sequel::Return {
                flow.exits.push(step.ip());
            }
        }
        flow
    }

    fn add(&mut self, from: u64, to: u64) {
        self.forward.entry(from).or_default().push(to);
        self.backward.entry(to).or_default().push(from);
    }
}

/// What can be reached up to and including the `walls`, if that is little.
fn flood(mut pending: Vec<u64>, edges: &Edges, walls: &FxHashSet<u64>) -> Option<FxHashSet<u64>> {
    let mut reached = FxHashSet::default();
    while let Some(address) = pending.pop() {
        if reached.insert(address) && !walls.contains(&address) {
            pending.extend(edges.get(&address).into_iter().flatten());
        }
    }
    (reached.len() <= MAX_UNLINKED).then_some(reached)
}
