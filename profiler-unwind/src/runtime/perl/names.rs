//! Finds the text of a sub's name, of its package and of a file's name.
//!
//! ```text
//! CV -> glob -> its effective glob -> name
//!                                  -> stash -> xpvhv_aux -> name
//! ```

use bytemuck::{Pod, Zeroable};

use super::{Layout, load};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

const SVT_PV: u8 = 3;
const SVT_PVGV: u8 = 9;
const SVT_PVHV: u8 = 12;
const SVT_PVCV: u8 = 13;
const SVT_PVFM: u8 = 14;
const SVPHV_HAS_AUX: u32 = 1 << 25;
const CVF_UNIQUE: u32 = 1 << 8;
const CVF_NAMED: u32 = 1 << 15;
const CVF_LEXICAL: u32 = 1 << 16;

/// The size of `_XPV_HEAD`, with which the bodies of subs, globs and hashes start.
const BODY_HEAD: u64 = 32;
const LAST_BUCKET_AT: u64 = 24;
const EFFECTIVE_GLOB_AT: u64 = 56;
const KEY_TEXT_AT: u64 = 8;

/// `struct sv`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    body: u64,
    references: u32,
    flags: u32,
    value: u64,
}

/// The head of a value whose type is from `first` to `last`.
#[inline(always)]
fn head(address: u64, [first, last]: [u8; 2], visit: &Visit<impl Process>) -> Result<Head, Stop> {
    let head: Head = visit.read(address)?;
    let is_expected = (head.flags as u8).wrapping_sub(first) <= last - first;
    is_expected.then_some(head).ok_or(Stop::RuntimeUnreadable)
}

/// The rest of `struct xpvcv`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sub {
    stash: u64,
    /// Its first op.
    pub start: u64,
    root: u64,
    /// With [`CVF_NAMED`], a key.
    glob: u64,
    file: u64,
    pads: u64,
    outside: u64,
    outside_sequence: u32,
    flags: u32,
}

impl Sub {
    #[inline(always)]
    pub fn load(&mut self, address: u64, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let body = head(address, [SVT_PVCV, SVT_PVFM], visit)?.body;
        load(body.wrapping_add(BODY_HEAD), self, visit)
    }

    /// Whether it is a `BEGIN` block or the like, a file or an `eval`.
    #[inline(always)]
    pub fn runs_once(&self) -> bool {
        self.flags & CVF_UNIQUE != 0
    }

    #[inline(always)]
    pub fn is_lexical(&self) -> bool {
        self.flags & CVF_LEXICAL != 0
    }

    /// The text of its name, and the stash of its package. Either is 0 if it has none.
    #[inline(always)]
    pub fn name(&self, visit: &Visit<impl Process>) -> Result<[u64; 2], Stop> {
        if self.flags & CVF_NAMED != 0 || self.glob == 0 {
            return Ok([text_of(self.glob), self.stash]);
        }
        let own = head(self.glob, [SVT_PVGV; 2], visit)?;
        let body = match visit.field(own.value, EFFECTIVE_GLOB_AT)? {
            0 => own.body,
            effective => visit.read(effective)?,
        };
        let [key, stash] = visit.field(body, BODY_HEAD)?;
        Ok([text_of(key), stash])
    }
}

#[inline(always)]
fn text_of(key: u64) -> u64 {
    key.wrapping_add(u64::from(key != 0) * KEY_TEXT_AT)
}

/// The start of `struct xpvhv_aux`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Aux {
    /// A key, or if there is a count, an array of them.
    name: u64,
    iteration: [u32; 5],
    name_count: u32,
}

/// The text of a package's name, or 0.
#[inline(always)]
pub(super) fn package(
    stash: u64,
    layout: &Layout,
    visit: &Visit<impl Process>,
) -> Result<u64, Stop> {
    if stash == 0 {
        return Ok(0);
    }
    let hash = head(stash, [SVT_PVHV; 2], visit)?;
    if hash.flags & SVPHV_HAS_AUX == 0 {
        return Ok(0);
    }
    let at = if layout.offsets.has_aux_in_body != 0 {
        hash.body.wrapping_add(BODY_HEAD)
    } else {
        let last: u64 = visit.field(hash.body, LAST_BUCKET_AT)?;
        (hash.value).wrapping_add(last.wrapping_add(1).wrapping_mul(8))
    };
    let aux: Aux = visit.read(at)?;
    Ok(text_of(match aux.name_count {
        0 => aux.name,
        _ => visit.read(aux.name)?,
    }))
}

/// The text of a string. Its type is below that of a glob.
#[inline(always)]
pub(super) fn string(address: u64, visit: &Visit<impl Process>) -> Result<u64, Stop> {
    Ok(head(address, [SVT_PV, SVT_PVGV - 1], visit)?.value)
}
