//! Reads folded text: one stack a line, root first, then white space and a value.
//!
//! A differential file has two values on every line: before, and after.
//! Nothing says whether the first frame names a process, so it stays a frame.

use rustc_hash::FxHashMap;

use super::{
    FORMATS, Fault, bytes, check_depth, check_memory, checked_name, excerpt, is_number,
    marked_ending,
};
use crate::{
    Ending, LabelsId, Language, Location, LocationId, Mode, Profile, Room, Signal, Tables,
};

/// The share of the total by which rounding may move the values of a file.
const MAX_ROUNDING: f64 = 0.01;
/// A line's sample, and its place in the sums.
const SAMPLE_BYTES: usize = 128;

pub(super) fn read(text: &str, signal: Signal, room: &Room) -> Result<Profile, Fault> {
    let mut reader = Reader {
        profile: Profile::new(signal.measure()),
        locations: FxHashMap::default(),
        room,
    };
    let lines = bytes::lines(text).map(|(number, line)| (number, line.trim()));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let mut rows = lines.clone().map_while(|(_, line)| split(line).ok());
    let is_differential = rows.clone().all(|(stack, _)| split(stack).is_ok());
    let has_fractions = rows.any(|(_, value)| value.dot == Dot::Decimal);

    let (mut total, mut rounding) = (0.0, 0.0);
    for (index, (number, line)) in lines.enumerate() {
        let row = split(line).and_then(|(stack, value)| match value.dot {
            Dot::Either if !has_fractions => Err(not_plain(&line[stack.len()..])),
            _ if is_differential => Ok((split(stack)?.0, value)),
            _ => Ok((stack, value)),
        });
        let (stack, value) = row.map_err(|cause| match index {
            0 => Fault::at(number)(format!("{cause}: {FORMATS}")),
            _ => Fault::at(number)(cause),
        })?;
        (reader.add(stack, value.nearest)).map_err(Fault::at(number))?;
        total += value.nearest as f64;
        rounding += value.rounding;
    }
    if rounding > total * MAX_ROUNDING {
        let cause = "the values have fractions, and are too small to be rounded: \
                     multiply them into samples, or into microseconds for --mode wall";
        return Err(cause.to_owned().into());
    } else if rounding > 0.0 {
        (reader.profile).add_note("Values with fractions were rounded to whole numbers.");
    }
    if is_differential {
        reader.profile.add_note(
            "Every line ends in two values, as in a differential file. \
             Only the second, that of the later profile, was read.",
        );
    }
    if signal == Signal::Memory {
        // A byte is not an observation.
        (reader.profile.samples.iter_mut()).for_each(|it| it.count = 1);
    }
    reader.profile.aggregate();
    room.take(reader.profile.tables.footprint())
        .map_err(String::from)?;
    Ok(reader.profile)
}

pub(super) fn ends_in_value(line: &str) -> bool {
    split(line.trim()).is_ok()
}

struct Value {
    nearest: u64,
    /// How far that is from what was written.
    rounding: f64,
    dot: Dot,
}

#[derive(PartialEq)]
enum Dot {
    Absent,
    Decimal,
    /// `12.000` may be twelve or twelve thousand. Only the file's other values can tell.
    Either,
}

fn not_plain(value: &str) -> String {
    let value = excerpt(value.trim());
    format!("the value {value} is not a whole number of 0 or more, in plain digits")
}

fn split(line: &str) -> Result<(&str, Value), String> {
    let parts = line.rsplit_once([' ', '\t']);
    let Some((stack, text)) =
        parts.filter(|(_, value)| value.contains(|c: char| c.is_ascii_digit()))
    else {
        return Err(format!(
            "the line {} does not end in a space and a value",
            excerpt(line)
        ));
    };
    let (whole, digits) = text.split_once('.').unwrap_or((text, ""));
    if !is_number(whole) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(not_plain(text));
    }
    let (dot, fraction) = match digits.len() {
        0 => (Dot::Absent, Ok(0.0_f64)),
        3 if whole.len() <= 3 && whole != "0" => (Dot::Either, text[whole.len()..].parse()),
        _ => (Dot::Decimal, text[whole.len()..].parse()),
    };
    let fraction = fraction.map_err(|_| not_plain(text))?;
    let nearest = (whole.parse::<u64>().ok())
        .and_then(|whole| whole.checked_add(fraction.round() as u64))
        .ok_or_else(|| format!("the value {} is too large", excerpt(text)))?;
    let value = Value {
        nearest,
        rounding: (fraction.round() - fraction).abs(),
        dot,
    };
    Ok((stack.trim_end(), value))
}

struct Reader<'a> {
    profile: Profile,
    locations: FxHashMap<&'a str, LocationId>,
    room: &'a Room,
}

impl<'a> Reader<'a> {
    fn add(&mut self, stack: &'a str, value: u64) -> Result<(), String> {
        let value = match self.profile.measure.mode {
            Mode::Cpu => value,
            Mode::Wall => value.checked_mul(1000).ok_or("the value is too large")?,
        };
        let tables = &mut self.profile.tables;
        let names = stack.split(';').map(str::trim);
        let mut names = names.filter(|name| !name.is_empty()).peekable();
        let root = checked_name(names.peek().unwrap_or(&""))?;
        let ending = marked_ending(tables, root);
        let mut locations = Vec::new();
        for name in names.skip(ending.iter().len()) {
            let known = self.locations.entry(checked_name(name)?);
            locations.push(*known.or_insert_with(|| location(tables, name)));
            check_depth(locations.len())?;
            self.room.fits(2 * tables.footprint())?;
        }
        locations.reverse();
        let stack = tables.add_stack(locations, ending.unwrap_or(Ending::Complete));
        if value > 0 {
            self.profile
                .add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, value);
        }
        self.room.take(SAMPLE_BYTES)?;
        check_memory([&self.profile])
    }
}

/// Reads `name`, or `name (file:line)`, and `_[k]` after either.
fn location(tables: &mut Tables, text: &str) -> LocationId {
    let (text, language) = match text.strip_suffix("_[k]") {
        Some(text) if !text.is_empty() => (text, Language::Kernel),
        _ => (text, Language::Native),
    };
    let (name, file, line) = with_source(text).unwrap_or((text, "", 0));
    let function = tables.add_function(name, file, 0);
    let language = language.max(Language::of_file(file));
    tables.add_location(Location::named(function, line, language))
}

fn with_source(text: &str) -> Option<(&str, &str, u32)> {
    let (rest, line) = text.strip_suffix(')')?.rsplit_once(':')?;
    let (name, file) = rest.rsplit_once(" (")?;
    let plain = is_number(line) && !line.starts_with('0') && !name.is_empty() && !file.is_empty();
    plain.then_some((name, file, line.parse().ok()?))
}
