//! One connection to a server, from its handshake to its end.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use picket_image::process::{self, Command, Process};
use picket_trust::files::decode;
use rmcp::model::{ClientConfig, ClientRequest, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions,
    RequestContext, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::config::Definition;
use crate::log::Log;
use crate::login::Login;
use crate::paced::Paced;
use crate::web::{MESSAGE_LIMIT, Refusal, Web};
use crate::{Launch, McpError, Seat};

/// How much of a server's standard error is kept.
const TAIL_BYTES: usize = 4000;
const MOST_PAGES: usize = 100;
/// A package client may have to download the server first.
const FIRST_ANSWER: Duration = Duration::from_secs(180);

/// What outlasts a connection.
#[derive(Default)]
pub(crate) struct Traces {
    pub tail: Mutex<Vec<u8>>,
    pub refusal: Arc<Mutex<Option<Refusal>>>,
    pub tools_changed: Notify,
    pub log: Option<Log>,
}

pub(crate) struct Session {
    service: RunningService<RoleClient, Client>,
    /// A stdio server's exit code. Dropping it kills the server's process group.
    exit: Option<Shared<BoxFuture<'static, Option<i32>>>>,
    timeout: Duration,
}

#[derive(Clone)]
struct Client {
    folder: Option<Url>,
    traces: Arc<Traces>,
    info: ClientConfig,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        self.info.clone()
    }

    #[expect(deprecated, reason = "servers of the earlier revisions ask for it")]
    async fn list_roots(&self, _: RequestContext<RoleClient>) -> Result<rmcp::model::ListRootsResult, ErrorData> {
        let roots: Vec<_> = self.folder.iter().map(|uri| json!({ "uri": uri })).collect();
        Ok(serde_json::from_value(json!({ "roots": roots })).unwrap_or_default())
    }

    #[expect(deprecated, reason = "servers of the earlier revisions send it")]
    async fn on_logging_message(
        &self,
        said: rmcp::model::LoggingMessageNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        self.traces.log.iter().for_each(|log| log.write(&json!(said)));
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.traces.tools_changed.notify_one();
    }
}

impl Session {
    /// Begins with `initialize`, since older servers break on anything else. One that refuses it is stateless.
    pub async fn open(server: &Definition, seat: &Seat, traces: &Arc<Traces>) -> Result<Self, McpError> {
        let stateless = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
        if server.config.is_stateless() {
            return Self::open_with(server, seat, traces, stateless).await;
        }
        match Self::open_with(server, seat, traces, ClientLifecycleMode::Initialize).await {
            Err(McpError::Handshake(error)) if matches!(*error, ClientInitializeError::JsonRpcError(_)) => {
                Self::open_with(server, seat, traces, stateless).await.or(Err(error.into()))
            }
            opened => opened,
        }
    }

