//! A sample's way from the kernel's buffer into a profile. It passes three threads, in one direction:
//!
//! ```text
//! sampler:  read, join, weigh, read scripts, finish the walk, label    (sampler/stages.rs)
//! jit:      name generated code                                        (naming/relay.rs)
//! naming:   arrange, name native frames, add to the profile            (naming/builder.rs)
//! ```
//!
//! Between the threads it is a [`raw`] sample. The other modules hold what those stages draw on.

pub(crate) mod binaries;
pub(crate) mod extra;
pub(crate) mod generated;
pub(crate) mod go_heap;
mod governor;
pub(crate) mod memory;
pub(crate) mod monitor;
pub(crate) mod naming;
pub(crate) mod options;
pub(crate) mod raw;
pub mod registered;
pub(crate) mod sampler;
mod wall;
