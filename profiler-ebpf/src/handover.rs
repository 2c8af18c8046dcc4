//! Sending the registers and a copy of the stack, for the agent to finish a walk.

use profiler_unwind::arch::{self, RED_ZONE, RETURN_ADDRESS_IN_RECORD, Register};
use profiler_unwind::at_most;
use profiler_unwind::kernel::Field;
use profiler_unwind::record::{MAX_COPY_BYTES, PAGE_BYTES, tag};

use crate::kernel::Struct;
use crate::memory::{Subject, UserMemory};
use crate::records;
use crate::repeat::repeat;
use crate::scratch::Scratch;

const PAGE: u64 = PAGE_BYTES as u64;
/// How much is copied of a second stack, and how many frames may lie before it.
const SECOND_COPY_BYTES: u64 = 32 << 10;
const MAX_HOPS: u32 = 64;
/// How much is copied of the frames that have been walked, if they may be walked again.
const MAX_REPEATED_BYTES: u64 = 32 << 10;
/// Of a stack that is too large to copy, this much of the copy is its root end. What makes it large
/// is often one frame, such as rustc's of 540 KB, and a walk needs only the two ends of that.
const ROOT_BYTES: u64 = 64 << 10;

/// The addresses that are being copied.
#[repr(C)]
pub struct Window {
    start: u64,
    end: u64,
    /// From this address on, pages are taken from `skipped` bytes further up.
    middle: u64,
    skipped: u64,
    frame_pointer: u64,
}

#[inline(always)]
pub fn send(scratch: &mut Scratch, subject: impl Subject) -> Option<()> {
    let handover = &mut scratch.handover;
    (handover.tag, handover.slot) = (tag::HANDOVER, scratch.sample.slot);
    handover.file = scratch.code.unknown;
    handover.leaf.start(&scratch.registers);
    records::send(bytemuck::bytes_of(handover), false)?;
    // Without its copy the sample is still sent, with the frames found so far.
    let _ = copy_stacks(scratch, subject);
    Some(())
}

#[inline(always)]
fn copy_stacks(scratch: &mut Scratch, subject: impl Subject) -> Option<()> {
    let cursor = &scratch.handover.walk.cursor;
    let (mut sp, leaf) = (cursor.sp(), scratch.handover.leaf.sp());
    // The unknown file may be the runtime of the generated code that the walk has passed.
    if scratch.handover.walk.has_lacked_owner() && sp.wrapping_sub(leaf) <= MAX_REPEATED_BYTES {
        sp = leaf;
    }
    scratch.window.frame_pointer = cursor
        .register(Register::FP, &UserMemory(subject))
        .unwrap_or(0);
    copy_from(scratch, subject, sp, MAX_COPY_BYTES)?;

    // Go runs its runtime and C code on another stack than the caller's, with only a frame
    // pointer to lead back.
    let window = &mut scratch.window;
    repeat(MAX_HOPS, move |_| {
        (window.start..window.end)
            .contains(&window.frame_pointer)
            .then_some(())?;
        window.frame_pointer = subject.read(window.frame_pointer)?;
        Some(())
    });
    let Window {
        start,
        end,
        frame_pointer,
        ..
    } = scratch.window;
    let caller: u64 = subject.read(frame_pointer.wrapping_add(RETURN_ADDRESS_IN_RECORD))?;
    let (mm, caller) = (
        scratch.code.mm,
        scratch.handover.walk.cursor.unsigned(caller),
    );
    // In other code the register holds anything, so the place has to look like a frame.
    scratch.code.search.find(mm, caller)?.code_file(mm)?;
    (!(start..end).contains(&frame_pointer)).then_some(())?;
    copy_from(scratch, subject, frame_pointer, SECOND_COPY_BYTES)
}

#[inline(always)]
fn copy_from(scratch: &mut Scratch, subject: impl Subject, from: u64, most: u64) -> Option<()> {
    let mut end = scratch.code.search.find(scratch.code.mm, from)?.end;
    // The arguments and the environment lie above the first frame, and are never read.
    let first_frame: u64 = scratch.code.mm.get(Field::MmStartStack)?;
    if end > first_frame && from.wrapping_sub(first_frame) < end - first_frame {
        return None;
    } else if from < first_frame {
        end = end.min(first_frame);
    }
    // A thread's control block tops its stack, whose mapping may have merged with the next.
    let control_block = arch::control_block(scratch.handover.walk.thread.pointer);
    if from < control_block {
        end = end.min(control_block);
    }
    let start = from.wrapping_sub(RED_ZONE) & !(PAGE - 1);
    let (window, limit) = (&mut scratch.window, start.wrapping_add(most));
    (window.start, window.end, window.skipped) = (start, end.min(limit), 0);
    window.middle = limit.wrapping_sub(ROOT_BYTES);
    if most > ROOT_BYTES && end > limit && (end == first_frame || end == control_block) {
        (window.end, window.skipped) = (end, (end - limit).wrapping_add(PAGE - 1) & !(PAGE - 1));
    }
    repeat((most / PAGE) as u32, move |page| {
        copy_page(scratch, subject, page)
    });
    Some(())
}

#[inline(always)]
fn copy_page(scratch: &mut Scratch, subject: impl Subject, index: u32) -> Option<()> {
    let mut address = scratch.window.start.wrapping_add(u64::from(index) * PAGE);
    if address >= scratch.window.middle {
        address = address.wrapping_add(scratch.window.skipped);
    }
    // Copies leave part of the buffer to samples.
    if address >= scratch.window.end || records::fuller_than(6) {
        return None;
    }
    let length = at_most((scratch.window.end - address) as usize, PAGE_BYTES);
    let page = &mut scratch.page;
    (page.tag, page.slot) = (tag::STACK_PAGE, scratch.sample.slot);
    (page.address, page.length) = (address, length as u64);
    // A page that was never touched, as under a large array, does not end the stack.
    if subject.read_bytes(address, &mut page.bytes[..length]) {
        records::send(bytemuck::bytes_of(page), false)?;
    }
    Some(())
}
