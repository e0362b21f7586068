//! One entry of `network.allow` or `network.deny`.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::value::written_as_text;
use crate::{HostPattern, Invalid, PathPattern, RequestPath};

written_as_text!(Method, Addresses);

/// An HTTP method, in upper case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method(String);

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
            Ok(Self(text.to_ascii_uppercase()))
        } else {
            Err(Invalid::new(text, "is not an HTTP method. Write it like \"GET\""))
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One address, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses(pub(crate) IpNet);

impl Addresses {
    pub(crate) fn all() -> Vec<Self> {
        vec![Self(Ipv4Net::default().into()), Self(Ipv6Net::default().into())]
    }
}

impl FromStr for Addresses {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range.map(Self).map_err(|_| Invalid::new(text, "is not an address or a range. Write it like \"10.0.0.0/8\""))
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A host, and what narrows the rule. A list that is left out narrows nothing; an empty one matches nothing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NetworkRule {
    /// A name, `*.` and a name, or an address, with an optional `:port`.
    pub host: HostPattern,
    /// Only these methods. Picket then intercepts the host's TLS.
    pub methods: Option<Vec<Method>>,
    /// Only these paths. Picket then intercepts the host's TLS.
    pub paths: Option<Vec<PathPattern>>,
    /// The private addresses to which the name may resolve.
    pub addresses: Option<Vec<Addresses>>,
}

impl NetworkRule {
    /// Whether the rule looks inside requests.
    pub fn is_narrow(&self) -> bool {
        self.methods.is_some() || self.paths.is_some()
    }

    pub(crate) fn allows(&self, method: &str, path: &RequestPath) -> bool {
        let matches = |pattern: &PathPattern| pattern.matches(path) == Some(true);
        self.names_method(method) && self.paths.as_ref().is_none_or(|paths| paths.iter().any(matches))
    }

    pub(crate) fn denies(&self, method: &str, path: &RequestPath) -> bool {
        let matches = |pattern: &PathPattern| pattern.may_match(path);
        self.names_method(method) && self.paths.as_ref().is_none_or(|paths| paths.iter().any(matches))
    }

    fn names_method(&self, method: &str) -> bool {
        self.methods.as_ref().is_none_or(|methods| methods.iter().any(|listed| listed.0.eq_ignore_ascii_case(method)))
    }

    /// The lists that the rule has, by their keys.
    pub(crate) fn lists(&self) -> Vec<(&'static str, Vec<String>)> {
        fn texts<T: ToString>(list: Option<&Vec<T>>) -> Option<Vec<String>> {
            list.map(|items| items.iter().map(T::to_string).collect())
        }
        let lists = [
            ("methods", texts(self.methods.as_ref())),
            ("paths", texts(self.paths.as_ref())),
            ("addresses", texts(self.addresses.as_ref())),
        ];
        lists.into_iter().filter_map(|(key, list)| Some((key, list?))).collect()
    }
}

impl From<HostPattern> for NetworkRule {
    fn from(host: HostPattern) -> Self {
        Self { host, methods: None, paths: None, addresses: None }
    }
}

impl fmt::Display for NetworkRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)?;
        self.lists().iter().try_for_each(|(key, list)| write!(f, " {key} [{}]", list.join(", ")))
    }
}

/// A rule as a file has it: a table, or just the host.
#[derive(Clone, Debug)]
pub(crate) struct WrittenRule(pub NetworkRule);

impl<'de> Deserialize<'de> for WrittenRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct HostOrTable;

        impl<'de> Visitor<'de> for HostOrTable {
            type Value = NetworkRule;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a host in quotes, or a table like { host = \"example.com\", methods = [\"GET\"] }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<NetworkRule, E> {
                text.parse::<HostPattern>().map(NetworkRule::from).map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<NetworkRule, A::Error> {
                NetworkRule::deserialize(MapAccessDeserializer::new(table))
            }
        }

        deserializer.deserialize_any(HostOrTable).map(Self)
    }
}

impl JsonSchema for WrittenRule {
    fn schema_name() -> Cow<'static, str> {
        "HostOrRule".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<NetworkRule>()] })
    }
}
