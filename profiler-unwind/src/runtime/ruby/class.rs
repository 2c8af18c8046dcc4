//! Finds the string that names a method's class or module.
//!
//! A singleton class has no name. If it belongs to a class, its methods take that one's.

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, classes};
use super::object::{Object, is_object, kind};
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// `RClass.ptr` and then `rb_classext_t.iv_tbl`, for [`classes::TABLE`].
const EXTENSION_WORD: usize = 3;
const TABLE_AT: u64 = 8;
/// `st_table.entries_start`, which `entries_bound` and `entries` follow.
const ENTRIES_AT: u64 = 32;
/// `st_table_entry`: a hash, a key and a value.
const ENTRY_BYTES: u64 = 24;
/// `rb_classext_t.iv_ptr`, for [`classes::SHAPE`].
const VARIABLES_WORD: usize = 4;
const SHAPE_BYTES: u64 = 32;
const NO_SHAPE: u64 = u32::MAX as u64;

pub(super) enum Found {
    /// Take another step with the same object.
    Nothing,
    /// Go on with this object, whose singleton class it was.
    Attached(u64),
    /// Not an [object](is_object) if it has no name.
    Name(u64),
}

/// A search among the instance variables of a class.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Class {
    /// The ID of `__classpath__`, or 0 before the first step.
    id: u64,
    /// The next entry of the table and the end of those; or a shape's number and the list of shapes.
    next: u64,
    bound: u64,
}

impl Class {
    #[inline(always)]
    pub fn start(&mut self) {
        self.id = 0;
    }

    #[inline(always)]
    pub fn advance(
        &mut self,
        class: &Object,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<Found, Stop> {
        let offsets = &layout.offsets;
        if self.id != 0 {
            return match offsets.classes {
                classes::TABLE => self.try_entry(visit),
                _ => self.try_shape(class, visit),
            };
        }
        let is_singleton = match class.kind() {
            kind::CLASS => class.flags() >> (offsets.singleton_bit & 63) & 1 != 0,
            kind::MODULE => false,
            _ => return Err(Stop::RuntimeUnreadable),
        };
        let place = match offsets.classes {
            classes::MEMBERS if !is_singleton => {
                return Ok(Found::Name(visit.field(class.address, offsets.class_name)?));
            }
            classes::MEMBERS => class.address.wrapping_add(offsets.attached.into()),
            classes::TABLE => {
                if !self.open_table(class, visit)? {
                    return Ok(Found::Name(0));
                }
                self.next.wrapping_add(16)
            }
            _ => {
                let vm = visit.field(visit.site.base, layout.vm)?;
                (self.next, self.bound) = (class.flags() >> 32, visit.field(vm, layout.shapes)?);
                class.words[VARIABLES_WORD]
            }
        };
        if is_singleton {
            // As a variable, `__attached__` is the first that such a class gets.
            let attached = visit.read(place)?;
            return Ok(match is_object(attached) {
                true => Found::Attached(attached),
                false => Found::Name(0),
            });
        }
        self.id = visit.field(visit.site.base, layout.class_name_id)?;
        Ok(Found::Nothing)
    }

    /// Returns whether the class has a table.
    #[inline(always)]
    fn open_table(&mut self, class: &Object, visit: &Visit<impl Process>) -> Result<bool, Stop> {
        let table: u64 = visit.field(class.words[EXTENSION_WORD], TABLE_AT)?;
        if table == 0 {
            return Ok(false);
        }
        let [start, bound, entries]: [u64; 3] = visit.field(table, ENTRIES_AT)?;
        self.next = entries.wrapping_add(start.wrapping_mul(ENTRY_BYTES));
        self.bound = entries.wrapping_add(bound.wrapping_mul(ENTRY_BYTES));
        Ok(true)
    }

    /// Entries are in the order of their making, and the name is nearly always the first.
    #[inline(always)]
    fn try_entry(&mut self, visit: &Visit<impl Process>) -> Result<Found, Stop> {
        if self.next >= self.bound {
            return Ok(Found::Name(0));
        }
        let [hash, key, value]: [u64; 3] = visit.read(self.next)?;
        self.next = self.next.wrapping_add(ENTRY_BYTES);
        let is_deleted = hash == u64::MAX;
        Ok(match key == self.id && !is_deleted {
            true => Found::Name(value),
            false => Found::Nothing,
        })
    }

    /// A shape adds one variable to its parent's.
    #[inline(always)]
    fn try_shape(&mut self, class: &Object, visit: &Visit<impl Process>) -> Result<Found, Stop> {
        if self.next == NO_SHAPE {
            return Ok(Found::Name(0));
        }
        // `edge_name`, `next_iv_index` in a low half, and `parent_id` in a high half.
        let [name, count, parent]: [u64; 3] =
            visit.field(self.bound, self.next * SHAPE_BYTES + 8)?;
        self.next = parent >> 32;
        if name != self.id {
            return Ok(Found::Nothing);
        }
        let index = u64::from((count as u32).wrapping_sub(1));
        let name = visit.field(class.words[VARIABLES_WORD], 8 * index)?;
        Ok(Found::Name(name))
    }
}
