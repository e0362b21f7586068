//! One server: its state, its tools, and the way to call them. A dropped connection is made again by the next call.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use picket_models::login::LoginUi;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::{Definition, Exposure};
use crate::log::Log;
use crate::login::Login;
use crate::offer::{ServerTool, tools_of};
use crate::session::{Session, Traces};
use crate::web::Refusal;
use crate::{McpError, Seat};

/// The least time between two readings of the tools, however often a server says that they have changed.
const RELIST: Duration = Duration::from_millis(200);
/// They go with each of its tools.
const INSTRUCTION_CHARS: usize = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Disabled,
    Connecting,
    Connected,
    Disconnected,
    NeedsAuth,
    Failed,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::NeedsAuth { f.pad("needs sign-in") } else { self.serialize(f) }
    }
}

/// Hears that a server's state or tools have changed.
pub(crate) type Listener = Arc<dyn Fn(&Server) + Send + Sync>;

pub struct Server {
    pub definition: Definition,
    pub seat: Seat,
    state: watch::Sender<State>,
    known: Mutex<Known>,
    /// Held while it connects.
    connecting: tokio::sync::Mutex<()>,
    traces: Arc<Traces>,
    listener: Listener,
    closed: CancellationToken,
}

#[derive(Default)]
struct Known {
    session: Option<Arc<Session>>,
    tools: Vec<Arc<ServerTool>>,
    info: Value,
    error: Option<String>,
}

/// For `pi mcp list` and `/mcp`. Its text comes from the server.
#[derive(Serialize)]
pub struct Report {
    pub name: String,
    pub state: State,
    pub zone: &'static str,
    pub source: String,
    pub target: String,
    pub exposure: Exposure,
    /// Each with its exposure.
    pub tools: indexmap::IndexMap<String, Exposure>,
    pub error: Option<String>,
    /// The end of its standard error.
    pub output: String,
}

