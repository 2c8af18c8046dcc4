//! Reads the control frames of a context, and turns each into a function and a line.
//!
//! Most steps look at one object, which leads to the next:
//!
//! ```text
//! frame -> sequence -> its label, path and line
//!       -> environment -> method entry -> class -> its name
//!                                      -> ID -> chunk of the symbol table -> a C method's name
//! ```

use core::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use super::class::{Class, Found};
use super::context::Context;
use super::layout::Layout;
use super::lines::Lookup;
use super::object::{Object, is_object, kind};
use super::texts::{Texts, part};
use super::{arch, flag, mark};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// The flags of an environment, which are in `ep[0]`.
mod environment {
    pub const TYPE_MASK: u64 = 0x7fff_0001;
    pub const METHOD: u64 = 0x1111_0001;
    pub const BLOCK: u64 = 0x2222_0001;
    pub const CLASS: u64 = 0x3333_0001;
    pub const TOP: u64 = 0x4444_0001;
    pub const C_METHOD: u64 = 0x5555_0001;
    pub const C_BLOCK: u64 = 0x6666_0001;
    pub const EVAL: u64 = 0x7777_0001;
    pub const RESCUE: u64 = 0x7888_0001;
    pub const DUMMY: u64 = 0x7999_0001;
    /// It lies in no other.
    pub const LOCAL: u64 = 0x2;
    /// `vm_exec` returns when this frame does.
    pub const FINISH: u64 = 0x20;
}

/// `rb_iseq_constant_body.location`
const LOCATION_AT: u64 = 64;
/// `ISEQ_TYPE_RESCUE` to `ISEQ_TYPE_EVAL`, which a backtrace gives their parents' labels.
const UNLABELLED: RangeInclusive<u32> = 4..=6;
/// `rb_method_definition_t.original_id`
const ORIGINAL_ID_AT: u64 = 32;
/// An operator's ID is its serial number, and is below this. Any other is above, and has four more bits.
const OPERATOR_IDS: u64 = 0x400;
/// Each chunk of the symbol table has a string and a symbol for this many IDs.
const CHUNK_IDS: u64 = 512;

/// What the next step does. From `SEQUENCE` on, it reads `object` first.
mod phase {
    pub const DONE: u64 = 0;
    pub const FRAME: u64 = 1;
    pub const LINE: u64 = 2;
    pub const OUTER: u64 = 3;
    pub const PUSH: u64 = 4;
    pub const SEQUENCE: u64 = 5;
    pub const METHOD: u64 = 6;
    pub const SYMBOLS: u64 = 7;
    pub const CHUNK: u64 = 8;
    pub const CLASS: u64 = 9;
    pub const ATTACHED: u64 = 10;
    pub const TEXT: u64 = 11;
    pub const PARENT: u64 = 12;
}

/// `ep[-2]` to `ep[0]`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Environment {
    /// A method entry, something that may hold one, or neither.
    method: u64,
    outer: u64,
    flags: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Frames {
    phase: u64,
    /// The control frames that are left.
    next: u64,
    end: u64,
    /// Not zero if the next frame's `pc` is out of date.
    is_stale: u64,
    /// Of the frame that is being read: its type, its bits of [`flag`], its `pc` and its lines.
    kind: u64,
    flags: u64,
    pc: u64,
    first_line: u32,
    line: u32,
    /// Not zero if `line` is that of a `rescue` or `ensure` clause, whose frame this one stands for.
    has_line: u64,
    /// The class of its method, and the serial number of a C method's ID.
    owner: u64,
    serial: u64,
    environment: Environment,
    object: Object,
    lookup: Lookup,
    class: Class,
    texts: Texts,
}

impl Frames {
    #[inline(always)]
    pub fn start(&mut self, context: &Context, layout: &Layout, visit: &Visit<impl Process>) {
        (self.phase, self.next, self.end) = (phase::FRAME, context.frame, context.end());
        // Compiled code stores `pc` only before it calls something.
        let is_compiled = visit.site.mark == u64::from(mark::JIT) && visit.cursor.is_interrupted();
        (self.is_stale, self.has_line) = (is_compiled.into(), 0);
        if is_compiled && arch::is_half_made(context.frame, layout, visit) {
            self.next = self.next.wrapping_add(layout.offsets.frame_bytes.into());
        }
        self.texts.start_walk();
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.phase == phase::DONE
    }

