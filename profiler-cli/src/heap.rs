//! Which of a memory recording's profiles is shown, where Go programs have given their own.
//!
//! Go hands the pages of collected objects to new ones without a fault, so who touched a page first
//! says little there. Its heap profile is shown instead, unless most of the memory lies elsewhere.

use anyhow::bail;
use profiler_model::{Measure, Profile};

const ESTIMATED: &str = "estimated:inuse_space";
/// With the default `GOGC`, a Go program's anonymous memory is two to three times its live heap.
const MAX_RESIDENT_PER_HEAP_BYTE: u64 = 5;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
#[value(rename_all = "snake_case")]
pub enum Heap {
    /// The bytes in use, as Go reports them
    InuseSpace,
    /// The objects in use
    InuseObjects,
    /// The bytes allocated during the recording, freed or not
    AllocSpace,
    /// The objects allocated
    AllocObjects,
    /// None: resident memory by page faults, as for other programs
    Off,
}

/// `resident` is what would be shown of any other program.
pub fn choose(
    asked: Option<Heap>,
    mut resident: Profile,
    mut others: Vec<Profile>,
) -> anyhow::Result<Profile> {
    let mut take = |event: &str| {
        let place = others.iter().position(|it| it.measure.event == event)?;
        Some(others.swap_remove(place))
    };
    let event = match asked {
        Some(Heap::Off) => return Ok(resident),
        Some(Heap::InuseSpace) => "inuse_space",
        Some(Heap::InuseObjects) => "inuse_objects",
        Some(Heap::AllocSpace) => "alloc_space",
        Some(Heap::AllocObjects) => "alloc_objects",
        None => ESTIMATED,
    };
    let Some(mut heap) = take(event) else {
        if asked.is_none() {
            return Ok(resident);
        }
        match resident.notes.iter().find(|it| is_about_go(it)) {
            Some(note) => bail!("--heap has nothing to show. {note}"),
            None => bail!("--heap has nothing to show: no Go program was read"),
        }
    };
    if asked.is_none() {
        let (live, anonymous) = (heap.total(), anonymous(&resident));
        let is_most = live.saturating_mul(MAX_RESIDENT_PER_HEAP_BYTE) >= anonymous;
        let newer = live.saturating_sub(take("inuse_space").map_or(0, |it| it.total()));
        let [live, anonymous, newer] =
            [live, anonymous, newer].map(|bytes| Measure::show(bytes, Measure::BYTES));
        if !is_most {
            resident.add_note(&format!(
                "Go's own heap profile has {live} in use, which --heap inuse_space shows."
            ));
            return Ok(resident);
        }
        heap.add_note(&format!(
            "This is Go's own heap profile: {live} of live objects, in {anonymous} of anonymous \
             memory. --heap off shows all resident memory, C's too, by page faults."
        ));
        heap.add_note(&format!(
            "{newer} of it is newer than Go's figures, and is estimated from how each stack's older \
             objects survived. --heap inuse_space leaves that out."
        ));
    }
    let shared = (resident.notes.iter()).filter(|it| is_about_go(it) || it.contains("OOM killer"));
    shared.for_each(|note| heap.add_note(note));
    Ok(heap)
}

fn is_about_go(note: &str) -> bool {
    note.starts_with("Go's heap profile")
}

fn anonymous(resident: &Profile) -> u64 {
    let is_anonymous = |kind| matches!(kind, Some("anonymous" | "swapped"));
    let samples = resident.samples.iter();
    let chosen = samples.filter(|it| is_anonymous(resident.label(it, "memory_kind")));
    chosen.map(|sample| sample.value).sum()
}
