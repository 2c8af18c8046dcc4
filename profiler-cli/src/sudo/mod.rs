//! Privileges for the profiler, and none for its command.
//!
//! ```text
//! pilotlight record -- make                      the caller, who only waits
//!   sudo pilotlight record --caller PID -- make  root, who samples
//!     make                                       the caller again, as /proc/PID describes it
//! ```

mod ask;
mod files;
mod identity;
mod inherited;
mod reader;

use nix::unistd::{Gid, Uid};

pub use self::ask::{exit_code, run_again};
pub use self::files::write_output;
pub use self::identity::{Identity, UserArgs};
pub use self::reader::as_caller;

/// The user and the group that called sudo, if that is how this process became root.
fn caller() -> Option<(Uid, Gid)> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let (user, group) = (
        Uid::from_raw(number("SUDO_UID")?),
        Gid::from_raw(number("SUDO_GID")?),
    );
    (Uid::effective().is_root() && !user.is_root()).then_some((user, group))
}
