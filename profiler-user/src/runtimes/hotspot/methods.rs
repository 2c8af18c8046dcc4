//! A method's name, file and lines.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::memory::Memory;
use profiler_unwind::runtime::hotspot::Field;
use profiler_unwind::runtime::hotspot::method::Method;

use super::smap::CallSites;
use super::stream::Stream;
use super::vm::Vm;
use crate::runtimes::NamedFrame;
use crate::runtimes::cache::Cache;

const HAS_LINES: u16 = 1;
/// A line table has at most 11 bytes for each bytecode.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_SMAP_BYTES: u64 = 256 << 10;

/// By the stamp that the step computes.
pub(super) type Methods = Cache<u64, Arc<Described>>;

pub(super) struct Described {
    function: Arc<str>,
    file: Arc<str>,
    /// The offset of a bytecode, and the line that starts there.
    lines: Box<[(u16, u32)]>,
}

impl Described {
    /// With no offset, the frame has no line.
    pub fn at(&self, offset: Option<u32>) -> NamedFrame {
        let before = |offset| {
            self.lines
                .iter()
                .filter(move |it| u32::from(it.0) <= offset)
        };
        // As the VM's own backtrace has it: the first that starts here, or else the last before.
        let line = offset.and_then(|offset| {
            let exact = before(offset).find(|it| u32::from(it.0) == offset);
            exact.or_else(|| before(offset).max_by_key(|it| it.0))
        });
        NamedFrame {
            file: self.file.clone(),
            line: line.map_or(0, |it| it.1),
            ..NamedFrame::new(self.function.clone(), Language::Java)
        }
    }

    /// A wrapper that is on the stack only until its virtual thread first yields.
    pub fn is_continuation_entry(&self) -> bool {
        &*self.function == "jdk.internal.vm.Continuation.enterSpecial"
    }
}

/// A byte holds the steps of bytecode and line in five bits and three, or else says that two
/// numbers follow. Zero ends the table.
pub(super) fn lines(mut stream: Stream) -> Option<Vec<(u16, u32)>> {
    let (mut offset, mut line, mut lines) = (0u16, 0u32, Vec::new());
    loop {
        let (further, later) = match stream.byte()? {
            0 => return Some(lines),
            0xff => (stream.signed()?, stream.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (offset, line) = (
            offset.wrapping_add(further as u16),
            line.wrapping_add_signed(later),
        );
        lines.push((offset, line));
    }
}

impl<M: Memory> Vm<'_, M> {
    fn identify(&self, address: u64) -> Option<Method> {
        Method::read(address, &self.jvm.layout, &self.known.offsets, self.memory)
    }

    /// The method at `address`. With a `stamp`, only if it is still the one that the step has seen.
    pub fn method(
        &self,
        address: u64,
        stamp: Option<u64>,
        methods: &mut Methods,
    ) -> Option<Arc<Described>> {
        let stamp = stamp.or_else(|| Some(self.identify(address)?.stamp))?;
        methods.get(&stamp).or_else(|| {
            let unchanged = || {
                self.identify(address)
                    .filter(|method| method.has_stamp(stamp))
            };
            let described = Arc::new(self.describe(&unchanged()?)?);
            unchanged()?;
            let texts = described.function.len() + described.file.len();
            methods.put(
                stamp,
                described.clone(),
                96 + texts + size_of_val(&*described.lines),
            );
            Some(described)
        })
    }

    fn describe(&self, method: &Method) -> Option<Described> {
        let pool: u64 = self.field(method.body, Field::BodyPool)?;
        let holder: u64 = self.field(pool, Field::PoolHolder)?;
        let class = self.class_name(holder)?;
        let name = self.text(pool, self.field(method.body, Field::BodyName)?)?;
        // The pool of a method that the VM has made up has only its name and signature.
        let pool = self.read(holder, "InstanceKlass::_constants")?;
        let source = (self.read(pool, "ConstantPool::_source_file_name_index"))
            .or_else(|| self.read(holder, "InstanceKlass::_source_file_name_index"))?;
        let source = match source {
            0 => String::new(),
            index => self.text(pool, index)?,
        };
        let mut lines = self.lines(method)?;
        if source.ends_with(".kt") {
            let sites = self.call_sites(holder)?;
            lines
                .iter_mut()
                .for_each(|(_, line)| *line = sites.original(*line));
        }
        Some(Described {
            function: profiler_model::java::function(&class, &name, &source).into(),
            file: profiler_model::java::file(&class, &source).into(),
            lines: lines.into(),
        })
    }

    /// The table follows the bytecodes.
    fn lines(&self, method: &Method) -> Option<Vec<(u16, u32)>> {
        if self.read::<u16>(method.body, "ConstMethod::_flags._flags")? & HAS_LINES == 0 {
            return Some(Vec::new());
        }
        let words: u32 = self.read(method.body, "ConstMethod::_constMethod_size")?;
        let start = method
            .code(&self.jvm.layout)
            .wrapping_add(method.code_size.into());
        let size = method
            .body
            .wrapping_add(8 * u64::from(words))
            .wrapping_sub(start);
        lines(self.stream(&self.bytes(start, size, MAX_LINE_BYTES)?))
    }

    fn call_sites(&self, class: u64) -> Option<CallSites> {
        Some(
            match self.read(class, "InstanceKlass::_source_debug_extension")? {
                0 => CallSites::default(),
                text => CallSites::parse(&self.c_string(text, MAX_SMAP_BYTES)?),
            },
        )
    }
}
