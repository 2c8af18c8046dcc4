//! Bytes read by offset. Files are read with `pread`, so one that shrinks gives an error and not
//! a signal.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use profiler_unwind::memory::Memory;

pub trait Source {
    /// Reads up to `buffer.len()` bytes, and fewer only at the end or after an error.
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize;

    fn fill(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        (self.read_some(offset, buffer) == buffer.len()).then_some(())
    }

    /// Exactly `size` bytes, if that is at most `limit`.
    fn bytes(&self, offset: u64, size: u64, limit: u64) -> Option<Vec<u8>> {
        if size > limit {
            return None;
        }
        if size > 0 {
            // A size that the file cannot back must not be allocated.
            self.fill(offset.checked_add(size - 1)?, &mut [0])?;
        }
        let mut bytes = vec![0; size as usize];
        self.fill(offset, &mut bytes)?;
        Some(bytes)
    }

    /// The bytes before the next NUL, which must come within `limit` bytes.
    fn c_string(&self, offset: u64, limit: u64) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        let mut block = [0; 128];
        while (text.len() as u64) < limit {
            let count = self.read_some(offset.checked_add(text.len() as u64)?, &mut block);
            let end = block[..count].iter().position(|&byte| byte == 0);
            text.extend_from_slice(&block[..end.unwrap_or(count)]);
            if end.is_some() {
                return ((text.len() as u64) < limit).then_some(text);
            }
            if count < block.len() {
                break;
            }
        }
        None
    }
}

impl Source for File {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            match self.read_at(&mut buffer[done..], offset.saturating_add(done as u64)) {
                Ok(count @ 1..) => done += count,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                _ => break,
            }
        }
        done
    }
}

/// Some of a process's memory, as a file.
pub struct InMemory<'a, M> {
    pub memory: &'a M,
    pub start: u64,
    pub size: u64,
}

impl<'a, M> InMemory<'a, M> {
    /// All that lies from `start` on.
    pub fn at(memory: &'a M, start: u64) -> Self {
        Self {
            memory,
            start,
            size: u64::MAX - start,
        }
    }
}

impl<M: Memory> Source for InMemory<'_, M> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let count = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let address = self.start.wrapping_add(offset);
        let is_read = count > 0 && self.memory.read_bytes(address, &mut buffer[..count]);
        if is_read { count } else { 0 }
    }
}

impl Source for [u8] {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let rest = self.get(offset as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }
}

impl Source for Vec<u8> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        self.as_slice().read_some(offset, buffer)
    }
}

impl<S: Source + ?Sized> Source for &S {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        (**self).read_some(offset, buffer)
    }
}

impl<S: Source + ?Sized> Source for Rc<S> {
    fn read_some(&self, offset: u64, buffer: &mut [u8]) -> usize {
        (**self).read_some(offset, buffer)
    }
}
