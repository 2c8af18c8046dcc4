//! Stands in for VTune's collector. A JIT that uses Intel's `jitprofiling.h` loads the library named
//! in `INTEL_JIT_PROFILER64` and reports its code to it; this one writes the reports as a jitdump.

mod dump;

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::sync::{Mutex, PoisonError};

use dump::{Dump, Method};

/// From `iJIT_JVM_EVENT`.
const SHUTDOWN: c_uint = 2;
const LOAD: c_uint = 13;
const LOAD_V2: c_uint = 21;
const LOAD_V3: c_uint = 22;
/// From `iJIT_IsProfilingActiveFlags`.
const SAMPLING_ON: c_uint = 1;

/// `LineNumberInfo`. The line holds from the previous row's offset up to this one's.
#[repr(C)]
struct Row {
    end: c_uint,
    line: c_uint,
}

/// The start of `iJIT_Method_Load` and of its later versions.
#[repr(C)]
struct Load {
    id: c_uint,
    name: *const c_char,
    address: *const u8,
    size: c_uint,
    row_count: c_uint,
    rows: *const Row,
}

/// The first version has a field here that the later ones lack.
#[repr(C)]
struct Versioned<ClassId> {
    load: Load,
    class_id: ClassId,
    class: *const c_char,
    source: *const c_char,
}

/// The process that last tried to start a dump, and that dump. A forked child needs its own.
static DUMP: Mutex<Option<(u32, Option<Dump>)>> = Mutex::new(None);

#[unsafe(no_mangle)]
pub extern "C" fn Initialize() -> c_uint {
    SAMPLING_ON
}

/// Returns 1 if the event was understood and, if it has code, written.
///
/// # Safety
/// `data` must be null, or what `jitprofiling.h` prescribes for the event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NotifyEvent(event: c_uint, data: *const c_void) -> c_uint {
    // SAFETY: the caller vouches for the type that goes with the event.
    let method = unsafe {
        match event {
            // Nothing is buffered, and another JIT in this process may go on.
            SHUTDOWN => return 1,
            LOAD => method::<c_uint>(data.cast()),
            LOAD_V2 | LOAD_V3 => method::<()>(data.cast()),
            _ => None,
        }
    };
    method.and_then(|method| write(&method)).is_some().into()
}

fn write(method: &Method) -> Option<()> {
    let complain = |error: &std::io::Error| {
        use std::io::Write;
        // Unlike `eprintln!`, this cannot panic.
        let _ = writeln!(
            std::io::stderr(),
            "pilotlight: cannot write a jitdump: {error}"
        );
    };
    let pid = std::process::id();
    let mut state = DUMP.lock().unwrap_or_else(PoisonError::into_inner);
    state.take_if(|(owner, _)| *owner != pid);
    let (_, dump) = state.get_or_insert_with(|| (pid, Dump::create().inspect_err(complain).ok()));
    let written = dump.as_mut()?.add(method).inspect_err(complain);
    // Nothing could be read after a record that is cut short.
    written.map_err(|_| *dump = None).ok()
}

/// # Safety
/// Each pointer in the report must be null or valid, for as long as the result is used.
unsafe fn method<'a, ClassId>(report: *const Versioned<ClassId>) -> Option<Method<'a>> {
    // SAFETY: as the caller has promised.
    unsafe {
        let text = |text: *const c_char| (!text.is_null()).then(|| CStr::from_ptr(text));
        let Versioned { load, source, .. } = report.as_ref()?;
        let rows = match load.rows.is_null() {
            true => &[],
            false => std::slice::from_raw_parts(load.rows, load.row_count as usize),
        };
        (!load.address.is_null()).then_some(())?;
        Some(Method {
            name: text(load.name)?,
            code: std::slice::from_raw_parts(load.address, load.size as usize),
            source: text(*source).unwrap_or_default(),
            lines: starts(rows),
        })
    }
}

/// Where each line starts. The last row says that what follows it has no line.
fn starts(rows: &[Row]) -> Vec<(u32, u32)> {
    let starts = [0].into_iter().chain(rows.iter().map(|row| row.end));
    let lines = rows.iter().map(|row| row.line);
    starts.zip(lines.chain(rows.last().map(|_| 0))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_the_end_of_its_line() {
        let rows = [(1, 2), (12, 4), (15, 2)].map(|(end, line)| Row { end, line });
        assert_eq!(starts(&rows), [(0, 2), (1, 4), (12, 2), (15, 0)]);
        assert_eq!(starts(&[]), []);
    }

    #[test]
    fn empty_reports_and_unknown_events_are_refused() {
        let zeros = [0u64; 16];
        for data in [std::ptr::null(), zeros.as_ptr().cast()] {
            for event in [0, LOAD, LOAD_V2, LOAD_V3, 99] {
                // SAFETY: the report is null, or all of its pointers are.
                assert_eq!(unsafe { NotifyEvent(event, data) }, 0);
            }
        }
    }
}
