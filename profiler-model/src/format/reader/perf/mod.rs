//! Reads the output of `perf script`: a line for each sample, then its call chain, leaf first.

mod line;

use self::line::{Frame, Header};
use super::{
    Fault, MAX_MEASURES, bytes, check_depth, check_memory, checked_name, divide_into_periods,
    excerpt, folded, is_kernel,
};
use crate::{Ending, Language, Line, Location, Measure, Profile, Sample, StackId, Tables, label};

const KERNEL_START: u64 = 0xffff_8000_0000_0000;
/// What perf says on standard error, which people save too.
const CHATTER: &[&str] = &[
    "Warning:",
    "Processed ",
    "Check IO/CPU overload",
    "[ perf record:",
    "Failed to open ",
    "no symbols found in ",
];
const UNKNOWN_ROOTS: &str = "From perf, which does not say whether a stack reached its root.";

pub(super) fn recognizes(text: &str) -> bool {
    let lines = bytes::lines(text).map(|(_, line)| line);
    let content = lines.filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    content.take(20).any(|line| {
        let header = Header::parse(line);
        let frame = Frame::is_indented(line) && Frame::parse(line).is_some();
        let frame = frame || Frame::starts_with_long_address(line);
        (frame || header.time.is_some() || header.frame.is_some()) && !folded::ends_in_value(line)
    })
}

pub(super) fn read(text: &str) -> Result<Vec<Profile>, Fault> {
    let mut reader = Reader::default();
    for (number, line) in bytes::lines(text) {
        reader.line(number, line)?;
    }
    reader.end_sample()?;
    if !reader.has_frames && !reader.profiles.is_empty() {
        return Err(
            "the samples have no stacks: add `ip,sym` to the -F of `perf script`"
                .to_owned()
                .into(),
        );
    }
    let mut profiles = reader.profiles;
    let samples = profiles.iter().flat_map(|profile| &profile.samples);
    let start = samples.filter_map(|sample| sample.timestamp).min();
    for profile in &mut profiles {
        // perf's clock starts at boot, so only the distances between its times mean anything.
        for time in profile
            .samples
            .iter_mut()
            .flat_map(|sample| &mut sample.timestamp)
        {
            *time -= start.unwrap_or(0);
            profile.window.end = profile.window.end.max(time.saturating_add(1));
        }
        if profile.measure.period > 0 {
            divide_into_periods(profile, 0);
        }
        profile.add_note(UNKNOWN_ROOTS);
    }
    profiles.sort_by_key(|profile| std::cmp::Reverse(profile.samples.len()));
    if let Some(main) = profiles.first_mut() {
        main.add_lost("perf", reader.lost);
    }
    Ok(profiles)
}

/// A sample whose call chain may go on.
#[derive(Default)]
struct Open<'a> {
    number: usize,
    line: &'a str,
    header: Header<'a>,
    frames: Vec<Frame<'a>>,
}

impl Open<'_> {
    /// Whether `line` is a frame that has no indentation: old versions of perf print none, and
    /// pasting loses it. `next` is the same line, read as the start of a sample. That can look
    /// alike, since `cc1` and `dd` are both programs and addresses.
    fn goes_on_with(&self, line: &str, next: &Header<'_>) -> bool {
        if self.header.frame.is_some() || next.time.is_some() {
            return false;
        }
        let Some(frame) = Frame::parse(line) else {
            return false;
        };
        if line.trim_end().ends_with(')') {
            return true;
        }
        let is_sample = self.header.is_certain() || !self.header.event.is_empty();
        next.event.is_empty()
            && !frame.name.starts_with(|c: char| c.is_ascii_digit())
            && (is_sample || Frame::starts_with_long_address(line))
            && !Frame::starts_with_long_address(self.line)
    }
}

#[derive(Default)]
struct Reader<'a> {
    /// Until the end, values are weights, and a period of 1 says that the samples have periods.
    profiles: Vec<Profile>,
    open: Option<Open<'a>>,
    /// Inside a record that is not a sample.
    skipping: bool,
    has_frames: bool,
    lost: u64,
}

impl<'a> Reader<'a> {
    fn line(&mut self, number: usize, line: &'a str) -> Result<(), Fault> {
        if line.trim().is_empty() {
            self.skipping = false;
            return self.end_sample();
        }
        if Frame::is_indented(line) {
            return self.frame(number, line).map_err(Fault::at(number));
        }
        if let Some(open) = &mut self.open {
            let last = open.frames.last_mut().or(open.header.frame.as_mut());
            if last.is_some_and(|frame| frame.take_source(line)) {
                return Ok(());
            }
        }
        let header = Header::parse(line);
        let chatter = || CHATTER.iter().any(|start| line.starts_with(start));
        if header.time.is_none() && (line.starts_with('#') || chatter()) {
            return Ok(());
        }
        if (self.open.as_ref()).is_some_and(|open| open.goes_on_with(line, &header)) {
            return self.frame(number, line).map_err(Fault::at(number));
        }
        self.end_sample()?;
        let record = line
            .split_once("PERF_RECORD_")
            .filter(|_| header.frame.is_none());
        self.skipping = record.is_some();
        if let Some((_, record)) = record {
            let lost = record.strip_prefix("LOST lost ");
            let lost = lost.and_then(|count| count.trim().parse().ok());
            self.lost = self.lost.saturating_add(lost.unwrap_or(0));
        } else {
            self.open = Some(Open {
                number,
                line,
                header,
                frames: Vec::new(),
            });
        }
        Ok(())
    }

