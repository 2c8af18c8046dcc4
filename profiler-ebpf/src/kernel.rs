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

    #[inline(always)]
    pub fn get<T: Pod>(self, field: Field) -> Option<T> {
        self.at(field).read()
    }

    /// Reads a field that this kernel may lack.
    #[inline(always)]
    pub fn get_if_known<T: Pod>(self, field: Field) -> Option<T> {
        (offset(field) != Field::ABSENT.into()).then(|| self.get(field))?
    }

    /// The struct that a field points to, unless it is null.
    #[inline(always)]
    pub fn follow(self, field: Field) -> Option<Self> {
        self.get(field).filter(|&address| address != 0).map(Self)
    }
}
