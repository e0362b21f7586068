//! The built-in tools, bound to the tools zone and a working folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use picket_image::ZoneHandle;
use picket_image::files::{self, Reading, RealPath};
use picket_image::layout::HOME;
use picket_image::link::Link;
use picket_models::text_of;
use serde::Deserialize;
use serde_json::Value;

use super::{MutationGuard, MutationQueue, Surroundings, Tool, ToolCall, ToolError, ToolResult, ToolSpec, with_notes};
use super::{bash, edit, find, grep, ls, read, write};
use crate::admission::Permit;
use crate::host_files::normalize;
use crate::settings::SettingsStore;

pub const BUILT_IN: [&str; 7] = ["read", "bash", "edit", "write", "grep", "find", "ls"];
/// The most of a kept output that the host takes.
const OUTPUT_LIMIT: u64 = 64 << 20;

#[derive(Clone)]
pub struct Toolbox {
    pub(super) zone: Arc<dyn ZoneHandle>,
    pub(crate) surroundings: Arc<dyn Surroundings>,
    pub(super) cwd: PathBuf,
    pub(super) settings: SettingsStore,
    queue: MutationQueue,
}

#[derive(Clone, Copy)]
enum Kind {
    Read,
    Bash,
    Edit,
    Write,
    Grep,
    Find,
    Ls,
}

struct BuiltIn {
    kind: Kind,
    spec: ToolSpec,
    toolbox: Toolbox,
}

impl Toolbox {
    /// `queue` is the one that extensions get, too.
    pub fn new(
        zone: Arc<dyn ZoneHandle>,
        surroundings: Arc<dyn Surroundings>,
        cwd: &Path,
        settings: SettingsStore,
        queue: MutationQueue,
    ) -> Self {
        Self { zone, surroundings, cwd: cwd.to_owned(), settings, queue }
    }

    /// The same tools with another working folder of the zone.
    pub fn in_folder(&self, cwd: &Path) -> Self {
        Self { cwd: normalize(&self.cwd.join(cwd)), ..self.clone() }
    }

    pub fn tools(&self) -> Vec<Arc<dyn Tool>> {
        let specs = [
            (Kind::Read, read::spec()),
            (Kind::Bash, bash::spec()),
            (Kind::Edit, edit::spec()),
            (Kind::Write, write::spec()),
            (Kind::Grep, grep::spec()),
            (Kind::Find, find::spec()),
            (Kind::Ls, ls::spec()),
        ];
        specs.map(|(kind, spec)| Arc::new(BuiltIn { kind, spec, toolbox: self.clone() }) as Arc<dyn Tool>).into()
    }

    pub fn tool(&self, name: &str) -> Option<Arc<dyn Tool>> {
        self.tools().into_iter().find(|tool| tool.spec().name == name)
    }

    /// The zone's absolute path for one that a model wrote. `~` is the zone's home, as it is in bash.
    pub(crate) fn locate(&self, path: &str) -> String {
        let path = Path::new(path);
        let whole = path.strip_prefix("~").map_or_else(|_| self.cwd.join(path), |rest| Path::new(HOME).join(rest));
        normalize(&whole).to_string_lossy().into_owned()
    }

    /// Puts output that is too long to show in a new file of the zone's, and gives its path.
    pub(crate) async fn keep(&self, bytes: &[u8]) -> Result<String, ToolError> {
        let path = format!("/tmp/pi-mcp-{:016x}", fastrand::u64(..));
        files::write(&self.link().await?, &path, bytes).await.map_err(ToolError::doing("write", &path))?;
        Ok(path)
    }

    /// The whole output of a command, from the file in which the zone has kept it.
    pub(crate) async fn full_output(&self, permit: Permit) -> Result<Vec<u8>, ToolError> {
        let path = &self.locate(permit.input()["path"].as_str().unwrap_or_default());
        files::read(&self.link().await?, path, OUTPUT_LIMIT).await.map_err(ToolError::doing("read", path))
    }

    pub(crate) async fn link(&self) -> Result<Link, ToolError> {
        Ok(self.zone.link().await?)
    }

