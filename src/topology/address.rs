//! `HOST:PORT`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// A host name or IP address, without brackets, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// Decided without DNS, so that a file is valid or not on every machine alike.
    pub(crate) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost") || self.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    /// Whether it stands for every interface, as `0.0.0.0` does.
    pub(crate) fn is_unspecified(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    /// Where a client on the same machine reaches a listener that has this address.
    pub(crate) fn for_local_client(&self) -> Self {
        let loopback = if self.host.contains(':') { "::1" } else { "127.0.0.1" };
        Self { host: if self.is_unspecified() { loopback } else { &self.host }.to_owned(), port: self.port }
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            // Not quoted: it may hold a password.
            return Err("an address cannot hold a user or a password".into());
        }
        if let Some((scheme, _)) = text.split_once("://") {
            return Err(format!("expected HOST:PORT, without `{scheme}://`"));
        }
        let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Err(format!("expected HOST:PORT, but found `{text}`"));
        };
        let port = port.parse().ok().filter(|&number| number != 0);
        let port = port.ok_or_else(|| format!("the port of `{text}` must be a number from 1 to 65535"))?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let valid = match bracketed {
            Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
            None if host.contains(':') => return Err("an IPv6 address needs brackets, as in \"[::1]:7400\"".into()),
            None if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') => host.parse::<Ipv4Addr>().is_ok(),
            None => is_host_name(host),
        };
        if !valid {
            return Err(format!("`{text}` does not start with a host name or an IP address"));
        }
        Ok(Self { host: bracketed.unwrap_or(host).to_owned(), port })
    }
}

fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    host.len() <= MAX_HOST_BYTES && host.strip_suffix('.').unwrap_or(host).split('.').all(is_label)
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
    }
}
