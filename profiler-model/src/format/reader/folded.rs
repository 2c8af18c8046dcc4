//! Reads folded text: one stack a line, root first, then white space and a value.
//!
//! Nothing says whether the first frame names a process, so it stays a frame.

use rustc_hash::FxHashMap;

use super::{
    FORMATS, Fault, bytes, check_depth, check_memory, checked_name, excerpt, is_number,
    marked_ending,
};
use crate::{Ending, LabelsId, Language, Location, LocationId, Measure, Mode, Profile, Tables};

pub(super) fn read(text: &str, mode: Mode) -> Result<Profile, Fault> {
    let mut reader = Reader {
        profile: Profile::new(match mode {
            Mode::Cpu => Measure::cpu_clock(0),
            Mode::Wall => Measure::wall_clock(0),
        }),
        locations: FxHashMap::default(),
    };
    let (mut stacks, mut with_two_values) = (0, 0);
    for (number, line) in bytes::lines(text) {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (stack, value) = split(line).map_err(|cause| match stacks {
            0 => Fault::at(number)(format!("{cause}: {FORMATS}")),
            _ => Fault::at(number)(cause),
        })?;
        reader.add(stack, value).map_err(Fault::at(number))?;
        stacks += 1;
        with_two_values += usize::from(ends_in_value(stack));
    }
    if stacks > 1 && with_two_values == stacks {
        reader.profile.add_note(
            "Every line ends in two numbers, as in a differential file: \
             the first was read as part of a name.",
        );
    }
    reader.profile.aggregate();
    Ok(reader.profile)
}

pub(super) fn ends_in_value(line: &str) -> bool {
    split(line.trim()).is_ok()
}

fn split(line: &str) -> Result<(&str, u64), String> {
    let parts = line.rsplit_once([' ', '\t']);
    let Some((stack, value)) =
        parts.filter(|(_, value)| value.contains(|c: char| c.is_ascii_digit()))
    else {
        return Err(format!(
            "the line {} does not end in a space and a value",
            excerpt(line)
        ));
    };
    // `12.0` is 12, but `12.000` may be twelve thousand.
    let whole = match value.split_once('.') {
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|it| it == b'0') => whole,
        _ => value,
    };
    if !is_number(whole) {
        return Err(format!(
            "the value {} is not a whole number of 0 or more, in plain digits",
            excerpt(value)
        ));
    }
    let value = whole
        .parse()
        .map_err(|_| format!("the value {} is too large", excerpt(value)))?;
    Ok((stack.trim_end(), value))
}

struct Reader<'a> {
    profile: Profile,
    locations: FxHashMap<&'a str, LocationId>,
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
        }
        locations.reverse();
        let stack = tables.add_stack(locations, ending.unwrap_or(Ending::Complete));
        if value > 0 {
            self.profile
                .add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, value);
        }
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
    tables.add_location(Location::named(function, line, language))
}

fn with_source(text: &str) -> Option<(&str, &str, u32)> {
    let (rest, line) = text.strip_suffix(')')?.rsplit_once(':')?;
    let (name, file) = rest.rsplit_once(" (")?;
    let plain = is_number(line) && !line.starts_with('0') && !name.is_empty() && !file.is_empty();
    plain.then_some((name, file, line.parse().ok()?))
}
