//! Names in the running kernel.

use std::fs;

use crate::support::{privileged, symbolizer};

fn address_of(suffix: &str) -> Option<u64> {
    let text = fs::read_to_string("/proc/kallsyms").unwrap();
    let line = text.lines().find(|line| line.ends_with(suffix))?;
    u64::from_str_radix(&line[..16], 16).ok()
}

pub fn functions_of_the_image() {
    if !privileged() {
        return;
    }
    let [read, end] = [" vfs_read", " _etext"].map(|name| address_of(name).unwrap());
    let found = symbolizer().kernel(&[read, read + 9, end + 64, 0x1000, u64::MAX]);
    let found: Vec<_> = found
        .into_iter()
        .map(|s| s.map(|s| (s.name, s.module)))
        .collect();
    let vfs_read = Some(("vfs_read".to_owned(), None));
    assert_eq!(found, [vfs_read.clone(), vfs_read, None, None, None]);
}
