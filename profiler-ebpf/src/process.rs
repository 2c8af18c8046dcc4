//! The sampled process as the unwind steps see it: its memory, its mappings and their tables.

use profiler_unwind::arch::Rule;
use profiler_unwind::frame::{BinaryId, CodeWord, FileOffset};
use profiler_unwind::instance::{InstanceData, Owner};
use profiler_unwind::kernel::{Binary, BlockKey, FileKey};
use profiler_unwind::memory::Memory;
use profiler_unwind::opaque;
use profiler_unwind::registered::Granule;
use profiler_unwind::runtime::RuntimeInfo;
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::{Code, MAX_WORDS, Process};

use crate::kernel::{Pointer, fetch};
use crate::moved::{Neighbours, Origin, find_neighbours};
use crate::reader::Reader;
use crate::scratch::StackBuffer;
use crate::vma::Search;
use crate::{maps, records};

const REGIONS: usize = 4;
const RULE_BITS: u32 = 10;

/// An executable mapping.
#[derive(Clone, Copy)]
#[repr(C)]
struct Region {
    start: u64,
    length: u64,
    offset: u64,
    binary: Binary,
}

#[repr(C)]
pub struct CodeCache {
    pub mm: Pointer,
    /// The file at which a walk stopped with [`Stop::Handover`].
    pub unknown: FileKey,
    /// Where the first mapping of generated code in this sample starts, or zero.
    pub generated: u64,
    /// The last mappings met in this sample. They say nothing about the next one.
    regions: [Region; REGIONS],
    next_region: u64,
    pub search: Search,
    pub neighbours: Neighbours,
    /// The answer of [`find_code`].
    found: (CodeWord, Rule),
    /// The answer of [`find_claim`].
    owner: Owner,
    /// Rules by frame. A binary's number is not used again, so these never go out of date.
    rules: [(CodeWord, Rule); 1 << RULE_BITS],
}

impl CodeCache {
    #[inline(always)]
    pub fn enter(&mut self, mm: Pointer) {
        (self.mm, self.generated, self.neighbours.of) = (mm, 0, 0);
        for region in &mut self.regions {
            region.length = 0;
        }
    }

    #[inline(always)]
    fn region(&mut self, address: u64) -> Result<usize, i32> {
        let holds = |region: &Region| address.wrapping_sub(region.start) < region.length;
        if let Some(index) = self.regions.iter().position(holds) {
            return Ok(index);
        }
        let index = self.next_region as usize % REGIONS;
        self.next_region += 1;
        self.load_region(index, address).map(|()| index)
    }

    #[inline(always)]
    fn load_region(&mut self, index: usize, address: u64) -> Result<(), i32> {
        let mut vma = self.search.find(self.mm, address).ok_or(NOT_CODE)?;
        self.unknown = vma.code_file(self.mm).ok_or(NOT_CODE)?;
        let (start, end, is_huge) = (vma.start, vma.end, vma.is_in_huge_pages());
        let index = opaque(index) % REGIONS;
        let region = &mut self.regions[index];
        (region.start, region.length, region.offset) = (start, 0, vma.offset());
        if self.unknown == FileKey::NONE || is_huge {
            match self.origin(start, end) {
                Origin::None => {}
                Origin::File(file, offset) => {
                    (self.unknown, self.regions[index].offset) = (file, offset)
                }
                Origin::Pending => return Err(NEEDS_NEIGHBOURS),
            }
        }
        let region = &mut self.regions[index];
        if self.unknown == FileKey::NONE {
            region.binary.id = BinaryId::NONE;
        } else {
            region.binary = *maps::lookup(&maps::FILES, &self.unknown).ok_or(UNKNOWN_FILE)?;
        }
        if region.binary.id == BinaryId::NONE && self.generated == 0 {
            self.generated = region.start;
        }
        region.length = end.wrapping_sub(region.start);
        Ok(())
    }

    /// An error is what [`find_code`] returns.
    #[inline(always)]
    fn code_at(&mut self, address: u64) -> Result<Code, i32> {
        let index = self.region(address)?;
        let region = &self.regions[opaque(index) % REGIONS];
        let binary = region.binary.id;
        if binary == BinaryId::NONE {
            return Ok(Code {
                word: CodeWord::anonymous(address),
                rule: Some(Rule::NO_ROW),
            });
        }
        let offset = address
            .wrapping_sub(region.start)
            .wrapping_add(region.offset);
        let word = CodeWord::native(binary, FileOffset(offset));
        let slot = word.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RULE_BITS);
        let cached = &mut self.rules[slot as usize];
        if cached.0 != word {
            let block = |index| maps::lookup(&maps::BLOCKS, &BlockKey { binary, index });
            let Some(rule) = region.binary.table.find(offset, block) else {
                return Ok(Code { word, rule: None });
            };
            *cached = (word, rule);
        }
        Ok(Code {
            word,
            rule: Some(cached.1),
        })
    }
}

