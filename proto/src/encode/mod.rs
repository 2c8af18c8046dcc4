//! From the model to OTLP: one resource for each process, each with one profile.

mod dictionary;

use opentelemetry_proto::tonic::resource::v1::Resource;
use profiler_model::{
    Copier, Ending, Kind, LabelsId, Link, Measure, Mode, Profile, Sample, Tables, Window,
};
use prost::Message;

use self::dictionary::{Dictionary, Value};
use crate::common::{AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value};
use crate::{ExportRequest, keys, wire};

/// One of the requests that a profile was split into.
#[derive(Debug)]
#[non_exhaustive]
pub struct Part {
    pub request: ExportRequest,
    /// The observations in it.
    pub samples: u64,
}

/// Encodes `profile` as one request, however large.
///
/// Its `profile_id`s count up from `first_id`, which should be random. OTLP has no empty profiles,
/// so a profile without samples gives a request without profiles.
pub fn encode(profile: &Profile, first_id: u128) -> ExportRequest {
    Encoder::new(profile, first_id).request(&sorted_samples(profile), true)
}

/// Like [`encode`], for profiles of any measures.
pub fn encode_all(profiles: &[Profile], first_id: u128) -> ExportRequest {
    // A request has one dictionary, so the profiles need the same tables.
    let mut tables = Tables::default();
    let shared: Vec<_> = profiles
        .iter()
        .map(|profile| {
            let mut copier = Copier::new(&profile.tables, &mut tables);
            let samples = profile.samples.iter().map(|sample| copier.sample(sample));
            let mut copy = Profile {
                samples: samples.collect(),
                window: profile.window,
                notes: profile.notes.clone(),
                lost: profile.lost.clone(),
                ..Profile::new(profile.measure.clone())
            };
            copy.set_kind(profile.kind());
            copy
        })
        .collect();
    let mut dictionary = Dictionary::new(&tables);
    let mut resource_profiles = Vec::new();
    for profile in &shared {
        let mut encoder = Encoder::new(
            profile,
            first_id.wrapping_add(resource_profiles.len() as u128),
        );
        encoder.tables = &tables;
        resource_profiles.extend(encoder.resources(
            &mut dictionary,
            &sorted_samples(profile),
            true,
        ));
    }
    ExportRequest {
        resource_profiles,
        dictionary: Some(dictionary.out),
    }
}

/// Like [`encode`], but as requests of at most `max_bytes` each, unless one sample alone is larger,
/// or one process's snapshot, whose parts would each count as a snapshot. The counts of lost samples are in the first.
pub fn split(profile: &Profile, first_id: u128, max_bytes: usize) -> Vec<Part> {
    let mut encoder = Encoder::new(profile, first_id);
    let samples = sorted_samples(profile);
    let mut parts = Vec::new();
    let mut pending = vec![samples.as_slice()];
    while let Some(samples) = pending.pop().filter(|samples| !samples.is_empty()) {
        let request = encoder.request(samples, parts.is_empty());
        let pieces = request.encoded_len().div_ceil(max_bytes.max(1));
        let pieces = cut(samples, pieces, profile.kind());
        if pieces.len() > 1 {
            pending.extend(pieces.into_iter().rev());
        } else {
            let samples = samples
                .iter()
                .fold(0, |sum, sample| sample.count.saturating_add(sum));
            parts.push(Part { request, samples });
        }
    }
    parts
}

/// About so many `pieces`, of about the same length.
fn cut(mut samples: &[Sample], pieces: usize, kind: Kind) -> Vec<&[Sample]> {
    let (length, mut all) = (samples.len().div_ceil(pieces), Vec::new());
    while !samples.is_empty() {
        let mut end = length.min(samples.len());
        if kind != Kind::Sum && end < samples.len() {
            // Before the process that the cut would fall in or, if that is the first, after it.
            let process = samples[end].process;
            end = match samples.partition_point(|it| it.process < process) {
                0 => samples.partition_point(|it| it.process <= process),
                start => start,
            };
        }
        all.extend(samples.split_off(..end));
    }
    all
}

fn sorted_samples(profile: &Profile) -> Vec<Sample> {
    let mut samples = profile.samples.clone();
    samples.sort_unstable_by_key(|sample| {
        (
            sample.process,
            sample.stack,
            sample.labels,
            sample.timestamp,
        )
    });
    samples
}

fn signed(value: u64) -> i64 {
    i64::try_from(value).unwrap_or(i64::MAX)
}

struct Encoder<'a> {
    profile: &'a Profile,
    /// Those that its samples' ids belong to.
    tables: &'a Tables,
    window: Window,
    next_id: u128,
}

impl<'a> Encoder<'a> {
    fn new(profile: &'a Profile, next_id: u128) -> Self {
        // Parca refuses a timestamp outside the window.
        let times = profile.samples.iter().filter_map(|sample| sample.timestamp);
        let instants = times.map(|start| Window {
            start,
            end: start.saturating_add(1),
        });
        Self {
            profile,
            tables: &profile.tables,
            window: instants.fold(profile.window, Window::union),
            next_id,
        }
    }

    fn request(&mut self, samples: &[Sample], with_losses: bool) -> ExportRequest {
        let mut dictionary = Dictionary::new(self.tables);
        ExportRequest {
            resource_profiles: self.resources(&mut dictionary, samples, with_losses),
            dictionary: Some(dictionary.out),
        }
    }