    async fn open_with(
        server: &Definition,
        seat: &Seat,
        traces: &Arc<Traces>,
        mode: ClientLifecycleMode,
    ) -> Result<Self, McpError> {
        let (config, timeout) = (&server.config, server.config.timeout());
        let info = serde_json::from_value(json!({
            "protocolVersion": ProtocolVersion::LATEST_WITH_INITIALIZE,
            "capabilities": { "roots": {} },
            "clientInfo": { "name": "pi", "version": env!("CARGO_PKG_VERSION") },
        }))?;
        let client = Client { folder: Url::from_file_path(&seat.cwd).ok(), traces: traces.clone(), info };
        let within = |limit: Duration| move |_| McpError::Slow(limit.as_secs());
        if let Some(url) = &config.url {
            let login = async {
                let Some(login) = Login::of(server, seat) else { return Ok(None) };
                login.resume().await
            };
            let login = tokio::time::timeout(FIRST_ANSWER, login).await.map_err(within(FIRST_ANSWER))??.map(Arc::new);
            let headers = Arc::new(seat.values(&config.headers).await?);
            let provider = config.auth.as_ref().map(|auth| Arc::new((auth.provider.clone(), url.clone())));
            if let Some(auth) = &config.auth {
                // Asked here first, because rmcp would bury a refusal in its own errors.
                seat.steward.provider_key(&auth.provider, url).await?;
            }
            let web = Web { seat: seat.clone(), headers, login, provider, refusal: traces.refusal.clone() };
            let setup = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            let serving =
                client.serve_with_lifecycle(Paced::new(StreamableHttpClientTransport::with_client(web, setup)), mode);
            let service = tokio::time::timeout(timeout, serving).await.map_err(within(timeout))?.map_err(Box::new)?;
            return Ok(Self { service, exit: None, timeout });
        }

        let (Process { io, exit }, errors) = start(server, seat).await?;
        tokio::spawn(keep_tail(errors, traces.clone()));
        let exit = exit.map(|exit| exit.ok().map(|exit| exit.code)).boxed().shared();
        let (output, input) = tokio::io::split(io);
        let transport = Paced::new(AsyncRwTransport::new_client(output, input).with_max_line_length(MESSAGE_LIMIT));
        let limit = timeout.max(FIRST_ANSWER);
        match tokio::time::timeout(limit, client.serve_with_lifecycle(transport, mode)).await.map_err(within(limit))? {
            Ok(service) => Ok(Self { service, exit: Some(exit), timeout }),
            Err(error @ ClientInitializeError::JsonRpcError(_)) => Err(Box::new(error).into()),
            Err(error) => Err(match tokio::time::timeout(Duration::from_secs(2), exit).await {
                Ok(Some(code)) => McpError::Exited { code },
                _ => Box::new(error).into(),
            }),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
            && self.exit.as_ref().is_none_or(|exit| exit.clone().now_or_never().is_none())
    }

    /// The server's `capabilities` and `instructions`.
    pub fn info(&self) -> Value {
        self.service.peer_info().and_then(|info| serde_json::to_value(&*info).ok()).unwrap_or_default()
    }

    pub async fn request(&self, method: &str, params: Value, cancel: &CancellationToken) -> Result<Value, McpError> {
        let request: ClientRequest = serde_json::from_value(json!({ "method": method, "params": params }))?;
        let options = PeerRequestOptions::with_timeout(self.timeout).reset_timeout_on_progress();
        let asked = self.service.send_cancellable_request(request, options).await?;
        let withdrawal = json!({ "requestId": asked.id });
        let Some(answer) = cancel.run_until_cancelled(asked.await_response()).await else {
            let (peer, withdrawal) = (self.service.peer().clone(), serde_json::from_value(withdrawal)?);
            tokio::spawn(async move { peer.notify_cancelled(withdrawal).await.ok() });
            return Err(McpError::Aborted);
        };
        let answer = serde_json::to_value(answer?)?;
        if answer["resultType"] == "input_required" { Err(McpError::WantsInput) } else { Ok(answer) }
    }

    /// The items under `key` of every page.
    pub async fn list(&self, method: &str, key: &str, cancel: &CancellationToken) -> Result<Vec<Value>, McpError> {
        let (mut items, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        for _ in 0..MOST_PAGES {
            let mut page = self.request(method, params, cancel).await?;
            bytes += page.to_string().len();
            if bytes > MESSAGE_LIMIT {
                return Err(McpError::TooLarge(MESSAGE_LIMIT >> 20));
            }
            items.extend(page[key].as_array_mut().map(std::mem::take).unwrap_or_default());
            let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else { break };
            params = json!({ "cursor": cursor });
        }
        Ok(items)
    }
}

async fn start(server: &Definition, seat: &Seat) -> Result<(Process, impl AsyncRead + Unpin + use<>), McpError> {
    let config = &server.config;
    let launch = Launch {
        program: config.command.clone().unwrap_or_default(),
        args: config.args.clone(),
        env: seat.values(&config.env).await?,
        cwd: config.cwd.clone().unwrap_or_default(),
    };
    let Launch { program, args, env, cwd } = seat.steward.prepare(launch).await;
    let cwd = seat.cwd.join(Path::new(&cwd)).to_string_lossy().into_owned();
    let command = Command { program, args, env, cwd, stdin: true, ..Command::default() };
    Ok(process::spawn_with_errors(&seat.handle.link().await?, command))
}

async fn keep_tail(mut errors: impl AsyncRead + Unpin, traces: Arc<Traces>) {
    let mut chunk = [0; 4096];
    while let Ok(count @ 1..) = errors.read(&mut chunk).await {
        let tail = &mut *traces.tail.lock();
        tail.extend(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
}

impl Traces {
    pub fn output(&self) -> String {
        decode(&self.tail.lock()).trim().to_owned()
    }
}