    #[inline(always)]
    pub fn step(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        if self.phase >= phase::SEQUENCE && !self.object.load(visit)? {
            return Ok(());
        }
        match self.phase {
            phase::FRAME => self.read_frame(layout, visit),
            phase::SEQUENCE => self.read_sequence(layout, visit),
            phase::LINE => self.read_line(visit),
            phase::OUTER => self.read_environment(self.environment.outer & !3, visit),
            phase::METHOD => self.read_method(layout, visit),
            phase::SYMBOLS | phase::CHUNK => self.read_symbol(visit),
            phase::CLASS | phase::ATTACHED => self.read_class(layout, visit),
            phase::PARENT => self.read_label(layout, visit),
            phase::TEXT => self.read_text(layout, visit),
            _ => self.push(visit),
        }
    }

    #[inline(always)]
    fn look_at(&mut self, object: u64, phase: u64) {
        (self.object.address, self.phase) = (object, phase);
    }

    #[inline(always)]
    fn read_frame(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        use environment::{BLOCK, C_BLOCK, C_METHOD, CLASS, DUMMY, EVAL, METHOD, RESCUE, TOP};
        if self.next >= self.end {
            self.phase = phase::DONE;
            return Ok(());
        }
        let [pc, _, sequence, _, ep]: [u64; 5] = visit.read(self.next)?;
        self.next = self.next.wrapping_add(layout.offsets.frame_bytes.into());
        self.pc = if self.is_stale == 0 { pc } else { 0 };
        self.is_stale = 0;
        self.read_environment(ep, visit)?;
        self.kind = self.environment.flags & environment::TYPE_MASK;
        self.flags = u64::from(self.environment.flags & environment::FINISH != 0) * flag::ENTRY;
        self.texts.want(part::CLASS, 0);
        match self.kind {
            C_BLOCK | DUMMY => self.phase = phase::FRAME,
            // An extension is being loaded.
            TOP if pc == 0 => self.phase = phase::FRAME,
            C_METHOD => {
                (self.flags, self.first_line, self.line) = (flag::C_METHOD, 0, 0);
                self.texts.want(part::NAME, 0);
                self.texts.want(part::FILE, 0);
            }
            METHOD | BLOCK | CLASS | TOP | EVAL | RESCUE => self.look_at(sequence, phase::SEQUENCE),
            _ => return Err(Stop::RuntimeUnreadable),
        }
        Ok(())
    }

    #[inline(always)]
    fn read_sequence(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.object.expect(kind::SEQUENCE)?;
        let body = self.object.words[2];
        let [path, _, label, first_line]: [u64; 4] = visit.field(body, LOCATION_AT)?;
        self.texts.want(part::NAME, label);
        self.texts.want(part::FILE, path);
        let first_line = (first_line >> (layout.offsets.first_line_shift & 1)) as i32;
        self.first_line = first_line.max(0) as u32;

        let [records, _, count, ranks]: [u64; 4] = visit.field(body, layout.offsets.line_table)?;
        (self.lookup.records, self.lookup.ranks) = (records, ranks);
        self.lookup.count = u64::from(count as u32);
        // `type` and `iseq_size` in one word, and `iseq_encoded`.
        let [size, start]: [u64; 2] = visit.read(body)?;
        // `pc` is past the running instruction. Compiled code leaves that of a new frame as it was.
        let position = self.pc.wrapping_sub(start) / 8;
        if position > size >> 32 {
            self.lookup.count = 0;
        }
        (self.lookup.position, self.phase) = (position.saturating_sub(1), phase::LINE);
        if self.kind == environment::EVAL {
            self.phase = phase::PARENT;
        }
        Ok(())
    }

