//! The shape of a policy file. The comments on its keys become the descriptions in the JSON Schema.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use toml::Spanned;

use crate::audit::Collector;
use crate::budget::{Dollars, Period};
use crate::rule::WrittenRule;
use crate::{
    Cpus, ExtraMount, Level, Memory, NamePattern, Published, RequiredProfile, Secret, SystemPackage, Table, Toolchain,
    Unlisted, Variable, WorkspaceMode, WorkspacePattern, ZoneName, ZoneView,
};

/// The JSON Schema of a policy file, for editors.
pub fn json_schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>().to_value()
}

/// A value and its place in the file.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub(crate) struct At<T>(Spanned<T>);

impl<T> At<T> {
    pub fn value(&self) -> &T {
        self.0.get_ref()
    }

    pub fn offset(&self) -> usize {
        self.0.span().start
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Declares a struct with the tables that the top level and a `[projects."PATH"]` share. `serde(flatten)` would lose
/// positions and the check for unknown keys.
macro_rules! with_tables {
    ($(#[$meta:meta])* struct $name:ident { $($own:tt)* }) => {
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        $(#[$meta])*
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            $($own)*
            pub sandbox: Sandbox,
            pub network: Network,
            /// Secrets, by the name of the variable that holds their placeholder.
            #[schemars(with = "BTreeMap<String, Secret>")]
            pub secrets: BTreeMap<Spanned<Variable>, Secret>,
            pub trust: Trust,
            pub models: Models,
            pub tools: Tools,
            pub extensions: Extensions,
            /// Containers of their own for extensions, packages and MCP servers, by name.
            #[schemars(with = "BTreeMap<String, Zone>")]
            pub zones: BTreeMap<Spanned<ZoneName>, Zone>,
            pub budget: Budget,
        }
    };
}

with_tables! {
    /// A layer of Picket's policy.
    #[schemars(title = "Picket policy")]
    struct Document {
        /// The format's version: 1.
        pub version: Option<At<u32>>,
        /// Tables that lower layers may only tighten. System and team layers only.
        pub lock: Vec<At<Table>>,
        /// System layer only.
        pub profile: Option<At<RequiredProfile>>,
        /// Not in the project layer.
        pub audit: Option<At<Audit>>,
        /// Tables for one project, by its root folder. Not in the project layer.
        #[schemars(with = "BTreeMap<String, Tables>")]
        pub projects: BTreeMap<Spanned<String>, Tables>,
    }
}

with_tables! {
    /// The tables for one project.
    struct Tables {}
}

impl Document {
    /// Takes out the tables that apply to every project.
    pub fn take_tables(&mut self) -> Tables {
        use std::mem::take;
        Tables {
            sandbox: take(&mut self.sandbox),
            network: take(&mut self.network),
            secrets: take(&mut self.secrets),
            trust: take(&mut self.trust),
            models: take(&mut self.models),
            tools: take(&mut self.tools),
            extensions: take(&mut self.extensions),
            zones: take(&mut self.zones),
            budget: take(&mut self.budget),
        }
    }
}

/// What a container is made of, and what it sees of the host.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sandbox {
    /// Any glibc base image. Picket adds its own layer.
    pub image: Option<At<String>>,
    /// Where zones run: "ssh://HOST", "tcp://HOST:PORT", "unix://PATH" or "kubernetes://CONTEXT/NAMESPACE".
    pub engine: Option<At<String>>,
    /// The engine's container runtime, such as "runsc". On Kubernetes, a RuntimeClass.
    pub runtime: Option<At<String>>,
    /// System packages that are added to the image.
    pub packages: Vec<At<SystemPackage>>,
    /// Host folders that are mounted read-only, with their `bin` on the PATH.
    pub toolchains: Vec<At<Toolchain>>,
    /// Whether zones write the workspace, write a staged copy of it, or only read it.
    pub workspace: Option<At<WorkspaceMode>>,
    /// Each zone's memory limit, such as "4GiB".
    pub memory: Option<At<Memory>>,
    /// Each zone's limit on cores.
    pub cpus: Option<At<Cpus>>,
    /// Each zone's limit on processes and threads.
    pub pids: Option<At<NonZeroU32>>,
    /// Workspace paths that no zone can read.
    pub hide: Vec<At<WorkspacePattern>>,
    /// Untracked `.env` files and private keys that zones may read, though they are hidden by default.
    pub show: Vec<At<WorkspacePattern>>,
    /// Workspace paths that no zone can write, beside the built-in list.
    pub protect: Vec<At<WorkspacePattern>>,
    /// Workspace folders of which the sandbox keeps its own copy.
    pub private: Vec<At<WorkspacePattern>>,
    /// More host paths: read-only, unless the entry ends in ":rw".
    pub mounts: Vec<At<ExtraMount>>,
    /// Host variables that are passed in.
    pub env: Vec<At<Variable>>,
}

/// What zones can reach.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Network {
    /// Hosts to allow. With no port: 80 and 443. In the project layer, these are requests.
    pub allow: Vec<At<WrittenRule>>,
    /// Hosts to deny, whatever allows them. With no port: every port.
    pub deny: Vec<At<WrittenRule>>,
    /// Ports on the sandbox's localhost that lead to the same port on the host's.
    pub forward: Vec<At<NonZeroU16>>,
    /// Ports on the host's localhost that lead to the sandbox's: PORT, or "PORT:ZONE_PORT".
    pub publish: Vec<At<Published>>,
    /// What happens to any other host. With nobody to ask, "ask" denies.
    pub unlisted: Option<At<Unlisted>>,
}

/// A container of its own, in the tier of what it holds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Zone {
    /// Patterns over package sources, paths and "mcp:NAME".
    pub extensions: Vec<At<NamePattern>>,
    /// Hosts for this zone alone. In the project layer, these are requests.
    pub allow: Vec<At<WrittenRule>>,
    /// What it sees of the workspace. By default, what its tier does.
    pub workspace: Option<At<ZoneView>>,
    /// Whether it has its tier's hosts, secrets and variables too.
    pub inherit: Option<At<bool>>,
}