const WITH_RULE: i32 = 0;
const WITHOUT_RULE: i32 = 1;
const UNKNOWN_FILE: i32 = 2;
const NOT_CODE: i32 = 3;
const NEEDS_NEIGHBOURS: i32 = 4;

/// [`CodeCache::code_at`] as a global function.
///
/// # Safety
/// `cache` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_code(cache: *mut CodeCache, address: u64) -> i32 {
    // SAFETY: see above.
    let Some(cache) = (unsafe { cache.as_mut() }) else {
        return NOT_CODE;
    };
    match cache.code_at(address) {
        Ok(Code { word, rule }) => {
            cache.found = (word, rule.unwrap_or(Rule::NO_ROW));
            if rule.is_some() {
                WITH_RULE
            } else {
                WITHOUT_RULE
            }
        }
        Err(why) => why,
    }
}

/// The mark of the range that a runtime has claimed around an address, or -1.
///
/// # Safety
/// `cache` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_claim(cache: *mut CodeCache, image: u64, address: u64) -> i32 {
    let range = maps::lookup(&maps::CODE_RANGES, &image).and_then(|ranges| ranges.find(address));
    // SAFETY: see above.
    let Some((range, cache)) = range.zip(unsafe { cache.as_mut() }) else {
        return -1;
    };
    cache.owner = range.owner;
    (range.mark as u8).into()
}

pub struct Sampled<'a, R> {
    pub reader: R,
    pub code: &'a mut CodeCache,
    pub stack: &'a mut StackBuffer<MAX_WORDS>,
    pub urgent: &'a mut u64,
    pub calls: &'a mut profiler_unwind::request::Calls,
}

impl<R: Reader> Memory for Sampled<'_, R> {
    #[inline(always)]
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        // SAFETY: the size is the slice's own.
        unsafe {
            self.reader
                .copy(out.as_mut_ptr().cast(), out.len() as u32, address)
                == 0
        }
    }

    #[inline(always)]
    fn read<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        // SAFETY: the reader fills the place that it is given, or says that it has not.
        unsafe { fetch(|out, size| self.reader.copy(out, size, address)) }
    }

    #[inline(always)]
    fn read_stack(&self, address: u64) -> Option<u64> {
        self.reader.read_stack(address)
    }
}

impl<R: Reader> Process for Sampled<'_, R> {
    #[inline(always)]
    fn code_at(&mut self, address: u64) -> Result<Code, Stop> {
        // SAFETY: it comes from a reference.
        let mut found = opaque(unsafe { find_code(self.code, address) } as usize);
        if found as i32 == NEEDS_NEIGHBOURS {
            // SAFETY: the same.
            found = opaque(unsafe {
                find_neighbours(self.code);
                find_code(self.code, address)
            } as usize);
        }
        let (word, rule) = self.code.found;
        match found as i32 {
            // With a branch for each, LLVM copies the rule that `None` lacks: "R5 !read_ok".
            WITH_RULE | WITHOUT_RULE => Ok(Code {
                word,
                rule: (opaque(found) as i32 == WITH_RULE).then_some(rule),
            }),
            UNKNOWN_FILE => Err(Stop::Handover),
            _ => Err(Stop::NotCode),
        }
    }

    #[inline(always)]
    fn push(&mut self, word: u64) -> Result<(), Stop> {
        self.stack.push(word)
    }

    #[inline(always)]
    fn runtime(&self, binary: BinaryId) -> Option<&'static RuntimeInfo> {
        maps::lookup(&maps::RUNTIMES, &binary)
    }

    #[inline(always)]
    fn claim(&mut self, image: u64, address: u64) -> Option<(Owner, u8)> {
        // SAFETY: it comes from a reference.
        let mark = opaque(unsafe { find_claim(self.code, image, address) } as usize) as i32;
        (mark >= 0).then_some((self.code.owner, mark as u8))
    }

    #[inline(always)]
    fn instance(&self, key: u64) -> Option<&'static InstanceData> {
        maps::lookup(&maps::INSTANCES, &key)
    }

    #[inline(always)]
    fn describe(&mut self, key: u64, address: u64, length: u64) {
        self.reader.describe(key, address, length);
    }

    #[inline(always)]
    fn note_call(&mut self, frame: u64, code: u64, key: u64) {
        if maps::config!(request_labels) != 0 {
            self.calls.push(frame, code, key);
        }
    }

    #[inline(always)]
    fn announce(&mut self, key: u64) {
        records::send_once(key, || {
            *self.urgent = 1;
            Some(())
        });
    }

    #[inline(always)]
    fn granule(&self, key: u64) -> Option<&'static Granule> {
        maps::lookup(&maps::GRANULES, &key)
    }

    #[inline(always)]
    fn recall(&self, key: u64) -> Option<u64> {
        // SAFETY: the value is copied at once. If its place has been reused, it is only a bad hint.
        unsafe { maps::HINTS.get(key) }.copied()
    }

    #[inline(always)]
    fn remember(&mut self, key: u64, value: u64) {
        if !self.reader.will_be_undone() && self.recall(key) != Some(value) {
            let _ = maps::HINTS.insert(key, value, 0);
        }
    }
}
