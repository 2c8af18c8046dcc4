//! What the agent tells the step about one build of Ruby.

use bytemuck::{Pod, Zeroable};

use crate::thread_local::{CLibrary, ThreadLocal};

/// Where a class keeps its name, and a singleton class the object that it belongs to.
pub mod classes {
    /// In a hash table of instance variables.
    pub const TABLE: u8 = 0;
    /// In an array of instance variables, which the class's shape describes.
    pub const SHAPE: u8 = 1;
    /// In members of `rb_classext_t`.
    pub const MEMBERS: u8 = 2;
}

/// What differs between versions.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets {
    /// The size of `rb_control_frame_t`.
    pub frame_bytes: u8,
    /// `rb_iseq_constant_body.insns_info`
    pub line_table: u8,
    /// 1 where `first_lineno` is a Fixnum, and 0 where it is an `int`.
    pub first_line_shift: u8,
    /// `RString.as.embed.ary`. Where that is 16, the length is among the flags.
    pub embedded_text: u8,
    /// One of [`classes`].
    pub classes: u8,
    /// The number of the bit `FL_SINGLETON`.
    pub singleton_bit: u8,
    /// From a class to `rb_classext_t.classpath`.
    pub class_name: u8,
    /// From a class to `rb_classext_t.as.singleton_class.attached_object`.
    pub attached: u8,
    /// `rb_iseq_constant_body.parent_iseq`
    pub parent: u32,
    /// Not zero if YJIT makes a frame the current one before it fills it in.
    pub links_early: u32,
}

/// Addresses count from the site's `base`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// `ruby_current_ec`
    pub context: ThreadLocal,
    pub library: CLibrary,
    /// The start and size of the binary's code.
    pub code: [u64; 2],
    /// `ruby_global_symbols.ids`
    pub symbols: u64,
    /// The variable that holds the ID of `__classpath__`, unless classes have [`classes::MEMBERS`].
    pub class_name_id: u64,
    /// For [`classes::SHAPE`]: `ruby_current_vm_ptr`, and the offset of `rb_vm_t.shape_list`.
    pub vm: u64,
    pub shapes: u64,
    pub offsets: Offsets,
}
