//! Reads objects in V8's heap. The kernel and the agent share this, so that the agent can prove
//! that an address still holds the function that the kernel saw there.

use bytemuck::{Pod, Zeroable};

use super::layout::Layout;
use crate::memory::Memory;
use crate::mix;

/// `Map::instance_type`
const INSTANCE_TYPE: u16 = 12;
/// The hash and the length of a `String`.
const STRING_HASH_AND_LENGTH: u16 = 8;
pub const STRING_LENGTH: u16 = 12;
/// The length of any kind of array.
pub const ARRAY_LENGTH: u16 = 8;
pub const SCRIPT_SOURCE: u16 = 8;
pub const SCRIPT_NAME: u16 = 16;
const SCRIPT_ID: u16 = 64;
/// `DebugInfo::script`. Up to V8 11, a debugger or code coverage puts one in the script's place.
const DEBUG_INFO_SCRIPT: u16 = 24;
const WRAPPED_SHARED: u16 = 8;
const SCOPE_LOCAL_COUNT: u16 = 24;
/// From this many locals on, a `ScopeInfo` has one hash table in place of their names.
const MAX_INLINED_NAMES: u64 = 75;

/// Bits of `ScopeInfo::flags`.
mod scope {
    pub const TYPE: u32 = 15;
    pub const SAVED_CLASS_SHIFT: u32 = 10;
    pub const HAS_NAME: u32 = 3 << 12;
    pub const INFERRED_NAME_SHIFT: u32 = 14;
}

/// A word of the heap: the address of an object plus one, or an integer in the upper half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tagged(pub u64);

impl Tagged {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub const fn is_object(self) -> bool {
        self.0 & (u64::MAX << crate::arch::USER_ADDRESS_BITS | 7) == 1
    }

    #[inline(always)]
    pub const fn integer(self) -> Option<i32> {
        if self.0 as u32 == 0 {
            Some((self.0 >> 32) as i32)
        } else {
            None
        }
    }

    #[inline(always)]
    pub const fn address(self, offset: u64) -> u64 {
        self.0.wrapping_sub(1).wrapping_add(offset)
    }

    #[inline(always)]
    pub fn field<T: Pod>(self, offset: impl Into<u64>, memory: &impl Memory) -> Option<T> {
        memory.read(self.address(offset.into()))
    }

    /// Where the object is now, if the collector has moved it and its old place still says so.
    #[inline(always)]
    pub fn follow(self, memory: &impl Memory) -> Option<Self> {
        let map: Self = self.field(0u16, memory)?;
        Some(if map.is_object() {
            self
        } else {
            Self(map.0 | 1)
        })
    }

    /// The object's instance type. One that is being moved has its new address in place of its map.
    #[inline(always)]
    pub fn kind(self, memory: &impl Memory) -> Option<u16> {
        let mut map: Self = self.field(0u16, memory)?;
        if !map.is_object() {
            map = memory.read(map.0)?;
        }
        map.field(INSTANCE_TYPE, memory)
    }
}

/// A function of a script, as its `SharedFunctionInfo` describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Made of content, not of addresses, so that it holds when the objects move.
    pub key: u64,
    pub script_key: u64,
    pub script: Tagged,
    pub scope: Tagged,
    /// Its own name, or else the one that the parser inferred. It may be empty or not a string.
    pub name: Tagged,
    /// The address of what follows the names in `scope`.
    pub after_names: u64,
}

/// `None` for anything else, such as a builtin function.
#[inline(always)]
pub fn identify(layout: &Layout, shared: Tagged, memory: &impl Memory) -> Option<Identity> {
    let mut script: Tagged = shared.field(layout.shared_script, memory)?;
    if script.kind(memory)? != layout.script_type {
        script = script.field(DEBUG_INFO_SCRIPT, memory)?;
        (script.kind(memory)? == layout.script_type).then_some(())?;
    }
    let source: Tagged = script.field(SCRIPT_SOURCE, memory)?;
    let length: u32 = source.field(STRING_LENGTH, memory)?;
    let mut script_key = script.field::<u64>(SCRIPT_ID, memory)? | u64::from(length);
    let file: Tagged = script.field(SCRIPT_NAME, memory)?;
    script_key = mix(script_key, 0) ^ file.field::<u64>(STRING_HASH_AND_LENGTH, memory)?;
    let number: u32 = shared.field(layout.shared_number, memory)?;
    let key = mix(mix(script_key, 0), number.into());

    let scope: Tagged = shared.field(layout.shared_scope, memory)?;
    (scope.kind(memory)? == layout.scope_type).then_some(())?;
    let flags: u32 = scope.field(layout.scope_flags, memory)?;
    // Every scope of a function, a script or a module has the place for a name.
    (flags & scope::HAS_NAME != 0).then_some(())?;
    let locals = scope.field::<u64>(SCOPE_LOCAL_COUNT, memory)? >> 32;
    let before = u64::from(flags & scope::TYPE == layout.scope_with_count.into())
        + if locals < MAX_INLINED_NAMES {
            locals
        } else {
            1
        }
        + locals
        + u64::from(flags >> scope::SAVED_CLASS_SHIFT & 1);
    let names = scope.address(u64::from(layout.scope_parts) + 8 * before);
    let inferred = u64::from(flags >> scope::INFERRED_NAME_SHIFT & 1);
    let mut name: Tagged = memory.read(names)?;
    let mut content: u64 = name.field(STRING_HASH_AND_LENGTH, memory).unwrap_or(0);
    if content >> 32 == 0 && inferred != 0 {
        name = memory.read(names.wrapping_add(16))?;
        content = name.field(STRING_HASH_AND_LENGTH, memory)?;
    }
    Some(Identity {
        key: mix(key, content) | 1,
        script_key,
        script,
        scope,
        name,
        after_names: names.wrapping_add(16 + 8 * inferred),
    })
}

/// The `SharedFunctionInfo` that optimised code was made for, and the number of the compilation.
#[inline(always)]
pub fn owner(layout: &Layout, data: Tagged, memory: &impl Memory) -> Option<(Tagged, u32)> {
    let mut shared: Tagged = data.field(layout.data_shared, memory)?;
    if layout.shared_is_wrapped != 0 {
        shared = shared.field(WRAPPED_SHARED, memory)?;
    }
    let number = data
        .field::<Tagged>(layout.data_number, memory)?
        .integer()?;
    Some((shared, number as u32))
}
