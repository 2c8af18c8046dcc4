//! Decides which thread state's frames a native call of the loop runs.
//!
//! A thread that enters a sub-interpreter has a chain of frames in each, and the inner one may hang
//! on a state that another thread made. So an ID proves nothing. What does is the record that each
//! call keeps among its locals: a chain is this call's if its next record lies in this native frame.
//!
//! ```text
//! native frames     chain of state A    chain of state B
//! loop  [r3]                            guest_inner, guest_outer  (r3)
//! loop  [r2]                            <module>                  (r2)
//! loop  [r1]        host, run  (r1)
//! ```
//!
//! The two chains that the walk has last used are tried first, and then the lists of states.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, calls};
use super::threads::{self, Found, Search};
use crate::arch::{Register, control_block};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// A record this far above the innermost frame is taken to be on some other stack.
const REACH: u64 = 1 << 20;

/// How far above the innermost frame this thread's stack goes, at most. It ends where its
/// control block starts.
#[inline(always)]
fn reach(visit: &Visit<impl Process>) -> u64 {
    let lowest = visit.cursor.innermost_register(Register::SP);
    REACH.min(control_block(visit.thread.pointer).wrapping_sub(lowest))
}

/// What is left of one state's frames.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chain {
    state: u64,
    /// The next frame or its `_PyCFrame`; zero if there are no more.
    pub next: u64,
    /// The next `CFrame`, in the one version that has those beside a frame for each call.
    pub record: u64,
}

/// Where a record lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Here,
    /// In a native frame that the walk has skipped.
    Skipped,
    Elsewhere,
}

/// Where the chain on trial comes from.
mod source {
    pub const HELD: u32 = 0;
    pub const OWN: u32 = 1;
    pub const FOREIGN: u32 = 2;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Chains {
    /// The one that was last used comes first.
    held: [Chain; 2],
    pub trial: Chain,
    /// The first one that nothing proved or ruled out.
    fallback: Chain,
    search: Search,
    /// How many of `held` have been tried at this native frame.
    tried: u32,
    source: u32,
    /// Not zero once a state has been met that this thread has made or run.
    knows_thread: u32,
    /// Not zero if such a state's frames could not be read.
    doubt: u32,
}

/// What is to be done at a native frame.
pub enum Proposal {
    /// Ask again.
    None,
    /// Judge [`Chains::trial`].
    Trial,
    /// Take it, for lack of a better one.
    Fallback,
    Exhausted,
}

impl Chains {
    #[inline(always)]
    pub fn start(&mut self) {
        for chain in &mut self.held {
            (chain.state, chain.next) = (0, 0);
        }
        self.knows_thread = 0;
    }

    /// Starts on another native frame.
    #[inline(always)]
    pub fn arrive(&mut self) {
        (self.fallback.next, self.doubt) = (0, 0);
        self.tried = if self.held[0].state == 0 { 2 } else { 0 };
        self.search.restart();
    }

    #[inline(always)]
    pub fn propose(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<Proposal, Stop> {
        if self.tried < 2 {
            self.trial = self.held[crate::opaque(self.tried as usize) & 1];
            (self.tried, self.source) = (self.tried + 1, source::HELD);
        } else if self.search.is_over() {
            self.trial = self.fallback;
            return Ok(match self.trial.next {
                0 => Proposal::Exhausted,
                _ => Proposal::Fallback,
            });
        } else {
            self.trial.next = 0;
            if let Some(found) = self.search.advance(layout, visit)? {
                self.open(found, layout, visit)?;
            }
        }
        Ok(match self.trial.next {
            0 => Proposal::None,
            _ => Proposal::Trial,
        })
    }

    #[inline(always)]
    fn open(
        &mut self,
        Found { state, is_own }: Found,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<(), Stop> {
        self.source = if is_own { source::OWN } else { source::FOREIGN };
        self.knows_thread |= u32::from(is_own);
        if state != self.held[0].state && state != self.held[1].state {
            self.trial.state = state;
            self.trial.next = visit.field(state, layout.threads.top)?;
            if layout.threads.c_frame != 0 {
                self.trial.record = visit.field(state, layout.threads.c_frame)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_held(&self) -> bool {
        self.source == source::HELD
    }

    #[inline(always)]
    pub fn is_foreign(&self) -> bool {
        self.source == source::FOREIGN
    }

    /// Where a record of the chain on trial lies.
    #[inline(always)]
    pub fn locate(&self, record: u64, visit: &Visit<impl Process>) -> Place {
        let (sp, lowest) = (
            visit.cursor.sp(),
            visit.cursor.innermost_register(Register::SP),
        );
        let height = record.wrapping_sub(lowest);
        if visit.site.is_gap() {
            if self.is_held() || height < reach(visit) {
                return Place::Here;
            }
        } else if (sp..visit.site.end).contains(&record) {
            return Place::Here;
        } else if visit.has_guessed && height < sp.wrapping_sub(lowest).min(REACH) {
            return Place::Skipped;
        }
        Place::Elsewhere
    }

    /// Keeps the chain on trial in mind, unless it is another thread's or an earlier one is better.
    /// A call that has just given up its record belongs to the chain with the nearest one.
    #[inline(always)]
    pub fn set_aside(&mut self, has_record: bool, visit: &Visit<impl Process>) {
        let height = |chain: &Chain| chain.record.wrapping_sub(visit.cursor.sp());
        let is_on_stack = has_record && height(&self.trial) < reach(visit);
        let is_better = match self.fallback.next {
            0 => is_on_stack || !self.is_foreign(),
            _ => is_on_stack && height(&self.trial) < height(&self.fallback),
        };
        if is_better {
            self.fallback = self.trial;
        }
    }

    /// Notes that the chain on trial could not be read.
    #[inline(always)]
    pub fn distrust(&mut self) {
        self.doubt |= u32::from(!self.is_foreign());
    }

    /// Makes the chain on trial the current one.
    #[inline(always)]
    pub fn adopt(&mut self, visit: &mut Visit<impl Process>) {
        let [last, other] = &mut self.held;
        if last.state == 0 {
            threads::remember(self.trial.state, visit);
        }
        let makes_way = last.next != 0 || other.next == 0 || other.state == self.trial.state;
        if last.state != self.trial.state && makes_way {
            *other = *last;
        }
        *last = self.trial;
        self.knows_thread = 1;
    }

    /// Says where the current chain goes on, once this call's frames have been pushed.
    #[inline(always)]
    pub fn resume_at(&mut self, next: u64) {
        self.held[0].next = next;
    }

    /// Whether it is sound that no chain has frames for this native frame.
    #[inline(always)]
    pub fn may_be_empty(&self, layout: &Layout, visit: &Visit<impl Process>) -> bool {
        // Where a call runs one frame, the code that starts and ends it has no mark.
        let may_be_starting = visit.cursor.is_interrupted()
            && self.knows_thread != 0
            && layout.threads.calls != calls::ONE_FRAME;
        self.doubt == 0 && (may_be_starting || visit.site.is_gap())
    }
}
