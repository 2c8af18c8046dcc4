//! What `go version -m` prints of a program: its module's version, and the revision of its source.
//!
//! ```text
//! mod     example.com/shop    v1.4.2
//! build   -buildmode=exe
//! build   vcs.revision=5f0c1d...
//! ```

use super::release::{INLINE_VERSION, MAGIC};
use crate::binary::elf::Elf;
use crate::binary::source::Source;

const MAX_SECTION_BYTES: u64 = 1 << 20;
const HEADER_BYTES: usize = 32;
/// The linker puts a mark of this length on each side of the text.
const MARK_BYTES: usize = 16;
const MAX_VALUE_BYTES: usize = 128;
/// As much of a revision as Go's own pseudo-versions have.
const SHORT_REVISION: usize = 12;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct BuildInfo {
    /// The main module's or, if that has none, the start of the revision.
    pub version: String,
    pub revision: Option<String>,
}

impl BuildInfo {
    /// `None` for a library, whose version is not its process's, and for a build with no version.
    pub fn read(source: &impl Source, elf: &Elf) -> Option<Self> {
        let section = elf.section(".go.buildinfo")?;
        Self::parse(&section.bytes(source, MAX_SECTION_BYTES)?)
    }

    pub(super) fn parse(section: &[u8]) -> Option<Self> {
        let (header, mut rest) = section.split_at_checked(HEADER_BYTES)?;
        (header.starts_with(MAGIC) && header[15] & INLINE_VERSION != 0).then_some(())?;
        let _release_of_go = string(&mut rest)?;
        let marked = string(&mut rest)?;
        let text = marked.get(MARK_BYTES..marked.len().checked_sub(MARK_BYTES)?)?;
        let text = String::from_utf8_lossy(text);
        let line = |start: &str| text.lines().find_map(|line| line.strip_prefix(start));
        let is_fit = |value: &&str| {
            (1..=MAX_VALUE_BYTES).contains(&value.len())
                && value.bytes().all(|byte| byte.is_ascii_graphic())
        };
        matches!(line("build\t-buildmode="), None | Some("exe" | "pie")).then_some(())?;
        let revision = line("build\tvcs.revision=").filter(is_fit);
        let module = line("mod\t").and_then(|fields| fields.split('\t').nth(1));
        let version = match module.filter(is_fit) {
            Some("(devel)") | None => {
                let is_dirty = line("build\tvcs.modified=") == Some("true");
                let short = revision?.get(..SHORT_REVISION).or(revision)?;
                [short, if is_dirty { "+dirty" } else { "" }].concat()
            }
            Some(version) => version.into(),
        };
        Some(Self {
            version,
            revision: revision.map(String::from),
        })
    }
}

/// Takes a length, as a varint, and as many bytes.
fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = prost::decode_length_delimiter(&mut *bytes).ok()?;
    bytes.split_off(..length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn section(text: &str) -> Vec<u8> {
        let mut bytes = [MAGIC, &[8, INLINE_VERSION], &[0; 16], b"\x08go1.26.0"].concat();
        prost::encode_length_delimiter(text.len() + 2 * MARK_BYTES, &mut bytes).unwrap();
        let mark = [0xf9; MARK_BYTES];
        [&bytes[..], &mark, text.as_bytes(), &mark, &[0; 5]].concat()
    }

    #[test]
    fn a_revision_stands_in_for_a_missing_version() {
        let revision = "build\tvcs.revision=0123456789abcdef\n";
        for (text, expected) in [
            (format!("mod\ta\t(devel)\t\n{revision}"), "0123456789ab"),
            (
                format!("{revision}build\tvcs.modified=true\n"),
                "0123456789ab+dirty",
            ),
            ("mod\ta\t(devel)\t\ndep\tb\tv1.0.0\th1:x\n".into(), ""),
            ("mod\ta\tv1.0.0\t\nbuild\t-buildmode=c-shared\n".into(), ""),
            ("mod\ta\tv1\x1b[2J\t\n".into(), ""),
        ] {
            let version = BuildInfo::parse(&section(&text)).map(|info| info.version);
            assert_eq!(version.unwrap_or_default(), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_version_is_found_among_any_dependencies_and_damage_is_survived(
            version in "v[0-9a-z.+-]{1,40}",
            revision in "[0-9a-f]{40}",
            dependencies in "(dep\t[a-z/]{1,30}\tv[0-9]\th1:x\n){0,20}",
            (place, byte) in any::<(prop::sample::Index, u8)>(),
        ) {
            let mut bytes = section(&format!(
                "path\ta\nmod\ta\t{version}\t\n{dependencies}build\tvcs.revision={revision}\n"
            ));
            let revision = Some(revision);
            prop_assert_eq!(BuildInfo::parse(&bytes), Some(BuildInfo { version, revision }));
            let place = place.index(bytes.len() - 5);
            prop_assert_eq!(BuildInfo::parse(&bytes[..place]), None);
            bytes[place] = byte;
            BuildInfo::parse(&bytes);
        }
    }
}
