//! Pi's `settings.json`, in three layers: the team's, then the user's, then the project's, each over the one before.

mod display;
mod file;
mod limits;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use picket_trust::files::FileError;
use picket_trust::paths::Paths;
use picket_trust::project::Resources as Project;
use serde_json::{Map, Value};

use crate::host_files::HostFiles;
pub use display::*;
pub use file::SettingsFile;
pub use limits::REFUSED;
pub use values::*;

/// The active tools, unless `defaultTools` names others.
pub const DEFAULT_TOOLS: [&str; 4] = ["read", "bash", "edit", "write"];

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{}: {cause}. Fix the file; it was left as it is", path.display())]
    Broken { path: PathBuf, cause: serde_json::Error },
    #[error("the settings would not be valid, so nothing was saved: {0}")]
    Invalid(#[from] serde_json::Error),
}

/// The settings of one run. Clones share them, so a change or a reload shows everywhere.
#[derive(Clone, Debug)]
pub struct SettingsStore(Arc<RwLock<State>>);

#[derive(Debug)]
struct State {
    layers: Layers,
    merged: Map<String, Value>,
    values: Arc<Settings>,
}

#[derive(Clone, Debug)]
struct Layers {
    team: Option<SettingsFile>,
    user: SettingsFile,
    project: Option<SettingsFile>,
    /// What [`SettingsStore::set_for_run`] has set.
    run: Map<String, Value>,
}

impl SettingsStore {
    /// Reads the user's settings, and the team's from the verified profile in `team`.
    ///
    /// A broken file is an error, not a warning: it may be the one that names a permission gate.
    pub fn load(paths: &Paths, team: Option<&Path>) -> Result<Self, SettingsError> {
        let read = |folder: &Path| SettingsFile::read(&HostFiles::default(), &folder.join("settings.json"));
        let (team, user) = (team.map(read).transpose()?, read(&paths.agent)?);
        let state = State::new(Layers { team, user, project: None, run: Map::new() })?;
        Ok(Self(Arc::new(RwLock::new(state))))
    }

    /// Settings that say nothing, for code that is to learn nothing of the user.
    pub fn blank(paths: &Paths) -> Result<Self, SettingsError> {
        let user = SettingsFile::check(&paths.agent.join("settings.json"), "", Map::new())?;
        Ok(Self(Arc::new(RwLock::new(State::new(Layers { team: None, user, project: None, run: Map::new() })?))))
    }

    /// Lays over them what the project's settings may set at its level.
    pub fn add_project(&self, project: &Project) -> Result<(), SettingsError> {
        let text = project.snapshot().folder().read_text(&project.dir().join(".pi/settings.json"))?;
        let file = limits::project_settings(&project.project().join(".pi/settings.json"), text, project.level())?;
        self.change(|layers| layers.project = Some(file))
    }

    /// A store of its own with the same content, and no project.
    pub fn without_project(&self) -> Result<Self, SettingsError> {
        let layers = Layers { project: None, ..self.0.read().layers.clone() };
        Ok(Self(Arc::new(RwLock::new(State::new(layers)?))))
    }

    /// Takes on all of `fresh`, for a reload.
    pub fn replace(&self, fresh: &Self) -> Result<(), SettingsError> {
        let fresh = fresh.0.read().layers.clone();
        self.change(|layers| *layers = Layers { run: std::mem::take(&mut layers.run), ..fresh })
    }

    pub fn get(&self) -> Arc<Settings> {
        self.0.read().values.clone()
    }

    /// The merged settings as JSON, with the keys that Picket does not know.
    pub fn json(&self) -> Value {
        self.0.read().merged.clone().into()
    }

    /// Saves one value in the user's file. `key` may name a nested one: `compaction.enabled`.
    pub fn set(&self, key: &str, value: Value) -> Result<(), SettingsError> {
        let path = self.0.read().layers.user.path.clone();
        let saved = SettingsFile::update(&HostFiles::default(), &path, |fields| merge(fields, nested(key, value)))?;
        self.change(|layers| layers.user = saved)
    }

    /// Sets one value over every file, until `pi` exits.
    pub fn set_for_run(&self, key: &str, value: Value) -> Result<(), SettingsError> {
        self.change(|layers| merge(&mut layers.run, nested(key, value)))
    }

    /// One line for each file that sets something without effect.
    pub fn warnings(&self) -> Vec<String> {
        self.0.read().layers.files().flat_map(|file| file.warnings.iter().cloned()).collect()
    }

    pub fn team_resources(&self) -> ResourceSettings {
        self.0.read().layers.team.as_ref().map(|file| file.resources.clone()).unwrap_or_default()
    }

    pub fn user_resources(&self) -> ResourceSettings {
        self.0.read().layers.user.resources.clone()
    }

    pub fn project_resources(&self) -> ResourceSettings {
        self.0.read().layers.project.as_ref().map(|file| file.resources.clone()).unwrap_or_default()
    }

    fn change(&self, edit: impl FnOnce(&mut Layers)) -> Result<(), SettingsError> {
        let mut state = self.0.write();
        let mut layers = state.layers.clone();
        edit(&mut layers);
        *state = State::new(layers)?;
        Ok(())
    }
}

impl Layers {
    fn files(&self) -> impl Iterator<Item = &SettingsFile> {
        self.team.iter().chain([&self.user]).chain(&self.project)
    }
}

impl State {
    fn new(layers: Layers) -> Result<Self, SettingsError> {
        let mut merged = Map::new();
        for fields in layers.files().map(|file| &file.fields).chain([&layers.run]) {
            let mut fields = fields.clone();
            inherit_tools(&merged, &mut fields);
            merge(&mut merged, fields);
        }
        let values = Arc::new(serde_json::from_value(merged.clone().into())?);
        Ok(Self { layers, merged, values })
    }
}

/// A `defaultTools` of only `+name` and `-name` changes the list below it. Any other replaces that.
fn inherit_tools(below: &Map<String, Value>, layer: &mut Map<String, Value>) {
    let is_change = |name: &Value| name.as_str().is_some_and(|name| name.starts_with(['+', '-']));
    if let (Some(Value::Array(below)), Some(Value::Array(own))) =
        (below.get("defaultTools"), layer.get_mut("defaultTools"))
        && !own.is_empty()
        && own.iter().all(is_change)
    {
        // An empty list below means no tools, which changes alone cannot say.
        let none = DEFAULT_TOOLS.iter().filter(|_| below.is_empty()).map(|name| format!("-{name}").into());
        own.splice(..0, below.iter().cloned().chain(none));
    }
}

fn merge(below: &mut Map<String, Value>, above: Map<String, Value>) {
    for (key, value) in above {
        match (below.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(above)) => merge(below, above),
            (_, value) => drop(below.insert(key, value)),
        }
    }
}

fn nested(key: &str, value: Value) -> Map<String, Value> {
    let (key, value) = match key.split_once('.') {
        Some((outer, inner)) => (outer, nested(inner, value).into()),
        None => (key, value),
    };
    Map::from_iter([(key.to_owned(), value)])
}
