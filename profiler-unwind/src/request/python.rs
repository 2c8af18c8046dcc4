//! The request of a WSGI or ASGI application, from the arguments of a call on the sampled stack.
//!
//! Both protocols hand a dictionary to the application, and name the parameter that follows it:
//!
//! ```text
//! def __call__(self, environ, start_response)       environ["PATH_INFO"]
//! async def app(scope, receive, send)               scope["raw_path"]
//! ```
//!
//! The outermost such call is taken. A stack that has none, like that of a pool's thread, gets no
//! path: nothing else says for certain whose work it is doing.

use bytemuck::{Pod, Zeroable};

use super::entries::kind;
use super::text::{ENDS_OF_DECODED, Name};
use super::{Reader, field, phase, pointer};
use crate::memory::Memory;
use crate::{mix, opaque};

const CALLS: usize = 64;
const SIGNATURES: usize = 128;
const MAX_ENTRIES: u64 = 256;

/// `tp_flags`, where it lies after a type's header.
const FLAGS_AT: u64 = 152;
const BYTES_SUBCLASS: u64 = 1 << 27;
const UNICODE_SUBCLASS: u64 = 1 << 28;
const DICT_SUBCLASS: u64 = 1 << 29;
/// From `kind` in a string's `state`: one byte for each character, `compact`, and `ascii`.
const NARROW: u32 = 1 | 8;
const ASCII: u32 = 16;

const WSGI: u8 = 1;
const ASGI: u8 = 2;
const WSGI_PARAMETER: Name = Name::new("start_response");
const ASGI_PARAMETER: Name = Name::new("receive");

/// The outermost interpreted calls that a walk has passed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Calls {
    count: u64,
    /// The addresses of a frame and its code, and the function's key.
    ring: [[u64; 3]; CALLS],
}

impl Calls {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.count = 0;
    }

    /// Innermost first.
    #[inline(always)]
    pub fn push(&mut self, frame: u64, code: u64, key: u64) {
        let call = &mut self.ring[opaque(self.count as usize) % CALLS];
        (call[0], call[1], call[2]) = (frame, code, key);
        self.count += 1;
    }

    #[inline(always)]
    pub(super) fn len(&self) -> u64 {
        self.count.min(CALLS as u64)
    }

    #[inline(always)]
    fn outermost(&self, index: u64) -> &[u64; 3] {
        &self.ring[opaque(self.count.wrapping_sub(index + 1) as usize) % CALLS]
    }
}

/// What is remembered of a function, from one sample to the next.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Signature {
    key: u64,
    /// [`WSGI`], [`ASGI`] or zero.
    protocol: u8,
    /// Which argument is the dictionary.
    argument: u8,
    /// The entries in which the path and the method were last found.
    places: [u8; 2],
    unused: u32,
}

/// A search of a dictionary's entries, outwards from where the key was last time.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Search {
    signature: u64,
    entry_bytes: u64,
    /// 0 for the path, and 1 for the method.
    wanted: u64,
    signatures: [Signature; SIGNATURES],
}

impl Search {
    #[inline(always)]
    fn signature(&mut self) -> &mut Signature {
        &mut self.signatures[opaque(self.signature as usize) % SIGNATURES]
    }
}

impl Reader {
    /// `index` counts calls from the outermost.
    #[inline(always)]
    pub(super) fn examine_call(&mut self, memory: &impl Memory) -> Option<()> {
        (self.index < self.end).then_some(())?;
        let call = self.calls.outermost(self.index);
        let key = mix(call[2], self.plan.stamp);
        self.search.signature = key;
        if self.search.signature().key != key {
            let (protocol, argument) = self.read_signature(call[1], memory)?;
            let signature = self.search.signature();
            (signature.key, signature.protocol, signature.argument) = (key, protocol, argument);
        }
        if self.search.signature().protocol != 0 {
            return self.go_to(phase::ARGUMENT);
        }
        self.index += 1;
        Some(())
    }

    /// The dictionary is the first argument of a function, or the second of a method.
    #[inline(always)]
    fn read_signature(&self, code: u64, memory: &impl Memory) -> Option<(u8, u8)> {
        let layout = &self.plan.python;
        let names = pointer(memory, code, layout.local_names)?;
        let count: u64 = field(memory, names, layout.object.ob_size)?;
        for argument in 0..2 {
            if argument + 1 < count {
                let name = pointer(memory, names, u64::from(layout.items) + 8 * (argument + 1))?;
                let length: u64 = field(memory, name, layout.object.ob_size)?;
                let (protocol, expected) = match length == WSGI_PARAMETER.1 {
                    true => (WSGI, WSGI_PARAMETER),
                    false => (ASGI, ASGI_PARAMETER),
                };
                let text = name.wrapping_add(layout.object.ascii_data.into());
                if length == expected.1 && expected.is_at(text, memory)? {
                    return Some((protocol, argument as u8));
                }
            }
        }
        Some((0, 0))
    }

