//! Hides the innermost frames of a fault, as long as they are a standard library's or an allocator's.
//!
//! Nearly every page is first touched by `malloc`, `memset` or the like. The reader wants their caller.

use std::collections::BTreeSet;

use profiler_model::{Language, Line, Location, Profile, StackId, Tables};
use rustc_hash::FxHashSet;

/// How the names of their files start, and those of their functions in a program that holds them.
const LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-",
    "ld-musl",
    "libstdc++",
    "libc++",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
];
const PREFIXES: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "<T as alloc::",
    "<u8 as alloc::",
    "__rust",
    "__rdl_",
    "__gnu_cxx::",
    "operator new",
    "__mem",
    "_int_",
];
const FUNCTIONS: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "sysmalloc",
    "memset",
    "memcpy",
    "memmove",
];

const REUSING: &str = "PHP's allocator and jemalloc keep freed pages, so a leak may be charged to code \
    that has freed objects of the same size. The total is right.";
const MOVING: &str = "The collectors of JavaScript, Java and .NET move objects and reuse pages, so most of a \
    leak in their heaps is charged to the collector or to short-lived objects. A heap snapshot shows what holds it.";

fn file_name<'a>(location: &Location, tables: &'a Tables) -> &'a str {
    let path = location.module.map_or("", |it| &tables[tables[it].path]);
    path.rsplit('/').next().unwrap_or_default()
}

fn is_library(location: &Location, tables: &Tables) -> bool {
    let name = file_name(location, tables);
    LIBRARIES.iter().any(|it| name.starts_with(it))
}

fn is_plumbing(line: &Line, language: Language, tables: &Tables) -> bool {
    let function = tables[line.function];
    let (name, file) = (&tables[function.name], &tables[function.file]);
    let starts = |prefix: &&str| {
        name.starts_with(prefix) || name.trim_start_matches('<').starts_with(prefix)
    };
    match language {
        Language::Go => name.starts_with("runtime."),
        Language::Native => FUNCTIONS.contains(&name) || PREFIXES.iter().any(starts),
        Language::Php => file.is_empty(),
        Language::Ruby => file.is_empty() || file.starts_with("<internal:"),
        Language::JavaScript => file.starts_with("node:") || file.starts_with("ext:"),
        _ => false,
    }
}

/// The first of a location's lines that is the program's own.
fn own_line(location: &Location, tables: &Tables) -> Option<usize> {
    let is_own = |line: &Line| !is_plumbing(line, location.language, tables);
    match location.lines.is_empty() {
        _ if is_library(location, tables) => None,
        true => Some(0),
        false => location.lines.iter().position(is_own),
    }
}

/// A stack that has no other frames stays as it is.
pub(super) fn hide(id: StackId, tables: &mut Tables) -> StackId {
    let stack = tables[id].clone();
    let mut all = stack.locations.iter().map(|&id| &tables[id]).enumerate();
    let own = |(depth, location)| Some((depth, own_line(location, tables)?));
    // A script's built-in functions go with all the native code that they call.
    let is_script = |it: &(_, &Location)| {
        matches!(
            it.1.language,
            Language::Php | Language::JavaScript | Language::Ruby
        )
    };
    let scripts = all.clone().filter(is_script);
    let is_built_in = scripts
        .clone()
        .next()
        .is_some_and(|it| own(it).is_none_or(|it| it.1 > 0));
    let caller = scripts.filter(|_| is_built_in).find_map(own);
    let own = caller.or_else(|| all.find_map(own));
    let Some((depth, line)) = own.filter(|&own| own != (0, 0)) else {
        return id;
    };
    let mut inner = Vec::from_iter(
        stack.locations[..=depth]
            .iter()
            .map(|&id| tables[id].clone()),
    );
    // What was inlined into the caller becomes a frame of its own.
    let mut caller = inner[depth].clone();
    inner[depth].lines = caller.lines.drain(..line).collect();
    inner.truncate(depth + line.min(1));
    inner.iter_mut().for_each(|it| it.runtime_internal = true);
    let inner = inner
        .into_iter()
        .chain([caller])
        .map(|it| tables.add_location(it));
    let locations = inner
        .chain(stack.locations[depth + 1..].iter().copied())
        .collect();
    tables.add_stack(locations, stack.ending)
}

/// What to say where a heap is known to reuse pages: see `docs/first-touch.md`.
pub(super) fn cautions(profile: &Profile) -> BTreeSet<&'static str> {
    let tables = &profile.tables;
    let stacks = FxHashSet::from_iter(profile.samples.iter().map(|sample| sample.stack));
    let locations = stacks
        .into_iter()
        .flat_map(|stack| &tables[stack].locations);
    let caution = |location: &Location| match location.language {
        Language::JavaScript | Language::Java | Language::Dotnet => Some(MOVING),
        Language::Php => Some(REUSING),
        _ => file_name(location, tables)
            .starts_with("libjemalloc")
            .then_some(REUSING),
    };
    locations.filter_map(|&id| caution(&tables[id])).collect()
}
