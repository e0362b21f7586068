//! What a site's agent has of the host beside its zones: checkpoints, covered files, and files that the user lends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use picket_agent::host_files::{FileKind, HostFiles};
use picket_agent::resources::IMAGE_LIMIT;
use picket_agent::tools::{Opening, Surroundings, ToolError};
use picket_changes::Changes;
use picket_image::ZoneUnavailable;
use picket_image::layout::HOME;
use picket_policy::ZoneId;
use picket_trust::audit::{Audit, Event};
use picket_trust::live::Live;
use picket_trust::paths::Paths;
use picket_trust::tree::printable;
use picket_trust::user::{Question, Topic, User};
use tokio::task::block_in_place;

use crate::checkpoints::Checkpoints;
use crate::error::{Result, RunError};
use crate::ground::Ground;
use crate::plan::Plan;
use crate::ports::Ports;
use crate::run::Setting;

pub(crate) struct Here {
    pub plan: Live<Plan>,
    pub ground: Mutex<Option<Arc<Ground>>>,
    pub checkpoints: Checkpoints,
    pub ports: Ports,
    /// What the user has written that may name a file.
    heard: Mutex<Vec<String>>,
    paths: Paths,
    audit: Audit,
    user: Arc<dyn User>,
}

impl Here {
    pub fn new(setting: &Setting, plan: &Arc<Plan>) -> Self {
        Self {
            plan: Live::new(plan.clone()),
            ground: Mutex::default(),
            checkpoints: Checkpoints::new(setting),
            ports: Ports::default(),
            heard: Mutex::default(),
            paths: setting.paths.clone(),
            audit: setting.audit.clone(),
            user: setting.front.user.clone(),
        }
    }

    pub fn ground(&self) -> Option<Arc<Ground>> {
        self.ground.lock().clone()
    }

    /// Ties the session to its stage, and returns what its model has yet to hear of. Blocks.
    fn news_for(&self, session: &str) -> Result<Vec<String>> {
        let mut changes = Changes::of(&self.paths, self.plan.get().view().root().root());
        if let Some(stage) = self.ground().and_then(|ground| ground.stage.clone()) {
            changes.bind(session, &stage)?;
        }
        Ok(changes.take_untold(session)?)
    }

    /// The host's file that the zone's `path` stands for, if the user has named it and no zone has it.
    fn named_by_user(&self, path: &str) -> Option<(HostFiles, PathBuf)> {
        let in_home = Path::new(path).strip_prefix(HOME).ok();
        let host = in_home.map_or_else(|| PathBuf::from(path), |rest| self.paths.home.join(rest));
        let short = host.strip_prefix(&self.paths.home).map(|rest| format!("~/{}", rest.display()));
        let spellings = [host.to_string_lossy().into_owned()].into_iter().chain(short).collect::<Vec<_>>();
        self.heard.lock().iter().find(|text| spellings.iter().any(|spelling| text.contains(spelling)))?;
        let files = HostFiles::for_view(self.plan.get().view(), &self.paths).ok()?;
        let real = files.resolve(&host).ok()?;
        let is_ours = [&self.paths.agent, &self.paths.state()]
            .iter()
            .any(|own| own.canonicalize().is_ok_and(|own| real.starts_with(own)));
        (!is_ours && !files.is_mounted(&real) && files.kind(&real).ok()? == Some(FileKind::File))
            .then_some((files, real))
    }
}

#[async_trait]
impl Surroundings for Here {
    fn describe(&self) -> String {
        crate::briefing::briefing(&self.plan.get(), &self.ports.list())
    }

    fn hear(&self, text: &str) {
        // A terminal escapes the spaces of a file that is dropped on it.
        self.heard.lock().extend(text.lines().filter(|line| line.contains('/')).map(|line| line.replace('\\', "")));
    }

    async fn begin_prompt(&self, Opening { text, session, has_extensions }: Opening<'_>) -> Vec<String> {
        let news = block_in_place(|| self.news_for(session));
        if self.checkpoints.begin(self.ground(), text, session).await && has_extensions {
            self.checkpoints.made().await;
        }
        news.inspect_err(|error| self.user.warn(Topic::Sandbox, error.to_string())).unwrap_or_default()
    }

    async fn ready(&self) -> Result<(), ToolError> {
        self.checkpoints.watch(self.ground()).await;
        self.checkpoints.made().await;
        let Some(ground) = self.ground() else { return Ok(()) };
        Ok(ground.warden.between_calls().await.map_err(|error| ZoneUnavailable::new(ZoneId::TOOLS.name, error))?)
    }

    async fn end_prompt(&self) {
        self.checkpoints.end().await;
    }

    async fn write(&self, real: &Path, bytes: &[u8]) -> Option<Result<(), ToolError>> {
        let written = self.ground()?.warden.mounted.write_for(ZoneId::TOOLS, real, bytes).await?;
        Some(written.map_err(|refusal| ToolError::Host(refusal.into())))
    }

    async fn lend(&self, path: &str) -> Option<Result<Vec<u8>, ToolError>> {
        let (files, real) = self.named_by_user(path)?;
        let question = Question {
            topic: Topic::Sandbox,
            asker: Some(ZoneId::TOOLS),
            title: format!("Let the model read {}?", printable(&real)),
            detail: "You named this file, and it lies outside the sandbox. The sandbox would get a copy.".to_owned(),
            choices: vec!["No".to_owned(), "Let it read this file".to_owned()],
            safe_choice: 0,
        };
        let lent = match self.user.choose(question).await {
            Some(1) => (|| {
                let bytes = files.read(&real, IMAGE_LIMIT)?.unwrap_or_default();
                self.audit.record(Event::FileLent { path: real.to_string_lossy().into_owned() })?;
                Ok(bytes)
            })(),
            _ => Err(RunError::NotLent(real)),
        };
        Some(lent.map_err(|error| ToolError::Host(error.into())))
    }
}
