//! Where one process keeps the request that a thread is serving. The agent finds this out.

use bytemuck::{Pod, Zeroable};

use crate::thread_local::{CLibrary, ThreadLocal};

/// The places that can tell of a request, in the order in which they are read. Each is a bit of
/// [`Plan::sources`], and the first four are indices into [`Plan::variables`].
pub mod source {
    /// OpenTelemetry's `otel_thread_ctx_v1`.
    pub const THREAD_CONTEXT: u32 = 0;
    /// `pilotlight_labels`.
    pub const PUBLISHED: u32 = 1;
    /// The thread's `g`.
    pub const GO: u32 = 2;
    /// A thread's block of globals, in a thread-safe build.
    pub const PHP: u32 = 3;
    pub const PYTHON: u32 = 4;
}

/// What `sapi_globals.server_context` is, in a build of PHP.
pub mod server {
    pub const FAST_CGI: u32 = 0;
    pub const APACHE: u32 = 1;
    /// `php -S`, which rewrites no URL.
    pub const BUILT_IN: u32 = 2;
}

/// The value of the `REQUEST_PLANS` map, whose key is a process's image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    /// Bits, by [`source`].
    pub sources: u64,
    /// A hash of the rest, with a random seed.
    pub stamp: u64,
    pub library: CLibrary,
    pub variables: [Variable; 4],
    pub keys: Keys,
    pub php: Php,
    pub go: Go,
    pub python: Python,
}

impl Plan {
    /// How many processes the map holds.
    pub const CAPACITY: u32 = 4096;
}

/// A thread-local, and the [base](crate::runtime::Site::base) of its binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Variable {
    pub base: u64,
    pub place: ThreadLocal,
}

/// The keys that a thread context's attributes refer to by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Keys {
    /// How many the agent knows.
    pub count: u64,
    /// A bit for each whose value may leave the process.
    pub wanted: [u64; 4],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Php {
    /// The address of `sapi_globals`, or in a thread-safe build of `sapi_globals_offset`.
    pub globals: u64,
    /// `sapi_globals_struct.sapi_started`
    pub started: u16,
    pub is_thread_safe: u16,
    /// One of [`server`].
    pub server: u32,
}

/// `g.m`, `m.curg` and `g.labels`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Go {
    pub m: u16,
    pub curg: u16,
    pub labels: u16,
    /// Not zero if labels are a map, as before Go 1.24, and not a slice.
    pub has_map: u8,
    /// Not zero if no thread-local has the current goroutine.
    pub is_in_register: u8,
}

/// The names are CPython's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Python {
    pub object: crate::runtime::python::layout::Object,
    /// `localsplus`, in a frame.
    pub locals: u16,
    /// `co_varnames` or `co_localsplusnames`.
    pub local_names: u16,
    /// `ob_item`, in a tuple.
    pub items: u16,
    /// Not zero if every entry of a dictionary has a hash, as before 3.11.
    pub has_old_keys: u16,
}
