//! A sample's way from the kernel's buffer into a profile.
//!
//! [`sampler`] makes [`raw`] samples, with the help of [`binaries`] and [`wall`]. [`naming`] turns
//! those into a profile, on a thread of its own.

pub(crate) mod binaries;
mod governor;
pub(crate) mod monitor;
pub(crate) mod naming;
pub(crate) mod options;
mod raw;
pub mod registered;
pub(crate) mod sampler;
mod wall;
