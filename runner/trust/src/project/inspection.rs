//! What a project would load and what it asks for, found without running anything.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use picket_policy::{Layer, PolicyFile};
use serde::Serialize;
use serde_json::{Map, Value};

use super::gated::{Pointer, RESOURCE_SETTINGS, resource_entries, text_of};
use super::{Project, TrustError};
use crate::files::FileError;
use crate::tree::{Node, TreeError, printable};

#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    pub path: PathBuf,
    pub digest: String,
    pub files: Vec<GatedFile>,
    /// What is left out, and what cannot be read.
    pub notes: Vec<Note>,
    /// The packages and resource paths that the settings name, by setting.
    pub resources: BTreeMap<&'static str, Vec<String>>,
    /// The other settings, which count only when the project is trusted.
    pub settings: Map<String, Value>,
    /// The policy file's `network.allow` entries.
    pub network_requests: Vec<String>,
    /// The policy file's other keys, which can only tighten.
    pub policy: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GatedFile {
    /// From the workspace's root.
    pub path: String,
    #[serde(flatten)]
    pub node: Node,
}

#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub path: String,
    pub text: String,
}

impl Project {
    pub fn inspect(&self) -> Result<Inspection, TrustError> {
        let file = |(path, node): (&PathBuf, &Node)| GatedFile { path: printable(path), node: node.clone() };
        let mut inspection = Inspection {
            path: self.path().to_owned(),
            digest: self.digest().to_owned(),
            files: self.tree().nodes().iter().map(file).collect(),
            notes: Vec::new(),
            resources: BTreeMap::new(),
            settings: Map::new(),
            network_requests: Vec::new(),
            policy: BTreeMap::new(),
        };
        for skipped in self.tree().skipped() {
            inspection.note(&skipped.path, format!("left out: {}", skipped.reason));
        }
        inspection.add(self, "settings.json", Inspection::add_settings)?;
        inspection.add(self, "policy.toml", Inspection::add_policy)?;
        Ok(inspection)
    }
}

/// Adds what a file's text asks for, or says why the file is broken.
type Reader = fn(&mut Inspection, &Project, &Path, &str) -> Result<(), String>;

impl Inspection {
    fn add(&mut self, project: &Project, name: &str, read: Reader) -> Result<(), TreeError> {
        let path = project.config(name);
        let outcome = match text_of(project.tree(), project.workspace(), &path) {
            Ok(text) => text.map_or(Ok(()), |text| read(self, project, &path, &text)),
            Err(TreeError::File(error @ FileError::TooLarge { .. })) => Err(error.to_string()),
            Err(error) => return Err(error),
        };
        if let Err(problem) = outcome {
            self.note(&path, format!("broken: {problem}"));
        }
        Ok(())
    }

    fn add_settings(&mut self, project: &Project, _: &Path, text: &str) -> Result<(), String> {
        self.settings = serde_json::from_str(text).map_err(|error| error.to_string())?;
        for (key, entry) in resource_entries(&self.settings.clone()) {
            self.resources.entry(key).or_default().push(entry.to_owned());
            if matches!(project.pointer(entry), Pointer::Outside) {
                self.note(Path::new(entry), "left out: project settings cannot name a path outside the workspace");
            }
        }
        self.settings.retain(|key, _| !RESOURCE_SETTINGS.contains(&key.as_str()));
        Ok(())
    }

    fn add_policy(&mut self, _: &Project, path: &Path, text: &str) -> Result<(), String> {
        let file = PolicyFile::parse(Layer::Project, path, text)
            .map_err(|error| format!("line {}: {}", error.line, error.problem))?;
        self.network_requests = file.requests().map(ToString::to_string).collect();
        for (name, table) in toml::from_str::<toml::Table>(text).map_err(|error| error.to_string())? {
            let keys = table.as_table().into_iter().flatten();
            self.policy.extend(keys.map(|(key, value)| (format!("{name}.{key}"), value.to_string())));
        }
        self.policy.remove("network.allow");
        Ok(())
    }

    fn note(&mut self, path: &Path, text: impl Into<String>) {
        self.notes.push(Note { path: printable(path), text: text.into() });
    }

    /// The part of the listing that says what the project asks for.
    pub fn requests(&self) -> String {
        let resources = self.resources.iter().map(|(key, entries)| format!("{key}: {}", entries.join(", ")));
        [
            section("Settings load", resources),
            section("Settings, if trusted", self.settings.iter().map(|(key, value)| format!("{key} = {value}"))),
            section("Policy asks to reach, if trusted and remembered", self.network_requests.iter().cloned()),
            section("Policy tightens", self.policy.iter().map(|(key, value)| format!("{key} = {value}"))),
            section("Notes", self.notes.iter().map(|note| format!("{}: {}", note.path, note.text))),
        ]
        .concat()
    }

    /// One line a file, but one line for all that a `node_modules` folder holds.
    fn file_lines(&self) -> Vec<String> {
        fn installed_in(file: &GatedFile) -> Option<&str> {
            file.path.split_once("/node_modules/").map(|(folder, _)| folder)
        }
        let groups = self.files.chunk_by(|a, b| installed_in(a).is_some() && installed_in(a) == installed_in(b));
        let line = |group: &[GatedFile]| match (group, &group[0].node) {
            ([file], Node::Link { link }) => format!("{} -> {}", file.path, printable(link)),
            ([file], Node::File { size, executable, .. }) => {
                format!("{} ({size} bytes{})", file.path, if *executable { ", executable" } else { "" })
            }
            _ => format!("{}/node_modules/ ({} files)", installed_in(&group[0]).unwrap_or_default(), group.len()),
        };
        groups.map(line).collect()
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = if self.files.is_empty() {
            "No gated files.\n".to_owned()
        } else {
            section("Gated files", self.file_lines().into_iter())
        };
        f.write_str(format!("{files}{}", self.requests()).trim())
    }
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let body: String = lines.map(|line| format!("  {}\n", printable(line))).collect();
    if body.is_empty() { body } else { format!("\n{title}:\n{body}") }
}
