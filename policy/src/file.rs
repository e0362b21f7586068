//! Reads one layer's file, and says where and why it is wrong.

use std::path::{Path, PathBuf};

use crate::document::{At, Document, Tables};
use crate::{Layer, OF_PROJECT, RequiredProfile, Source, Sourced};

const VERSION: u32 = 1;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}:{line}: {problem}", path.display())]
pub struct PolicyError {
    pub path: PathBuf,
    pub line: usize,
    /// What is wrong, and what to write instead.
    pub problem: String,
}

/// One layer, read and checked.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    pub(crate) layer: Layer,
    pub(crate) document: Document,
    /// The tables for every project.
    pub(crate) tables: Tables,
    path: PathBuf,
    line_starts: Vec<usize>,
}

impl PolicyFile {
    /// `path` is what errors and sources call the file.
    pub fn parse(layer: Layer, path: &Path, text: &str) -> Result<Self, PolicyError> {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let mut file = Self { line_starts, ..Self::empty(layer, path) };
        file.document = toml::from_str(text).map_err(|error| file.explain(&error, text))?;
        file.tables = file.document.take_tables();
        file.check_version(file.document.version.as_ref())?;
        file.check_layer()?;
        [&file.tables].into_iter().chain(file.document.projects.values()).try_for_each(|tables| file.check(tables))?;
        Ok(file)
    }

    pub(crate) fn empty(layer: Layer, path: &Path) -> Self {
        let (document, tables, line_starts) = Default::default();
        Self { layer, path: path.to_owned(), document, tables, line_starts }
    }

    /// The hosts that the file allows, each with its zone if it has one. A project's are the requests that a review shows.
    pub fn requests(&self) -> Vec<String> {
        let of_zones = self.tables.zones.iter().flat_map(|(name, zone)| {
            zone.allow.iter().map(move |rule| format!("{} for its {} zone", rule.value().0, name.get_ref()))
        });
        self.tables.network.allow.iter().map(|rule| rule.value().0.to_string()).chain(of_zones).collect()
    }

    /// The file's demand for a team profile, if it makes one.
    pub fn required_profile(&self) -> Option<Sourced<RequiredProfile>> {
        self.document.profile.as_ref().filter(|profile| profile.value().required).map(|profile| self.sourced(profile))
    }

    pub(crate) fn sourced<T: Clone>(&self, at: &At<T>) -> Sourced<T> {
        Sourced { value: at.value().clone(), source: self.source(at.offset()) }
    }

    pub(crate) fn source(&self, offset: usize) -> Source {
        if self.path == Path::new("") {
            return Source::Session;
        }
        Source::File { layer: self.layer, path: self.path.clone(), line: self.line(offset) }
    }

    fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    fn error(&self, offset: usize, problem: impl Into<String>) -> PolicyError {
        PolicyError { path: self.path.clone(), line: self.line(offset), problem: problem.into() }
    }

    /// A newer format may have keys that this one lacks, so its version is the better thing to report.
    fn explain(&self, error: &toml::de::Error, text: &str) -> PolicyError {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: At<u32>,
        }
        let version = toml::from_str::<Versioned>(text).ok().map(|file| file.version);
        self.check_version(version.as_ref())
            .err()
            .unwrap_or_else(|| self.error(error.span().map_or(0, |span| span.start), with_suggestion(error.message())))
    }

    fn check_version(&self, version: Option<&At<u32>>) -> Result<(), PolicyError> {
        match version.filter(|version| *version.value() != VERSION) {
            Some(version) => Err(self.error(
                version.offset(),
                format!("this Picket reads policy version {VERSION}, not {}. Update Picket", version.value()),
            )),
            None => Ok(()),
        }
    }

    fn check_layer(&self) -> Result<(), PolicyError> {
        let Document { lock, profile, projects, audit, .. } = &self.document;
        if let Some(lock) = lock.first().filter(|_| self.layer > Layer::Team) {
            return Err(self.error(lock.offset(), "only the system and team layers can lock. Remove `lock`"));
        }
        if let Some(profile) = profile.as_ref().filter(|_| self.layer != Layer::System) {
            return Err(self.error(profile.offset(), "only the system layer can require a profile. Remove `[profile]`"));
        }
        if let Some(audit) = audit.as_ref().filter(|_| self.layer == Layer::Project) {
            return Err(self.error(audit.offset(), "a project has no say over the audit log. Remove `[audit]`"));
        }
        if let Some(name) = self.tables.zones.keys().find(|name| name.get_ref().as_str().starts_with(OF_PROJECT)) {
            let problem = "a project's zone can be named only under `[projects.\"PATH\"]`. Move or rename it";
            return Err(self.error(name.span().start, problem));
        }
        for key in projects.keys() {
            let root = Path::new(key.get_ref());
            if self.layer == Layer::Project {
                let problem = "a project's own policy has no `projects`. Move its tables to the top level";
                return Err(self.error(key.span().start, problem));
            } else if !root.is_absolute() && !root.starts_with("~") {
                return Err(self.error(key.span().start, format!("{root:?} is a relative path. Start it with / or ~/")));
            }
        }
        Ok(())
    }

    fn check(&self, tables: &Tables) -> Result<(), PolicyError> {
        if let Some(name) = tables.zones.keys().find(|name| name.get_ref().is_reserved()) {
            return Err(self.error(name.span().start, "Picket has a zone of this name already. Choose another"));
        }
        for rule in tables.network.allow.iter().chain(tables.zones.values().flat_map(|zone| &zone.allow)) {
            rule.value().0.host.check_grantable().map_err(|invalid| self.error(rule.offset(), invalid.to_string()))?;
        }
        if let Some(rule) = tables.network.deny.iter().find(|rule| rule.value().0.addresses.is_some()) {
            return Err(self.error(rule.offset(), "`addresses` has no meaning in a denial. Remove it"));
        }
        if let Some(tool) = tables.tools.approved.first().filter(|_| self.layer != Layer::User) {
            return Err(self.error(tool.offset(), "only the user's layer can approve a tool. Remove `approved`"));
        }
        if let Some(signer) = tables.trust.signers.first().filter(|_| self.layer > Layer::Team) {
            return Err(self.error(signer.offset(), "only the system and team layers name signers. Remove `signers`"));
        }
        let mut names = [&tables.sandbox.image, &tables.sandbox.engine, &tables.sandbox.runtime].into_iter().flatten();
        let is_name = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
        match names.find(|name| !is_name(name.value())) {
            Some(name) => Err(self.error(name.offset(), "this name is empty or holds a space. Correct or remove it")),
            None => Ok(()),
        }
    }
}

/// Serde's messages about an unknown key or choice quote the unknown word, then the known ones.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (true, Some(unknown)) = (message.starts_with("unknown "), quoted.next()) else {
        return message.trim_end().to_owned();
    };
    let kind = if message.starts_with("unknown field") { "key" } else { "value" };
    let known: Vec<_> = quoted.collect();
    let likeness = |word: &str| strsim::jaro_winkler(&unknown.to_lowercase(), word);
    match known.iter().filter(|word| likeness(word) > 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(word) => format!("unknown {kind} `{unknown}`. Did you mean `{word}`?"),
        None => format!("unknown {kind} `{unknown}`. Use one of: {}", known.join(", ")),
    }
}
