//! The location of a frame that a runtime has named.

use profiler_model::{Line, Location, Tables};

use crate::runtimes::NamedFrame;

/// It has no address, which would only tell apart the same frame in different processes.
/// This waits for source maps, and reads PDBs.
pub(super) fn location(functions: &[NamedFrame], tables: &mut Tables) -> Location {
    let mut location = Location::default();
    for frame in functions {
        let original = frame.position.as_ref().map(|at| at.original(frame));
        let original = original.or_else(|| Some(frame.statement.as_ref()?.locate(frame)));
        let frame = original.as_ref().unwrap_or(frame);
        let function = tables.add_function(&frame.function, &frame.file, frame.start_line);
        location.language = frame.language;
        location.lines.push(Line {
            function,
            line: frame.line,
        });
    }
    location
}
