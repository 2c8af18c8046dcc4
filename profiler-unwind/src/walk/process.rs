//! What a walk needs from its surroundings.

use crate::arch::Rule;
use crate::frame::{BinaryId, CodeWord};
use crate::instance::{InstanceData, Owner};
use crate::memory::Memory;
use crate::registered::Granule;
use crate::runtime::RuntimeInfo;
use crate::stop::Stop;

/// What is known about one code address.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    pub word: CodeWord,
    /// `None` if the binary's table could not be made or kept.
    pub rule: Option<Rule>,
}

/// What a walk needs from its surroundings: the kernel, the agent or a test.
///
/// The methods for runtimes need a live process, so by default they do nothing.
pub trait Process: Memory {
    fn code_at(&mut self, address: u64) -> Result<Code, Stop>;

    /// Adds a word to the stack, or fails with [`Stop::Truncated`].
    fn push(&mut self, word: u64) -> Result<(), Stop>;

    fn runtime(&self, _binary: BinaryId) -> Option<&'static RuntimeInfo> {
        None
    }

    /// The runtime that has claimed some generated code, and its mark for that.
    fn claim(&mut self, _image: u64, _address: u64) -> Option<(Owner, u8)> {
        None
    }

    /// What the agent has stored under an [`InstanceData::key`].
    fn instance(&self, _key: u64) -> Option<&'static InstanceData> {
        None
    }

    /// Copies bytes to the agent, unless it has them under this key already. A key must be a good
    /// hash. Nothing is sent of more than [`MAX_TEXT_BYTES`](crate::record::MAX_TEXT_BYTES).
    fn describe(&mut self, _key: u64, _address: u64, _length: u64) {}

    /// Tells the reader of [requests](crate::request) of an interpreted call and its function's key.
    fn note_call(&mut self, _frame: u64, _code: u64, _key: u64) {}

    /// Wakes the agent for this sample, if the key is new.
    fn announce(&mut self, _key: u64) {}

    /// A hint from an earlier sample of any process. It may have been forgotten.
    fn recall(&self, _key: u64) -> Option<u64> {
        None
    }

    fn remember(&mut self, _key: u64, _value: u64) {}

    /// The rules that a generator of code has registered, under a [`Granule::key`].
    fn granule(&self, _key: u64) -> Option<&'static Granule> {
        None
    }
}