    #[inline(always)]
    fn flags_of(&self, object: u64, memory: &impl Memory) -> Option<u64> {
        let layout = &self.plan.python.object;
        let class = pointer(memory, object, layout.ob_type)?;
        field(memory, class, u64::from(layout.ob_size) + FLAGS_AT)
    }

    #[inline(always)]
    pub(super) fn open_argument(&mut self, memory: &impl Memory) -> Option<()> {
        let header = u64::from(self.plan.python.object.ob_size);
        let local = u64::from(self.plan.python.locals);
        let local = local + 8 * u64::from(self.search.signature().argument);
        // The low bits are the tag of a `_PyStackRef`.
        let mut dict = pointer(memory, self.calls.outermost(self.index)[0], local)? & !3;
        if self.flags_of(dict, memory)? & DICT_SUBCLASS == 0 {
            // An argument that an inner function uses is in a cell.
            dict = pointer(memory, dict, header)?;
            (self.flags_of(dict, memory)? & DICT_SUBCLASS != 0).then_some(())?;
        }
        let keys = pointer(memory, dict, header + 16)?;
        self.load(memory, keys, 0..5)?;
        let [_, size, _, new_count, old_count] = self.words;
        // `PyDictKeysObject`: a head, a table of indices, and then the entries.
        let (count, start, has_hashes) = if self.plan.python.has_old_keys != 0 {
            (
                old_count,
                (size << u8::from(size > 0xff)).wrapping_add(40),
                true,
            )
        } else {
            let (index_bits, is_general) = ((size >> 8) & 63, (size >> 16) as u8 == 0);
            (new_count, 32 + (1 << index_bits), is_general)
        };
        let hash_bytes = 8 * u64::from(has_hashes);
        self.at = keys.wrapping_add(start).wrapping_add(hash_bytes);
        (self.index, self.end) = (0, count.min(MAX_ENTRIES));
        (self.search.entry_bytes, self.search.wanted) = (16 + hash_bytes, 0);
        self.go_to(phase::KEY)
    }

    /// Looks at one entry. `index` counts the tries, which go 0, +1, -1, +2...
    #[inline(always)]
    pub(super) fn try_key(&mut self, memory: &impl Memory) -> Option<()> {
        (self.index < self.end).then_some(())?;
        let wanted = opaque(self.search.wanted as usize) & 1;
        let distance = match self.index % 2 {
            0 => self.end - self.index / 2,
            _ => self.index / 2 + 1,
        };
        let place =
            (u64::from(self.search.signature().places[wanted]) + distance).checked_rem(self.end)?;
        let entry = self.at.wrapping_add(place * self.search.entry_bytes);
        self.words[2] = place;
        self.load(memory, entry, 0..2)?;
        let is_wsgi = self.search.signature().protocol == WSGI;
        let name = match (is_wsgi, wanted) {
            (true, 0) => const { Name::new("PATH_INFO") },
            (true, _) => const { Name::new("REQUEST_METHOD") },
            (false, 0) => const { Name::new("raw_path") },
            (false, _) => const { Name::new("method") },
        };
        let (key, layout) = (self.words[0], &self.plan.python.object);
        if self.words[1] == 0
            || field::<u64>(memory, key, layout.ob_size)? != name.1
            || !name.is_at(key.wrapping_add(layout.ascii_data.into()), memory)?
        {
            self.index += 1;
            return Some(());
        }
        self.take_value(memory)
    }

    /// `words` are a key, its value, and their place.
    #[inline(always)]
    fn take_value(&mut self, memory: &impl Memory) -> Option<()> {
        let (value, layout) = (self.words[1], &self.plan.python.object);
        let flags = self.flags_of(value, memory)?;
        let data = if flags & BYTES_SUBCLASS != 0 {
            layout.bytes_data
        } else {
            let state = field::<u32>(memory, value, layout.text_state)? >> (layout.kind_shift & 31);
            (flags & UNICODE_SUBCLASS != 0 && state & 15 == NARROW).then_some(())?;
            match state & ASCII {
                0 => layout.compact_data,
                _ => layout.ascii_data,
            }
        };
        let (start, length) = (
            value.wrapping_add(data.into()),
            field(memory, value, layout.ob_size)?,
        );
        let wanted = opaque(self.search.wanted as usize) & 1;
        self.search.signature().places[wanted] = self.words[2] as u8;
        (self.search.wanted, self.index) = (1, 0);
        match wanted {
            0 => self.begin_text(kind::PATH, start, length, phase::KEY),
            _ => self.begin_text(kind::METHOD, start, length, phase::SOURCE),
        }
        self.text.ends = ENDS_OF_DECODED;
        Some(())
    }
}
