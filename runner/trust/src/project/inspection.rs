//! What a project would load and what it asks for, found without running anything.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use picket_policy::{Ignored, Layer, OF_PROJECT, PolicyFile, Requests};
use serde::Serialize;
use serde_json::{Map, Value};

use super::gated::{Pointer, RESOURCE_SETTINGS, resource_entries, text_of};
use super::{Project, TrustError, quoted};
use crate::files::FileError;
use crate::tree::{Node, Tree, TreeError, printable};
use crate::view::Sight;

/// Pi's files of instructions. In each folder, the first that exists counts.
pub const CONTEXT_FILES: [&str; 5] = ["AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"];
const MOST_HOST_RUN: usize = 50;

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
    /// The policy file's keys that tighten.
    pub policy: BTreeMap<String, String>,
    /// Its keys that would widen something, and so have no effect.
    pub ignored_policy: Vec<String>,
    /// The sources that would be fetched.
    pub packages: Vec<String>,
    /// Each MCP server's command or address, by its name.
    pub mcp_servers: BTreeMap<String, String>,
    /// The files that go to the model at every level of trust.
    pub instructions: Vec<String>,
    /// What the user's own programs would run of the workspace, outside any sandbox.
    pub host_run: Vec<String>,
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
            ignored_policy: Vec::new(),
            packages: Vec::new(),
            mcp_servers: BTreeMap::new(),
            instructions: self
                .instructions()
                .iter()
                .map(|(path, text)| format!("{} ({} bytes)", printable(path), text.len()))
                .collect(),
            host_run: self.host_run()?,
        };
        for skipped in self.tree().skipped() {
            inspection.note(&skipped.path, format!("left out: {}", skipped.reason));
        }
        inspection.add(self, "settings.json", Inspection::add_settings)?;
        inspection.add(self, "policy.toml", Inspection::add_policy)?;
        inspection.add(self, "mcp.json", Inspection::add_servers)?;
        Ok(inspection)
    }

    /// Every gated file and every file of instructions, to read.
    pub fn code(&self) -> Result<String, TrustError> {
        let shown = |(path, text): (PathBuf, String)| format!("=== instructions {}\n{text}\n", printable(path));
        // What is installed comes last, so that it cannot use up the length of the listing.
        let mut changes = self.tree().changes_since(&Tree::default());
        changes.sort_by_key(|change| change.path.iter().any(|name| name == "node_modules"));
        let instructions: String = self.instructions().into_iter().map(shown).collect();
        Ok(instructions + &self.tree().diff_of(&changes, self.workspace(), None)?)
    }

    /// The first of Pi's context files in each folder from the workspace's root to the project's.
    fn instructions(&self) -> Vec<(PathBuf, String)> {
        let (root, view) = (self.workspace().root(), self.view());
        let read = |path: PathBuf| {
            let real = root.join(self.workspace().dir().canonicalize(view.relative(&path)).ok()?);
            view.concealment(&real).ok()?.is_none().then_some(())?;
            Some((view.relative(&path).to_owned(), self.workspace().read_text(&real).ok()??))
        };
        let folders = self.path().ancestors().take_while(|folder| folder.starts_with(root));
        folders.filter_map(|folder| CONTEXT_FILES.iter().find_map(|name| read(folder.join(name)))).collect()
    }

    /// Git's own folder does not come with a clone.
    fn host_run(&self) -> Result<Vec<String>, TrustError> {
        let (view, findings) = (self.view(), self.view().look()?);
        let run = findings
            .sights
            .iter()
            .filter(|(path, sight)| **sight == Sight::HostRun && path.starts_with(view.root().root()));
        let shipped = run.map(|(path, _)| view.relative(path)).filter(|path| path.iter().all(|name| name != ".git"));
        Ok(shipped.map(printable).collect())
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
            match project.pointer(entry) {
                Pointer::Outside => {
                    self.note(Path::new(entry), "left out: project settings cannot name a path outside the workspace")
                }
                Pointer::Remote => self.packages.push(entry.to_owned()),
                Pointer::Inside(_) | Pointer::NoFile => {}
            }
        }
        self.settings.retain(|key, _| !RESOURCE_SETTINGS.contains(&key.as_str()));
        Ok(())
    }

    fn add_policy(&mut self, project: &Project, path: &Path, text: &str) -> Result<(), String> {
        let file = PolicyFile::parse(Layer::Project, path, text)
            .map_err(|error| format!("line {}: {}", error.line, error.problem))?;
        self.network_requests = file.requests();
        let mut tables = toml::from_str::<toml::Table>(text).map_err(|error| error.to_string())?;
        let zones = tables.remove("zones").and_then(|zones| zones.as_table().cloned());
        for (name, table) in tables {
            let keys = table.as_table().into_iter().flatten();
            self.policy.extend(keys.map(|(key, value)| (format!("{name}.{key}"), value.to_string())));
        }
        self.policy.remove("network.allow");
        for (name, zone) in zones.iter().flatten() {
            let keys = zone.as_table().into_iter().flatten().filter(|(key, _)| *key != "allow");
            self.policy.extend(keys.map(|(key, value)| (format!("zones.{OF_PROJECT}{name}.{key}"), value.to_string())));
        }
        let mut above = project.view().policy().clone();
        above.ignored.clear();
        for Ignored { key, value, reason, .. } in above.with_project(&file, project.home(), Requests::Granted).ignored {
            self.policy.remove(&key);
            self.ignored_policy.push(format!("{key} = {value}: {reason}"));
        }
        Ok(())
    }

    fn add_servers(&mut self, _: &Project, _: &Path, text: &str) -> Result<(), String> {
        let file: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let servers = file["mcpServers"].as_object().into_iter().flatten();
        self.mcp_servers = servers.map(|(name, entry)| (name.clone(), entry.to_string())).collect();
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
            section(
                "Packages that are fetched, and run their install scripts if trusted",
                self.packages
                    .iter()
                    .map(|source| format!("{source}  (review it: pi trust inspect {})", quoted(Path::new(source)))),
            ),
            section(
                "MCP servers, each in a zone of its own",
                self.mcp_servers.iter().map(|(name, it)| format!("{name}: {it}")),
            ),
            section("Settings, if trusted", self.settings.iter().map(|(key, value)| format!("{key} = {value}"))),
            section("Policy asks to reach, if trusted and remembered", self.network_requests.iter().cloned()),
            section("Policy tightens", self.policy.iter().map(|(key, value)| format!("{key} = {value}"))),
            section("Policy asks in vain", self.ignored_policy.iter().cloned()),
            section("Instructions for the model, at every level", self.instructions.iter().cloned()),
            section(
                "Run by your own git, shell or editor, outside the sandbox",
                self.host_run.iter().take(MOST_HOST_RUN).cloned(),
            ),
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
