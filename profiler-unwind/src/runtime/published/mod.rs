//! Interpreters that publish their frames as `include/pilotlight_frames.h` says.
//!
//! All of the binary's code is marked. Each published frame names a place on the C stack, and
//! belongs to the native frame that holds that place.

use bytemuck::{Pod, Zeroable};

use super::{Next, Runtime, Visit};
use crate::mix;
use crate::stop::Stop;
use crate::thread_local::{CLibrary, ThreadLocal};
use crate::walk::Process;

pub struct Published;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// `pilotlight_top`
    pub top: ThreadLocal,
    /// The one that the binary names. The instance's data is the one that the process has.
    pub library: CLibrary,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    next: u64,
}

/// `struct pilotlight_frame`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    caller: u64,
    function: u64,
    native: u64,
    line: u32,
    reserved: u32,
}

/// `struct pilotlight_function`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Function {
    id: u64,
    name: u64,
    file: u64,
    name_length: u16,
    file_length: u16,
    first_line: u32,
}

/// The keys under which a function's name and file are described.
#[inline(always)]
pub const fn text_keys(function: u64) -> [u64; 2] {
    [mix(function, 1), mix(function, 2)]
}

impl Runtime for Published {
    type Layout = Layout;
    type State = State;
    const HAS_CHAIN: bool = true;

    /// A frame's words are its line, the function's key and the function's first line.
    #[inline(always)]
    fn step(
        layout: &Layout,
        state: &mut State,
        visit: &mut Visit<impl Process>,
    ) -> Result<Next, Stop> {
        if visit.is_first {
            let own = layout
                .top
                .needs_library()
                .then(|| visit.instance())
                .flatten();
            state.next = visit.thread_local(&layout.top, own.unwrap_or(&layout.library))?;
        }
        let done = if visit.site.steps == 0 {
            Next::Native
        } else {
            Next::Dispatch
        };
        if state.next == 0 {
            return Ok(done);
        }
        let frame: Frame = visit.read(state.next)?;
        if frame.native >= visit.site.end {
            return Ok(done);
        }
        let function: Function = visit.read(frame.function)?;
        if function.id == 0 {
            return Err(Stop::RuntimeUnreadable);
        }
        let key = mix(visit.thread.image, function.id);
        let [name, file] = text_keys(key);
        visit
            .process
            .describe(name, function.name, function.name_length.into());
        visit
            .process
            .describe(file, function.file, function.file_length.into());
        visit.push(frame.line.into(), [key, function.first_line.into()])?;
        state.next = frame.caller;
        Ok(Next::Again)
    }
}