    fn resources(
        &mut self,
        dictionary: &mut Dictionary<'a>,
        samples: &[Sample],
        mut with_losses: bool,
    ) -> Vec<wire::ResourceProfiles> {
        let header = self.header(dictionary);
        let mut resource_profiles = Vec::new();
        for samples in samples.chunk_by(|a, b| a.process == b.process) {
            let mut profile = header.clone();
            profile.profile_id = self.next_id.to_be_bytes().to_vec();
            self.next_id = self.next_id.wrapping_add(1);
            profile.samples = self.samples(dictionary, samples);
            if std::mem::take(&mut with_losses) {
                profile
                    .attribute_indices
                    .extend(self.profile.lost.iter().map(|(reason, &count)| {
                        dictionary.attribute(
                            &format!("{}{reason}", keys::LOST),
                            Value::Integer(signed(count)),
                        )
                    }));
            }
            let scope = InstrumentationScope {
                name: "pilotlight".into(),
                ..Default::default()
            };
            resource_profiles.push(wire::ResourceProfiles {
                resource: Some(self.resource(samples[0].process)),
                scope_profiles: vec![wire::ScopeProfiles {
                    scope: Some(scope),
                    profiles: vec![profile],
                    ..Default::default()
                }],
                ..Default::default()
            });
        }
        resource_profiles
    }

    /// What the profiles of all processes have in common.
    fn header(&self, dictionary: &mut Dictionary<'a>) -> wire::Profile {
        let Profile { measure, notes, .. } = self.profile;
        let unit = measure.unit.as_str();
        let (sample_type, period_type) = match (measure.mode, measure.event.as_str()) {
            // Another receiver would add it to the wall time of threads.
            (Mode::Wall, Measure::TASKS) => ((Measure::TASKS, unit), (Measure::TASKS, unit)),
            (Mode::Wall, _) => (("wall", unit), ("wall", unit)),
            (Mode::Cpu, Measure::CPU_CLOCK) => (("samples", "count"), ("cpu", unit)),
            (Mode::Cpu, event) => (("samples", "count"), (event, unit)),
        };
        let [sample_type, period_type] = [sample_type, period_type].map(|(name, unit)| {
            Some(wire::ValueType {
                type_strindex: dictionary.string(name),
                unit_strindex: dictionary.string(unit),
            })
        });
        let mut attribute_indices = Vec::new();
        if measure.mode == Mode::Wall && measure.event != Measure::WALL_CLOCK {
            attribute_indices.push(dictionary.attribute(keys::EVENT, Value::Text(&measure.event)));
        }
        let kind = self.profile.kind();
        if kind != measure.usual_kind() {
            attribute_indices.push(dictionary.attribute(keys::KIND, Value::Text(kind.name())));
        }
        if !notes.is_empty() {
            let values = notes.iter().map(|note| Value::Text(note).into()).collect();
            let value = Some(any_value::Value::ArrayValue(ArrayValue { values }));
            attribute_indices.push(dictionary.push_attribute(keys::NOTES, AnyValue { value }));
        }
        wire::Profile {
            sample_type,
            period_type,
            period: signed(measure.period),
            time_unix_nano: self.window.start,
            duration_nano: self.window.duration(),
            attribute_indices,
            ..Default::default()
        }
    }

    /// Keys and values are inline: neither Pyroscope nor Parca resolves references here.
    fn resource(&self, process: LabelsId) -> Resource {
        let attributes = self.tables.labels(process).map(|(name, value)| KeyValue {
            key: keys::for_label(name).into_owned(),
            value: Some(Value::of_label(name, value).into()),
            key_strindex: 0,
        });
        Resource {
            attributes: attributes.collect(),
            ..Default::default()
        }
    }

    /// A wire sample has timestamps only, or one value: Pyroscope refuses several values.
    fn samples(&self, dictionary: &mut Dictionary<'a>, samples: &[Sample]) -> Vec<wire::Sample> {
        let mode = self.profile.measure.mode;
        let is_tick = |sample: &Sample| {
            mode == Mode::Cpu
                && sample.timestamp.is_some()
                && (sample.value, sample.count) == (1, 1)
        };
        let alike = |a: &Sample, b: &Sample| {
            (a.stack, a.labels) == (b.stack, b.labels) && is_tick(a) && is_tick(b)
        };
        let convert = |run: &[Sample]| {
            let first = &run[0];
            let (stack_index, ending) = dictionary.stack(first.stack);
            // OTLP's link has both ids. One alone goes as an attribute.
            let link = Some(self.tables.link(first.labels));
            let link = link.filter(|link| Link::LABELS.iter().all(|name| link.has(name)));
            let link = link.unwrap_or_default();
            wire::Sample {
                stack_index,
                attribute_indices: self.attributes(dictionary, first, ending, link),
                link_index: dictionary.link(link),
                values: if is_tick(first) {
                    Vec::new()
                } else {
                    vec![signed(first.value)]
                },
                timestamps_unix_nano: run.iter().filter_map(|sample| sample.timestamp).collect(),
            }
        };
        samples.chunk_by(alike).map(convert).collect()
    }

    fn attributes(
        &self,
        dictionary: &mut Dictionary<'a>,
        sample: &Sample,
        ending: Ending,
        link: Link,
    ) -> Vec<i32> {
        let tables = self.tables;
        let mut indices: Vec<_> = tables
            .labels(sample.labels)
            .filter(|(name, _)| !link.has(name))
            .map(|(name, value)| {
                dictionary.attribute(&keys::for_label(name), Value::of_label(name, value))
            })
            .collect();
        match ending {
            Ending::Complete => {}
            Ending::Truncated => indices.push(dictionary.attribute(keys::TRUNCATED, Value::True)),
            Ending::Incomplete(reason) => {
                indices.push(dictionary.attribute(keys::INCOMPLETE, Value::Text(&tables[reason])))
            }
        }
        let implied = match self.profile.measure.mode {
            Mode::Cpu => sample.value,
            Mode::Wall => 1,
        };
        if sample.count != implied {
            indices.push(dictionary.attribute(keys::COUNT, Value::Integer(signed(sample.count))));
        }
        indices
    }
}
