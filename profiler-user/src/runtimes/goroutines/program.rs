//! What all processes of one Go binary share. Addresses are link-time addresses.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::BinaryId;
use rustc_hash::FxHashMap;

use super::goroutine::Fields;
use super::starts::Landmarks;
use crate::binary::elf::Elf;
use crate::binary::golang::{GoTable, Goroutines, Internals};
use crate::binary::source::Source;
use crate::binary::symbols::Symbol;
use crate::runtimes::NamedFrame;
use crate::runtimes::tasks::Place;

const REMEMBERED_STEPS: usize = 8192;
/// The runtime makes it look as if the interrupted instruction had called these.
const INJECTED: [&str; 3] = [
    "runtime.asyncPreempt",
    "runtime.debugCallV2",
    "runtime.sigpanic",
];

pub(super) struct Step {
    pub function: Range<u64>,
    pub frame_bytes: u32,
    pub is_root: bool,
    pub is_wrapper: bool,
    pub is_injected: bool,
    pub place: Place,
    /// The frame of a goroutine's creator, if a `go` statement is here.
    pub as_creator: Place,
}

pub(crate) struct Program {
    table: GoTable<Rc<dyn Source>>,
    steps: RefCell<FxHashMap<u64, Rc<Step>>>,
    pub(super) list: Goroutines,
    pub(super) fields: Fields,
    pub(super) reasons: Vec<Arc<str>>,
    pub(super) landmarks: Arc<Landmarks>,
}

impl Program {
    /// An error says what is missing.
    pub fn read(file: impl Source + 'static, binary: BinaryId) -> Result<Self, &'static str> {
        const NO_TABLE: &str = "it has no function table of Go 1.18 or later";
        let file: Rc<dyn Source> = Rc::new(file);
        let elf = Elf::parse(&file).ok_or("its file cannot be read")?;
        let table = GoTable::find(file.clone(), &elf).ok_or(NO_TABLE)?;
        let go = Internals::find(&file, &elf).ok_or(NO_TABLE)?;
        let to_offset = elf.relative(0).ok_or(NO_TABLE)?;
        let fields = go.g().and_then(|g| Fields::of(&g));
        let reasons = go.wait_reasons().unwrap_or_default();
        Ok(Self {
            list: go.goroutines().ok_or("their list was not found")?,
            fields: fields.ok_or("their layout is not known")?,
            reasons: reasons.into_iter().map(Arc::from).collect(),
            landmarks: Landmarks::new(binary, to_offset, table.runtime_functions()).into(),
            steps: RefCell::default(),
            table,
        })
    }

    /// `None` outside Go code.
    pub(super) fn step(&self, address: u64) -> Option<Rc<Step>> {
        let mut steps = self.steps.borrow_mut();
        if let Some(known) = steps.get(&address) {
            return Some(known.clone());
        }
        let site = self.table.site(address)?;
        let (inner, outer) = (site.symbols.first()?, site.symbols.last()?);
        let step = Rc::new(Step {
            function: site.function,
            frame_bytes: site.frame_bytes,
            is_root: site.is_root,
            is_wrapper: site.is_wrapper,
            is_injected: INJECTED.contains(&&*outer.name),
            place: Place::new(site.symbols.iter().map(named)),
            as_creator: Place::new([NamedFrame {
                function: format!("[created by {}]", inner.name).into(),
                ..named(inner)
            }]),
        });
        if steps.len() >= REMEMBERED_STEPS {
            steps.clear();
        }
        steps.insert(address, step.clone());
        Some(step)
    }
}

fn named(symbol: &Symbol) -> NamedFrame {
    NamedFrame {
        file: symbol.file.as_deref().unwrap_or_default().into(),
        line: symbol.line.unwrap_or(0),
        start_line: symbol.start_line.unwrap_or(0),
        ..NamedFrame::new(&*symbol.name, Language::Go)
    }
}
