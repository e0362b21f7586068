//! One more entry in the user's policy: the command that writes it, and the edit that keeps the rest of the file.

use std::fmt;
use std::path::Path;

use toml_edit::{Array, DocumentMut, InlineTable, Item, Value};

use crate::{ExtraMount, NetworkRule, Published, SystemPackage, Table, Toolchain, WorkspacePattern, ZoneName};

#[derive(Clone, Debug)]
pub enum Grant {
    Host(NetworkRule),
    /// A host for one zone alone.
    ZoneHost(ZoneName, NetworkRule),
    /// Puts a package in a zone.
    Member(ZoneName, String),
    /// Takes its tier's hosts and secrets from a zone.
    Apart(ZoneName),
    Forward(u16),
    /// Stops `tools.ask` from asking about this tool.
    Tool(String),
    Model(String),
    Extension(String),
    /// Lifts a built-in hide.
    Show(WorkspacePattern),
    Publish(Published),
    Mount(ExtraMount),
    Toolchain(Toolchain),
    Package(SystemPackage),
    Private(WorkspacePattern),
    /// Sets the base image.
    Image(String),
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("it is not TOML: {0}")]
    Syntax(#[from] toml_edit::TomlError),
    #[error("its `{0}` is not the table or list that it should be")]
    Shape(String),
}

impl Grant {
    pub fn table(&self) -> Table {
        match self {
            Self::Host(_) | Self::Forward(_) | Self::Publish(_) => Table::Network,
            Self::ZoneHost(..) | Self::Member(..) | Self::Apart(_) => Table::Zones,
            Self::Tool(_) => Table::Tools,
            Self::Model(_) => Table::Models,
            Self::Extension(_) => Table::Extensions,
            Self::Show(_)
            | Self::Mount(_)
            | Self::Toolchain(_)
            | Self::Package(_)
            | Self::Private(_)
            | Self::Image(_) => Table::Sandbox,
        }
    }

    /// The shell command that makes this grant.
    pub fn command(&self) -> String {
        let arguments = match self {
            Self::Host(rule) | Self::ZoneHost(_, rule) => {
                let mut words = vec![quoted(&rule.host.to_string())];
                words.extend(self.zone().map(|zone| format!("--zone {zone}")));
                for (key, list) in rule.lists() {
                    let flag = if key == "addresses" { "address" } else { key.trim_end_matches('s') };
                    words.extend(list.iter().map(|item| format!("--{flag} {}", quoted(item))));
                }
                words.join(" ")
            }
            Self::Forward(port) => format!("--forward {port}"),
            Self::Tool(name) => format!("--tool {}", quoted(name)),
            Self::Model(name) => format!("--model {}", quoted(name)),
            Self::Extension(source) => format!("--extension {}", quoted(source)),
            Self::Show(path) => format!("--project --show {}", quoted(path.as_str())),
            Self::Publish(port) => format!("--project --publish {port}"),
            Self::Mount(mount) => format!("--project --mount {}", quoted(&mount.to_string())),
            Self::Package(name) => format!("--project --package {name}"),
            Self::Toolchain(_) | Self::Private(_) | Self::Image(_) => return "pi sandbox setup".to_owned(),
            Self::Member(zone, _) | Self::Apart(zone) => return format!("pi install SOURCE --zone {zone}"),
        };
        format!("pi policy allow {arguments}")
    }

