//! The labels that say what a thread waits for, and where the holder of its lock is.

use std::sync::Arc;

use profiler_model::analysis::outline;
use profiler_model::{LabelsId, StackId, Tables, label};
use profiler_unwind::record::state;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use super::wait_kinds;
use crate::pipeline::cause::Kind;
use crate::pipeline::raw::RawSample;

/// The most targets, or holders' stacks, in one profile: for one kind of wait in one process, and in all.
const MAX_VALUES: usize = 128;
const MAX_VALUES_IN_ALL: usize = 4096;
/// Stands for those past that.
const OTHER: &str = "[other]";

/// A kind, a target, and a holder's stack and thread.
type Values = (Kind, Option<Arc<str>>, Option<(Arc<str>, u32)>);

/// For one profile.
#[derive(Default)]
pub(super) struct WaitLabels {
    /// By stack and call: the kind, and whether the lock is of a form that has an owner.
    kinds: FxHashMap<(StackId, u32), (Kind, bool)>,
    /// By stack, and whether the thread was asleep.
    outlines: FxHashMap<(StackId, bool), Arc<str>>,
    /// By PID, kind and label.
    values: FxHashMap<(u32, Kind, &'static str), FxHashSet<Arc<str>>>,
    value_count: usize,
    sets: FxHashMap<(LabelsId, Values), LabelsId>,
}

impl WaitLabels {
    /// Adds to a sample's `labels`. `stack_of` knows the sample and its holder.
    pub fn extend(
        &mut self,
        labels: LabelsId,
        raw: &RawSample,
        stack_of: impl Fn(&RawSample) -> StackId,
        tables: &mut Tables,
        names: &Names,
    ) -> LabelsId {
        if raw.sample.state < state::SLEEPING || raw.extra.amount.is_some() {
            return labels;
        }
        let values = match &raw.wait {
            None => (Kind::Unknown, None, None),
            Some(wait) => {
                let (stack, cause, pid) = (stack_of(raw), &wait.cause, raw.sample.pid);
                let (kind, has_owner) = match cause.kind {
                    Kind::Futex | Kind::Unknown => {
                        let by_stack = || wait_kinds::by_stack(cause, raw, stack, tables, names);
                        let key = (stack, cause.call);
                        *self.kinds.entry(key).or_insert_with(by_stack)
                    }
                    kind => (kind, false),
                };
                let target = cause.target.clone();
                let target = target.map(|it| self.admit((pid, kind, label::WAIT_TARGET), it));
                let holder = wait.holder.as_ref().filter(|_| has_owner).map(|holder| {
                    let key = (stack_of(holder), holder.sample.state >= state::SLEEPING);
                    let text = self.outlines.entry(key);
                    let text =
                        (text.or_insert_with(|| outline(tables, key.0, key.1).into())).clone();
                    let text = self.admit((pid, kind, label::WAIT_HOLDER), text);
                    (text, holder.sample.tid)
                });
                (kind, target, holder)
            }
        };
        let known = self.sets.entry((labels, values));
        *known.or_insert_with_key(|(_, (kind, target, holder))| {
            let own = (tables.labels(labels)).map(|(name, value)| (name.into(), value.into()));
            let mut all: Vec<(String, String)> = own.collect();
            let mut add = |name: &str, value| all.push((name.into(), value));
            add(label::WAIT_KIND, kind.name());
            add(label::WAIT_TARGET, target.as_deref().unwrap_or("").into());
            if let Some((stack, thread)) = holder {
                add(label::WAIT_HOLDER, stack.to_string());
                add(label::WAIT_HOLDER_ID, thread.to_string());
            }
            tables.add_labels(all)
        })
    }

    fn admit(&mut self, group: (u32, Kind, &'static str), value: Arc<str>) -> Arc<str> {
        let known = self.values.entry(group).or_default();
        if !known.contains(&value) {
            if known.len() >= MAX_VALUES || self.value_count >= MAX_VALUES_IN_ALL {
                return OTHER.into();
            }
            known.insert(value.clone());
            self.value_count += 1;
        }
        value
    }
}
