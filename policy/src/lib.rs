//! Policy files, their layering, and verdicts that carry the rule that decided.
//!
//! This crate does no I/O: callers hand it text and ask it questions. A [`PolicyFile`] is one layer as written, a
//! [`Policy`] is the layers merged, and a [`Verdict`] is its answer about a connection, a tool or a model.

mod address;
mod audit;
mod budget;
mod decide;
mod document;
mod file;
mod grant;
mod host;
mod lint;
mod listing;
mod merge;
mod network;
mod pattern;
mod policy;
mod preset;
mod provision;
mod rule;
mod source;
mod value;
mod verdict;
mod zone;
mod zones;

pub use address::AddressClass;
pub use audit::{AuditPolicy, Collector};
pub use budget::{Budget, Dollars, Period};
pub use document::json_schema;
pub use file::{PolicyError, PolicyFile};
pub use grant::{EditError, Grant};
pub use host::{Endpoint, Host, HostPattern};
pub use listing::Entry;
pub use merge::{Place, Requests};
pub use pattern::{NamePattern, PathPattern, RequestPath, WorkspacePattern};
pub use policy::{AllowList, Ignored, NetworkPolicy, Policy, SandboxPolicy, ToolPolicy};
pub use preset::Preset;
pub use provision::{Published, SystemPackage, Toolchain, WorkspaceMode};
pub use rule::{Addresses, Method, NetworkRule};
pub use source::{Layer, Source, Sourced};
pub use value::{
    Access, Cpus, ExtraMount, Invalid, Memory, RequiredProfile, Secret, SecretSource, Table, Unlisted, Variable,
};
pub use verdict::{Decision, Remedy, Verdict};
pub use zone::{Level, Tier, ZoneId};
pub use zones::{Member, OF_PROJECT, ZoneLimits, ZoneName, ZoneRules, ZoneView};
