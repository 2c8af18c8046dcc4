//! What the agent and the step tell each other.

use bytemuck::{Pod, Zeroable};

use crate::memory::Memory;

macro_rules! fields {
    ($($field:ident => $name:literal,)*) => {
        /// The members of the VM's structs that the step reads.
        #[derive(Clone, Copy)]
        pub enum Field {
            $($field,)*
        }

        impl Field {
            pub const COUNT: usize = [$($name),*].len();
            /// As the VM's tables have them, in order.
            pub const NAMES: [&str; Self::COUNT] = [$($name),*];
        }
    };
}

fields! {
    ListLength => "GrowableArrayBase::_len",
    ListData => "GrowableArray<int>::_data",
    HeapMemory => "CodeHeap::_memory",
    HeapSegments => "CodeHeap::_segmap",
    HeapSegmentBits => "CodeHeap::_log2_segment_size",
    SpaceStart => "VirtualSpace::_low_boundary",
    SpaceEnd => "VirtualSpace::_high_boundary",
    QueueStart => "StubQueue::_stub_buffer",
    QueueLength => "StubQueue::_queue_end",
    BlobName => "CodeBlob::_name",
    BlobSize => "CodeBlob::_size",
    BlobHeaderSize => "CodeBlob::_header_size",
    BlobCode => "CodeBlob::_code_offset",
    BlobFrameWords => "CodeBlob::_frame_size",
    BlobFrameComplete => "CodeBlob::_frame_complete_offset",
    CompileId => "nmethod::_compile_id",
    Stubs => "nmethod::_stub_offset",
    DeoptHandler => "nmethod::_deopt_handler_offset",
    DeoptHandlerOfHandles => "nmethod::_deopt_mh_handler_offset",
    OriginalPc => "nmethod::_orig_pc_offset",
    MethodBody => "Method::_constMethod",
    BodyPool => "ConstMethod::_constants",
    BodyCodeSize => "ConstMethod::_code_size",
    BodyName => "ConstMethod::_name_index",
    PoolHolder => "ConstantPool::_pool_holder",
    ClassName => "Klass::_name",
    SymbolHash => "Symbol::_hash_and_refcount",
}

/// A power of two.
const SLOTS: usize = 32;
const _: () = assert!(Field::COUNT <= SLOTS);

/// The VM fills in the offsets of its tables as it starts, so the file says only where they will be.
/// Addresses are relative to the library's base.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// Where each [`Field`]'s offset lies, or zero if this version has no use for it.
    pub cells: [u32; SLOTS],
    /// `CodeCache::_heaps`, or else `CodeCache::_heap`, which is the only one.
    pub heaps: u32,
    /// `AbstractInterpreter::_code`
    pub interpreter: u32,
    /// `StubRoutines::_call_stub_return_address`
    pub call_stub_return: u32,
    /// The sizes of `HeapBlock`, `nmethod`, `ConstMethod` and `ConstantPool`.
    pub block_bytes: u16,
    pub compiled_bytes: u16,
    pub body_bytes: u16,
    pub pool_bytes: u16,
    pub has_heap_list: u8,
    /// Not zero where a blob has pointers to its code and its handlers, and not offsets.
    pub has_pointers: u8,
    /// Not zero where an interpreted frame has a word for its class's mirror.
    pub has_mirror: u8,
    /// Where the 16 bits of a symbol's hash lie in [`Field::SymbolHash`], in bytes.
    pub hash_at: u8,
}

/// The offset of each [`Field`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Offsets([u16; SLOTS]);

impl Offsets {
    /// Reads that of the field with this number.
    #[inline(always)]
    pub fn load(
        &mut self,
        index: usize,
        layout: &Layout,
        base: u64,
        memory: &impl Memory,
    ) -> Option<()> {
        let index = crate::opaque(index) % SLOTS;
        self.0[index] = match layout.cells[index] {
            0 => 0,
            cell => memory.read(base.wrapping_add(cell.into()))?,
        };
        Some(())
    }

    #[inline(always)]
    pub fn of(&self, field: Field) -> u64 {
        self.0[field as usize].into()
    }

    /// Reads a member of the struct at `address`.
    #[inline(always)]
    pub fn read<T: Pod>(&self, address: u64, field: Field, memory: &impl Memory) -> Option<T> {
        memory.read(address.wrapping_add(self.of(field)))
    }
}

/// Where a virtual thread's frames lie in the Java heap. The agent reads this from the classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct JavaHeap {
    /// A compressed reference stands for `base + (reference << shift)`.
    pub base: u64,
    pub shift: u8,
    pub is_compressed: u8,
    /// `Continuation.tail`
    pub tail: u8,
    /// Members of `StackChunk`, and where its words start.
    pub parent: u8,
    pub sp: u8,
    pub size: u8,
    pub bottom: u8,
    pub words: u8,
    /// Not zero where `bottom` counts the words above the last frame, and not those up to there.
    pub counts_from_end: u64,
}

impl JavaHeap {
    /// The object that the reference at `address` stands for, or zero.
    #[inline(always)]
    pub fn reference(&self, address: u64, memory: &impl Memory) -> Option<u64> {
        if self.is_compressed == 0 {
            return memory.read(address);
        }
        Some(match memory.read::<u32>(address)? {
            0 => 0,
            small => (self.base).wrapping_add(u64::from(small) << (self.shift & 63)),
        })
    }
}

/// What a frame's first two words are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A `Method` and its [stamp](super::method::Method::stamp). The offset is a bytecode's.
    Interpreted,
    /// An `nmethod` and its compile id. The offset is that of a return address, in its code.
    Calling,
    /// The same, with the offset of the next instruction.
    Running,
    /// The same, while the frame is being built or removed.
    Edge,
    /// A blob's name, and an address in it.
    Stub,
}

/// A frame's [`Kind`] and an offset, in 34 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position(pub u64);

impl Position {
    const OFFSET_BITS: u32 = 30;

    #[inline(always)]
    pub const fn new(kind: Kind, offset: u64) -> Self {
        Self((kind as u64) << Self::OFFSET_BITS | offset & ((1 << Self::OFFSET_BITS) - 1))
    }

    pub const fn kind(self) -> Kind {
        match self.0 >> Self::OFFSET_BITS {
            0 => Kind::Interpreted,
            1 => Kind::Calling,
            2 => Kind::Running,
            3 => Kind::Edge,
            _ => Kind::Stub,
        }
    }

    pub const fn offset(self) -> u32 {
        (self.0 & ((1 << Self::OFFSET_BITS) - 1)) as u32
    }
}
