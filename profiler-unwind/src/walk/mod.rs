//! One step of a user stack's walk. The caller supplies the loop and the process.

mod gap;
mod process;

use bytemuck::{Pod, Zeroable};

use self::gap::Scan;
pub use self::gap::interpreter_key;
pub use self::process::{Code, Process};
use crate::arch::{Arrival, Cfa, Cursor, FiberStart, Rule};
use crate::frame::{BinaryId, CodeWord};
use crate::instance::Owner;
use crate::registered::Granule;
use crate::runtime::{Next, OWNER_MARK, RuntimeInfo, Site, States, Visit};
use crate::stop::Stop;

/// Once a runtime has been visited, the native frames in its own binary do not count.
pub const MAX_FRAMES: u32 = 1024;
/// The words that one stack may take.
pub const MAX_WORDS: usize = 8192;
/// No walk takes more steps than this.
pub const MAX_STEPS: u32 = 4 * MAX_WORDS as u32;

/// The key of a hint: the [`Owner`] of the process's generated code.
#[inline(always)]
pub const fn owner_key(image: u64) -> u64 {
    image
}

/// The thread whose stack is walked.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// A hash that differs between processes, and between the programs that one process runs.
    pub image: u64,
    /// The base of thread-local storage.
    pub pointer: u64,
    /// The stack pointer with which the process started; no frame lies above it.
    pub initial_sp: u64,
    /// An address in the code of the executable.
    pub executable: u64,
    /// Its number, which the next thread with the same `pointer` does not have.
    pub id: u64,
}

/// A walk in progress. A step that fails with [`Stop::Handover`] changes nothing, so another
/// party can go on from a copy of this.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub cursor: Cursor,
    pub thread: Thread,
    frames: u32,
    /// Not zero once a frame means something only inside this process.
    private: u32,
    /// Why runtime frames are missing, as a [`Stop`]; [`Stop::Root`] while none are.
    flaw: u32,
    /// One of [`phase`].
    phase: u32,
    /// Bits of [`history`].
    history: u32,
    /// `frames`, when the native walk ended and a runtime was asked for the rest.
    frames_at_gap: u32,
    /// The bits of the runtimes that have been visited.
    started: u64,
    /// The runtime that gets the anonymous code which none has claimed.
    owner: Owner,
    site: Site,
    /// The kind of the runtime at `site`.
    kind: u64,
    /// The rule of [`phase::REPLACE`].
    replacement: Rule,
    scan: Scan,
    states: States,
}

/// What the next step does at the current frame.
mod phase {
    pub const ARRIVE: u32 = 0;
    pub const FIND_OWNER: u32 = 1;
    pub const VISIT: u32 = 2;
    pub const NATIVE: u32 = 3;
    pub const DISPATCH: u32 = 4;
    pub const REPLACE: u32 = 5;
    pub const SCAN: u32 = 6;
    /// Look at the rule of the return address itself, not that of the byte before it.
    pub const PEEK: u32 = 7;
}

/// What has happened in a walk.
mod history {
    /// A frame pointer was followed in code with no row, so frames may have been skipped.
    pub const GUESSED: u32 = 1;
    /// Native frames are missing at a gap, and the walk went on.
    pub const GAP: u32 = 2;
    /// The last frame was in anonymous memory.
    pub const ANONYMOUS: u32 = 4;
    /// Generated code was passed before the walk came upon the library that may have made it.
    pub const UNOWNED: u32 = 8;
}

impl Walk {
    /// The start and size of all that a step of this [kind](Self::visiting) may change, in bytes.
    /// The size does not grow with the number of runtimes.
    pub const fn changed_by(kind: u64) -> [(usize, usize); 2] {
        let (states, (start, size)) = (core::mem::offset_of!(Self, states), States::place(kind));
        [(0, states), (states + start, size)]
    }

    /// Starts over from `self.cursor` and `self.thread`.
    #[inline(always)]
    pub fn restart(&mut self) {
        (self.frames, self.private, self.started, self.history) = (0, 0, 0, 0);
        (self.flaw, self.phase, self.owner) = (Stop::Root as u32, phase::ARRIVE, Owner::UNKNOWN);
        self.site.binary = BinaryId::NONE;
        self.cursor.limit_addresses(self.thread.initial_sp);
    }

    /// Whether the stack's words mean something only inside this process.
    #[inline(always)]
    pub fn is_private(&self) -> bool {
        self.private != 0
    }

    /// Whether the walk has met generated code whose runtime, if it has one, was not known.
    #[inline(always)]
    pub fn has_lacked_owner(&self) -> bool {
        self.owner == Owner::NONE || self.is_worth_repeating()
    }

    /// Whether it has come upon the runtime only after that runtime's generated code. Another walk
    /// would know of it from the start.
    #[inline(always)]
    pub fn is_worth_repeating(&self) -> bool {
        self.history & history::UNOWNED != 0
    }

