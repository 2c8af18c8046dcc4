//! Why a walk ended.

macro_rules! stops {
    ($($(#[$doc:meta])* $name:ident => $text:literal,)*) => {
        /// Why a walk ended. The frames found before that are kept.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u32)]
        pub enum Stop {
            $($(#[$doc])* $name,)*
        }

        impl Stop {
            /// The inverse of `stop as u32`.
            pub fn from_code(code: u32) -> Option<Self> {
                [$(Self::$name),*].get(code as usize).copied()
            }

            /// The words that users see.
            pub const fn reason(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

stops! {
    /// The outermost frame was reached.
    Root => "complete",
    /// There are more frames than a stack holds.
    Truncated => "truncated",
    /// The kernel has no table for a file yet. The agent goes on from a copy of the stack.
    Handover => "binary not read yet",
    NotCode => "address outside any code",
    NoTable => "no unwind table",
    NoFramePointer => "no unwind row or frame pointer",
    UnsupportedRule => "unsupported unwind rule",
    LostRegister => "register not recoverable",
    UnreadableStack => "stack not readable",
    /// The agent's walk ran off the end of its copy.
    BeyondCopy => "stack deeper than its copy",
    NoProgress => "unwind rule loops",
    /// A thread began to run while its stack was read from another CPU.
    Woke => "thread woke during the walk",
    Compat => "32-bit process",
    /// The walk met an interpreter in the agent, where only the stack had been copied.
    RuntimeUnread => "interpreter not read yet",
    /// An interpreter's own structures were not resident, or made no sense.
    RuntimeUnreadable => "interpreter frames not readable",
    /// The agent has not said yet whether its rules allow this process's memory to be read.
    AwaitingRules => "rules not applied yet",
    /// A frame pointer led past an interpreter's frames, so the native frames beyond it are void.
    Skipped => "native frames skipped",
    /// Deep stacks have used up this CPU's time for walks.
    OverBudget => "walks too costly at this rate",
    /// Generated code was interrupted where nothing says what it has put on the stack.
    BetweenFrames => "between two frames",
    /// A virtual thread's outer frames lie in the Java heap, and could not be followed there.
    HeapFrames => "virtual thread's frames not readable",
}