impl Server {
    /// Connects in the background.
    pub(crate) fn start(definition: Definition, seat: Seat, log: Option<PathBuf>, listener: Listener) -> Arc<Self> {
        let is_enabled = definition.config.is_enabled();
        let state = watch::Sender::new(if is_enabled { State::Connecting } else { State::Disabled });
        let log = log.map(|file| Log { file, server: definition.name.clone() });
        let traces = Arc::new(Traces { log, ..Traces::default() });
        let (known, connecting, closed) = Default::default();
        let server = Arc::new(Self { definition, seat, state, known, connecting, traces, listener, closed });
        if is_enabled {
            let (first, following) = (server.clone(), follow(Arc::downgrade(&server), server.traces.clone()));
            tokio::spawn(async move { drop(first.session().await) });
            tokio::spawn(server.closed.clone().run_until_cancelled_owned(following));
        }
        server
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub fn state(&self) -> State {
        match *self.state.borrow() {
            State::Connected if self.open_session().is_none() => State::Disconnected,
            state => state,
        }
    }

    pub fn tools(&self) -> Vec<Arc<ServerTool>> {
        self.known.lock().tools.clone()
    }

    pub fn instructions(&self) -> Option<String> {
        self.known.lock().info["instructions"].as_str().map(|text| text.chars().take(INSTRUCTION_CHARS).collect())
    }

    pub fn has_resources(&self) -> bool {
        self.known.lock().info["capabilities"]["resources"].is_object()
    }

    pub fn error(&self) -> Option<String> {
        self.known.lock().error.clone()
    }

    pub fn report(&self) -> Report {
        let Definition { name, config, source, .. } = &self.definition;
        Report {
            name: name.clone(),
            state: self.state(),
            zone: self.seat.zone.name,
            source: source.to_string_lossy().into_owned(),
            target: config.target(),
            exposure: config.exposure(),
            tools: self.tools().iter().map(|tool| (tool.own_name.clone(), tool.exposure)).collect(),
            error: self.error(),
            output: self.traces.output(),
        }
    }

    /// Returns once it is no longer connecting.
    pub async fn settled(&self) {
        self.state.subscribe().wait_for(|state| *state != State::Connecting).await.ok();
    }

    pub async fn request(&self, method: &str, params: Value, cancel: &CancellationToken) -> Result<Value, McpError> {
        let asking = async {
            let session = cancel.run_until_cancelled(self.session()).await.ok_or(McpError::Aborted)??;
            self.traces.refusal.lock().take();
            session.request(method, params, cancel).await.map_err(|error| self.explain(error))
        };
        let outcome = self.closed.run_until_cancelled(asking).await.ok_or(McpError::Disabled)?;
        match &outcome {
            Err(error @ McpError::NeedsLogin(_)) => self.fail(error, Vec::new()),
            Err(McpError::Service(error)) if matches!(**error, rmcp::ServiceError::TransportClosed) => {
                self.known.lock().session = None;
            }
            _ => {}
        }
        outcome
    }

    pub async fn list(&self, method: &str, key: &str, cancel: &CancellationToken) -> Result<Vec<Value>, McpError> {
        self.session().await?.list(method, key, cancel).await
    }

    /// What the sandbox has refused a stdio server since then.
    pub async fn refusals(&self, since: Instant) -> Vec<String> {
        if self.definition.config.url.is_some() { Vec::new() } else { self.seat.handle.explain(since, "").await }
    }

    pub async fn reconnect(&self) -> Result<(), McpError> {
        self.settled().await;
        self.known.lock().session = None;
        self.session().await.map(drop)
    }

    pub async fn sign_in(&self, ui: &dyn LoginUi) -> Result<(), McpError> {
        let login = Login::of(&self.definition, &self.seat).ok_or(McpError::NoLogin)?;
        self.settled().await;
        let challenge = match self.traces.refusal.lock().clone() {
            Some(Refusal::Network(error)) => return Err(error.into()),
            Some(Refusal::Login(challenge)) => challenge,
            None => None,
        };
        login.sign_in(challenge.as_deref(), ui).await?;
        self.reconnect().await
    }

    /// Whether there was a sign-in.
    pub async fn sign_out(&self) -> Result<bool, McpError> {
        let was_there = Login::of(&self.definition, &self.seat).ok_or(McpError::NoLogin)?.sign_out().await?;
        self.known.lock().session = None;
        Ok(was_there)
    }

    /// Ends its calls and its program. It takes none afterwards.
    pub(crate) fn close(&self) {
        self.closed.cancel();
        *self.known.lock() = Known::default();
        self.state.send_replace(State::Disabled);
    }

    fn open_session(&self) -> Option<Arc<Session>> {
        self.known.lock().session.clone().filter(|session| session.is_open())
    }

    async fn session(&self) -> Result<Arc<Session>, McpError> {
        let _turn = self.connecting.lock().await;
        if let Some(session) = self.open_session() {
            return Ok(session);
        }
        let started = Instant::now();
        self.traces.refusal.lock().take();
        let connecting = async {
            let session = Arc::new(Session::open(&self.definition, &self.seat, &self.traces).await?);
            self.read_tools(&session).await.map(|()| session)
        };
        let connecting = self.closed.run_until_cancelled(connecting);
        let connected = if self.definition.config.is_enabled() { connecting.await } else { None };
        match connected.ok_or(McpError::Disabled)?.map_err(|error| self.explain(error)) {
            Err(error) => {
                self.fail(&error, self.refusals(started).await);
                Err(error)
            }
            connected => connected,
        }
    }

    async fn read_tools(&self, session: &Arc<Session>) -> Result<(), McpError> {
        let info = session.info();
        let has_tools = info["capabilities"]["tools"].is_object();
        // Notes of progress put off a request's own deadline.
        let limit = self.definition.config.timeout();
        let listing = tokio::time::timeout(limit, session.list("tools/list", "tools", &self.closed));
        let listed = if has_tools { listing.await.map_err(|_| McpError::Slow(limit.as_secs()))?? } else { Vec::new() };
        let tools = tools_of(&self.definition, listed).into_iter().map(Arc::new).collect();
        *self.known.lock() = Known { session: Some(session.clone()), tools, info, error: None };
        self.enter(State::Connected);
        Ok(())
    }

    fn explain(&self, error: McpError) -> McpError {
        match self.traces.refusal.lock().clone() {
            _ if matches!(error, McpError::Aborted) => error,
            Some(Refusal::Network(error)) => error.into(),
            Some(Refusal::Login(_)) if Login::of(&self.definition, &self.seat).is_some() => {
                McpError::NeedsLogin(self.name().to_owned())
            }
            Some(Refusal::Login(_)) => McpError::Status(http::StatusCode::UNAUTHORIZED),
            None => error,
        }
    }

    fn fail(&self, error: &McpError, refusals: Vec<String>) {
        let text = std::iter::once(error.to_string()).chain(refusals).collect::<Vec<_>>().join(". ");
        {
            let known = &mut *self.known.lock();
            (known.session, known.error) = (None, Some(text.chars().take(2000).collect()));
        }
        self.enter(if matches!(error, McpError::NeedsLogin(_)) { State::NeedsAuth } else { State::Failed });
    }

    /// Whoever waits for the state finds the tools registered.
    fn enter(&self, state: State) {
        if !self.closed.is_cancelled() {
            (self.listener)(self);
            self.state.send_replace(state);
        }
    }
}

async fn follow(server: Weak<Server>, traces: Arc<Traces>) -> Option<()> {
    loop {
        traces.tools_changed.notified().await;
        {
            let server = server.upgrade()?;
            let _turn = server.connecting.lock().await;
            if let Some(session) = server.open_session() {
                // The tools that it had stay until it can list others.
                server.read_tools(&session).await.ok();
            }
        }
        tokio::time::sleep(RELIST).await;
    }
}
