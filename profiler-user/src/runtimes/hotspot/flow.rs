//! Which inlined method an instruction belongs to, where the VM has no record of it.
//!
//! Unless it is told otherwise, the VM records a scope only for calls and safepoint polls. The next
//! record by address is often in unrelated code. But each check of a type, an index or a pointer
//! branches to a call that has the check's own scope, so those branches are landmarks too:
//!
//! ```text
//!       ja trap1      a check in a > b > c
//!       mov, add      between the two: in a > b, the part that they share
//!       jne trap2     a check in a > b > d
//! loop: add, imul     a loop goes by the landmarks in it, or else by the last before it
//!       jl loop
//! ```

use crate::runtimes::machine::Flow;

/// The most instructions between a check's branch and its call, and between a loop and its poll.
const MAX_TRAP: usize = 24;
const MAX_TO_POLL: usize = 6;

/// The end of some code, and the scopes of the landmarks before and after it. Zero stands for none.
pub(super) type Range = (u32, [u32; 2]);

struct Code<'a> {
    steps: &'a [(u32, Flow)],
    /// The scope of the record at each instruction's end.
    recorded: Vec<u32>,
}

impl Code<'_> {
    /// The number of the instruction at an offset. It may be past the last.
    fn at(&self, offset: u32) -> usize {
        self.steps.partition_point(|step| step.0 <= offset)
    }

    /// The scope of the call that this code leads straight to.
    fn trap(&self, mut index: usize) -> Option<u32> {
        for _ in 0..MAX_TRAP {
            index = match self.steps.get(index)?.1 {
                Flow::Call => return Some(self.recorded[index]),
                Flow::Next => index + 1,
                Flow::Jump(target) => self.at(target),
                Flow::Branch(_) | Flow::End => return None,
            };
        }
        None
    }

    fn landmark(&self, index: usize) -> u32 {
        match (self.recorded[index], self.steps[index]) {
            (0, (end, Flow::Branch(target))) if target > end => {
                self.trap(self.at(target)).unwrap_or(0)
            }
            (scope, _) => scope,
        }
    }

    /// A long loop is cut into rounds, with a poll after each.
    fn poll_after(&self, index: usize) -> Option<u32> {
        let next = (index..self.steps.len()).take(MAX_TO_POLL);
        let mut plain = next.take_while(|&it| it == index || self.steps[it].1 == Flow::Next);
        plain.find_map(|it| Some(self.recorded[it]).filter(|&scope| scope != 0))
    }

    /// The next landmark's scope for each instruction, and the last one's for the head of each loop.
    fn look_ahead(&self, landmarks: &[(usize, u32)]) -> (Vec<u32>, Vec<Option<u32>>) {
        let first_from = |index| landmarks.partition_point(|it| it.0 < index);
        let (mut after, mut heads) = (
            vec![0; self.steps.len() + 1],
            vec![None; self.steps.len() + 1],
        );
        // The first instruction that any from this one on leads back to.
        let mut back = vec![usize::MAX; self.steps.len() + 1];
        for (index, &(end, flow)) in self.steps.iter().enumerate().rev() {
            back[index] = back[index + 1];
            after[index] = match flow {
                Flow::Branch(target) | Flow::Jump(target) if target < end => {
                    let (head, past) = (self.at(target), first_from(index + 1));
                    let (outside, inside) = landmarks[..past].split_at(first_from(head));
                    let lone = self.poll_after(index).or(outside.last().map(|it| it.1));
                    back[index] = back[index].min(head);
                    heads[head] = inside.last().map(|it| it.1).or(lone);
                    inside.first().map(|it| it.1).or(lone).unwrap_or(0)
                }
                // The way out of a loop lies in the middle of it.
                Flow::Branch(target) if after[index + 1] == 0 && back[self.at(target)] <= index => {
                    after[self.at(target)]
                }
                Flow::Jump(target) => after[self.at(target)],
                Flow::End => 0,
                _ => after[index + 1],
            };
            if let Some(own) = landmarks.get(first_from(index)).filter(|it| it.0 == index) {
                after[index] = own.1;
            }
        }
        (after, heads)
    }
}

/// `records` are the VM's offsets and scopes, in ascending order.
pub(super) fn infer(steps: &[(u32, Flow)], records: &[(u32, u32)]) -> Vec<Range> {
    let recorded = steps.iter().map(|step| {
        let found = records.binary_search_by_key(&step.0, |record| record.0);
        found.map_or(0, |index| records[index].1)
    });
    let code = Code {
        steps,
        recorded: recorded.collect(),
    };
    let is_of_call = |&index: &usize| steps[index].1 == Flow::Call && code.recorded[index] != 0;
    // With -XX:+DebugNonSafepoints, every range of code has a record at its end.
    if 2 * (0..steps.len()).filter(is_of_call).count() + MAX_TO_POLL < records.len() {
        return Vec::from_iter(records.iter().map(|&(end, scope)| (end, [scope; 2])));
    }
    let landmarks = (0..steps.len()).map(|index| (index, code.landmark(index)));
    let landmarks = Vec::from_iter(landmarks.filter(|it| it.1 != 0));
    let (after, mut arriving) = code.look_ahead(&landmarks);
    let (mut ranges, mut before) = (Vec::<Range>::new(), 0);
    for (index, &(end, flow)) in steps.iter().enumerate() {
        before = arriving[index].unwrap_or(before);
        if landmarks.binary_search_by_key(&index, |it| it.0).is_ok() {
            before = after[index];
        }
        match flow {
            Flow::Branch(target) | Flow::Jump(target) if target > end => {
                let target = code.at(target);
                // Code that is also run into goes by what lies before it.
                if matches!(steps[target - 1].1, Flow::Jump(_) | Flow::End) {
                    arriving[target].get_or_insert(before);
                }
            }
            _ => {}
        }
        let scopes = [before, after[index]];
        ranges.pop_if(|last| last.1 == scopes);
        ranges.push((end, scopes));
    }
    ranges
}

/// The scopes around the instruction that has this byte.
pub(super) fn scopes_at(ranges: &[Range], offset: u32) -> [u32; 2] {
    let next = ranges.partition_point(|range| range.0 <= offset);
    ranges.get(next).map_or([0; 2], |range| range.1)
}
