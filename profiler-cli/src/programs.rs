//! Which files a command will run, so that they can be read before its first sample.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// As much of a `#!` line as the kernel reads.
const MAX_LINE_BYTES: u64 = 256;

/// The file that `execvp` will run, given `PATH`.
pub fn find(program: &OsStr, folders: Option<&OsString>) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(folders?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// That file or, if it is a script such as `tsx`, its interpreter.
pub fn behind(program: &OsStr, folders: Option<&OsString>) -> Option<PathBuf> {
    let file = find(program, folders)?;
    interpreter(&file)
        .and_then(|name| find(name.as_ref(), folders))
        .or(Some(file))
}

fn interpreter(script: &Path) -> Option<String> {
    // Opening a pipe would wait for its writer.
    script.is_file().then_some(())?;
    let mut start = Vec::new();
    File::open(script)
        .ok()?
        .take(MAX_LINE_BYTES)
        .read_to_end(&mut start)
        .ok()?;
    let start = String::from_utf8_lossy(&start);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let is_for_env =
        |word: &str| word.ends_with("/env") || word.starts_with('-') || word.contains('=');
    words.find(|word| !is_for_env(word)).map(String::from)
}

#[test]
fn a_script_stands_for_its_interpreter() {
    let folder = tempfile::tempdir().unwrap();
    let [node, script] = ["node", "tsx"].map(|name| folder.path().join(name));
    std::fs::write(&node, b"\x7fELF").unwrap();
    for (text, expected) in [
        ("#!/usr/bin/env node\nrun()", &*node),
        ("#! /usr/bin/env -S A=1 node --flag\n", &node),
        ("#!/bin/sh -e\n", "/bin/sh".as_ref()),
        ("#!\nnode", &script),
        ("node", &script),
    ] {
        std::fs::write(&script, text).unwrap();
        let found = behind("tsx".as_ref(), Some(&folder.path().into()));
        assert_eq!(found.as_deref(), Some(expected), "{text}");
    }
}
