//! What a profile will take in memory once it is worked on, known before the work starts.
//!
//! Tables hold a name once. An output repeats it: folded text for each frame of each stack, and a
//! call tree expands each inlined call. So a small profile can have a very large output.

use rustc_hash::FxHashSet;

use crate::{Ending, LabelsId, LocationId, Profile, Sample, Tables};

/// Bytes of memory for each part of a profile. The profile's own are included.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    sample: usize,
    /// For each line of a distinct location, and each label of a distinct set.
    place: usize,
    /// For each byte of their text.
    place_text: usize,
    /// For each frame of each sample, inlined ones included, and each of its labels.
    frame: usize,
    /// For each byte of their text.
    frame_text: usize,
}

/// What a location or a label set adds to the cost of a profile.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub once: usize,
    pub per_sample: usize,
}

impl Price {
    /// Tables and summed samples alone.
    pub const STORED: Self = Self {
        sample: 256,
        place: 320,
        place_text: 2,
        frame: 6,
        frame_text: 0,
    };
    /// Sums by function.
    pub const TABLE: Self = Self {
        sample: 448,
        place: 768,
        place_text: 3,
        frame: 24,
        frame_text: 0,
    };
    /// pprof and OTLP.
    pub const PROTOBUF: Self = Self {
        sample: 768,
        place: 768,
        place_text: 6,
        frame: 32,
        frame_text: 0,
    };
    /// A call tree, or a list of call paths, as JSON.
    pub const TREE: Self = Self {
        sample: 512,
        place: 1280,
        place_text: 6,
        frame: 72,
        frame_text: 0,
    };
    /// Folded text, and the SVG that is drawn from it.
    pub const TEXT: Self = Self {
        sample: 640,
        place: 768,
        place_text: 6,
        frame: 96,
        frame_text: 3,
    };

    /// The memory for `profile`, whose samples are summed, and for its output.
    pub fn of(self, profile: &Profile) -> usize {
        let tables = &profile.tables;
        let mut locations = vec![None; tables.location_count()];
        let mut bill = Bill::new(self, tables);
        let mut total = 0_usize;
        for sample in &profile.samples {
            total = total.saturating_add(bill.sample(sample));
            bill.settle(sample);
            for &id in &tables[sample.stack].locations {
                let per_sample = *locations[id.index()].get_or_insert_with(|| {
                    let cost = self.location(tables, id);
                    total = total.saturating_add(cost.once);
                    cost.per_sample
                });
                total = total.saturating_add(per_sample);
            }
        }
        total
    }

    pub(crate) fn items(self, count: usize, text: usize) -> Cost {
        Cost {
            once: count * self.place + text * self.place_text,
            per_sample: count * self.frame + text * self.frame_text,
        }
    }

    pub(crate) fn location(self, tables: &Tables, id: LocationId) -> Cost {
        /// `[unknown]+0x` and 16 digits.
        const STAND_IN_BYTES: usize = 28;
        let location = &tables[id];
        let module = location.module.map_or(0, |id| {
            tables[tables[id].path].len() + tables[tables[id].build_id].len()
        });
        let text = location.lines.iter().map(|line| {
            let function = tables[line.function];
            let name = match tables[function.name].len() {
                0 => module + STAND_IN_BYTES,
                length => length,
            };
            name + tables[function.file].len()
        });
        let mut cost = match location.lines.len() {
            0 => self.items(1, module + STAND_IN_BYTES),
            lines => self.items(lines, text.sum()),
        };
        cost.once += module;
        cost
    }
}

/// Prices samples apart from their frames, and each label set only the first time.
pub(crate) struct Bill<'a> {
    price: Price,
    tables: &'a Tables,
    labels: FxHashSet<LabelsId>,
    endings: FxHashSet<Ending>,
}

impl<'a> Bill<'a> {
    pub fn new(price: Price, tables: &'a Tables) -> Self {
        Self {
            price,
            tables,
            labels: FxHashSet::default(),
            endings: FxHashSet::default(),
        }
    }

    pub fn sample(&self, sample: &Sample) -> usize {
        let due = |count, text, paid: bool| {
            let cost = self.price.items(count, text);
            // Outputs look this text up for each sample. Its share of the price bounds that time.
            cost.per_sample + text / 16 + if paid { 0 } else { cost.once }
        };
        let ending = self.tables[sample.stack].ending;
        let paid = self.endings.contains(&ending);
        let labels = [sample.process, sample.labels].map(|id| {
            let labels = self.tables.labels(id);
            let text = labels.map(|(name, value)| name.len() + value.len()).sum();
            due(self.tables[id].len(), text, self.labels.contains(&id))
        });
        let marker = match ending {
            Ending::Complete => 0,
            Ending::Truncated => due(1, 16, paid),
            Ending::Incomplete(reason) => due(1, 16 + self.tables[reason].len(), paid),
        };
        self.price.sample + labels[0] + labels[1] + marker
    }

    /// Says that the sample has been paid for.
    pub fn settle(&mut self, sample: &Sample) {
        self.labels.extend([sample.process, sample.labels]);
        self.endings.insert(self.tables[sample.stack].ending);
    }
}
