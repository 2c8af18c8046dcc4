//! The few variables that name a service, its version and its stage. No other is kept.

use percent_encoding::percent_decode;

/// A longer value is no name or version.
const MAX_VALUE_BYTES: usize = 128;
/// The length of the longest name in [`VARIABLES`], with its `=`.
pub(super) const PREFIX_BYTES: usize = 25;

const VARIABLES: [&[u8]; 5] = [
    b"OTEL_RESOURCE_ATTRIBUTES=",
    b"OTEL_SERVICE_NAME=",
    b"DD_SERVICE=",
    b"DD_VERSION=",
    b"DD_ENV=",
];

/// What a process's environment says of its service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Declared {
    pub name: Option<String>,
    pub version: Option<String>,
    pub stage: Option<String>,
    /// The other labels from its [process context](crate::process::context).
    pub others: Vec<(String, String)>,
}

impl Declared {
    /// Whether an entry that starts with these bytes is one of those that are read.
    pub(super) fn wants(entry: &[u8]) -> bool {
        VARIABLES.iter().any(|name| entry.starts_with(name))
    }

    /// Each entry is `NAME=VALUE`. Of two with one name the first counts, as it does for `getenv`.
    pub(super) fn parse<'a>(entries: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut values = [None; VARIABLES.len()];
        for entry in entries {
            for (value, name) in values.iter_mut().zip(VARIABLES) {
                *value = value.or(entry.strip_prefix(name));
            }
        }
        let [attributes, otel_name, dd_name, dd_version, dd_stage] = values;
        let attribute = |key| attribute(attributes?, key);
        let plain = |value: Option<&[u8]>| text(value?);
        Self {
            name: (plain(otel_name).or(attribute("service.name"))).or(plain(dd_name)),
            version: attribute("service.version").or(plain(dd_version)),
            stage: attribute("deployment.environment.name")
                .or(attribute("deployment.environment"))
                .or(plain(dd_stage)),
            others: Vec::new(),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            name: self.name.or(other.name),
            version: self.version.or(other.version),
            stage: self.stage.or(other.stage),
            others: self.others,
        }
    }
}

/// Looks in `key=value,key=value`, where values are percent-encoded and the last of a key counts.
fn attribute(list: &[u8], key: &str) -> Option<String> {
    let value = list.rsplit(|&byte| byte == b',').find_map(|pair| {
        let rest = pair.trim_ascii().strip_prefix(key.as_bytes())?;
        rest.trim_ascii().strip_prefix(b"=")
    })?;
    text(&Vec::from_iter(percent_decode(value)))
}

/// A value that has to be cut or mended could pass for another, so it is left out.
fn text(value: &[u8]) -> Option<String> {
    let text = str::from_utf8(value).ok()?.trim();
    let is_fit = (1..=MAX_VALUE_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    is_fit.then(|| text.into())
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    fn parsed(entries: &str) -> String {
        let it = Declared::parse(entries.split(';').map(str::as_bytes));
        let values = [it.name, it.version, it.stage].map(Option::unwrap_or_default);
        values.join("|")
    }

    #[test]
    fn opentelemetry_comes_before_datadog() {
        let datadog = "DD_SERVICE=a;DD_VERSION=1;DD_ENV=test;DD_ENV=later";
        for (more, expected) in [
            ("XDD_ENV=x;DD_ENV_X=y", "a|1|test"),
            ("service.name=b, service.version = 2%2C1 ", "b|2,1|test"),
            ("service.name=b;OTEL_SERVICE_NAME=c", "c|1|test"),
            ("service.namespace=b,service.version=", "a|1|test"),
            ("service.version=2,broken,service.version=3", "a|3|test"),
            ("deployment.environment=old", "a|1|old"),
            (
                "deployment.environment.name=new,deployment.environment=old",
                "a|1|new",
            ),
        ] {
            let entries = format!("{datadog};OTEL_RESOURCE_ATTRIBUTES={more}");
            assert_eq!(parsed(&entries), expected, "{more}");
        }
        assert_eq!(VARIABLES.map(<[u8]>::len).iter().max(), Some(&PREFIX_BYTES));
    }

    #[test]
    fn an_unfit_value_is_left_out() {
        let long = "9".repeat(MAX_VALUE_BYTES + 1);
        let attributes = "OTEL_RESOURCE_ATTRIBUTES=service.name=%ff";
        let entries = format!("DD_VERSION={long};DD_ENV=a\x1b[2J;{attributes}");
        assert_eq!(parsed(&entries), "||");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_encoded_version_comes_back_and_nothing_beside_it(
            version in "[!-~\u{e9}]{1,40}",
            others in prop::collection::vec("[a-z.]{1,9}=[a-z= ]{0,9}", 0..6),
            place in 0..6usize,
        ) {
            let mut pairs = others;
            let encoded = utf8_percent_encode(&version, NON_ALPHANUMERIC);
            pairs.insert(place.min(pairs.len()), format!("service.version={encoded}"));
            let entries = format!("SECRET=1;OTEL_RESOURCE_ATTRIBUTES={}", pairs.join(","));
            prop_assert_eq!(parsed(&entries), format!("|{version}|"));
        }
    }
}
