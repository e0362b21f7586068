//! How long the audit log is kept, and where it is sent.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::value::written_as_text;
use crate::{Endpoint, Invalid, Period, Sourced};

written_as_text!(Collector);

#[derive(Clone, Debug, Default)]
pub struct AuditPolicy {
    /// `None`: for ever.
    pub keep: Option<Sourced<Period>>,
    pub otlp: Option<Sourced<Collector>>,
    /// Whether the collector gets tools' inputs too.
    pub inputs: Option<Sourced<bool>>,
}

/// The address of an OpenTelemetry collector that takes OTLP over HTTP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collector(Url);

impl Collector {
    pub fn logs_url(&self) -> String {
        format!("{}/v1/logs", self.to_string().trim_end_matches("/v1/logs"))
    }
}

impl FromStr for Collector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // The text may hold a password, so no error repeats it.
        let invalid = |problem| Invalid::new("otlp", problem);
        let url = Url::parse(text).map_err(|_| invalid("is not a URL. Write it like \"https://otel.example.com\""))?;
        let is_local = Endpoint::from_url(&url).is_ok_and(|endpoint| endpoint.host.is_loopback());
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            Err(invalid("has a user, a password or a query. Give credentials in OTEL_EXPORTER_OTLP_HEADERS"))
        } else if url.scheme() == "https" || (url.scheme() == "http" && is_local) {
            Ok(Self(url))
        } else {
            Err(invalid("must start with https://, unless the collector is on this machine"))
        }
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}
