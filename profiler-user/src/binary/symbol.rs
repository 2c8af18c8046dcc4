//! The name and place of a function in its source.

use serde::{Deserialize, Serialize};

/// One function that an address lies in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    /// Demangled, with replacement marks for invalid UTF-8.
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The line at which the function begins.
    pub start_line: Option<u32>,
    /// The name comes from a Go function table. C code in a cgo program does not have this set.
    pub is_go: bool,
}
