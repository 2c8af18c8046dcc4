//! Copies a runtime's names and line tables to the agent, while they are certain to be there.

use profiler_unwind::record::{MAX_TEXT_BYTES, TextHeader, tag};
use profiler_unwind::{at_most, opaque};

use crate::memory::Subject;
use crate::records;

#[repr(C)]
pub struct TextBuffer {
    header: TextHeader,
    pub bytes: [u8; MAX_TEXT_BYTES],
}

impl TextBuffer {
    #[inline(always)]
    pub fn describe(&mut self, subject: impl Subject, key: u64, address: u64, length: u64) {
        let _ = records::send_once(key, || {
            let length = opaque(length as usize);
            subject
                .read_bytes(address, self.bytes.get_mut(..length)?)
                .then_some(())?;
            self.send(key, length)
        });
    }

    /// Sends the first `length` bytes.
    #[inline(always)]
    pub fn send(&mut self, key: u64, length: usize) -> Option<()> {
        let length = at_most(length, MAX_TEXT_BYTES);
        (self.header.tag, self.header.key) = (tag::TEXT, key);
        let start = core::ptr::from_ref(self).cast::<u8>();
        // SAFETY: `bytes` directly follows `header`, and holds `length` bytes.
        let record =
            unsafe { core::slice::from_raw_parts(start, size_of::<TextHeader>() + length) };
        records::send(record, false)
    }
}
