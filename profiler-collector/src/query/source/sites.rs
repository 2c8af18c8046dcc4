//! Where a function's samples come from: which revisions, which binaries, and which addresses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profiler_model::analysis::Identity;
use profiler_model::{LocationId, Profile, Sample, StackId, label};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sources::{Revision, code, module_of};
use crate::store::{Query, StoreError};

/// The last three are Pyroscope's.
pub(super) const REVISION_LABELS: &[&str] = &[
    label::SERVICE_NAME,
    label::SERVICE_VERSION,
    "service_git_ref",
    "service_repository",
    "service_root_path",
];

/// A binary's path and build id.
pub(super) type Module<'a> = (&'a str, &'a str);

#[derive(Default)]
pub(super) struct File<'a> {
    /// Of the function; 0 if unknown.
    pub start_line: u32,
    modules: BTreeMap<Module<'a>, u64>,
}

impl<'a> File<'a> {
    /// The binary with most of its samples.
    pub fn module(&self) -> Module<'a> {
        let busiest = self.modules.iter().max_by_key(|it| it.1);
        busiest.map(|it| *it.0).unwrap_or_default()
    }

    /// How many builds of that binary it has samples in.
    pub fn builds(&self) -> usize {
        let path = self.module().0;
        self.modules.keys().filter(|it| it.0 == path).count()
    }
}

#[derive(Default)]
pub(super) struct Code {
    pub total: u64,
    pub costs: code::Costs,
}

#[derive(Default)]
pub(super) struct Sites<'a> {
    pub samples: u64,
    pub files: FxHashMap<&'a str, File<'a>>,
    pub code: BTreeMap<Module<'a>, Code>,
    revisions: BTreeMap<Revision<'a>, u64>,
}

fn add(sum: &mut u64, amount: u64) {
    *sum = sum.saturating_add(amount);
}

fn revision<'a>(profile: &'a Profile, sample: &Sample) -> Revision<'a> {
    let [service, version, git_ref, repository, root_path] = std::array::from_fn(|at| {
        profile
            .label(sample, REVISION_LABELS[at])
            .unwrap_or_default()
    });
    Revision {
        service,
        repository,
        git_ref,
        version,
        root_path,
    }
}

impl<'a> Sites<'a> {
    /// It takes less memory than the sums by function, which the query has been charged for.
    pub fn new(
        profile: &'a Profile,
        function: &Identity<'_>,
        query: &Query,
    ) -> Result<Self, StoreError> {
        let (tables, mut sites) = (&profile.tables, Self::default());
        let mut depths = FxHashMap::<LocationId, Vec<usize>>::default();
        let mut stacks = FxHashMap::<StackId, Option<u64>>::default();
        for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
            let held = stacks.entry(sample.stack).or_insert_with(|| {
                let mut is_held = false;
                for &id in &tables[sample.stack].locations {
                    let found = depths.entry(id).or_insert_with(|| {
                        let frames = tables.identities(id).enumerate();
                        frames
                            .filter(|it| it.1 == *function)
                            .map(|it| it.0)
                            .collect()
                    });
                    is_held |= !found.is_empty();
                }
                is_held.then_some(0)
            });
            if let Some(total) = held {
                let amount = profile.measure.amount(sample.value);
                add(total, amount);
                add(&mut sites.samples, sample.count);
                add(
                    sites
                        .revisions
                        .entry(revision(profile, sample))
                        .or_default(),
                    amount,
                );
            }
        }
        for (stack, amount) in stacks.into_iter().filter_map(|(id, it)| Some((id, it?))) {
            query.check(0)?;
            // Recursion counts once.
            let mut counted = FxHashSet::default();
            for (height, &id) in tables[stack].locations.iter().enumerate() {
                let is_first = !depths[&id].is_empty() && counted.insert(id);
                if is_first {
                    sites.add(profile, id, &depths[&id], amount, height == 0);
                }
            }
        }
        Ok(sites)
    }

    /// `depths` are the positions of the function among the location's frames.
    fn add(
        &mut self,
        profile: &'a Profile,
        id: LocationId,
        depths: &[usize],
        amount: u64,
        is_leaf: bool,
    ) {
        let (tables, location) = (&profile.tables, &profile.tables[id]);
        let module = module_of(tables, id);
        let lines = depths.iter().filter_map(|&depth| location.lines.get(depth));
        for line in lines.clone() {
            let function = &tables[line.function];
            let file = self.files.entry(&tables[function.file]).or_default();
            if file.start_line == 0 || (1..file.start_line).contains(&function.start_line) {
                file.start_line = function.start_line;
            }
            add(file.modules.entry(module).or_default(), amount);
        }
        if !module.0.is_empty() {
            let code = self.code.entry(module).or_default();
            let cost = code.costs.entry(location.address).or_default();
            cost.line = lines.clone().next().map_or(0, |it| it.line);
            add(&mut cost.own, if is_leaf { amount } else { 0 });
            add(&mut cost.total, amount);
            add(&mut code.total, amount);
        }
    }

    /// Largest first. A function that has samples has at least one.
    pub fn revisions(&self) -> Vec<&Revision<'a>> {
        let mut all = Vec::from_iter(&self.revisions);
        all.sort_by_key(|it| Reverse(it.1));
        all.into_iter().map(|it| it.0).collect()
    }
}
