//! The tables of stacks, locations, functions and modules, to and from their columns.

use std::io;

use profiler_model::{Ending, Line, Location, StackId, Tables};

use super::super::part::{Set, Symbols};
use super::table::{Column, Columns, Table};

const COMPLETE: &str = "complete";
const TRUNCATED: &str = "truncated";
const INCOMPLETE: &str = "incomplete: ";

/// Each item once, in the order in which they first come.
fn numbered<T: std::hash::Hash + Eq>(items: impl Iterator<Item = T>) -> Set<T> {
    let mut set = Set::default();
    items.for_each(|item| _ = set.insert(item));
    set
}

fn number<T: std::hash::Hash + Eq>(set: &Set<T>, item: T) -> i64 {
    set.get_index_of(&item).map_or(-1, |index| index as i64)
}

pub(super) fn write(
    tables: &Tables,
    stacks: &[StackId],
    mut table: impl FnMut(&str, Columns<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let all = || stacks.iter().map(|&id| &tables[id]);
    let root_first = || all().map(|stack| stack.locations.iter().rev().copied());
    let locations = &numbered(root_first().flatten());
    let paths = root_first().map(|path| path.map(|id| number(locations, id)));
    let endings = all().map(|stack| match stack.ending {
        Ending::Complete => COMPLETE.to_owned(),
        Ending::Truncated => TRUNCATED.to_owned(),
        Ending::Incomplete(reason) => format!("{INCOMPLETE}{}", &tables[reason]),
    });
    let columns = vec![
        ("id", Column::positions(stacks.len())),
        ("locations", Column::int_lists(paths)),
        ("ending", Column::texts(endings)),
    ];
    table("stacks", columns)?;

    let all = || locations.iter().map(|&id| &tables[id]);
    let lines = || all().map(|location| location.lines.iter());
    let modules = &numbered(all().filter_map(|location| location.module));
    let functions = &numbered(lines().flatten().map(|line| line.function));
    let in_modules = all().map(|location| location.module.map_or(-1, |id| number(modules, id)));
    let in_functions = lines().map(|lines| lines.map(|line| number(functions, line.function)));
    let numbers = lines().map(|lines| lines.map(|line| line.line.into()));
    let languages = locations.iter().map(|&id| tables.frame_type(id));
    let internal = all().map(|location| location.runtime_internal.into());
    let columns = vec![
        ("id", Column::positions(locations.len())),
        ("module", Column::codes(in_modules)),
        ("address", Column::ints(all().map(|it| it.address))),
        ("functions", Column::int_lists(in_functions)),
        ("lines", Column::int_lists(numbers)),
        ("language", Column::texts(languages)),
        ("runtime_internal", Column::ints(internal)),
    ];
    table("locations", columns)?;

    let all = || functions.iter().map(|&id| tables[id]);
    let starts = all().map(|function| function.start_line.into());
    let columns = vec![
        ("id", Column::positions(functions.len())),
        ("name", Column::texts(all().map(|it| &tables[it.name]))),
        ("file", Column::texts(all().map(|it| &tables[it.file]))),
        ("start_line", Column::ints(starts)),
    ];
    table("functions", columns)?;

    let all = || modules.iter().map(|&id| tables[id]);
    let build_ids = all().map(|module| &tables[module.build_id]);
    let columns = vec![
        ("id", Column::positions(modules.len())),
        ("path", Column::texts(all().map(|it| &tables[it.path]))),
        ("build_id", Column::texts(build_ids)),
    ];
    table("modules", columns)
}

pub(super) fn read(open: impl Fn(&str) -> io::Result<Table>) -> io::Result<Symbols> {
    let mut symbols = Symbols::default();
    let tables = &mut symbols.tables;

    let (table, mut modules) = (open("modules")?, Vec::new());
    let (mut paths, mut build_ids) = (table.texts("path")?, table.texts("build_id")?);
    for _ in 0..table.rows {
        modules.push(tables.add_module(paths.text()?, build_ids.text()?));
    }

    let (table, mut functions) = (open("functions")?, Vec::new());
    let (mut names, mut files) = (table.texts("name")?, table.texts("file")?);
    let mut starts = table.ints("start_line")?;
    for _ in 0..table.rows {
        functions.push(tables.add_function(names.text()?, files.text()?, starts.int()? as u32));
    }

    let (table, mut locations) = (open("locations")?, Vec::new());
    let (mut in_modules, mut addresses) = (table.ints("module")?, table.ints("address")?);
    let (mut in_functions, mut lines) = (table.int_lists("functions")?, table.int_lists("lines")?);
    let (mut languages, mut internal) = (table.texts("language")?, table.ints("runtime_internal")?);
    for _ in 0..table.rows {
        let pairs = in_functions.list()?.iter().zip(lines.list()?);
        let lines = pairs.map(|(&function, &line)| Line {
            function: functions[function as usize],
            line: line as u32,
        });
        let module = usize::try_from(in_modules.int()?).ok();
        let location = Location {
            module: module.map(|module| modules[module]),
            address: addresses.int()? as u64,
            lines: lines.collect(),
            runtime_internal: internal.int()? != 0,
            ..Location::default()
        };
        locations.push(tables.add_typed_location(location, languages.text()?));
    }

    let table = open("stacks")?;
    let (mut paths, mut endings) = (table.int_lists("locations")?, table.texts("ending")?);
    for _ in 0..table.rows {
        let ending = match endings.text()? {
            COMPLETE => Ending::Complete,
            TRUNCATED => Ending::Truncated,
            other => Ending::Incomplete(
                tables.add_string(other.strip_prefix(INCOMPLETE).unwrap_or(other)),
            ),
        };
        let leaf_first = paths.list()?.iter().rev();
        let leaf_first = leaf_first.map(|&location| locations[location as usize]);
        let stack = tables.add_stack(leaf_first.collect(), ending);
        symbols.stacks.push(stack);
    }
    Ok(symbols)
}
