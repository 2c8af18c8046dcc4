//! Reads what a sampled thread knows of its request: a path, the ids of a trace, and labels.
//!
//! It runs after the walk, while the thread is still interrupted or asleep, in steps of a fixed
//! size. A step does all of its reading before it changes anything. So one that has failed for want
//! of a piece of an off-CPU thread's memory can be taken again.
//!
//! Cookies, credentials and query strings lie right beside what is wanted. Only what has been
//! committed to [`Entries`] leaves the kernel.

pub mod entries;
mod go;
mod php;
pub mod plan;
mod published;
mod python;
#[cfg(test)]
mod tests;
mod text;

use bytemuck::{Pod, Zeroable};

pub use self::entries::Entries;
use self::plan::{Plan, source};
pub use self::python::Calls;
use crate::arch::GOROUTINE;
use crate::memory::Memory;
use crate::opaque;

/// No reading takes more steps than this.
pub const MAX_STEPS: u32 = 1024;
/// The most labels or attributes that are looked at in one source.
const MAX_LABELS: u64 = 32;

/// What the next step does.
mod phase {
    /// Start on the next source.
    pub const SOURCE: u32 = 0;
    pub const CONTEXT: u32 = 1;
    pub const ATTRIBUTE: u32 = 2;
    pub const PUBLISHED: u32 = 3;
    pub const GOROUTINE: u32 = 4;
    pub const GO_LABELS: u32 = 5;
    pub const GO_SET: u32 = 6;
    pub const GO_SLICE: u32 = 7;
    pub const GO_BUCKET: u32 = 8;
    /// Copy the label that `words` describe, and go on with `after`.
    pub const LABEL: u32 = 9;
    /// Copy more of `text`, and at its end go on with `after`.
    pub const TEXT: u32 = 10;
    pub const PHP: u32 = 11;
    pub const PHP_PATH: u32 = 12;
    pub const FAST_CGI: u32 = 13;
    pub const CALL: u32 = 14;
    pub const ARGUMENT: u32 = 15;
    pub const KEY: u32 = 16;
    /// Go on with the source that this is added to, from its thread-local.
    pub const VARIABLE: u32 = 17;
}

/// A reading in progress.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reader {
    /// It comes first, so that it can directly follow a sample.
    pub entries: Entries,
    pub plan: Plan,
    pub calls: Calls,
    thread_pointer: u64,
    /// The value of [`arch::GOROUTINE`](crate::arch::GOROUTINE), if there is one.
    pub goroutine: u64,
    /// One of [`phase`].
    phase: u32,
    after: u32,
    /// The bits of the sources that are still to be read.
    sources: u64,
    /// What the source is to look at next, how far it has come, and where it ends.
    at: u64,
    index: u64,
    end: u64,
    /// The struct that was read last.
    words: [u64; 5],
    text: text::Text,
    go: go::State,
    search: python::Search,
}

impl Reader {
    /// Starts over from `self.plan` and `self.calls`.
    #[inline(always)]
    pub fn start(&mut self, thread_pointer: u64) {
        self.entries.clear();
        (self.thread_pointer, self.phase) = (thread_pointer, phase::SOURCE);
        self.sources = self.plan.sources;
    }

    /// Starts on nothing but the labels of a goroutine, which need not be running.
    pub fn start_at_goroutine(&mut self, g: u64) {
        self.entries.clear();
        (self.at, self.phase, self.sources) = (g, phase::GO_LABELS, 0);
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        (self.phase == phase::SOURCE && self.sources == 0) || self.entries.is_full()
    }

