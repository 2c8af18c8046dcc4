//! Code that all architectures share names no register, page size or address width.

use std::fs;
use std::path::{Path, PathBuf};

use regex_automata::meta::Regex;

const SHARED: [&str; 3] = [
    "profiler-unwind/src",
    "profiler-ebpf/src",
    "profiler-user/src",
];
/// Files and folders that are one architecture's, and tests, whose input may be.
const OWN: [&str; 3] = ["aarch64", "x86_64", "tests"];

const FORBIDDEN: &[&str] = &[
    r"(?i)\b(r[abcd]x|r[sb]p|r[sd]i|rip|r1[0-5]|fsbase)\b",
    r"\bRegister\(\d",
    r"iced_x86|R_X86_64|EM_X86_64|x86_64-linux",
    r"yaxpeax|R_AARCH64|EM_AARCH64|aarch64-linux|(^|[ `(\[])x(19|2[0-9]|30)\b",
    r"PAGE\w*: \w+ = (4096|0x1000|4 << 10|2 << 20)\b",
    r"PageOffset\) << \d",
    r"\b47\b|0xffff_8000",
];

fn files(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        match path.file_stem().unwrap().to_str().unwrap() {
            stem if OWN.contains(&stem) => {}
            _ if path.is_dir() => files(&path, found),
            _ => found.push(path),
        }
    }
}

#[test]
fn shared_code_names_no_register_page_size_or_address_width() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let forbidden = Regex::new_many(FORBIDDEN).unwrap();
    let own = fs::read_to_string(root.join("profiler-unwind/src/arch/x86_64/mod.rs")).unwrap();
    assert!(forbidden.is_match(&own));

    let (mut all, mut wrong) = (Vec::new(), Vec::new());
    SHARED
        .iter()
        .for_each(|folder| files(&root.join(folder), &mut all));
    for path in all {
        let text = fs::read_to_string(&path).unwrap();
        let code = text.lines().take_while(|line| *line != "mod tests {");
        let found = (1..).zip(code).filter(|(_, line)| forbidden.is_match(line));
        wrong.extend(found.map(|(number, line)| format!("{}:{number}: {line}", path.display())));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
