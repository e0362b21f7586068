//! Puts the owners' resources together, in Pi's order of precedence.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use picket_policy::{Policy, Verdict};
use picket_trust::files::Beneath;
use picket_trust::paths::Paths;
use picket_trust::project::{CONTEXT_FILES, Resources as Project};

use super::discovery::{Discovery, Found, Whose};
use super::mounts::Mounts;
use super::walk::Kind;
use super::{CODEMODE, ContextFile, ResourceError, Resources, Scope, SourceOrigin, TOOL_SEARCH, ThemeFile};
use crate::host_files::{FileKind, HostFiles, normalize};
use crate::packages::{Package, Remote, Source};
use crate::settings::{PackageSetting, ResourceSettings, SettingsStore};

/// Those of Pi's built-in extensions that Picket has.
pub(super) const BUILT_IN_EXTENSIONS: [&str; 3] = ["mcp", "codemode", "tool-search"];

/// Pi's resource flags.
#[derive(Clone, Debug, Default)]
pub struct ResourceFlags {
    pub extensions: Vec<String>,
    pub skills: Vec<String>,
    pub prompts: Vec<String>,
    pub themes: Vec<String>,
    pub no_extensions: bool,
    pub no_mcp: bool,
    pub no_skills: bool,
    pub no_prompts: bool,
    pub no_themes: bool,
    pub no_context_files: bool,
    /// A text, or the path of a file.
    pub system_prompt: Option<String>,
    pub append_system_prompt: Vec<String>,
}

pub struct Loader<'a> {
    pub paths: &'a Paths,
    pub workspace: &'a Beneath,
    /// [`HostFiles::for_view`] of the same workspace and policy.
    pub files: &'a HostFiles,
    pub cwd: &'a Path,
    pub policy: &'a Policy,
    /// With the project's settings added, before any method is given the project.
    pub settings: &'a SettingsStore,
    pub flags: &'a ResourceFlags,
    /// The verified profile's folder.
    pub team: Option<&'a Path>,
}

