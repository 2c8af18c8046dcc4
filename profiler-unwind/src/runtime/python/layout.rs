//! Where one build of CPython keeps what the step reads. The names are CPython's own.

use bytemuck::{Pod, Zeroable};

/// How a thread's frames are divided among the native calls of the interpreter's loop.
pub mod calls {
    /// Each call runs one frame.
    pub const ONE_FRAME: u8 = 0;
    /// Each call keeps a `_PyCFrame` on the C stack, which names its innermost frame.
    pub const C_FRAMES: u8 = 1;
    /// Each call keeps a frame without code on the C stack, which ends its frames.
    pub const ENTRY_FRAMES: u8 = 2;
}

/// The objects that a code object points to and that name it, as indices.
pub mod part {
    pub const NAME: usize = 0;
    pub const FILE: usize = 1;
    pub const LINES: usize = 2;
    pub const COUNT: usize = 3;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// The address of `_PyRuntime.interpreters.head`.
    pub interpreters: u64,
    /// The addresses of `PyCode_Type`, `PyUnicode_Type` and `PyBytes_Type`.
    pub code_type: u64,
    pub text_type: u64,
    pub bytes_type: u64,
    pub threads: Threads,
    pub frame: Frame,
    pub code: Code,
    pub object: Object,
}

/// `PyInterpreterState`, `PyThreadState` and `_PyCFrame`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Threads {
    pub next_interpreter: u32,
    pub head: u32,
    pub thread_id: u16,
    /// `frame`, `cframe` or `current_frame`.
    pub top: u16,
    /// One of [`calls`].
    pub calls: u8,
    pub c_frame_current: u8,
    pub c_frame_previous: u8,
    /// `cframe`, where a call runs one frame and yet keeps a record on the C stack. Zero elsewhere.
    pub c_frame: u8,
    /// `_status`, where it is needed to rule states out. Zero elsewhere.
    pub status: u8,
    pub reserved: [u8; 7],
}

/// `PyFrameObject` where a call runs one frame, and `_PyInterpreterFrame` elsewhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    /// How much of it to read.
    pub size: u8,
    pub previous: u8,
    pub code: u8,
    /// `f_lasti`, a number; or `prev_instr` or `instr_ptr`, an address.
    pub position: u8,
    /// `f_executing`, `f_stackdepth` or `owner`: its low byte.
    pub status: u8,
    /// The status of a frame that is running, or the least `owner` of a frame without code.
    pub special_status: u8,
    /// Zero unless each thread has its own copy of the bytecode.
    pub tlbc_index: u8,
    pub reserved: u8,
}

/// `PyCodeObject`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Code {
    /// How much of it to read. Where positions are addresses, the bytecode starts here.
    pub size: u8,
    pub first_line: u8,
    pub first_traceable: u8,
    pub tlbc: u8,
    /// By [`part`]. The last is not used.
    pub parts: [u8; 4],
}

/// `PyVarObject`, `PyBytesObject` and `PyASCIIObject`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Object {
    pub ob_type: u8,
    /// Also the place of a string's `length`. A type's `tp_name` follows it.
    pub ob_size: u8,
    pub bytes_data: u8,
    pub text_state: u8,
    /// The first bit of `kind` in `state`. `compact` and `ascii` follow it.
    pub kind_shift: u8,
    pub ascii_data: u8,
    pub compact_data: u8,
    pub reserved: u8,
}
