//! The few objects in the Java heap that are read: threads' names, and virtual threads' frames.

use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::hotspot::JavaHeap;

use super::vm::Vm;

const MAX_NAME_BYTES: u64 = 1024;

pub(super) struct Objects {
    pub heap: JavaHeap,
    /// Whether `heap` says where a virtual thread's frames lie.
    pub has_chunks: bool,
    /// `Thread.name`, `String.value` and `String.coder`. With no coder, all strings are UTF-16.
    name: u64,
    value: u64,
    coder: Option<u64>,
    /// In an array of bytes or characters.
    length: u64,
    elements: u64,
}

impl<M: Memory> Vm<'_, M> {
    /// `None` until the VM has loaded its classes. The inner one is `None` with a collector that
    /// leaves references to old copies of objects in the heap.
    pub fn objects(&self) -> Option<Option<Objects>> {
        // This is the last of them to be loaded.
        self.class("java/lang/Long")?;
        let [compressed, short_classes, compact, z, shenandoah] = self.options([
            "UseCompressedOops",
            "UseCompressedClassPointers",
            "UseCompactObjectHeaders",
            "UseZGC",
            "UseShenandoahGC",
        ])?;
        if z || shenandoah {
            return Some(None);
        }
        let mut heap = JavaHeap {
            base: self.global("CompressedOops::_base")?,
            shift: self.global("CompressedOops::_shift")?,
            is_compressed: compressed.into(),
            ..JavaHeap::default()
        };
        let string = self.fields(self.class("java/lang/String")?)?;
        let length = match (compact, short_classes) {
            (true, _) => 8,
            (false, true) => 12,
            (false, false) => 16,
        };
        Some(Some(Objects {
            has_chunks: self.find_chunks(&mut heap).is_some(),
            heap,
            name: self.fields(self.class("java/lang/Thread")?)?("name")?.into(),
            value: string("value")?.into(),
            coder: string("coder").map(u64::from),
            length,
            elements: match self.jvm.version.packs_arrays {
                true => length + 4,
                false => (length + 4).next_multiple_of(8),
            },
        }))
    }

    fn find_chunks(&self, heap: &mut JavaHeap) -> Option<()> {
        let small = |offset: Option<u32>| u8::try_from(offset?).ok();
        let class = self.class("jdk/internal/vm/StackChunk")?;
        let chunk = self.fields(class)?;
        heap.tail = small(self.fields(self.class("jdk/internal/vm/Continuation")?)?(
            "tail",
        ))?;
        (heap.parent, heap.sp, heap.size) = (
            small(chunk("parent"))?,
            small(chunk("sp"))?,
            small(chunk("size"))?,
        );
        heap.bottom = small(chunk("bottom").or(chunk("argsize")))?;
        heap.counts_from_end = chunk("bottom").is_none().into();
        // The size of an instance, with flags in the low bits.
        heap.words = small(
            self.read::<u32>(class, "Klass::_layout_helper")
                .map(|it| it & !7),
        )?;
        Some(())
    }
}

impl Objects {
    /// Of a `java.lang.Thread`.
    pub fn thread_name(&self, thread: u64, memory: &impl Memory) -> Option<String> {
        let string = self
            .heap
            .reference(thread.wrapping_add(self.name), memory)?;
        let array = self
            .heap
            .reference(string.wrapping_add(self.value), memory)?;
        let length = u64::from(memory.read::<u32>(array.wrapping_add(self.length))?);
        let (size, is_wide) = match self.coder {
            None => (2 * length, true),
            Some(coder) => (length, memory.read::<u8>(string.wrapping_add(coder))? != 0),
        };
        let mut bytes = vec![0; size.min(MAX_NAME_BYTES) as usize];
        memory
            .read_bytes(array.wrapping_add(self.elements), &mut bytes)
            .then_some(())?;
        Some(match is_wide {
            true => String::from_utf16_lossy(&Vec::from_iter(
                bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes),
            )),
            false => bytes.into_iter().map(char::from).collect(),
        })
    }
}
