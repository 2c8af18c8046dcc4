//! Has each runtime's instance name its frames in a stack, while their process still runs.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use profiler_unwind::frame::{self, Frame};
use rustc_hash::FxHasher;

use super::instances::Instances;
use super::stacks::Stacks;
use crate::pipeline::raw::{RawSample, RawStack, Scripts};
use crate::process::Remote;
use crate::runtimes::Sources;

/// `None` for a stack that meets no runtime. A stack is read again until all frames have names.
pub(super) fn read(
    raw: &RawSample,
    stacks: &mut Stacks,
    instances: &mut Instances,
) -> Option<Arc<Scripts>> {
    let user = raw.user.as_ref()?;
    if let Some(known) = stacks.get(user.id).and_then(|known| known.scripts.clone()) {
        return known;
    }
    let scripts = name_frames(raw, user, stacks, instances).map(Arc::new);
    if scripts.as_deref().is_none_or(Scripts::is_complete) {
        stacks.keep_scripts(user.id, scripts.clone());
    }
    scripts
}

/// Reads a stack again if the agent has added script frames in finishing its walk.
pub(super) fn read_added(raw: &mut RawSample, stacks: &mut Stacks, instances: &mut Instances) {
    let finished = raw.user.iter().filter(|it| it.id != raw.sample.user_stack);
    let is_new = |words| !(raw.scripts.iter()).any(|it| it.names.contains_key(&words));
    let frames = finished.flat_map(|user| frame::decode(&user.words));
    if frames.filter_map(Frame::script).any(is_new) {
        raw.scripts = read(raw, stacks, instances);
    }
}

fn name_frames(
    raw: &RawSample,
    user: &RawStack,
    stacks: &Stacks,
    instances: &mut Instances,
) -> Option<Scripts> {
    let sources = Sources {
        time: raw.sample.time,
        known_until: 0,
        memory: &Remote(raw.sample.pid),
        texts: stacks,
    };
    let mut scripts = Scripts {
        outermost: instances.outermost(&user.words),
        ..Scripts::default()
    };
    let mut hash = FxHasher::default();
    for words in frame::decode(&user.words).filter_map(Frame::script) {
        if scripts.names.is_empty() {
            scripts.innermost = instances.runtime(words.binary).cloned();
        }
        scripts.names.entry(words).or_insert_with(|| {
            let name = instances.with(&raw.sample, words.binary, |instance| {
                instance.name(Frame::Script(words), &sources)
            });
            name.hash(&mut hash);
            name
        });
    }
    scripts.id = hash.finish();
    (scripts.outermost.is_some() || !scripts.names.is_empty()).then_some(scripts)
}
