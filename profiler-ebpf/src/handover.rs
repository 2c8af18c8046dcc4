//! Sending the registers and a copy of the stack, for the agent to finish a walk.

use profiler_unwind::kernel::Field;
use profiler_unwind::opaque;
use profiler_unwind::record::{MAX_COPY_BYTES, PAGE_BYTES, StackPage, tag};

use crate::maps::RECORDS;
use crate::memory::Subject;
use crate::records::{self, QUIETLY};
use crate::repeat::repeat;
use crate::scratch::Scratch;

/// In a function's last instructions, saved registers lie just below the stack pointer.
const RED_ZONE: u64 = 128;
const PAGE: u64 = PAGE_BYTES as u64;

#[inline(always)]
pub fn send(scratch: &mut Scratch, subject: impl Subject) -> Option<()> {
    let handover = &mut scratch.handover;
    (handover.tag, handover.cpu) = (tag::HANDOVER, scratch.sample.cpu);
    handover.file = scratch.code.unknown;
    records::send(bytemuck::bytes_of(handover), false)?;
    // Without its copy the sample is still sent, with the frames found so far.
    let _ = copy_stack(scratch, subject);
    Some(())
}

#[inline(always)]
fn copy_stack(scratch: &mut Scratch, subject: impl Subject) -> Option<()> {
    let (sp, cpu) = (scratch.handover.walk.cursor.sp(), scratch.sample.cpu);
    let mm = scratch.code.mm;
    let mut end = scratch.code.search.find(mm, sp)?.end;
    // The arguments and the environment lie above the first frame, and are never read.
    let first_frame: u64 = mm.get(Field::MmStartStack)?;
    if sp <= first_frame {
        end = end.min(first_frame);
    }
    let start = sp.wrapping_sub(RED_ZONE) & !(PAGE - 1);
    repeat((MAX_COPY_BYTES / PAGE) as u32, move |page| {
        let address = start.wrapping_add(u64::from(page) * PAGE);
        // Copies leave part of the buffer to samples.
        if address >= end || records::fuller_than(6) {
            return None;
        }
        copy_page(subject, cpu, address, end - address)
    });
    Some(())
}

#[inline(always)]
fn copy_page(subject: impl Subject, cpu: u32, address: u64, left: u64) -> Option<()> {
    let mut entry = RECORDS.reserve::<StackPage>(0)?;
    // SAFETY: the buffer's memory is mapped, and any bytes are a valid `StackPage`.
    let page = unsafe { entry.assume_init_mut() };
    let length = opaque(left as usize).min(PAGE_BYTES) as u64;
    (page.tag, page.cpu, page.address, page.length) = (tag::STACK_PAGE, cpu, address, length);
    // A page that was never touched, as under a large array, does not end the stack.
    if subject.read_bytes(address, &mut page.bytes[..length as usize]) {
        entry.submit(QUIETLY);
    } else {
        entry.discard(QUIETLY);
    }
    Some(())
}
