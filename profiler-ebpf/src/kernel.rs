//! Reading kernel structs at the offsets that the agent found in BTF.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use bytemuck::Pod;
use profiler_unwind::kernel::Field;

use crate::maps::config;

/// The address of a kernel struct, which may have been freed. Reads through it cannot fault.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Pointer(pub u64);

#[inline(always)]
pub fn offset(field: Field) -> u64 {
    config!(offsets[field as usize]).into()
}

/// Reads a value without clearing it first, which would compile to a loop over its bytes.
///
/// # Safety
/// When `helper` returns 0, it must have filled the place and size that it was given.
#[inline(always)]
pub unsafe fn fetch<T: Pod>(helper: impl FnOnce(*mut c_void, u32) -> i64) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    let filled = helper(value.as_mut_ptr().cast(), size_of::<T>() as u32) == 0;
    // SAFETY: it is filled, and any bytes are a valid `T`.
    filled.then(|| unsafe { value.assume_init() })
}

impl Pointer {
    #[inline(always)]
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn at(self, field: Field) -> Self {
        self.plus(offset(field))
    }

    #[inline(always)]
    pub fn read_into<T: Pod>(self, out: &mut T) -> Option<()> {
        let out = core::ptr::from_mut(out).cast();
        // SAFETY: `out` has room for a `T`, and any bytes are a valid one.
        let status = unsafe { bpf_probe_read_kernel(out, size_of::<T>() as u32, self.0 as _) };
        (status == 0).then_some(())
    }

    #[inline(always)]
    pub fn read<T: Pod>(self) -> Option<T> {
        // SAFETY: the helper fills the `size` bytes at `out` when it returns 0.
        unsafe { fetch(|out, size| bpf_probe_read_kernel(out, size, self.0 as _)) }
    }
}

/// A kernel struct, with one of two ways to read it.
pub trait Struct: Copy + PartialEq {
    fn get<T: Pod>(self, field: Field) -> Option<T>;

    /// The struct that a field points to, unless it is null.
    fn follow(self, field: Field) -> Option<Self>;

    /// The verifier may still know it for a pointer, which cannot be hashed.
    fn address(self) -> Pointer;

    /// Reads a field that this kernel may lack.
    #[inline(always)]
    fn get_if_known<T: Pod>(self, field: Field) -> Option<T> {
        (offset(field) != Field::ABSENT.into()).then(|| self.get(field))?
    }
}

impl Struct for Pointer {
    #[inline(always)]
    fn get<T: Pod>(self, field: Field) -> Option<T> {
        self.at(field).read()
    }

    #[inline(always)]
    fn follow(self, field: Field) -> Option<Self> {
        self.get(field).filter(|&address| address != 0).map(Self)
    }

    #[inline(always)]
    fn address(self) -> Pointer {
        self
    }
}

/// A struct whose type the verifier knows. A field is then one load, where a helper takes 100 ns.
///
/// The verifier checks each offset against the type, and the kernel turns a fault into a zero.
#[derive(Clone, Copy, PartialEq)]
pub struct Typed(*const c_void);

impl Typed {
    /// # Safety
    /// The kernel has given the pointer, with its type, to this run of the program.
    #[inline(always)]
    pub unsafe fn new(pointer: *const c_void) -> Self {
        Self(pointer)
    }

    /// Any bytes have to be a valid `T`.
    #[inline(always)]
    fn load<T: Copy>(self, offset: u64) -> T {
        // SAFETY: see above. Only plain numbers and pointers are asked for.
        unsafe {
            self.0
                .wrapping_byte_add(offset as usize)
                .cast::<T>()
                .read_volatile()
        }
    }

    /// Passing the pointer through `place`, a map value, gives a number that may be computed with.
    #[inline(always)]
    pub fn as_number(self, place: &mut u64) -> u64 {
        let place = core::ptr::from_mut(place);
        // SAFETY: it comes from a reference.
        unsafe {
            place.write_volatile(self.0 as u64);
            place.read_volatile()
        }
    }

    /// A field of 16 bytes.
    #[inline(always)]
    pub fn name(self, field: Field) -> [u64; 2] {
        [self.load(offset(field)), self.load(offset(field) + 8)]
    }
}

impl Struct for Typed {
    #[inline(always)]
    fn get<T: Pod>(self, field: Field) -> Option<T> {
        Some(self.load(offset(field)))
    }

    #[inline(always)]
    fn follow(self, field: Field) -> Option<Self> {
        Some(Self(self.load(offset(field)))).filter(|it| !it.0.is_null())
    }

    #[inline(always)]
    fn address(self) -> Pointer {
        Pointer(self.0 as u64)
    }
}

/// Part of a struct whose type is not known, copied with one call. `WORDS` is a power of two.
#[repr(C)]
pub struct Excerpt<const WORDS: usize>([[u64; WORDS]; 2]);

impl<const WORDS: usize> Excerpt<WORDS> {
    const MASK: u64 = 8 * WORDS as u64 - 1;

    /// Copies these fields, of up to eight bytes each, and what lies between them.
    #[inline(always)]
    pub fn load<const N: usize>(&mut self, from: Pointer, fields: [Field; N]) -> Option<()> {
        let (mut first, mut last) = (Self::MASK, 0);
        for field in fields {
            (first, last) = (first.min(offset(field)), last.max(offset(field)));
        }
        let length = (last.wrapping_sub(first) + 8) & Self::MASK;
        let out = self.0.as_mut_ptr().wrapping_byte_add(first as usize).cast();
        // SAFETY: the start and the length are each less than half of the buffer.
        let status = unsafe { bpf_probe_read_kernel(out, length as u32, from.plus(first).0 as _) };
        (status == 0 && last + 8 <= Self::MASK).then_some(())
    }

    /// A field that has been loaded.
    #[inline(always)]
    pub fn get<T: Pod>(&self, field: Field) -> T {
        const { assert!(size_of::<T>() <= 8 && align_of::<T>() <= 8) };
        // The kernel's fields are aligned, so this changes no true offset. An unaligned read
        // would compile to one load for each byte.
        let at = (offset(field) & Self::MASK) as usize & !(align_of::<T>() - 1);
        // SAFETY: it is aligned, starts in the first half of the buffer, and has at most eight bytes.
        unsafe { self.0.as_ptr().byte_add(at).cast::<T>().read() }
    }
}
