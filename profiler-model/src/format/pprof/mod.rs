//! Writes pprof: gzipped protobuf, with dense ids that start at 1.

pub(super) mod message;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Kind, Language, LocationId, Measure, ModuleId, Profile, Sample, Tables};

/// Starts the comment that states a profile's kind, where a reader would take it for another.
pub(super) const KIND_COMMENT: &str = "pilotlight.kind=";

/// The kind of a sample type in a file that does not state it. Go counts allocations and
/// contention from the start of the process, unless it was asked for a duration.
pub(super) fn implied_kind(measure: &Measure, duration: u64) -> Kind {
    match measure.event.as_str() {
        "alloc_space" | "alloc_objects" | "contentions" | "delay" | "threadcreate"
            if duration == 0 =>
        {
            Kind::Cumulative
        }
        _ => measure.usual_kind(),
    }
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&plain_pprof(profile))?;
    gzip.finish().map(drop)
}

/// The message of a pprof file, before it is compressed. Its last sample type has the amounts.
pub fn plain_pprof(profile: &Profile) -> Vec<u8> {
    convert(profile).encode_to_vec()
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

fn convert(profile: &Profile) -> message::Profile {
    let measure = &profile.measure;
    let mut builder = Builder::default();
    builder.string("");
    let name = match measure.event.as_str() {
        Measure::CPU_CLOCK => "cpu",
        Measure::WALL_CLOCK => "wall",
        event => event,
    };
    let count = builder.value_type("samples", "count");
    let weight = builder.value_type(name, &measure.unit);
    // Without a period there are no weights, and a column of zeros would be the one shown.
    let columns = if measure.weight(1) > 0 { 2 } else { 1 };

    let mut samples = Vec::new();
    for sample in &profile.summed_samples() {
        let mut converted = builder.sample(&profile.tables, sample);
        converted.values =
            [sample.count, measure.weight(sample.value)].map(signed)[..columns].to_vec();
        samples.push(converted);
    }
    let quality = profile.quality().to_string();
    let kind = (profile.kind() != implied_kind(measure, profile.window.duration()))
        .then(|| format!("{KIND_COMMENT}{}", profile.kind()));
    let comments = profile
        .notes
        .iter()
        .chain(&kind)
        .chain([&quality])
        .map(|text| builder.string(text))
        .collect();
    message::Profile {
        sample_types: [count, weight][..columns].to_vec(),
        samples,
        strings: builder.strings.into_iter().collect(),
        time_nanos: signed(profile.window.start),
        duration_nanos: signed(profile.window.duration()),
        period_type: Some(weight),
        period: signed(measure.period),
        comments,
        is_whole_run: profile.is_whole_run(),
        ..builder.out
    }
}

#[derive(Default)]
struct Builder {
    out: message::Profile,
    strings: IndexSet<String, FxBuildHasher>,
    mappings: FxHashMap<ModuleId, u64>,
    functions: FxHashMap<(i64, i64, u32), u64>,
    locations: FxHashMap<LocationId, u64>,
    markers: FxHashMap<u64, u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.to_owned()).0) as i64
    }

    fn value_type(&mut self, name: &str, unit: &str) -> message::ValueType {
        message::ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    fn sample(&mut self, tables: &Tables, sample: &Sample) -> message::Sample {
        let stack = &tables[sample.stack];
        let mut location_ids: Vec<_> = stack
            .locations
            .iter()
            .map(|&id| self.location(tables, id))
            .collect();
        location_ids.extend(
            tables
                .ending_marker(stack.ending)
                .map(|name| self.marker(&name)),
        );
        let inherited = tables
            .labels(sample.process)
            .filter(|(name, _)| tables.label(sample.labels, name).is_none());
        let labels = inherited
            .chain(tables.labels(sample.labels))
            .map(|(name, value)| message::Label {
                key: self.string(name),
                text: self.string(value),
                number: 0,
            })
            .collect();
        message::Sample {
            location_ids,
            values: Vec::new(),
            labels,
        }
    }

    fn location(&mut self, tables: &Tables, id: LocationId) -> u64 {
        if let Some(&known) = self.locations.get(&id) {
            return known;
        }
        let location = &tables[id];
        let mut start_lines = location
            .lines
            .iter()
            .map(|line| tables[line.function].start_line);
        let lines = tables
            .frames(id)
            .map(|frame| message::Line {
                function_id: self.function(
                    &frame.name,
                    frame.file,
                    start_lines.next().unwrap_or(0),
                ),
                line: frame.line.into(),
            })
            .collect();
        let mapping_id = location
            .module
            .map_or(0, |module| self.mapping(tables, module, location.address));
        let number = self.push_location(mapping_id, location.address, lines);
        if location.language != Language::Native {
            self.out.locations[number as usize - 1].frame_type = self.string(tables.frame_type(id));
        }
        self.locations.insert(id, number);
        number
    }

    /// A root frame that says why the true root is missing.
    fn marker(&mut self, name: &str) -> u64 {
        let function_id = self.function(name, "", 0);
        if let Some(&known) = self.markers.get(&function_id) {
            return known;
        }
        let number = self.push_location(
            0,
            0,
            vec![message::Line {
                function_id,
                line: 0,
            }],
        );
        self.markers.insert(function_id, number);
        number
    }

    fn push_location(&mut self, mapping_id: u64, address: u64, lines: Vec<message::Line>) -> u64 {
        let id = self.out.locations.len() as u64 + 1;
        self.out.locations.push(message::Location {
            id,
            mapping_id,
            address,
            lines,
            frame_type: 0,
        });
        id
    }

    fn function(&mut self, name: &str, file: &str, start_line: u32) -> u64 {
        let (name, file_name) = (self.string(name), self.string(file));
        *self
            .functions
            .entry((name, file_name, start_line))
            .or_insert_with(|| {
                let id = self.out.functions.len() as u64 + 1;
                self.out.functions.push(message::Function {
                    id,
                    name,
                    file_name,
                    start_line: start_line.into(),
                    system_name: 0,
                });
                id
            })
    }

    /// Addresses are file offsets, so every mapping starts at 0, and grows to hold `address`.
    fn mapping(&mut self, tables: &Tables, module: ModuleId, address: u64) -> u64 {
        let file_name = self.string(&tables[tables[module].path]);
        let build_id = self.string(&tables[tables[module].build_id]);
        let mappings = &mut self.out.mappings;
        let id = *self.mappings.entry(module).or_insert_with(|| {
            let id = mappings.len() as u64 + 1;
            // `has_functions` keeps pprof from naming frames by whatever file it finds at that path.
            mappings.push(message::Mapping {
                id,
                memory_start: 0,
                memory_limit: 0,
                file_offset: 0,
                file_name,
                build_id,
                has_functions: true,
            });
            id
        });
        let limit = &mut mappings[id as usize - 1].memory_limit;
        *limit = address.saturating_add(1).max(*limit);
        id
    }
}
