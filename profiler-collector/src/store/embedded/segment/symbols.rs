//! The tables of stacks, locations, functions and modules, to and from their columns.

use std::io;

use profiler_model::{Ending, FunctionId, Language, Line, Location, LocationId, ModuleId};

use super::super::part::{Set, Symbols};
use super::schema::Columns;
use super::table::{Column, Table, text};

/// The names of the tables, in the order that the functions below take and give them.
pub(super) const TABLES: [&str; 4] = ["modules", "functions", "locations", "stacks"];

const COMPLETE: &str = "complete";
const TRUNCATED: &str = "truncated";
const INCOMPLETE: &str = "incomplete: ";

pub(super) fn write(symbols: &Symbols) -> [Columns; 4] {
    let tables = &symbols.tables;
    let mut locations = Set::<LocationId>::default();
    let mut functions = Set::<FunctionId>::default();
    let mut modules = Set::<ModuleId>::default();

    let all = || symbols.stacks.iter().map(|&id| &tables[id]);
    let paths = all().map(|stack| {
        let root_first = stack.locations.iter().rev();
        Vec::from_iter(root_first.map(|&id| locations.insert_full(id).0 as i64))
    });
    let endings = all().map(|stack| match stack.ending {
        Ending::Complete => COMPLETE.to_owned(),
        Ending::Truncated => TRUNCATED.to_owned(),
        Ending::Incomplete(reason) => format!("{INCOMPLETE}{}", &tables[reason]),
    });
    let stacks = vec![
        ("id", Column::positions(symbols.stacks.len())),
        ("locations", Column::IntLists(paths.collect())),
        ("ending", Column::texts(endings)),
    ];

    let all = || locations.iter().map(|&id| &tables[id]);
    let in_modules = all().map(|location| {
        location
            .module
            .map_or(-1, |id| modules.insert_full(id).0 as i64)
    });
    let in_functions = all().map(|location| {
        Vec::from_iter(
            location
                .lines
                .iter()
                .map(|line| functions.insert_full(line.function).0 as i64),
        )
    });
    let lines = all().map(|location| location.lines.iter().map(|line| line.line.into()));
    let locations = vec![
        ("id", Column::positions(locations.len())),
        ("module", Column::Codes(in_modules.collect())),
        (
            "address",
            Column::ints(all().map(|location| location.address)),
        ),
        ("functions", Column::IntLists(in_functions.collect())),
        ("lines", Column::IntLists(lines.collect())),
        (
            "language",
            Column::texts(all().map(|location| location.language.frame_type())),
        ),
        (
            "runtime_internal",
            Column::ints(all().map(|location| location.runtime_internal.into())),
        ),
    ];

    let all = || functions.iter().map(|&id| tables[id]);
    let functions = vec![
        ("id", Column::positions(functions.len())),
        (
            "name",
            Column::texts(all().map(|function| &tables[function.name])),
        ),
        (
            "file",
            Column::texts(all().map(|function| &tables[function.file])),
        ),
        (
            "start_line",
            Column::ints(all().map(|function| function.start_line.into())),
        ),
    ];

    let all = || modules.iter().map(|&id| tables[id]);
    let modules = vec![
        ("id", Column::positions(modules.len())),
        (
            "path",
            Column::texts(all().map(|module| &tables[module.path])),
        ),
        (
            "build_id",
            Column::texts(all().map(|module| &tables[module.build_id])),
        ),
    ];
    [modules, functions, locations, stacks]
}

pub(super) fn read([modules, functions, locations, stacks]: [Table; 4]) -> io::Result<Symbols> {
    let mut symbols = Symbols::default();
    let tables = &mut symbols.tables;

    let (paths, build_ids) = (modules.texts("path")?, modules.texts("build_id")?);
    let modules = Vec::from_iter(
        (0..modules.rows).map(|row| tables.add_module(text(&paths[row]), text(&build_ids[row]))),
    );

    let (names, files, starts) = (
        functions.texts("name")?,
        functions.texts("file")?,
        functions.ints("start_line")?,
    );
    let functions =
        Vec::from_iter((0..functions.rows).map(|row| {
            tables.add_function(text(&names[row]), text(&files[row]), starts[row] as u32)
        }));

    let (in_modules, addresses) = (locations.ints("module")?, locations.ints("address")?);
    let (in_functions, lines) = (
        locations.int_lists("functions")?,
        locations.int_lists("lines")?,
    );
    let (languages, internal) = (
        locations.texts("language")?,
        locations.ints("runtime_internal")?,
    );
    let rows = in_functions.iter().zip(lines.iter()).enumerate();
    let locations = Vec::from_iter(rows.map(|(row, (in_functions, lines))| {
        let lines = in_functions
            .iter()
            .zip(lines)
            .map(|(&function, &line)| Line {
                function: functions[function as usize],
                line: line as u32,
            });
        tables.add_location(Location {
            module: usize::try_from(in_modules[row])
                .ok()
                .map(|module| modules[module]),
            address: addresses[row] as u64,
            lines: lines.collect(),
            language: Language::from_frame_type(text(&languages[row])),
            runtime_internal: internal[row] != 0,
        })
    }));

    for (path, ending) in stacks
        .int_lists("locations")?
        .iter()
        .zip(stacks.texts("ending")?)
    {
        let ending = match text(&ending) {
            COMPLETE => Ending::Complete,
            TRUNCATED => Ending::Truncated,
            other => Ending::Incomplete(
                tables.add_string(other.strip_prefix(INCOMPLETE).unwrap_or(other)),
            ),
        };
        let leaf_first = path
            .iter()
            .rev()
            .map(|&location| locations[location as usize]);
        symbols
            .stacks
            .push(tables.add_stack(leaf_first.collect(), ending));
    }
    Ok(symbols)
}
