//! Splits both sides by service, and each service into the units between which noise is measured.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Criteria, Extent, Per, Side};
use crate::analysis::functions::{Index, Rank, Unnamed};
use crate::{Profile, Sample, label};

/// What tells instances of a service apart: the first of these that a sample has.
pub const INSTANCE_LABELS: [&str; 2] = [label::K8S_POD, label::HOST];
/// More instances than this share units.
const MAX_UNITS: usize = 16;
/// With fewer instances, the units are windows of time.
pub(super) const ENOUGH_INSTANCES: usize = 3;
const WINDOWS: u64 = 6;
/// How the names of the kernel's entries for interrupts start, on x86-64 and on arm64.
const INTERRUPTS: [&str; 4] = [
    "asm_common_interrupt",
    "asm_sysvec_",
    "el0t_64_irq",
    "el1h_64_irq",
];

/// One stack of one side.
pub(super) struct Path {
    pub side: usize,
    /// Leaf first.
    pub places: Vec<usize>,
    pub amount: u64,
    /// The amount in each unit that has any.
    pub cells: Vec<(usize, f64)>,
}

/// One side of one service.
#[derive(Default)]
pub(super) struct Group {
    /// The total of each unit.
    pub units: Vec<f64>,
    pub total: f64,
    pub samples: f64,
    pub instances: usize,
    pub duration: f64,
}

/// One service.
#[derive(Default)]
pub(super) struct Stratum<'a> {
    pub service: &'a str,
    pub groups: [Group; 2],
    pub paths: Vec<Path>,
}

fn instance<'a>(profile: &'a Profile, sample: &Sample) -> &'a str {
    let mut values = INSTANCE_LABELS.iter();
    let found = values.find_map(|name| profile.label(sample, name));
    found.unwrap_or_default()
}

fn by_service(profile: &Profile) -> BTreeMap<&str, Vec<&Sample>> {
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
        let service = profile.label(sample, label::SERVICE_NAME);
        (services.entry(service.unwrap_or_default()).or_default()).push(sample);
    }
    services
}

pub(super) fn split<'a>(
    index: &mut Index<'a>,
    sides: [Side<'a>; 2],
    criteria: &Criteria,
) -> (Vec<Stratum<'a>>, [Extent; 2]) {
    let mut services = sides.map(|side| by_service(side.profile));
    let common = services[0]
        .keys()
        .filter(|it| services[1].contains_key(*it));
    let common = Vec::from_iter(common.copied());
    // The programs of a job are parts of it, and may have been renamed.
    if criteria.per != Per::Second || common.is_empty() {
        let is_one = services.iter().all(|it| it.len() == 1);
        let name = common
            .first()
            .filter(|_| is_one)
            .copied()
            .unwrap_or_default();
        services =
            services.map(|it| BTreeMap::from([(name, it.into_values().flatten().collect())]));
    }
    let mut strata = BTreeMap::<_, Stratum<'_>>::new();
    let mut extents = [Extent::default(); 2];
    for (side, services) in services.into_iter().enumerate() {
        let (profile, extent) = (sides[side].profile, &mut extents[side]);
        let mut read = index.reader(&profile.tables, &criteria.ownership, Unnamed::Module);
        let mut instances = FxHashSet::default();
        for (service, samples) in services {
            let stratum = strata.entry(service).or_default();
            let names = BTreeSet::from_iter(samples.iter().map(|it| instance(profile, it)));
            let unit_of = units(profile, &samples, &names, criteria.per);
            let (group, mut paths) = (&mut stratum.groups[side], BTreeMap::new());
            for sample in samples {
                let (unit, amount) = (unit_of(sample), profile.measure.amount(sample.value));
                group.units.resize(group.units.len().max(unit + 1), 0.0);
                group.units[unit] += amount as f64;
                group.total += amount as f64;
                group.samples += sample.count.max(1) as f64;
                extent.total = extent.total.saturating_add(amount);
                extent.samples = extent.samples.saturating_add(sample.count);
                let path = paths.entry(sample.stack).or_insert_with(|| Path {
                    side,
                    places: read(sample.stack),
                    amount: 0,
                    cells: Vec::new(),
                });
                path.amount = path.amount.saturating_add(amount);
                match path.cells.iter_mut().find(|cell| cell.0 == unit) {
                    Some(cell) => cell.1 += amount as f64,
                    None => path.cells.push((unit, amount as f64)),
                }
            }
            group.instances = names.len();
            stratum.paths.extend(paths.into_values());
            instances.extend(names);
        }
        extent.instances = instances.len();
    }
    let strata = strata.into_iter().map(|(service, mut stratum)| {
        for (group, side) in stratum.groups.iter_mut().zip(sides) {
            group.duration = side.duration as f64;
        }
        (stratum.paths.iter_mut()).for_each(|path| cut_interrupt(&mut path.places, index));
        Stratum { service, ..stratum }
    });
    (strata.collect(), extents)
}

/// An interrupt lands on whichever program runs, and may be for another's disk or network. So its
/// frames can be no cause in a program, and its time counts for the function that it interrupted.
fn cut_interrupt(places: &mut Vec<usize>, index: &Index<'_>) {
    let in_kernel = |&place: &usize| index.ranks[index.function_of(place)] == Rank::Kernel;
    let is_entry = |&place: &usize| {
        let name = &index.functions[index.function_of(place)].name;
        INTERRUPTS.iter().any(|start| name.starts_with(start))
    };
    let first_own = places.iter().position(|place| !in_kernel(place));
    if let Some(entry) = first_own.and_then(|end| places[..end].iter().rposition(is_entry)) {
        places.drain(..=entry);
    }
}

/// Gives the number of a sample's unit.
fn units<'a>(
    profile: &'a Profile,
    samples: &[&Sample],
    instances: &BTreeSet<&'a str>,
    per: Per,
) -> impl Fn(&Sample) -> usize + use<'a> {
    let numbers = FxHashMap::from_iter(instances.iter().copied().zip(0_usize..));
    let times = samples.iter().filter_map(|sample| sample.timestamp);
    let (first, last) = (times.clone().min(), times.max());
    let (first, length) = (first.unwrap_or(0), last.unwrap_or(0) - first.unwrap_or(0));
    // The phases of a job are no repeats of one another.
    let by_time = numbers.len() < ENOUGH_INSTANCES && per != Per::Run;
    move |sample| match by_time {
        true => ((sample.timestamp.unwrap_or(first) - first) / (length / WINDOWS + 1)) as usize,
        false => numbers[instance(profile, sample)] % MAX_UNITS,
    }
}
