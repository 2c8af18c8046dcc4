//! What runtimes ask of frames while they deal their own out among the native ones.

use std::ops::Range;

use profiler_unwind::frame::{BinaryId, Frame};

/// Whether it is a script's frame with any of these bits.
pub(super) fn has(frame: &Frame, flags: u64) -> bool {
    frame.script().is_some_and(|it| it.small & flags != 0)
}

/// Whether it is a native frame within these file offsets of `own`.
pub(super) fn lies_in(frame: &Frame, own: BinaryId, code: &Range<u64>) -> bool {
    matches!(frame, Frame::Native { binary, offset, .. }
        if *binary == own && code.contains(&offset.0))
}