impl Loader<'_> {
    /// The packages that have yet to be fetched: the project's, or with no project those of everybody else.
    pub fn missing_packages(&self, project: Option<&Project>) -> Vec<Package> {
        let owners = match project {
            Some(project) => vec![Whose::Project(project)],
            None => self.owners(None).chain([Whose::Flags]).collect(),
        };
        let mut missing = Vec::new();
        for whose in owners {
            for setting in self.settings_of(whose, &mut Vec::new()).packages {
                if let Ok(Source::Remote(remote)) = Source::parse(setting.source())
                    && self.denial(whose, setting.source(), &remote).is_none()
                {
                    missing.extend(self.own_copy(setting.source(), remote, whose).to_fetch(self.paths));
                }
            }
        }
        missing
    }

    /// Skills, prompt templates and instructions. A broken file is skipped with a warning; a flag that names nothing
    /// is an error.
    pub fn resources(&self, project: Option<&Project>) -> Result<Resources, ResourceError> {
        let mut resources = Resources::default();
        let mut mounts = Mounts::new(self);
        for (found, text) in self.texts(Kind::Skills, project, &mut resources.warnings)? {
            // A project's own skill is read from the snapshot here, and by the model where the project has it.
            let original = project.and_then(|project| project.original(&found.real));
            let before = resources.skills.len();
            resources.add_skill(original.as_ref().unwrap_or(&found.real), &text, found.source.clone());
            if original.is_none() && resources.skills.len() > before {
                mounts.add_skill(&found);
            }
        }
        resources.skill_mounts = mounts.take();
        let off =
            [("codemode", CODEMODE), ("tool-search", TOOL_SEARCH)].into_iter().filter(|(it, _)| !self.has_built_in(it));
        resources.tools_off = off.map(|(_, tool)| tool).collect();
        for (found, text) in self.texts(Kind::Prompts, project, &mut resources.warnings)? {
            resources.add_prompt(&found.source.path.clone(), &text, found.source);
        }
        let themes = self.texts(Kind::Themes, project, &mut resources.warnings)?;
        resources.themes =
            themes.into_iter().map(|(found, text)| ThemeFile { path: found.source.path, text }).collect();
        if !self.flags.no_context_files {
            resources.context_files = self.context_files(&mut resources.warnings);
        }
        let of_team = |name| self.team.map_or(Ok(None), |team| self.files.read_text(&team.join(name)));
        resources.system_prompt = match self.instructions(self.flags.system_prompt.as_slice(), "SYSTEM.md", project)? {
            None => of_team("SYSTEM.md")?,
            nearer => nearer,
        };
        let addition = self.instructions(&self.flags.append_system_prompt, "APPEND_SYSTEM.md", project)?;
        resources.append_system_prompt = addition.unwrap_or_default();
        resources.team_addition = of_team("APPEND_SYSTEM.md")?;
        // The copy's own path changes with each revision, and no zone can read it.
        let path = PathBuf::from("the team profile's AGENTS.md");
        resources.team_context = of_team("AGENTS.md")?.map(|content| ContextFile { path, content });
        Ok(resources)
    }

    fn texts(
        &self,
        kind: Kind,
        project: Option<&Project>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Found, String)>, ResourceError> {
        let (flag, paths, off) = match kind {
            Kind::Skills => ("--skill", &self.flags.skills, self.flags.no_skills),
            Kind::Themes => ("--theme", &self.flags.themes, self.flags.no_themes),
            _ => ("--prompt-template", &self.flags.prompts, self.flags.no_prompts),
        };
        let mut found = Discovery::new(self, Whose::Flags, kind, warnings).requested(flag, paths)?;
        self.keep_allowed(&mut found, Whose::Flags, kind, warnings);
        for whose in self.owners(project).filter(|_| !off) {
            let mut own = self.configured(whose, kind, warnings);
            self.keep_allowed(&mut own, whose, kind, warnings);
            found.extend(own);
        }
        found.sort_by_key(|found| {
            found.source.origin == SourceOrigin::Package && found.source.scope != Scope::Temporary
        });
        let mut seen = HashSet::new();
        let read = found.into_iter().filter(|found| seen.insert(found.real.clone())).filter_map(|found| {
            let text = found.files.read_text(&found.real).map_err(|error| warnings.push(error.to_string())).ok()??;
            Some((found, text))
        });
        Ok(read.collect())
    }

    /// The user's file, then one from each folder down to the working one. They load at every level of trust.
    fn context_files(&self, warnings: &mut Vec<String>) -> Vec<ContextFile> {
        let mut folders: Vec<_> = self.cwd.ancestors().chain([self.paths.agent.as_path()]).collect();
        folders.reverse();
        let mut found: Vec<ContextFile> = Vec::new();
        for folder in folders {
            let first = CONTEXT_FILES.iter().map(|name| folder.join(name)).find_map(|path| {
                let content = self.files.read_text(&path).map_err(|error| warnings.push(error.to_string())).ok()??;
                Some(ContextFile { path, content })
            });
            // A worktree inside its main checkout would otherwise get the same text twice.
            found.retain(|known| first.as_ref().is_none_or(|nearer| nearer.content != known.content));
            found.extend(first.filter(|file| !file.content.trim().is_empty()));
        }
        found
    }

    /// What the flags give, else the project's file of that name, else the user's.
    fn instructions(
        &self,
        given: &[String],
        name: &str,
        project: Option<&Project>,
    ) -> Result<Option<String>, ResourceError> {
        if !given.is_empty() {
            let texts = given.iter().map(|text| self.text_or_file(text)).collect::<Result<Vec<_>, _>>()?;
            return Ok(Some(texts.join("\n\n")));
        }
        let folders = project.map(|project| project.dir().join(".pi")).into_iter().chain([self.paths.agent.clone()]);
        for folder in folders {
            if let Some(text) = self.files.read_text(&folder.join(name))? {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    fn text_or_file(&self, given: &str) -> Result<String, ResourceError> {
        let path = self.absolute(given);
        let text = match self.files.kind(&path)? {
            Some(FileKind::File) => self.files.read_text(&path)?,
            _ => None,
        };
        Ok(text.unwrap_or_else(|| given.to_owned()))
    }

    fn owners<'a>(&'a self, project: Option<&'a Project>) -> impl Iterator<Item = Whose<'a>> {
        [project.map(Whose::Project), Some(Whose::User), self.team.map(Whose::Team)].into_iter().flatten()
    }

    fn configured(&self, whose: Whose, kind: Kind, warnings: &mut Vec<String>) -> Vec<Found> {
        let settings = self.settings_of(whose, warnings);
        Discovery::new(self, whose, kind, warnings).configured(&settings)
    }

    /// An owner's settings, without the packages that a more trusted owner names: those load once, as that one set them.
    pub(super) fn settings_of(&self, whose: Whose, warnings: &mut Vec<String>) -> ResourceSettings {
        let (team, user) = (self.settings.team_resources(), self.settings.user_resources());
        let (mut own, above) = match whose {
            Whose::Flags => {
                let packages = self.flags.extensions.iter().cloned().map(PackageSetting::Source).collect();
                (ResourceSettings { packages, ..ResourceSettings::default() }, Vec::new())
            }
            Whose::Project(_) => (self.settings.project_resources(), [team.packages, user.packages].concat()),
            Whose::User => (user, team.packages),
            Whose::Team(_) => (team, Vec::new()),
        };
        let identity = |package: &PackageSetting| match Source::parse(package.source()) {
            Ok(Source::Remote(remote)) => Some(remote.identity()),
            _ => None,
        };
        let taken: HashSet<_> = above.iter().filter_map(identity).collect();
        own.packages.retain(|package| {
            if let Ok(Source::Remote(remote)) = Source::parse(package.source()) {
                warnings.extend(self.denial(whose, package.source(), &remote).map(|denial| denial.to_string()));
            }
            let is_taken = identity(package).is_some_and(|identity| taken.contains(&identity));
            if is_taken && matches!(package, PackageSetting::Filtered(_)) {
                warnings
                    .push(format!("the filter on {} is ignored: only who installed it can set one", package.source()));
            }
            !is_taken
        });
        own.extensions.retain(|entry| {
            let name = entry.trim_start_matches(['+', '-', '!']).strip_prefix("builtin:");
            let lacking = entry.strip_prefix("builtin:").filter(|name| !BUILT_IN_EXTENSIONS.contains(name));
            warnings.extend(lacking.map(|_| format!("Picket lacks the built-in extension {entry}")));
            name.is_none()
        });
        own
    }

    pub(super) fn package(&self, spec: &str, remote: Remote, whose: Whose) -> Package {
        self.own_copy(spec, remote, whose).or_shared(self.paths)
    }

    fn own_copy(&self, spec: &str, remote: Remote, whose: Whose) -> Package {
        let package = Package::new(spec, remote, whose.owner(), self.paths);
        match whose {
            Whose::Project(project) => package.or_as_in(project),
            Whose::Team(profile) => package.locked_by(profile),
            Whose::User => package.as_placed(self.policy, self.paths),
            Whose::Flags => package,
        }
    }

    /// Why policy lets the owner have no such package. It is then not fetched either.
    pub(super) fn denial(&self, whose: Whose, spec: &str, remote: &Remote) -> Option<Verdict> {
        remote.denial(spec, self.policy).filter(|_| self.is_bound(whose))
    }

    pub(super) fn absolute(&self, written: &str) -> PathBuf {
        normalize(&self.cwd.join(self.paths.expand(written.trim())))
    }
}
