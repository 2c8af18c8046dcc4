//! The relocations of thread-locals on x86-64.

pub(super) use object::elf::{
    R_X86_64_DTPMOD64 as MODULE, R_X86_64_TLSDESC as DESCRIPTOR, R_X86_64_TPOFF64 as DISTANCE,
};