    /// The code of the [`Stop`] to report for a walk whose last step failed with `stop`.
    #[inline(always)]
    pub fn ending(&self, stop: Stop) -> u32 {
        if stop != Stop::Root {
            stop as u32
        } else if self.flaw == Stop::Root as u32 && self.history & history::GAP != 0 {
            Stop::NoFramePointer as u32
        } else if self.flaw == Stop::Root as u32 && self.history & history::UNOWNED != 0 {
            Stop::RuntimeUnread as u32
        } else {
            self.flaw
        }
    }

    /// Pushes a frame or gets closer to that. Each path is kept short, for the verifier's sake.
    #[inline(always)]
    pub fn step(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        match self.visiting() {
            0 => self.step_natively(process),
            kind => self.visit(kind, process),
        }
    }

    /// The kind of the runtime whose turn it is, or 0. It says which half of [`Self::step`] is due,
    /// for a caller that has to keep them apart.
    #[inline(always)]
    pub fn visiting(&self) -> u64 {
        if self.phase == phase::VISIT {
            self.kind
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn step_natively(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        if self.phase == phase::SCAN {
            return self.scan_for_caller(process);
        }
        let finding_owner = self.phase == phase::FIND_OWNER;
        let address = if finding_owner {
            self.thread.executable
        } else {
            self.cursor.code_address() + u64::from(self.phase == phase::PEEK)
        };
        let code = process.code_at(address);
        if finding_owner {
            self.settle_owner(code.ok().map(|code| code.word), address, process);
            return Ok(());
        }
        if self.phase == phase::PEEK {
            self.phase = phase::NATIVE;
            let is_planted = code.is_ok_and(|code| code.rule.is_some_and(FiberStart::is_entry));
            return if is_planted { Err(Stop::Root) } else { Ok(()) };
        }
        let result = code.and_then(|code| self.arrive(code, address, process));
        result.or_else(|stop| self.ask_for_the_rest(stop, process))
    }

    #[inline(always)]
    fn arrive(&mut self, code: Code, address: u64, process: &mut impl Process) -> Result<(), Stop> {
        let mut rule = code.rule;
        if self.phase == phase::ARRIVE {
            if self.doubts_frame_pointer(code.word, process)
                || (self.flaw == Stop::Root as u32 && self.detour(code, address, process))
            {
                return Ok(());
            }
            let in_file = rule.filter(|_| !code.word.is_anonymous());
            if let Some(start) = in_file.and_then(|rule| self.cursor.fiber_start(rule, process)) {
                if start == FiberStart::Unread {
                    self.phase = phase::PEEK;
                    return Ok(());
                }
                // An interpreter's frames on other stacks are not this fiber's.
                self.history &= !history::GUESSED;
                if start == FiberStart::Planted {
                    return Err(Stop::Root);
                }
                rule = Some(Rule::ROOT);
            }
        }
        if code.word.is_anonymous() {
            rule = Granule::rule_at(address, self.thread.image, process).or(rule);
        }
        self.leave(code.word, rule, process)
    }

    /// Pushes the native frame and moves to its caller.
    #[inline(always)]
    fn leave(
        &mut self,
        mut word: CodeWord,
        mut rule: Option<Rule>,
        process: &mut impl Process,
    ) -> Result<(), Stop> {
        let phase = core::mem::replace(&mut self.phase, phase::ARRIVE);
        if phase == phase::REPLACE {
            rule = Some(self.replacement);
        } else {
            if self.frames >= MAX_FRAMES {
                return Err(Stop::Truncated);
            }
            self.frames += u32::from(word.is_anonymous() || word.binary() != self.site.binary);
            self.private |= u32::from(word.is_anonymous());
            if !self.cursor.is_interrupted() && rule.is_some_and(|rule| rule.cfa() == Cfa::Signal) {
                // No call precedes the signal trampoline: the handler returns to its first byte.
                word.0 += 1;
            }
            process.push(
                if phase == phase::DISPATCH {
                    word.as_dispatch()
                } else {
                    word
                }
                .0,
            )?;
        }
        if self.cursor.sp() == self.thread.initial_sp {
            return Err(Stop::Root);
        }
        self.history &= !history::ANONYMOUS;
        self.history |= u32::from(word.is_anonymous()) * history::ANONYMOUS;
        self.scan.at = self.cursor.sp();
        self.cursor.unwind(rule.ok_or(Stop::NoTable)?, process)?;
        let has_guessed = self.cursor.arrival() == Arrival::FRAME_POINTER;
        self.history |= u32::from(has_guessed) * history::GUESSED;
        Ok(())
    }

    /// Whether something has to be done before this frame is pushed.
    #[inline(always)]
    fn detour(
        &mut self,
        Code { word, rule }: Code,
        address: u64,
        process: &mut impl Process,
    ) -> bool {
        let rule = rule.unwrap_or(Rule::NO_ROW);
        let site = &mut self.site;
        if rule.mark() == OWNER_MARK {
            if !self.has_jit() {
                let base = address.wrapping_sub(word.offset().0);
                self.adopt_owner(Owner::new(word.binary(), base), process);
            }
            return false;
        } else if rule.mark() != 0 {
            (site.binary, site.base) = (word.binary(), address.wrapping_sub(word.offset().0));
            site.mark = rule.mark().into();
        } else if !word.is_anonymous() {
            return false;
        } else if let Some((owner, mark)) = process.claim(self.thread.image, address) {
            (site.binary, site.base, site.mark) = (owner.binary(), owner.base(), mark.into());
        } else if self.owner == Owner::NONE {
            return false;
        } else if self.owner == Owner::UNKNOWN {
            self.phase = phase::FIND_OWNER;
            return true;
        } else {
            (site.binary, site.base, site.mark) = (self.owner.binary(), self.owner.base(), 0);
        }
        (site.end, site.steps) = (self.cursor.frame_end(rule, process).unwrap_or(0), 0);
        site.rule = rule;
        self.begin_visit(process);
        true
    }

    #[inline(always)]
    fn adopt_owner(&mut self, owner: Owner, process: &mut impl Process) {
        self.history |= u32::from(self.owner == Owner::NONE) * history::UNOWNED;
        self.owner = owner;
        process.remember(owner_key(self.thread.image), owner.0);
    }

    /// A runtime that is a library is known from earlier samples, and any other by the executable.
    #[inline(always)]
    fn settle_owner(&mut self, executable: Option<CodeWord>, address: u64, process: &impl Process) {
        let own = executable.filter(|word| {
            process
                .runtime(word.binary())
                .is_some_and(RuntimeInfo::has_jit)
        });
        let own = own.map(|word| Owner::new(word.binary(), address.wrapping_sub(word.offset().0)));
        let loaded = |owner: &Owner| process.runtime(owner.binary()).is_some();
        self.owner = own
            .or_else(|| {
                process
                    .recall(owner_key(self.thread.image))
                    .map(Owner)
                    .filter(loaded)
            })
            .unwrap_or(Owner::NONE);
        self.phase = phase::ARRIVE;
    }

    #[inline(always)]
    pub fn visit(&mut self, kind: u64, process: &mut impl Process) -> Result<(), Stop> {
        match self.ask_runtime(kind, process) {
            Ok(Next::Again) => self.site.steps += 1,
            last if self.site.is_gap() => return Err(self.end_after_gap(last.err())),
            Ok(Next::Native) => self.phase = phase::NATIVE,
            Ok(Next::Dispatch) => self.phase = phase::DISPATCH,
            Ok(Next::Replace(rule)) => (self.phase, self.replacement) = (phase::REPLACE, rule),
            Ok(Next::Switch { sp, rule }) => {
                self.cursor.switch_stack(sp);
                (self.phase, self.replacement) = (phase::REPLACE, rule);
            }
            Ok(Next::Caller { pc, sp, fp }) => {
                self.cursor.resume(pc, sp, fp);
                self.phase = phase::ARRIVE;
            }
            Ok(Next::End(stop)) | Err(stop @ Stop::Truncated) => return Err(stop),
            Err(Stop::Skipped) => return self.open_gap(Stop::Skipped, process),
            Err(flaw) => (self.phase, self.flaw) = (phase::NATIVE, flaw as u32),
        }
        Ok(())
    }

    #[inline(always)]
    fn ask_runtime(&mut self, kind: u64, process: &mut impl Process) -> Result<Next, Stop> {
        let runtime = process
            .runtime(self.site.binary)
            .ok_or(Stop::RuntimeUnread)?;
        let is_first = self.started & u64::from(runtime.bit()) == 0;
        self.started |= u64::from(runtime.bit());
        let Self {
            site,
            cursor,
            thread,
            frames,
            states,
            history,
            ..
        } = self;
        runtime.step(
            kind,
            states,
            &mut Visit {
                site,
                cursor,
                thread,
                is_first,
                has_guessed: *history & history::GUESSED != 0,
                process,
                frames,
            },
        )
    }

    /// Finds out which runtime the site belongs to.
    #[inline(always)]
    fn begin_visit(&mut self, process: &mut impl Process) {
        let Some(runtime) = process.runtime(self.site.binary) else {
            (self.phase, self.flaw) = (phase::NATIVE, Stop::RuntimeUnread as u32);
            return;
        };
        (self.phase, self.kind) = (phase::VISIT, runtime.kind());
        if self.started & u64::from(runtime.bit()) == 0 {
            self.private |= u32::from(runtime.is_private());
            // The agent has to read the name of a short script while it runs.
            process.announce(self.thread.image);
            if runtime.has_jit() {
                self.adopt_owner(Owner::new(self.site.binary, self.site.base), process);
            }
            if runtime.has_chain() && !self.site.is_gap() && self.site.mark != 0 {
                self.remember_interpreter(process);
            }
        }
    }
}
