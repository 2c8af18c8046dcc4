//! Runtimes that have no reader. They are recognised all the same, so that a profile of their
//! native frames does not pass for a whole one.

use std::ops::Range;
use std::sync::LazyLock;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::candidate::{Candidate, Symbols};
use super::caveat::{Caveat, Unread};

/// Every binary is searched, so a larger table of symbols that are not exported is passed over.
const MAX_SYMTAB_BYTES: u64 = 4 << 20;

pub(super) const JAVASCRIPTCORE: Unread = Unread::compiled("JavaScriptCore");
/// Those that are too old to have a section of their own.
const BUN: Unread = Unread::compiled("Bun");
/// Those that are too old to say which V8 they have.
const DENO: Unread = Unread::compiled("Deno");
pub(super) const BEAM: Unread = Unread::compiled("BEAM");
pub(super) const DOTNET: Unread = Unread::compiled(".NET");
pub(super) const LUAJIT: Unread = Unread::interpreted("LuaJIT");

struct Row {
    unread: Unread,
    /// It defines one of these symbols,
    symbols: &'static [&'static str],
    /// and has this among its constants, unless it is empty.
    text: &'static str,
    /// For a runtime that is often linked into a larger program: the functions of which one is on
    /// the stack whenever a script runs. The rest of that program lacks no frames.
    entries: &'static [&'static str],
    /// What to say of it, besides that it has no reader.
    remark: &'static str,
}

const fn row(unread: Unread, symbols: &'static [&'static str]) -> Row {
    Row {
        unread,
        symbols,
        text: "",
        entries: &[],
        remark: "",
    }
}

/// The interface for Node.js's add-ons, which its rivals offer too.
const NODE_API: &[&str] = &["napi_create_function"];
pub(super) const LUA_ENTRIES: &[&str] = &[
    "lua_call",
    "lua_callk",
    "lua_cpcall",
    "lua_pcall",
    "lua_pcallk",
    "lua_resume",
    "luaV_execute",
];

/// The first row that fits is taken.
const ROWS: &[Row] = &[
    Row {
        entries: LUA_ENTRIES,
        remark: "when it is linked in like this",
        ..row(LUAJIT, &["luaJIT_setmode"])
    },
    Row {
        text: "Bun v",
        ..row(BUN, NODE_API)
    },
    Row {
        text: "DENO_DIR",
        ..row(DENO, NODE_API)
    },
    row(Unread::interpreted("PyPy"), &["pypy_setup_home"]),
    row(Unread::interpreted("R"), &["Rf_eval"]),
    row(Unread::interpreted("Tcl"), &["Tcl_CreateInterp"]),
    row(Unread::interpreted("Guile"), &["scm_init_guile"]),
    Row {
        entries: &["mrb_vm_exec", "mrb_vm_run"],
        ..row(Unread::interpreted("mruby"), &["mrb_vm_exec"])
    },
    Row {
        entries: &["JS_Call", "JS_CallInternal", "JS_Eval", "JS_EvalFunction"],
        ..row(Unread::interpreted("QuickJS"), &["JS_EvalFunction"])
    },
];

/// With the NUL that ends each, so that none matches a longer name.
static WANTED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let names = ROWS
        .iter()
        .flat_map(|row| row.symbols.iter().chain(row.entries));
    let names = std::collections::BTreeSet::from_iter(names);
    names.iter().map(|name| format!("{name}\0")).collect()
});

pub(super) fn detect(binary: &Candidate) -> Option<Caveat> {
    let wanted = Vec::from_iter(WANTED.iter().map(String::as_str));
    let mut found = binary.search(SHT_DYNSYM, &wanted);
    if (binary.elf.section(".strtab")).is_some_and(|names| names.size <= MAX_SYMTAB_BYTES) {
        found.extend(binary.search(SHT_SYMTAB, &wanted));
    }
    let row = ROWS.iter().find(|row| {
        row.symbols.iter().any(|name| found.contains_key(*name))
            && (row.text.is_empty() || binary.constant_from(row.text, |_| true).is_some())
    })?;
    let Unread {
        name,
        is_mended_by_names,
    } = row.unread;
    let runtime = format!("{name} {}", row.remark);
    let shown = match is_mended_by_names {
        true => "only the compiled code that a perf map or a jitdump lists has names",
        false => "stacks show the interpreter in place of the program's functions",
    };
    Some(Caveat {
        unread: Some(row.unread),
        why: format!(
            "this Pilotlight has no reader for {}, so {shown}",
            runtime.trim_end()
        ),
        code: entries(binary, row, &found),
    })
}

fn entries(binary: &Candidate, row: &Row, found: &Symbols) -> Vec<Range<u64>> {
    // LuaJIT's `lua_resume` leaves no frame, and its library holds nothing else.
    if row.unread == LUAJIT && binary.elf.section(".interp").is_none() {
        return Vec::new();
    }
    let in_file = |name: &&str| binary.elf.offsets_of(found.get(*name)?);
    row.entries.iter().filter_map(in_file).collect()
}
