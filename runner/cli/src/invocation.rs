//! One start of the agent: the run, and the command line's choices of session, model, tools and prompts.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use picket_agent::host_files::HostFiles;
use picket_agent::inference::Inference;
use picket_agent::resources::attach;
use picket_agent::session::{Session, SessionChoice, SessionStore};
use picket_agent::settings::SettingsStore;
use picket_agent::{Agent, Host, HostError, Options, Parts, Prompt, ToolChoice};
use picket_run::{Front, Occasion, Run, Site};
use picket_sandbox::workspace::Workspace;
use picket_trust::paths::Paths;
use picket_trust::user::Topic;
use secrecy::SecretString;

use crate::arguments::{RunFlags, SessionFlags, Usage};
use crate::ending::{End, Ending};
use crate::input::current_folder;

pub struct Invocation {
    pub run: Arc<Run>,
    pub flags: RunFlags,
    pub ending: Arc<Ending>,
}

#[async_trait]
impl Host for Invocation {
    async fn reload(&self) -> Result<(), HostError> {
        Ok(self.run.reload().await?)
    }

    fn follow(&self, session: &str, cwd: &Path) -> Result<bool, HostError> {
        Ok(self.run.follow_session(session, cwd)?)
    }

    async fn enter(&self, cwd: &Path) -> Result<Parts, HostError> {
        let site = self.run.open(cwd, Occasion::Resume).await?;
        // What is wrong with the command line was said at the start.
        let _ = self.apply_flags(&site);
        Ok(site.parts.clone())
    }
}

impl Invocation {
    pub fn new(paths: &Paths, flags: RunFlags, front: Front) -> Arc<Self> {
        let run = Run::new(paths, flags.options(), front);
        Arc::new(Self { ending: Ending::new(&run), run, flags })
    }

    pub fn chosen_session(&self) -> anyhow::Result<Session> {
        let cwd = current_folder()?;
        Ok(sessions(&self.flags.session, &self.run.paths, &cwd)?.choose(self.session_choice(), &cwd)?)
    }

    /// Opens the session's own folder, and makes the agent.
    pub async fn open(self: &Arc<Self>, mut session: Session) -> anyhow::Result<(Agent, Arc<Site>)> {
        session.require_folder()?;
        self.run.audit.set_session(session.id());
        self.run.follow_session(session.id(), session.cwd())?;
        self.ending.start(session.cwd())?;
        let site = Box::pin(self.run.open(session.cwd(), Occasion::Startup)).await?;
        let options = self.apply_flags(&site)?;
        if let Some(name) = &self.flags.session.name {
            session.set_name(name)?;
        }
        let agent = Agent::new(site.parts.clone(), session, options, self.clone());
        self.ending.listen(&agent);
        Ok((agent, site))
    }

    /// The command line's prompts. Piped text and `@file` arguments go before the first.
    pub async fn prompts(&self, site: &Site, piped: Option<String>) -> anyhow::Result<Vec<Prompt>> {
        let (files, mut texts): (Vec<_>, Vec<_>) =
            self.flags.words.iter().cloned().partition(|word| word.starts_with('@'));
        let cwd = current_folder()?;
        let files: Vec<_> = files.iter().map(|file| cwd.join(self.run.paths.expand(&file[1..]))).collect();
        let attached = attach(&HostFiles::for_view(site.plan().view(), &self.run.paths)?, &files).await?;
        attached.records.into_iter().try_for_each(|record| self.run.audit.record(record))?;
        let lead = piped.map(|piped| format!("{piped}\n\n")).unwrap_or_default() + &attached.text;
        match texts.first_mut() {
            Some(first) => first.insert_str(0, &lead),
            None => texts.extend((!lead.is_empty()).then(|| lead.trim_end().to_owned())),
        }
        let mut prompts: Vec<_> = texts.into_iter().map(Prompt::new).collect();
        if let Some(first) = prompts.first_mut() {
            first.images = attached.images;
        }
        Ok(prompts)
    }

    pub async fn conclude(&self, mode: impl Future<Output = anyhow::Result<End>>) -> anyhow::Result<ExitCode> {
        // Each layer around a future holds a copy of it, and a mode's is large.
        self.ending.conclude(&self.flags, Box::pin(mode)).await
    }

    fn session_choice(&self) -> SessionChoice {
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
    fn apply_flags(&self, site: &Site) -> anyhow::Result<Options> {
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
        self.flags.display.lay_over(&site.parts.settings)?;
        let settings = site.parts.settings.get();
        let scope = inference.scope(if flags.models.is_empty() { &settings.enabled_models } else { &flags.models });
        for warning in scope.warnings.into_iter().chain(model.as_ref().and_then(|choice| choice.warning.clone())) {
            self.run.front.user.warn(Topic::General, warning);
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

/// Where sessions are kept. A project has no say in that, so it is known before any trust decision.
pub fn sessions(flags: &SessionFlags, paths: &Paths, cwd: &Path) -> anyhow::Result<SessionStore> {
    let from_settings = SettingsStore::load(paths, None)?.get().session_dir.clone();
    let folder = flags.folder().or(from_settings.map(PathBuf::from));
    let workspace = Workspace::of(cwd, paths)?;
    // From a folder such as home, which can be no workspace, a session of another folder can still be resumed.
    let files = match workspace.check(paths) {
        Ok(()) => HostFiles::default().confining(workspace.root),
        Err(_) => HostFiles::default(),
    };
    Ok(SessionStore::new(paths, folder.map(|folder| cwd.join(paths.expand(folder))), files))
}
