//! Host names, normalised once: lower case, ASCII (IDNA), no trailing dot, and one spelling for each address.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::Deserialize;

use crate::Invalid;
use crate::value::written_as_text;

/// The name by which a zone means the host's loopback.
const HOST_LOOPBACK: &str = "host.docker.internal";

const WEB_PORTS: [u16; 2] = [80, 443];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host(Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn loopback() -> Self {
        Self(Kind::Name(HOST_LOOPBACK.to_owned()))
    }

    pub fn name(&self) -> Option<&str> {
        match &self.0 {
            Kind::Name(name) => Some(name),
            Kind::Address(_) => None,
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            Kind::Name(_) => None,
            Kind::Address(address) => Some(address),
        }
    }

    /// Whether this is one of the spellings of the host's loopback. A rule for one of them is a rule for all.
    pub fn is_loopback(&self) -> bool {
        match &self.0 {
            Kind::Name(name) => name == HOST_LOOPBACK || name == "localhost",
            Kind::Address(address) => *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST,
        }
    }

    /// Whether this name lies below `parent`, at any depth.
    pub fn is_below(&self, parent: &str) -> bool {
        self.name().and_then(|name| name.strip_suffix(parent)).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(Kind::Address(address.to_canonical()))
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new(text, "is not a host name or address. Write it like \"api.example.com\"");
        let name = match url::Host::parse(text).map_err(|_| invalid())? {
            url::Host::Ipv4(address) => return Ok(IpAddr::from(address).into()),
            url::Host::Ipv6(address) => return Ok(IpAddr::from(address).into()),
            url::Host::Domain(name) => name,
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() <= 253 && !name.starts_with('-') && name.split('.').all(is_label) {
            Ok(Self(Kind::Name(name.to_owned())))
        } else {
            Err(invalid())
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Name(name) => f.write_str(name),
            Kind::Address(IpAddr::V4(address)) => address.fmt(f),
            Kind::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Where a connection goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// Reads `host` or `host:port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self, Invalid> {
        let (host, port) = split_port(text)?;
        Ok(Self { host: host.parse()?, port: port.unwrap_or(default_port) })
    }

    pub fn from_url(url: &url::Url) -> Result<Self, Invalid> {
        match (url.host_str(), url.port_or_known_default()) {
            (Some(host), Some(port)) => Ok(Self { host: host.parse()?, port }),
            _ => Err(Invalid::new(url.scheme(), "URLs name no host and port. Use https:// or http://")),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), Invalid> {
    if text.contains(['/', '@']) {
        // A URL may hold a password, so the error shows only what follows it.
        let shown = text.rsplit('@').next().unwrap_or_default();
        return Err(Invalid::new(shown, "is more than a host. Give the host alone, like \"api.example.com:8443\""));
    }
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        None => Ok((text, None)),
        Some((host, port)) => match port.parse::<NonZeroU16>() {
            Ok(port) => Ok((host, Some(port.get()))),
            Err(_) => Err(Invalid::new(text, "has no port from 1 to 65535 after its colon")),
        },
    }
}

/// The hosts and port that a rule names: `api.example.com`, `*.example.org:8443`, or in a denial `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Hosts {
    One(Host),
    Below(String),
    All,
}

written_as_text!(HostPattern);

impl HostPattern {
    /// Whether a grant of this pattern covers the endpoint. With no port, it grants 80 and 443.
    pub fn grants_access_to(&self, endpoint: &Endpoint) -> bool {
        self.names(&endpoint.host) && self.port.map_or(WEB_PORTS.contains(&endpoint.port), |port| port == endpoint.port)
    }

    /// Whether a denial of this pattern covers the endpoint. With no port, it denies every port.
    pub fn denies_access_to(&self, endpoint: &Endpoint) -> bool {
        self.names(&endpoint.host) && self.port.is_none_or(|port| port == endpoint.port)
    }

    /// An endpoint that the pattern names, if it names a single host.
    pub fn endpoint(&self) -> Option<Endpoint> {
        match &self.hosts {
            Hosts::One(host) => Some(Endpoint { host: host.clone(), port: self.port.unwrap_or(443) }),
            Hosts::Below(_) | Hosts::All => None,
        }
    }

    /// Refuses a pattern that is too wide to be granted.
    pub fn check_grantable(&self) -> Result<(), Invalid> {
        match &self.hosts {
            Hosts::One(_) => Ok(()),
            Hosts::Below(parent) if parent.contains('.') => Ok(()),
            Hosts::Below(_) | Hosts::All => Err(Invalid::new(
                &self.to_string(),
                "covers a whole top-level domain. Name a domain, like \"*.example.com\"",
            )),
        }
    }

    pub(crate) fn grants<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error> {
        let patterns = Vec::<Self>::deserialize(deserializer)?;
        patterns.iter().try_for_each(Self::check_grantable).map_err(serde::de::Error::custom)?;
        Ok(patterns)
    }

    /// Whether all that `other` grants is granted by this pattern too.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let hosts = match (&self.hosts, &other.hosts) {
            (_, Hosts::One(host)) => self.names(host),
            (ours, theirs) => ours == theirs,
        };
        let web_port = self.port.is_none() && other.port.is_some_and(|port| WEB_PORTS.contains(&port));
        hosts && (self.port == other.port || web_port)
    }

    fn names(&self, host: &Host) -> bool {
        match &self.hosts {
            Hosts::One(one) => one == host || (one.is_loopback() && host.is_loopback()),
            // Only its own name opens the host's loopback, not "*.docker.internal".
            Hosts::Below(parent) => host.is_below(parent) && !host.is_loopback(),
            Hosts::All => true,
        }
    }
}

impl From<&Endpoint> for HostPattern {
    /// The pattern that a user would write to allow the endpoint.
    fn from(endpoint: &Endpoint) -> Self {
        if endpoint.host.is_loopback() {
            return Self { hosts: Hosts::One(Host::loopback()), port: Some(endpoint.port) };
        }
        let port = Some(endpoint.port).filter(|port| !WEB_PORTS.contains(port));
        Self { hosts: Hosts::One(endpoint.host.clone()), port }
    }
}

impl FromStr for HostPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (hosts, port) = split_port(text)?;
        let hosts = match hosts.strip_prefix("*.") {
            Some(parent) => match parent.parse::<Host>()?.0 {
                Kind::Name(parent) => Hosts::Below(parent),
                Kind::Address(_) => return Err(Invalid::new(text, "puts a wildcard before an address. Remove it")),
            },
            None if hosts == "*" => Hosts::All,
            None if hosts.contains('*') => {
                return Err(Invalid::new(text, "has a misplaced wildcard. Write it like \"*.example.com\""));
            }
            None => Hosts::One(hosts.parse()?),
        };
        Ok(Self { hosts, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(host) => host.fmt(f)?,
            Hosts::Below(parent) => write!(f, "*.{parent}")?,
            Hosts::All => f.write_str("*")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