    /// Joins the line for a file before anything else is awaited, so that the calls of a batch keep their order. Gives
    /// the file's content too, which is asked for at once to save a round trip.
    pub(super) async fn take_turn(&self, path: &str) -> Result<(Turn, Reading), ToolError> {
        let resolving = async {
            let link = self.zone.link().await?;
            let early = (self.queue.ended(), files::open(&link, path));
            // If the path does not resolve, the change itself fails next and says why.
            let real =
                PathBuf::from(link.call(RealPath { path: path.to_owned() }).await.unwrap_or_else(|_| path.to_owned()));
            Ok::<_, ToolError>(((link, real.clone(), early), real))
        };
        let ((link, real, (ended, early)), _guard) = self.queue.lock_resolving(resolving).await?;
        let content = if ended == self.queue.ended() { early } else { files::open(&link, path) };
        Ok((Turn { link, real, _guard }, content))
    }

    /// A file that the host runs by itself is the host's to write.
    pub(super) async fn write(&self, turn: &Turn, path: &str, bytes: &[u8]) -> Result<(), ToolError> {
        match self.surroundings.write(&turn.real, bytes).await {
            Some(written) => written,
            None => files::write(&turn.link, path, bytes).await.map_err(ToolError::doing("write", path)),
        }
    }
}

/// The right to change one file.
pub(super) struct Turn {
    pub link: Link,
    real: PathBuf,
    _guard: MutationGuard,
}

#[async_trait]
impl Tool for BuiltIn {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn prepare_arguments(&self, arguments: Value) -> Result<Value, ToolError> {
        Ok(match self.kind {
            Kind::Bash | Kind::Write => arguments,
            Kind::Edit => self.toolbox.respell(edit::prepare(arguments)).await,
            Kind::Read | Kind::Grep | Kind::Find | Kind::Ls => self.toolbox.respell(arguments).await,
        })
    }

    async fn execute(&self, call: ToolCall) -> Result<ToolResult, ToolError> {
        let started = Instant::now();
        let cancel = call.cancel.clone();
        // Bash watches the token itself, to return what was printed before the abort.
        let outcome = match self.kind {
            Kind::Bash => self.run(call).await,
            _ => cancel.run_until_cancelled(self.run(call)).await.unwrap_or(Err(ToolError::Aborted)),
        };
        let output = match (&outcome, self.kind) {
            (Err(error), _) => error.to_string(),
            (Ok(result), Kind::Bash) => text_of(&result.content),
            (Ok(_), _) => String::new(),
        };
        with_notes(outcome, &self.toolbox.zone.explain(started, &output).await)
    }
}

impl BuiltIn {
    async fn run(&self, call: ToolCall) -> Result<ToolResult, ToolError> {
        let (toolbox, arguments) = (&self.toolbox, call.permit.input());
        debug_assert_eq!(call.permit.tool(), self.spec.name);
        match self.kind {
            Kind::Read => read::run(toolbox, Deserialize::deserialize(arguments)?, call.context.image_limits).await,
            Kind::Bash => bash::run(toolbox, Deserialize::deserialize(arguments)?, call).await,
            Kind::Edit => edit::run(toolbox, Deserialize::deserialize(arguments)?).await,
            Kind::Write => write::run(toolbox, Deserialize::deserialize(arguments)?).await,
            Kind::Grep => grep::run(toolbox, Deserialize::deserialize(arguments)?).await,
            Kind::Find => find::run(toolbox, Deserialize::deserialize(arguments)?).await,
            Kind::Ls => ls::run(toolbox, Deserialize::deserialize(arguments)?).await,
        }
    }
}

impl ToolSpec {
    pub(crate) fn built_in(name: &str, snippet: &str, description: &str, parameters: Value) -> Self {
        Self {
            name: name.to_owned(),
            label: name.to_owned(),
            description: description.to_owned(),
            parameters,
            prompt_snippet: Some(snippet.to_owned()),
            ..Self::default()
        }
    }

    pub(super) fn advising(mut self, guideline: &str) -> Self {
        self.prompt_guidelines.push(guideline.to_owned());
        self
    }
}