    /// The policy `text` with this grant added, for one project or for all. Comments and layout stay.
    pub fn add_to(&self, text: &str, project: Option<&Path>) -> Result<String, EditError> {
        let mut document: DocumentMut = if text.trim().is_empty() { "version = 1\n" } else { text }.parse()?;
        let scope = project.into_iter().flat_map(|root| ["projects".to_owned(), root.to_string_lossy().into_owned()]);
        let mut item = document.as_item_mut();
        for name in scope.chain([self.table().to_string()]).chain(self.zone().map(ZoneName::to_string)) {
            let mut fresh = toml_edit::Table::new();
            fresh.set_implicit(true);
            let fresh = if item.is_inline_table() { toml_edit::value(InlineTable::new()) } else { Item::Table(fresh) };
            item = child(item, &name, fresh)?;
        }
        let (key, value) = self.entry();
        if let Self::Image(_) | Self::Apart(_) = self {
            *child(item, key, Item::None)? = toml_edit::value(value);
        } else {
            let list = child(item, key, toml_edit::value(Array::new()))?;
            // `[[network.allow]]` tables become the list that they stand for.
            list.make_value();
            let list = list.as_array_mut().ok_or_else(|| EditError::Shape(key.to_owned()))?;
            if !list.iter().any(|listed| listed.clone().decorated("", "").to_string() == value.to_string()) {
                push_in_style(list, value);
            }
        }
        let edited = document.to_string();
        Ok(if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited })
    }

    fn zone(&self) -> Option<&ZoneName> {
        if let Self::ZoneHost(zone, _) | Self::Member(zone, _) | Self::Apart(zone) = self { Some(zone) } else { None }
    }

    fn entry(&self) -> (&'static str, Value) {
        match self {
            Self::Member(_, source) => ("extensions", literal(source).into()),
            Self::Apart(_) => ("inherit", false.into()),
            Self::Host(rule) | Self::ZoneHost(_, rule) if rule.lists().is_empty() => {
                ("allow", rule.host.to_string().into())
            }
            Self::Host(rule) | Self::ZoneHost(_, rule) => {
                let lists = rule.lists().into_iter().map(|(key, list)| (key, Value::from_iter(list)));
                ("allow", [("host", Value::from(rule.host.to_string()))].into_iter().chain(lists).collect())
            }
            Self::Forward(port) => ("forward", i64::from(*port).into()),
            // These names come from zones and models, so none of them may turn into a wildcard.
            Self::Tool(name) => ("approved", literal(name).into()),
            Self::Model(name) | Self::Extension(name) => ("allow", literal(name).into()),
            Self::Show(path) => ("show", path.as_str().into()),
            Self::Publish(port) if port.host == port.zone => ("publish", i64::from(port.host).into()),
            Self::Publish(port) => ("publish", port.to_string().into()),
            Self::Mount(mount) => ("mounts", mount.to_string().into()),
            Self::Toolchain(folder) => ("toolchains", folder.to_string().into()),
            Self::Package(name) => ("packages", name.to_string().into()),
            Self::Private(path) => ("private", path.as_str().into()),
            Self::Image(name) => ("image", name.into()),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(rule) => rule.fmt(f),
            Self::ZoneHost(zone, rule) => write!(f, "{rule} for the {zone} zone"),
            Self::Member(zone, source) => write!(f, "{source} in the {zone} zone"),
            Self::Apart(zone) => write!(f, "nothing of its tier's for the {zone} zone"),
            Self::Forward(port) => write!(f, "the forward of port {port}"),
            Self::Tool(name) => write!(f, "the tool {name}"),
            Self::Model(name) => write!(f, "the model {name}"),
            Self::Extension(source) => write!(f, "the extension {source}"),
            Self::Show(path) => write!(f, "reading {path}"),
            Self::Publish(port) => write!(f, "publishing port {port}"),
            Self::Mount(mount) => write!(f, "the mount {mount}"),
            Self::Toolchain(folder) => write!(f, "the toolchain {folder}, read-only"),
            Self::Package(name) => write!(f, "the system package {name}"),
            Self::Private(path) => write!(f, "a copy of its own of {path}"),
            Self::Image(name) => write!(f, "the base image {name}"),
        }
    }
}

pub(crate) fn literal(name: &str) -> String {
    globset::escape(&name.replace('\\', "\\\\"))
}

fn child<'a>(item: &'a mut Item, key: &str, fresh: Item) -> Result<&'a mut Item, EditError> {
    Ok(item.as_table_like_mut().ok_or_else(|| EditError::Shape(key.to_owned()))?.entry(key).or_insert(fresh))
}

/// In a list with one entry to a line, the new entry gets a line of its own, after any comment on the last.
fn push_in_style(list: &mut Array, value: Value) {
    let trailing = list.trailing().as_str().unwrap_or_default().to_owned();
    match trailing.rsplit_once('\n') {
        Some((comments, indent)) => {
            list.push_formatted(value.decorated(format!("{comments}\n{indent}  "), ""));
            list.set_trailing(format!("\n{indent}"));
            list.set_trailing_comma(true);
        }
        None => list.push(value),
    }
}

/// `word`, as one word of a shell command.
pub(crate) fn quoted(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned()
}