    /// After `None`, either take the step again or [give up](Self::give_up) what it was about.
    #[inline(always)]
    pub fn step(&mut self, memory: &impl Memory) -> Option<()> {
        match self.phase {
            phase::SOURCE => self.next_source(),
            phase::CONTEXT => self.read_context(memory),
            phase::ATTRIBUTE => self.read_attribute(memory),
            phase::PUBLISHED => self.read_published(memory),
            phase::GOROUTINE => self.find_goroutine(memory),
            phase::GO_LABELS => self.find_go_labels(memory),
            phase::GO_SET => self.open_go_labels(memory),
            phase::GO_SLICE => self.next_go_label(),
            phase::GO_BUCKET => self.read_go_bucket(memory),
            phase::LABEL => self.copy_label(memory),
            phase::TEXT => self.copy_text(memory),
            phase::PHP => self.open_php_request(memory),
            phase::PHP_PATH => self.find_php_path(memory),
            phase::FAST_CGI => self.search_fast_cgi(memory),
            phase::CALL => self.examine_call(memory),
            phase::ARGUMENT => self.open_argument(memory),
            phase::KEY => self.try_key(memory),
            other => self.read_variable(other.wrapping_sub(phase::VARIABLE), memory),
        }
    }

    #[inline(always)]
    pub fn give_up(&mut self) {
        self.phase = match self.phase {
            phase::CALL | phase::ARGUMENT if self.index < self.end => phase::CALL,
            _ => phase::SOURCE,
        };
        self.index += 1;
    }

    /// Takes all steps, in memory that needs none to be taken again.
    pub fn finish(&mut self, memory: &impl Memory) -> &[u8] {
        for _ in 0..MAX_STEPS {
            if self.is_done() {
                break;
            } else if self.step(memory).is_none() {
                self.give_up();
            }
        }
        self.entries.as_bytes()
    }

    #[inline(always)]
    fn go_to(&mut self, phase: u32) -> Option<()> {
        self.phase = phase;
        Some(())
    }

    #[inline(always)]
    fn next_source(&mut self) -> Option<()> {
        let bit = self.sources & self.sources.wrapping_neg();
        self.sources ^= bit;
        (self.index, self.end) = (0, self.calls.len());
        self.go_to(match bit {
            _ if bit == 1 << source::PYTHON => phase::CALL,
            _ if bit == 1 << source::PHP && self.plan.php.is_thread_safe == 0 => phase::PHP,
            // The bits 1, 2, 4 and 8 are the sources 0, 1, 2 and 3.
            _ => phase::VARIABLE + ((bit >> 1) - (bit >> 3)) as u32,
        })
    }

    #[inline(always)]
    fn read_variable(&mut self, source: u32, memory: &impl Memory) -> Option<()> {
        if GOROUTINE.is_some() && source == source::GO && self.plan.go.is_in_register != 0 {
            self.at = self.goroutine;
            return self.go_to(phase::GOROUTINE);
        }
        let plan::Variable { base, place } = self.plan.variables.get(opaque(source as usize))?;
        let address = place.address(*base, self.thread_pointer, &self.plan.library, memory);
        self.at = pointer(memory, address.ok()??, 0u8)?;
        self.go_to(match source {
            source::THREAD_CONTEXT => phase::CONTEXT,
            source::PUBLISHED => phase::PUBLISHED,
            source::PHP => phase::PHP,
            _ => phase::GOROUTINE,
        })
    }

    /// Fills some of `words`. On the stack they would take more room than a step has.
    #[inline(always)]
    fn load(
        &mut self,
        memory: &impl Memory,
        address: u64,
        words: core::ops::Range<usize>,
    ) -> Option<()> {
        copy(
            memory,
            address,
            bytemuck::cast_slice_mut(&mut self.words[words]),
        )
    }
}

#[inline(always)]
fn copy(memory: &impl Memory, address: u64, out: &mut [u8]) -> Option<()> {
    (out.is_empty() || memory.read_bytes(address, out)).then_some(())
}

#[inline(always)]
fn field<T: Pod>(memory: &impl Memory, address: u64, offset: impl Into<u64>) -> Option<T> {
    memory.read(address.wrapping_add(offset.into()))
}

/// `None` for a null pointer. To follow it would cost a page fault.
#[inline(always)]
fn pointer(memory: &impl Memory, address: u64, offset: impl Into<u64>) -> Option<u64> {
    field(memory, address, offset).filter(|&found| found != 0)
}
