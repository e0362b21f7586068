//! What `pi config` turns on and off: each resource that one settings file could load, and the entry that decides.

use std::path::{Path, PathBuf};

use picket_trust::files::relative_to;
use picket_trust::project::Resources as Project;
use serde_json::{Map, Value, json};

use super::discovery::{Discovery, Whose};
use super::filter::{is_glob, is_override};
use super::loader::BUILT_IN_EXTENSIONS;
use super::walk::Kind;
use super::{Loader, Scope, SourceInfo, SourceOrigin};
use crate::settings::PackageSetting;

pub struct Switch {
    kind: Kind,
    /// How the settings name it: from its package's folder, or from that of the settings.
    pub entry: PathBuf,
    /// Every way in which an entry may name it.
    spellings: Vec<PathBuf>,
    pub package: Option<String>,
    pub is_on: bool,
}

impl Loader<'_> {
    /// The project's, or with no project the user's.
    pub fn switches(&self, project: Option<&Project>) -> Vec<Switch> {
        let whose = project.map_or(Whose::User, Whose::Project);
        let settings = self.settings_of(whose, &mut Vec::new());
        let mut unfiltered = settings.clone();
        for list in
            [&mut unfiltered.extensions, &mut unfiltered.skills, &mut unfiltered.prompts, &mut unfiltered.themes]
        {
            list.retain(|entry| !is_override(entry) && !is_glob(entry));
        }
        unfiltered.packages.iter_mut().for_each(|package| *package = PackageSetting::Source(package.source().into()));

        let mut switches = Vec::new();
        for kind in Kind::ALL {
            let find = |settings| Discovery::new(self, whose, kind, &mut Vec::new()).configured(settings);
            let on = find(&settings);
            for found in find(&unfiltered) {
                let (source, is_on) = (found.source, on.iter().any(|other| other.real == found.real));
                let entry = entry_for(&source);
                let from_home = source.path.strip_prefix(&self.paths.home).map(|rest| Path::new("~").join(rest));
                let mut spellings: Vec<_> = [entry.clone(), source.path].into_iter().chain(from_home).collect();
                if entry.ends_with("SKILL.md") {
                    spellings.extend(spellings.clone().iter().filter_map(|file| Some(file.parent()?.to_owned())));
                }
                let package = (source.origin == SourceOrigin::Package).then_some(source.source);
                switches.push(Switch { kind, entry, spellings, package, is_on });
            }
        }
        switches.extend(BUILT_IN_EXTENSIONS.map(|name| Switch {
            kind: Kind::Extensions,
            entry: format!("builtin:{name}").into(),
            spellings: vec![format!("builtin:{name}").into()],
            package: None,
            is_on: self.has_built_in(name),
        }));
        switches
    }
}

/// A project's entry is relative, so that it holds in every clone and in its snapshot.
fn entry_for(SourceInfo { path, base_dir, source, scope, .. }: &SourceInfo) -> PathBuf {
    let shared = path.ancestors().find(|folder| source == "auto" && folder.ends_with(".agents"));
    match shared.filter(|_| *scope == Scope::Project).or(base_dir.as_deref()) {
        Some(base) if *scope == Scope::Project || path.starts_with(base) => relative_to(base, path),
        _ => path.clone(),
    }
}

impl Switch {
    pub fn kind(&self) -> &'static str {
        self.kind.name()
    }

    /// Makes `settings`, the fields of its file, say the opposite of what holds now.
    pub fn flip(&self, settings: &mut Map<String, Value>) {
        let Some(source) = self.package.as_deref() else { return self.flip_in(settings) };
        let packages = settings.get_mut("packages").and_then(Value::as_array_mut).into_iter().flatten();
        for package in packages.filter(|package| **package == source || package["source"] == source) {
            if package.is_string() {
                *package = json!({ "source": source });
            }
            // An empty list loads nothing, and one that only adds a file would load everything.
            if package[self.kind()] == json!([]) {
                package[self.kind()] = json!(["!**"]);
            }
            package.as_object_mut().into_iter().for_each(|filter| self.flip_in(filter));
        }
    }

    fn flip_in(&self, lists: &mut Map<String, Value>) {
        let entry = self.entry.to_string_lossy();
        let mut list = lists.get(self.kind()).and_then(Value::as_array).cloned().unwrap_or_default();
        list.retain(|known| {
            let path = known.as_str().and_then(|known| known.strip_prefix(['+', '-']));
            path.is_none_or(|path| !self.spellings.contains(&path.trim_start_matches("./").into()))
        });
        list.push(format!("{}{entry}", if self.is_on { '-' } else { '+' }).into());
        lists.insert(self.kind().to_owned(), list.into());
    }
}
