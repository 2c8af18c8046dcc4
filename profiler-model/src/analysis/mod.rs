//! From a profile to an answer. The terminal, the API, the UI and MCP all get theirs from here.

mod align;
mod compare;
mod functions;
mod identity;
mod idle;
mod outline;
mod ownership;
mod view;
mod waits;

pub use align::{align, level};
pub use compare::{
    Cause, Comparison, Criteria, Extent, INSTANCE_LABELS, Per, Side, Verdict, change_point, compare,
};
pub(crate) use functions::UNNAMED;
pub use functions::{Calls, Functions, Row, Wanted};
pub use identity::Identity;
pub use outline::outline;
pub use ownership::{Ownership, short_path};
pub use view::View;
pub use waits::{Wait, Waits};
