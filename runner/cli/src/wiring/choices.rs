//! The command line's choices of session, model and tools, as the agent takes them.

use std::env;
use std::path::{Path, PathBuf};

use picket_agent::host_files::HostFiles;
use picket_agent::inference::Inference;
use picket_agent::session::{SessionChoice, SessionStore};
use picket_agent::settings::SettingsStore;
use picket_agent::{Options, ToolChoice};
use picket_sandbox::workspace::Workspace;
use picket_trust::user::Topic;
use secrecy::SecretString;

use super::{Run, Site};
use crate::arguments::Usage;

impl Run {
    /// Where sessions are kept. A project has no say in that, so it is known before any trust decision.
    pub fn sessions(&self, cwd: &Path) -> anyhow::Result<SessionStore> {
        let from_env = env::var_os("PI_CODING_AGENT_SESSION_DIR").filter(|folder| !folder.is_empty());
        let from_settings = SettingsStore::load(&self.paths, None)?.get().session_dir.clone();
        let folder =
            self.flags.session.session_dir.clone().or(from_env.map(PathBuf::from)).or(from_settings.map(PathBuf::from));
        let workspace = Workspace::of(cwd, &self.paths)?;
        // From a folder such as home, which can be no workspace, a session of another folder can still be resumed.
        let files = match workspace.check(&self.paths) {
            Ok(()) => HostFiles::default().confining(workspace.root),
            Err(_) => HostFiles::default(),
        };
        Ok(SessionStore::new(&self.paths, folder.map(|folder| cwd.join(self.paths.expand(folder))), files))
    }

    pub fn session_choice(&self) -> SessionChoice {
        let flags = self.flags.session.clone();
        match (flags.fork, flags.session, flags.session_id) {
            (_, _, id) if flags.no_session => SessionChoice::Unsaved { id },
            (Some(source), _, id) => SessionChoice::Fork { source, id },
            (None, Some(name), _) => SessionChoice::Stored(name),
            (None, None, Some(id)) => SessionChoice::WithId(id),
            (None, None, None) if flags.latest => SessionChoice::Latest,
            (None, None, None) => SessionChoice::New,
        }
    }

    /// Hands the site its extensions' flags and `--api-key`. Extensions have loaded, so their models can be named.
    pub fn apply_flags(&self, site: &Site) -> anyhow::Result<Options> {
        let (flags, inference) = (&self.flags.model, &site.parts.inference);
        site.parts
            .extensions
            .set_flags(self.flags.extension_flags.clone())
            .map_err(|error| Usage(error.to_string()))?;
        let resolve = if flags.api_key.is_some() { Inference::resolve_for_key } else { Inference::resolve };
        let resolve = |pattern: &String| resolve(inference, flags.provider.as_deref(), pattern);
        let model = flags.model.as_ref().map(resolve).transpose()?;
        if let Some(key) = &flags.api_key {
            let named = model.clone().or_else(|| resolve(flags.models.first()?).ok());
            let named = named.ok_or_else(|| Usage("--api-key needs --model, to know whose key it is".to_owned()))?;
            inference.use_key(&named.model, SecretString::from(key.as_str()));
        }
        let settings = site.parts.settings.get();
        let scope = inference.scope(if flags.models.is_empty() { &settings.enabled_models } else { &flags.models });
        for warning in scope.warnings.into_iter().chain(model.as_ref().and_then(|choice| choice.warning.clone())) {
            self.front.warn(Topic::General, warning);
        }
        let tools = self.flags.tools.clone();
        Ok(Options {
            model,
            thinking: flags.thinking.clone().map(|level| serde_json::from_value(level.into())).transpose()?,
            scoped_models: scope.models,
            tools: ToolChoice {
                tools: tools.tools,
                exclude_tools: tools.exclude_tools,
                no_builtin_tools: tools.no_builtin_tools,
                no_tools: tools.no_tools,
            },
        })
    }
}