    /// Goes outwards from the text of an `eval`, to the sequence that names it.
    #[inline(always)]
    fn read_label(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.object.expect(kind::SEQUENCE)?;
        let body = self.object.words[2];
        let parent = visit.field(body, layout.offsets.parent)?;
        if UNLABELLED.contains(&visit.read(body)?) && is_object(parent) {
            self.object.address = parent;
        } else {
            (self.texts).want(part::NAME, visit.field(body, LOCATION_AT + 16)?);
            self.phase = phase::LINE;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_line(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        if self.has_line == 0 {
            let line = self.lookup.line(&*visit.process);
            self.line = line.ok_or(Stop::RuntimeUnreadable)?;
        }
        // The instructions that end a clause have no line, and then its method's own counts.
        self.has_line = u64::from(self.kind == environment::RESCUE) * u64::from(self.line);
        if self.kind == environment::RESCUE {
            self.phase = phase::FRAME;
        } else {
            self.try_method(self.environment.method);
        }
        Ok(())
    }

    #[inline(always)]
    fn read_environment(&mut self, ep: u64, visit: &Visit<impl Process>) -> Result<(), Stop> {
        self.environment = visit.read(ep.wrapping_sub(16))?;
        self.try_method(self.environment.method);
        Ok(())
    }

    /// A block's method is that of an environment around it. The top level has none.
    #[inline(always)]
    fn try_method(&mut self, holder: u64) {
        if is_object(holder) {
            self.look_at(holder, phase::METHOD);
        } else if self.environment.flags & environment::LOCAL == 0 {
            self.phase = phase::OUTER;
        } else {
            self.phase = phase::PUSH;
        }
    }

    #[inline(always)]
    fn read_method(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let [_, held, definition, _, owner] = self.object.words;
        match self.object.kind() {
            kind::METHOD_ENTRY if self.kind == environment::C_METHOD => {
                let id: u64 = visit.field(definition, ORIGINAL_ID_AT)?;
                self.serial = if id < OPERATOR_IDS { id } else { id >> 4 };
                self.owner = owner;
                let symbols = visit.field(visit.site.base, layout.symbols)?;
                self.look_at(symbols, phase::SYMBOLS);
            }
            kind::METHOD_ENTRY => self.open_class(owner, phase::CLASS),
            kind::SPECIAL_VARIABLES => self.try_method(held),
            kind::CONSTANT_SCOPE if self.kind != environment::C_METHOD => self.try_method(0),
            _ => return Err(Stop::RuntimeUnreadable),
        }
        Ok(())
    }

    #[inline(always)]
    fn read_symbol(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let index = match self.phase {
            phase::SYMBOLS => self.serial / CHUNK_IDS,
            _ => self.serial % CHUNK_IDS * 2,
        };
        let element = self.object.element(index, visit)?;
        if self.phase == phase::SYMBOLS {
            self.look_at(element, phase::CHUNK);
        } else {
            self.texts.want(part::NAME, element);
            self.open_class(self.owner, phase::CLASS);
        }
        Ok(())
    }

    #[inline(always)]
    fn open_class(&mut self, class: u64, phase: u64) {
        self.class.start();
        self.look_at(class, phase);
    }

    #[inline(always)]
    fn read_class(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let is_attached = self.phase == phase::ATTACHED;
        if is_attached && !matches!(self.object.kind(), kind::CLASS | kind::MODULE) {
            self.phase = phase::PUSH;
            return Ok(());
        }
        match self.class.advance(&self.object, layout, visit)? {
            Found::Nothing => {}
            Found::Attached(object) if !is_attached => self.open_class(object, phase::ATTACHED),
            Found::Name(name) if is_object(name) => {
                self.flags |= flag::HAS_CLASS | (u64::from(is_attached) * flag::SINGLETON);
                self.texts.want(part::CLASS, name);
                self.look_for_text();
            }
            _ => self.phase = phase::PUSH,
        }
        Ok(())
    }

    /// Returns whether one is yet to be read.
    #[inline(always)]
    fn look_for_text(&mut self) -> bool {
        self.phase = phase::PUSH;
        let due = self.texts.next();
        due.map(|text| self.look_at(text, phase::TEXT)).is_some()
    }

    #[inline(always)]
    fn read_text(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Result<(), Stop> {
        // A path as it was given, and the real one.
        if self.object.kind() == kind::ARRAY {
            self.object.address = self.object.element(0, visit)?;
        } else {
            self.texts.read(&self.object, layout, visit)?;
            self.look_for_text();
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, visit: &mut Visit<impl Process>) -> Result<(), Stop> {
        if self.look_for_text() {
            return Ok(());
        }
        self.phase = phase::FRAME;
        let (key, absent) = self.texts.send(visit);
        let lines = u64::from(self.first_line) << 32 | u64::from(self.line);
        visit.push(self.flags, [key, lines, absent.0])
    }
}
