//! Which release of Go built a program, and how much of its table can be read.

use std::ops::RangeInclusive;

use super::GoTable;
use crate::binary::elf::Elf;
use crate::binary::source::Source;

/// The minor versions whose layouts are known.
const KNOWN: RangeInclusive<u32> = 18..=27;
pub(super) const MAGIC: &[u8] = b"\xff Go buildinf:";
/// A flag: the version follows the header, after its length. Before Go 1.18 a pointer leads to it.
pub(super) const INLINE_VERSION: u8 = 2;

/// Why a Go program's frames are not all that they should be.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// All that could be tried was read.
    Unchecked(String),
    NoInlinedCalls(String),
    NoTable(String),
}

/// `None` for a known release whose table is in order, and for a program that is not Go's.
pub(crate) fn doubt(source: &impl Source, elf: &Elf) -> Option<Doubt> {
    let minor = stated_minor(source, elf)?;
    let release = minor.map_or("an unknown release of Go".into(), |n| format!("Go 1.{n}"));
    let (first, last) = KNOWN.into_inner();
    let why = format!("it was built by {release}, and this Pilotlight knows 1.{first} to 1.{last}");
    match GoTable::find(source, elf) {
        None => Some(Doubt::NoTable(why)),
        Some(table) if table.lacks_inlining => Some(Doubt::NoInlinedCalls(why)),
        Some(_) if minor.is_some_and(|minor| KNOWN.contains(&minor)) => None,
        Some(_) => Some(Doubt::Unchecked(why)),
    }
}

/// 26 for Go 1.26.
pub(super) fn minor(source: &impl Source, elf: &Elf) -> Option<u32> {
    stated_minor(source, elf).flatten()
}

/// `None` without Go's build information, and `Some(None)` if that names no release.
fn stated_minor(source: &impl Source, elf: &Elf) -> Option<Option<u32>> {
    let mut header = [0; 33];
    let offset = elf.section(".go.buildinfo")?.offset;
    source.fill(offset, &mut header)?;
    header.starts_with(MAGIC).then_some(())?;
    let version = (header[15] & INLINE_VERSION != 0)
        .then(|| source.bytes(offset.checked_add(33)?, header[32].into(), 127))
        .flatten();
    Some(version.and_then(|text| minor_of(str::from_utf8(&text).ok()?)))
}

fn minor_of(version: &str) -> Option<u32> {
    let (_, rest) = version.split_once("go1.")?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

#[test]
fn versions_are_read_in_every_form() {
    let versions = [
        "go1.27.1",
        "go1.28rc1",
        "devel go1.29-abc123",
        "go1.20 X:boringcrypto",
        "devel +abc",
    ];
    assert_eq!(
        versions.map(minor_of),
        [Some(27), Some(28), Some(29), Some(20), None]
    );
}
