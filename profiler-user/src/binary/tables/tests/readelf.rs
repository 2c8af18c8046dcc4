//! Tables for real libraries, compared with what binutils makes of the same information.

use std::path::Path;
use std::process::Command;

use profiler_unwind::arch::{Cfa, Register, Rule, Saved};
use profiler_unwind::table::Block;

use super::{LIBRARIES, Subject, build, run};

const REGISTERS: [&str; 16] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

/// Checks one of readelf's rows, given a way to read its columns.
fn matches<'a>(rule: Rule, column: impl Fn(&str) -> &'a str) -> bool {
    let name = |register: Register| REGISTERS[usize::from(register.0)];
    let saved = |saved, text: &str| match saved {
        Saved::Unchanged => matches!(text, "u" | "s" | "exp"),
        Saved::Slot(slot) => text == format!("c-{}", u32::from(slot) * 8),
        Saved::AtFramePointer => text == "exp",
        Saved::Lost => text
            .strip_prefix("c-")
            .is_none_or(|n| n.parse::<u32>().unwrap() > 2024),
    };
    let (cfa, ra) = match rule.cfa() {
        Cfa::NoRow => return false,
        Cfa::Root => return column("ra") == "u",
        Cfa::Signal => return column("ra") == "exp",
        Cfa::Unsupported => {
            let cfa = column("CFA");
            let below_rsp = cfa == "rsp+0" || cfa.starts_with("rsp-");
            return column("ra") != "c-8" || column("rsp") != "u" || below_rsp;
        }
        Cfa::Offset { base, offset } => (format!("{}{offset:+}", name(base)), "c-8".into()),
        Cfa::ReturnIn { register, offset } => {
            (format!("rsp{offset:+}"), format!("r{}", register.0))
        }
        Cfa::Deref { .. } | Cfa::DerefIndexed { .. } | Cfa::Plt { .. } => {
            ("exp".into(), "c-8".into())
        }
    };
    column("CFA") == cfa
        && column("ra") == ra
        && saved(rule.rbp(), column("rbp"))
        && saved(rule.rbx(), column("rbx"))
}

#[test]
fn every_row_of_real_libraries_matches_readelf() {
    for name in [
        "libc.so.6",
        "ld-linux-x86-64.so.2",
        "libstdc++.so.6",
        "libcrypto.so.3",
    ] {
        let subject = Subject::open(name);
        let dump = run(Command::new("readelf")
            .args(["--debug-dump=no-follow-links", "--debug-dump=frames-interp"])
            .arg(Path::new(LIBRARIES).join(name)));
        let mut compared = 0;
        for entry in dump.split("\n\n").filter(|entry| entry.contains(" FDE ")) {
            let mut lines = entry.trim().lines();
            let end = hex(lines.next().unwrap().split_once("..").unwrap().1);
            let titles: Vec<_> = lines.next().unwrap_or("").split_whitespace().collect();
            // A register is printed as two words, such as `r5 (rdi)`.
            let rows: Vec<Vec<_>> = lines
                .map(|line| {
                    line.split_whitespace()
                        .filter(|w| !w.starts_with('('))
                        .collect()
                })
                .collect();
            for (n, row) in rows.iter().enumerate() {
                let column = |title: &str| {
                    titles
                        .iter()
                        .position(|t| *t == title)
                        .map_or("u", |at| row[at])
                };
                let range = hex(row[0])..rows.get(n + 1).map_or(end, |next| hex(next[0]).min(end));
                for address in range.clone().next().into_iter().chain(range.last()) {
                    let rule = subject.at(address);
                    assert!(
                        matches(rule, column),
                        "{name}: {rule:?} for {titles:?} {row:?}"
                    );
                    compared += 1;
                }
            }
        }
        assert!(compared > 1000, "{name}: only {compared} addresses");
    }
}

#[test]
fn expressions_are_recognised_or_unsupported() {
    let (rsp, r9) = (Register::RSP, Register(9));
    for (bytes, expected) in [
        // *(rsp + 40) + 8
        (
            "5, 0x77, 40, 0x06, 0x23, 8",
            Cfa::Deref {
                base: rsp,
                offset: 40,
                add: 8,
            },
        ),
        // *(rsp + 8 + r9 * 8) + 8
        (
            "10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8",
            Cfa::DerefIndexed {
                index: r9,
                offset: 8,
                add: 8,
            },
        ),
        // **rsp
        ("4, 0x77, 0, 0x06, 0x06", Cfa::Unsupported),
    ] {
        let source = format!("f: .cfi_startproc; .cfi_escape 0x0f, {bytes}; ret; .cfi_endproc\n");
        let subject = Subject::new(build("gcc -shared -nostdlib", "f.s", &source));
        assert_eq!(subject.at_symbol("f").cfa(), expected);
    }
}

#[test]
fn a_row_takes_at_most_four_bytes() {
    for name in [
        "libc.so.6",
        "libstdc++.so.6",
        "libcrypto.so.3",
        "/usr/bin/python3",
    ] {
        let compiled = Subject::open(name).compiled;
        let (bytes, rows) = (compiled.blocks.len() * size_of::<Block>(), compiled.rows);
        assert!(bytes <= 4 * rows, "{name}: {bytes} bytes for {rows} rows");
    }
}
