//! Names in the running kernel, whose addresses only root can see.

use std::fs;

use pilotlight_tests::needs_root;
use profiler_user::symbols::{SymbolOptions, Symbolizer};

fn address_of(suffix: &str) -> Option<u64> {
    let text = fs::read_to_string("/proc/kallsyms").unwrap();
    let line = text.lines().find(|line| line.ends_with(suffix))?;
    u64::from_str_radix(&line[..16], 16).ok()
}

#[test]
fn functions_of_the_image() {
    needs_root!();
    let [read, end] = [" vfs_read", " _etext"].map(|name| address_of(name).unwrap());
    let mut symbolizer = Symbolizer::new(SymbolOptions::default());
    let found = symbolizer.kernel(&[read, read + 9, end + 64, 0x1000, u64::MAX]);
    let found: Vec<_> = found
        .into_iter()
        .map(|s| s.map(|s| (s.name, s.module)))
        .collect();
    let vfs_read = Some(("vfs_read".to_owned(), None));
    assert_eq!(found, [vfs_read.clone(), vfs_read, None, None, None]);
}
