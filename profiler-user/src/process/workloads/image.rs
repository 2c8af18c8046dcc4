//! The version in a reference to an image: `[HOST[:PORT]/]PATH[:TAG][@ALGORITHM:DIGEST]`.

const MAX_TAG_BYTES: usize = 128;
/// As much of a digest as container tools show.
const SHORT_DIGEST: usize = 12;

/// The tag or, where that tells no two builds apart, the start of the digest.
pub(super) fn version(reference: &str) -> Option<String> {
    let (name, digest) = reference.split_once('@').unwrap_or((reference, ""));
    let tag = name.rsplit('/').next()?.split_once(':').map(|(_, tag)| tag);
    let version = (tag.filter(|&tag| tag != "latest"))
        .or_else(|| digest.split_once(':')?.1.get(..SHORT_DIGEST))?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    let is_fit = (1..=MAX_TAG_BYTES).contains(&version.len()) && version.bytes().all(is_allowed);
    is_fit.then(|| version.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_port_is_no_tag_and_latest_is_no_version(
            name in "([a-z.]{1,9}(:[0-9]{1,5})?/)?([a-z]{1,5}/){0,2}[a-z-]{1,9}",
            tag in "[0-9A-Z_][0-9a-z_.-]{0,40}",
            digest in "[0-9a-f]{64}",
        ) {
            let short = Some(&digest[..SHORT_DIGEST]);
            for (end, expected) in [
                (String::new(), None),
                (":latest".into(), None),
                (format!(":{tag}"), Some(&*tag)),
                (format!(":{tag}@sha256:{digest}"), Some(&*tag)),
                (format!(":latest@sha256:{digest}"), short),
                (format!("@sha256:{digest}"), short),
                (format!(":{tag}\n"), None),
            ] {
                let found = version(&format!("{name}{end}"));
                prop_assert_eq!(found.as_deref(), expected);
            }
        }
    }
}
