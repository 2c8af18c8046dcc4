//! The relocations of thread-locals on arm64.

pub(super) use object::elf::{
    R_AARCH64_TLS_DTPMOD as MODULE, R_AARCH64_TLS_TPREL as DISTANCE,
    R_AARCH64_TLSDESC as DESCRIPTOR,
};
