//! Finds what a process's environment declares, even after the process has written over it.
//!
//! `exec` puts the variables on the stack, right after the arguments. A server that sets a title
//! for `ps` copies them to the heap, and writes over both. Its workers may then clear the copy.
//!
//! | Process | Its stack | Its `environ` | What counts |
//! |---|---|---|---|
//! | Most | Intact | | The stack |
//! | The master of PHP-FPM or nginx, postgres | A title | The copy | `environ` |
//! | A worker of PHP-FPM or nginx | A title | Its pool's variables | `environ`, then its parent's |

mod declared;
mod pages;

use std::ops::Range;

use profiler_unwind::memory::Memory;

pub(crate) use self::declared::Declared;
use self::pages::Pages;
use super::{Process, Remote, procfs};
use crate::host;

/// Variables past these limits are not looked at.
const MAX_BLOCK_BYTES: u64 = 1 << 20;
const MAX_POINTERS: u64 = 4096;
const MAX_HEAP_BYTES: u64 = 512 << 10;
/// Of the entries on the heap that are wanted: their number, and the size of each.
const MAX_WANTED: usize = 16;
const MAX_ENTRY_BYTES: usize = 16 << 10;
const MAX_FORKS: usize = 3;
/// `PF_FORKNOEXEC`
const FORKED: u64 = 0x40;

/// What `/proc/PID/stat` says of a process's memory.
struct Layout {
    pid: u32,
    /// Unless it has called `exec` since.
    forked_from: Option<u32>,
    code: Range<u64>,
    block: Range<u64>,
}

impl Layout {
    /// `None` unless `pid` runs the executable of `process` now, at the same address.
    fn read(pid: u32, process: &Process) -> Option<Self> {
        let fields =
            |task| procfs::stat_fields(task, [4, 9, 26, 27, 50, 51]).filter(|&[.., end]| end != 0);
        let [parent, flags, code_start, code_end, start, end] =
            fields(pid).or_else(|| fields(procfs::living_thread(pid)))?;
        let layout = Self {
            pid,
            forked_from: (flags & FORKED != 0).then_some(parent as u32),
            code: code_start..code_end,
            block: start..end,
        };
        let executable = &process.space.find(process.entry?)?.addresses;
        (executable.start < layout.code.end && layout.code.start < executable.end).then_some(layout)
    }
}

/// Reads from `pid`, which is `process` or the one that it was forked from. `environ` gives the
/// address of that variable, and is called only if a title has been set.
pub(crate) fn read(
    pid: u32,
    process: &Process,
    environ: impl FnOnce() -> Option<u64>,
) -> Option<Declared> {
    let layout = Layout::read(pid, process)?;
    if let Some(declared) = from_block(&read_block(&layout)?) {
        return Some(declared);
    }
    let (environ, block) = (environ(), layout.block.clone());
    let family = std::iter::successors(Some(layout), |child| {
        Layout::read(child.forked_from?, process).filter(|parent| parent.block == block)
    });
    let mut declared = Declared::default();
    for (generation, member) in family.take(1 + MAX_FORKS).enumerate() {
        let block = (generation > 0).then(|| read_block(&member)).flatten();
        if let Some(original) = block.and_then(|block| from_block(&block)) {
            return Some(declared.or(original));
        }
        let copy = environ.and_then(|address| from_pointers(&Remote(member.pid), address));
        declared = declared.or(copy.unwrap_or_default());
    }
    Some(declared)
}

fn read_block(layout: &Layout) -> Option<Vec<u8>> {
    let size = layout.block.end.checked_sub(layout.block.start)?;
    let mut block = vec![0; size.min(MAX_BLOCK_BYTES) as usize];
    let is_read = Remote(layout.pid).read_bytes(layout.block.start, &mut block);
    if size > MAX_BLOCK_BYTES {
        block.truncate(memchr::memrchr(0, &block).map_or(0, |end| end + 1));
    }
    is_read.then_some(block)
}

/// `None` if it holds anything but `NAME=VALUE` entries, each ending in a NUL.
fn from_block(block: &[u8]) -> Option<Declared> {
    let mut start = 0;
    let mut wanted = Vec::new();
    for end in memchr::memchr_iter(0, block) {
        let entry = &block[std::mem::replace(&mut start, end + 1)..end];
        memchr::memchr(b'=', entry)?;
        wanted.extend(Declared::wants(entry).then_some(entry));
    }
    (start == block.len()).then(|| Declared::parse(wanted.into_iter()))
}

/// Follows `char **environ`.
fn from_pointers(memory: &impl Memory, environ: u64) -> Option<Declared> {
    let mut heap = Pages::new(memory, MAX_HEAP_BYTES);
    let (array, mut entries) = (heap.word(environ)?, Vec::new());
    for index in 0..MAX_POINTERS {
        let place = array.wrapping_add(index * size_of::<u64>() as u64);
        let Some(entry) = heap.word(place).filter(|&entry| entry != 0) else {
            break;
        };
        if entries.len() < MAX_WANTED
            && Declared::wants(&heap.string(entry, declared::PREFIX_BYTES))
        {
            entries.push(heap.string(entry, MAX_ENTRY_BYTES));
        }
    }
    let whole = entries.iter().filter_map(|it| it.strip_suffix(b"\0"));
    Some(Declared::parse(whole))
}

/// Reads any bytes as a block of variables, and as memory that starts with `environ`.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let mut memory = bytes.to_vec();
    memory.resize(bytes.len().next_multiple_of(host::page_bytes() as usize), 0);
    from_block(bytes);
    from_pointers(&&memory[..], 0);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn block(entries: &[String]) -> Vec<u8> {
        Vec::from_iter(entries.iter().flat_map(|it| it.bytes().chain([0])))
    }

    /// `environ`, its array, and the strings, which end where the memory does.
    fn heap(entries: &[String]) -> Vec<u8> {
        let (strings, size) = (block(entries), 2 * host::page_bytes() as usize);
        let mut words = vec![size_of::<u64>()];
        let mut at = size - strings.len();
        for entry in entries {
            words.push(at);
            at += entry.len() + 1;
        }
        let mut memory = bytemuck::cast_slice(&words).to_vec();
        memory.resize(size - strings.len(), 0);
        [memory, strings].concat()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_stack_and_the_heap_agree_and_a_title_is_noticed(
            others in prop::collection::vec("[A-C_]{1,9}=[ -~]{0,300}", 0..20),
            place in 0..20usize,
            title in "[a-z: =]{0,8}",
            padding in prop::sample::select(&[0, b' '][..]),
        ) {
            let mut entries = others;
            entries.insert(place.min(entries.len()), "DD_VERSION=7".into());
            let expected = Some(Declared { version: Some("7".into()), ..Declared::default() });
            let mut block = block(&entries);
            prop_assert_eq!(&from_block(&block), &expected);
            prop_assert_eq!(&from_pointers(&&heap(&entries)[..], 0), &expected);

            block.fill(padding);
            block[..title.len()].copy_from_slice(title.as_bytes());
            prop_assert_eq!(from_block(&block), None);
        }

        #[test]
        fn any_memory_is_survived(words in prop::collection::vec(prop_oneof![0..300u64, any::<u64>()], 0..40)) {
            fuzz(bytemuck::cast_slice(&words));
        }
    }
}
