//! Where a binary's names come from, in words for an operator.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The best source of names that a binary has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Naming {
    Dwarf,
    /// A separate debug file, at this path.
    DebugFile(String),
    GoTable,
    SymbolTable,
    MiniDebugInfo,
    ExportedOnly,
    /// The binary is readable, and holds no names.
    Stripped,
    /// A better source exists, but cannot be used.
    Reduced {
        to: Box<Naming>,
        reason: String,
    },
    /// The binary cannot be read, for this reason.
    Failed(String),
}

impl Naming {
    /// Whether the binary's internal functions get names, and not only those that it exports.
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Reduced { to, .. } => to.is_complete(),
            Self::ExportedOnly | Self::Stripped | Self::Failed(_) => false,
            _ => true,
        }
    }

    /// Whether its own functions have no names until there is a debug file.
    pub(crate) fn needs_debug_file(&self) -> bool {
        match self {
            Self::Reduced { to, .. } => to.needs_debug_file(),
            _ => matches!(self, Self::ExportedOnly | Self::Stripped),
        }
    }

    pub(super) fn reduced(self, reason: &str) -> Self {
        match self {
            Self::Failed(_) | Self::Reduced { .. } => self,
            _ => Self::Reduced {
                to: Box::new(self),
                reason: reason.to_owned(),
            },
        }
    }

    pub(super) fn lacks_debug_file(&self) -> bool {
        matches!(
            self,
            Self::SymbolTable | Self::MiniDebugInfo | Self::ExportedOnly | Self::Stripped
        )
    }
}

/// The alternate form, `{:#}`, leaves out the advice.
impl fmt::Display for Naming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = match f.alternate() {
            true => "",
            false => "; install its debug package or set DEBUGINFOD_URLS",
        };
        match self {
            Self::Dwarf => f.write_str("DWARF"),
            Self::DebugFile(path) => write!(f, "separate debug file {path:?}"),
            Self::GoTable => f.write_str("Go function table"),
            Self::SymbolTable => f.write_str("symbol table (no lines)"),
            Self::MiniDebugInfo => f.write_str("MiniDebugInfo (no lines)"),
            Self::ExportedOnly => write!(f, "exported symbols only{advice}"),
            Self::Stripped => write!(f, "no names: the file is stripped{advice}"),
            Self::Reduced { to, reason } => {
                to.fmt(f)?;
                write!(f, " ({reason})")
            }
            Self::Failed(reason) => write!(f, "no names: {reason}"),
        }
    }
}