/// What one run may use up, with its child sessions and its extensions' own model calls.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Budget {
    /// Requests to a model.
    pub turns: Option<At<NonZeroU32>>,
    /// US dollars.
    pub cost: Option<At<Dollars>>,
    /// A length of time, such as "30m".
    pub time: Option<At<Period>>,
}

/// How long the audit log is kept, and where it is sent.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Audit {
    /// How long records are kept, such as "90d". By default, for ever.
    pub keep: Option<At<Period>>,
    /// The URL of an OpenTelemetry collector that gets every record, as OTLP over HTTP.
    pub otlp: Option<At<Collector>>,
    /// Whether the collector gets tools' inputs too.
    pub inputs: Option<At<bool>>,
}

/// How far projects can be trusted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Trust {
    /// The highest level that a project gets.
    pub max: Option<At<Level>>,
    /// OpenSSH public keys. Content that one of them signed loads with no prompt. System and team layers only.
    pub signers: Vec<At<String>>,
}

/// Which models can be called.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Models {
    /// Patterns over "provider/model". When set, no other model is called.
    pub allow: Option<At<Vec<NamePattern>>>,
}

/// Which tools the model can call.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tools {
    /// Tools whose calls need the user's approval.
    pub ask: Vec<At<NamePattern>>,
    /// Tools that cannot be called.
    pub deny: Vec<At<NamePattern>>,
    /// Tools for which the user answered "always". User layer only.
    pub approved: Vec<At<NamePattern>>,
}

/// Which personal extensions load.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Extensions {
    /// Patterns over package sources and paths. When set, no other personal extension or package loads. Under a
    /// lock, it binds projects too.
    pub allow: Option<At<Vec<NamePattern>>>,
}
