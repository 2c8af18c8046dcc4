//! The URL of a store: `http://USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?cluster=NAME`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use ureq::http::uri::Authority;

/// Where ClickHouse is. It displays without the password.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    /// `SCHEME://HOST:PORT` of each server's HTTP interface. There is at least one.
    pub(super) servers: Vec<String>,
    pub(super) user: String,
    pub(super) password: String,
    /// Safe in SQL, as is `cluster`.
    pub(super) database: String,
    pub(super) cluster: Option<String>,
    pub(super) ca: Option<PathBuf>,
}

impl Address {
    /// Trusts the authorities in this PEM file, in place of the system's.
    pub fn trusting(self, ca: PathBuf) -> Result<Self, String> {
        if !self.is_encrypted() {
            return Err(
                "an authority is given, but the store's URL does not start with https://".into(),
            );
        }
        Ok(Self {
            ca: Some(ca),
            ..self
        })
    }

    fn is_encrypted(&self) -> bool {
        self.servers[0].starts_with("https:")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.servers.join(","), self.database)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Address {
    /// It never quotes the URL, which may hold a password.
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        parse(url.trim()).map_err(|cause| {
            format!("{cause}; a store looks like http://HOST:8123, or http://HOST1:8123,HOST2:8123/DATABASE?cluster=NAME")
        })
    }
}

fn parse(url: &str) -> Result<Address, &'static str> {
    let (scheme, port, rest) = match url.split_once("://") {
        Some(("http", rest)) => ("http", 8123, rest),
        Some(("https", rest)) => ("https", 8443, rest),
        _ => return Err("the store is reached by ClickHouse's HTTP interface"),
    };
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
    let mut servers = Vec::new();
    for host in hosts.split(',') {
        let host: Authority = host
            .parse()
            .map_err(|_| "a server's address is not valid")?;
        let port = match host.port_u16() {
            Some(port) => port,
            None if host.as_str() == host.host() => port,
            None => return Err("a server's port is not valid"),
        };
        let server = format!("{scheme}://{}:{port}", host.host());
        if servers.contains(&server) {
            return Err("a server is listed twice");
        }
        servers.push(server);
    }
    let cluster = match options {
        "" if servers.len() > 1 => return Err("several servers need the name of their cluster"),
        "" => None,
        _ => Some(
            options
                .strip_prefix("cluster=")
                .ok_or("the only option is `cluster`")?,
        ),
    };
    Ok(Address {
        servers,
        user: unescape(user)?,
        password: unescape(password)?,
        database: match database.trim_end_matches('/') {
            "" => "pilotlight".into(),
            database => name(database)?,
        },
        cluster: cluster.map(name).transpose()?,
        ca: None,
    })
}

fn name(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let valid = !text.is_empty() && text.chars().all(allowed);
    valid
        .then(|| text.into())
        .ok_or("the name of a database or cluster has only letters, digits, `_` and `-`")
}

fn unescape(text: &str) -> Result<String, &'static str> {
    let text = percent_encoding::percent_decode_str(text)
        .decode_utf8()
        .ok();
    let text = text.filter(|text| !text.contains(char::is_control));
    Ok(text.ok_or("the user or password is not plain text")?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_servers_a_database_and_a_cluster() {
        let address: Address = "http://me:s%2Fc@ret@a,[::1]:9/db?cluster=c"
            .parse()
            .unwrap();
        assert_eq!(format!("{address:?}"), "http://a:8123,http://[::1]:9/db");
        assert_eq!((&*address.user, &*address.password), ("me", "s/c@ret"));
        assert_eq!(address.cluster.unwrap(), "c");
        let plain: Address = "https://a/".parse().unwrap();
        assert_eq!(plain.to_string(), "https://a:8443/pilotlight");
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("tcp://me:secret@a:9000", "HTTP interface"),
            ("http://me:secret@a,b", "name of their cluster"),
            ("http://me:secret@a,a?cluster=c", "twice"),
            ("http://me:secret@a:x", "not valid"),
            ("http://me:secret@", "not valid"),
            ("http://me:secret@a/d`b", "only letters"),
            ("http://me:secret@a?cluster=c'", "only letters"),
            ("http://a?password=secret", "only option"),
        ] {
            let error = url.parse::<Address>().unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