    fn frame(&mut self, number: usize, line: &'a str) -> Result<(), String> {
        if self.skipping {
            return Ok(());
        }
        let frame = Frame::parse(line).ok_or_else(|| {
            format!(
                "the frame {} does not start with an address",
                excerpt(line.trim())
            )
        })?;
        let open = self.open.get_or_insert_with(|| Open {
            number,
            ..Open::default()
        });
        open.frames.push(frame);
        check_depth(open.frames.len())
    }

    fn end_sample(&mut self) -> Result<(), Fault> {
        let Some(open) = self.open.take() else {
            return Ok(());
        };
        self.add(&open).map_err(Fault::at(open.number))
    }

    fn add(&mut self, open: &Open<'_>) -> Result<(), String> {
        let header = &open.header;
        let frames = match &open.frames[..] {
            [] => header.frame.as_slice(),
            frames => frames,
        };
        // perf ends each field with a space.
        if frames.is_empty() && !header.is_certain() && !open.line.ends_with(' ') {
            let line = excerpt(open.line);
            return Err(format!(
                "the line {line} is neither a sample nor a frame of `perf script`"
            ));
        }
        // A sample's first line is missing, or a blank line has split its call chain.
        if open.line.is_empty() && self.profiles.iter().any(is_timed) {
            return Err("a frame follows a blank line, so it belongs to no sample".into());
        }
        self.has_frames |= !frames.is_empty();
        let (profile, value) = self.profile_of(header)?;
        let tables = &mut profile.tables;
        let process = [
            (label::PROCESS_NAME, checked_name(header.comm)?),
            (label::PROCESS_PID, checked_name(header.pid)?),
        ];
        let own = [
            (label::THREAD_ID, checked_name(header.tid)?),
            (label::CPU, checked_name(header.cpu)?),
        ];
        let sample = Sample {
            stack: stack(tables, frames)?,
            process: tables.add_labels(process),
            labels: tables.add_labels(own),
            timestamp: header.time,
            value,
            count: 1,
        };
        if value > 0 {
            profile.samples.push(sample);
        }
        check_memory(&self.profiles)
    }

    /// The profile that a sample belongs in, and its value there.
    fn profile_of(&mut self, header: &Header<'_>) -> Result<(&mut Profile, u64), String> {
        // Without the event, the period has no unit.
        let period = header.period.filter(|_| !header.event.is_empty());
        let weighed = u64::from(period.is_some());
        let measure = match checked_name(header.event)? {
            "" | "cpu-clock" | "task-clock" => Measure::cpu_clock(weighed),
            event => Measure::counter(event, weighed),
        };
        let known = self
            .profiles
            .iter()
            .position(|it| it.measure.same_kind(&measure));
        let index = known.unwrap_or(self.profiles.len());
        if index == MAX_MEASURES {
            return Err(format!("the file has over {MAX_MEASURES} events"));
        } else if known.is_none() {
            self.profiles.push(Profile::new(measure));
        } else if self.profiles[index].measure != measure {
            return Err(
                "the sample has other fields than those before it; is the file cut short?".into(),
            );
        }
        Ok((&mut self.profiles[index], period.unwrap_or(1)))
    }
}

fn is_timed(profile: &Profile) -> bool {
    profile
        .samples
        .last()
        .is_some_and(|sample| sample.timestamp.is_some())
}

fn stack(tables: &mut Tables, frames: &[Frame<'_>]) -> Result<StackId, String> {
    // perf's DWARF unwinder ends a walk that failed with an address of all ones.
    let (frames, ending) = match frames {
        [frames @ .., root] if root.address == u64::MAX => {
            (frames, Ending::Incomplete(tables.add_string("perf")))
        }
        frames => (frames, Ending::Complete),
    };
    let mut locations = Vec::new();
    for group in frames.chunk_by(|inner, outer| inner.inlined && inner.address == outer.address) {
        let Frame {
            address, module, ..
        } = group[group.len() - 1];
        let mut lines = Vec::new();
        for frame in group.iter().filter(|frame| !frame.name.is_empty()) {
            let function =
                tables.add_function(checked_name(frame.name)?, checked_name(frame.file)?, 0);
            lines.push(Line {
                function,
                line: frame.line,
            });
        }
        let module = checked_name(module)?;
        let language = if address >= KERNEL_START || is_kernel(module) {
            Language::Kernel
        } else if module.contains("/perf-") && module.ends_with(".map")
            || module.contains("/jitted-")
        {
            Language::Jit
        } else {
            Language::Native
        };
        let module = (!module.is_empty()).then(|| tables.add_module(module, ""));
        locations.push(tables.add_location(Location {
            module,
            address,
            lines,
            language,
            runtime_internal: false,
        }));
    }
    Ok(tables.add_stack(locations, ending))
}
