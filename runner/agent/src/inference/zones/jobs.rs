//! What the host asks of a provider's own zone: its key and headers, its stream, and its login.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use picket_image::link::{Call, Link, Responder};
use picket_image::messages::models::{Authorize, CallOptions, LoginJob, Report, StreamJob};
use picket_models::{
    AssistantMessage, Endpoint, Failure, FailureKind, Headers, HttpRequest, HttpResponse, Message, Model, Request,
    Step, ThinkingLevel, Transport, UserMessage,
};
use picket_policy::ZoneId;
use picket_trust::keyring::Credential;
use picket_trust::network::{NetworkError, ZoneNetwork};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Peer, Registration};
use crate::inference::state::State;
use crate::inference::{Inference, KeySource, LoginError, LoginUi};

/// Time for a `!command` or a token refresh in the zone.
pub(super) const AUTHORIZE_PATIENCE: Duration = Duration::from_secs(90);
/// A zone waits for the answer to each report, so more than a few are never queued.
const QUEUED_REPORTS: usize = 64;

type Reports = mpsc::Sender<(Report, Responder)>;

#[derive(Default)]
pub(super) struct Jobs {
    last: AtomicU32,
    running: Mutex<HashMap<u32, Running>>,
}

struct Running {
    link: Link,
    reports: Reports,
    /// For an answer, whether the zone has passed its request on through the host.
    is_relayed: Option<Arc<AtomicBool>>,
}

impl Jobs {
    /// A job is over when its receiver is dropped.
    fn open(&self, peer: &Peer, is_relayed: Option<Arc<AtomicBool>>) -> (u32, mpsc::Receiver<(Report, Responder)>) {
        let (id, (reports, receiver)) = (self.last.fetch_add(1, Ordering::Relaxed), mpsc::channel(QUEUED_REPORTS));
        let mut running = self.running.lock();
        running.retain(|_, job| !job.reports.is_closed());
        running.insert(id, Running { link: peer.link.clone(), reports, is_relayed });
        (id, receiver)
    }

    fn reports(&self, peer: &Peer, job: u32) -> Option<Reports> {
        self.running.lock().get(&job).filter(|job| job.link == peer.link).map(|job| job.reports.clone())
    }

    /// Whether this is the first request that the zone relays for the job, and so the job's own.
    pub fn claim_relay(&self, peer: &Peer, job: u32) -> bool {
        let running = self.running.lock();
        let job = running.get(&job).filter(|job| job.link == peer.link && !job.reports.is_closed());
        job.and_then(|job| job.is_relayed.as_ref()).is_some_and(|flag| !flag.swap(true, Ordering::Relaxed))
    }

    pub fn is_running(&self, peer: &Peer, job: u32) -> bool {
        self.reports(peer, job).is_some_and(|reports| !reports.is_closed())
    }

    /// A report that no job of this zone's takes is dropped, which fails the call.
    pub fn deliver(&self, peer: &Peer, job: u32, report: Report, responder: Responder) {
        if let Some(reports) = self.reports(peer, job) {
            reports.try_send((report, responder)).ok();
        }
    }
}

impl Inference {
    /// Adds what the provider's extension brings. Unless both the address and the key are the user's own, the request
    /// goes out as one of the extension's zone, under that zone's network policy.
    pub(in crate::inference) async fn with_extension(
        &self,
        state: &State,
        registration: &Registration,
        model: &mut Arc<Model>,
        (source, mut endpoint): (KeySource, Endpoint),
    ) -> Result<Endpoint, Failure> {
        let (credentials, provider) = (&mut endpoint.credentials, model.provider.clone());
        let needs_key = source.is_in_zone();
        let asked =
            registration.peer.link.call(Authorize { provider: provider.clone(), model: model.id.clone(), needs_key });
        let auth = timeout(AUTHORIZE_PATIENCE, asked).await.map_err(|_| Failure::stalled(model, AUTHORIZE_PATIENCE))?;
        let auth = auth.map_err(|error| {
            Failure::new(FailureKind::Auth, format!("The extension for {provider} gave no key: {error}"))
        })?;

        if needs_key || state.configured(model).is_none() {
            let network =
                self.0.setup.network.clone().ok_or_else(|| Failure::fatal("No zone has a network in this run"))?;
            endpoint.transport = Arc::new(AsZone { network, zone: registration.peer.zone });
        }
        if needs_key {
            credentials.key = auth.api_key.map(Into::into);
            if let Some(base_url) = auth.base_url.filter(|base_url| *base_url != model.base_url) {
                // The user's headers are bound to the old address.
                credentials.headers.clear();
                credentials.variables = Default::default();
                Arc::make_mut(model).base_url = base_url;
            }
        }
        credentials.bearer |= registration.config.auth_header == Some(true);
        let own = state.configured(model).and_then(|provider| provider.config.as_ref());
        let headers =
            auth.headers.into_iter().filter(|(name, _)| own.is_none_or(|own| !own.overrides_header(model, name)));
        credentials.headers.extend(headers.map(|(name, value)| (name, value.into())));
        Ok(endpoint)
    }

    /// Has the extension's `streamSimple` answer.
    pub(in crate::inference) async fn stream_in_zone(
        &self,
        state: &State,
        registration: &Registration,
        request: Request,
        is_relayed: Arc<AtomicBool>,
    ) -> Result<impl Stream<Item = Result<Step, Failure>> + use<>, Failure> {
        let Request { model, messages, options, hooks, .. } = &request;
        let mut headers = Headers::new();
        if let Some(hooks) = hooks {
            hooks.headers(&mut headers).await;
        }
        let thinking = model.clamp_thinking(options.thinking);
        let (job, reports) = self.0.zones.jobs.open(&registration.peer, Some(is_relayed));
        let call = registration.peer.link.call(StreamJob {
            job,
            model: json!(model),
            messages: messages.iter().filter_map(|message| for_provider(message)).collect(),
            options: CallOptions {
                reasoning: (thinking != ThinkingLevel::Off).then(|| thinking.to_string()),
                thinking_budgets: Some(json!(options.thinking_budgets)),
                max_tokens: options.max_tokens.map(|tokens| tokens as f64),
                temperature: options.temperature,
                tool_choice: options.tool_choice.clone(),
                sampling_params: options.sampling.clone(),
                cache_retention: options.cache_retention.and_then(|it| json!(it).as_str().map(str::to_owned)),
                session_id: options.session_id.clone(),
                timeout_ms: options.accept_timeout.map(|limit| limit.as_millis() as f64),
                max_retries: Some(options.max_retries.into()),
                max_retry_delay_ms: Some(options.max_retry_delay.unwrap_or_default().as_millis() as f64),
                transport: options.transport.clone(),
                websocket_connect_timeout_ms: options.websocket_timeout.map(|limit| limit.as_millis() as f64),
            },
            headers: headers.into_iter().collect(),
            needs_key: state.key_source(model).is_none_or(KeySource::is_in_zone),
        });
        Ok(stream::try_unfold(ZoneStream { request, call, reports, failure: None }, ZoneStream::next))
    }

    /// Runs the provider's account login. An extension's runs in its zone, and the tokens are kept for that zone alone.
    pub async fn login_oauth(&self, provider: &str, ui: Arc<dyn LoginUi>) -> Result<(), LoginError> {
        let state = self.state();
        let registration = state.registration(provider).filter(|registration| registration.has_login);
        let Some(registration) = registration else { return self.login_on_host(provider, &*ui).await };
        self.0.keyring.check().await?;
        let (job, mut reports) = self.0.zones.jobs.open(&registration.peer, None);
        let mut call = registration.peer.link.call(LoginJob { job, provider: provider.to_owned() });
        // A flow may wait for a browser and for a pasted code at once, and end with its question still open.
        let mut questions = FuturesUnordered::new();
        let tokens = loop {
            tokio::select! {
                biased;
                Some((report, responder)) = reports.recv() => match report {
                    Report::Tell { text } => {
                        ui.tell(text);
                        responder.reply(());
                    }
                    Report::Ask { text, choices } => questions.push(ask(&*ui, text, choices, responder)),
                    _ => responder.fail("a login has no such report"),
                },
                Some(()) = questions.next() => {}
                tokens = &mut call => break tokens.map_err(|cause| LoginError::Flow { provider: provider.to_owned(), cause })?,
            }
        };
        drop(questions);
        self.0
            .keyring
            .set(&registration.tokens, &Credential { value: tokens.to_string().into(), origin: None })
            .await?;
        Ok(self.reload()?)
    }
}

async fn ask(ui: &dyn LoginUi, text: String, choices: Vec<String>, responder: Responder) {
    let answer = responder.cancelled().run_until_cancelled_owned(ui.ask(text, choices)).await;
    responder.reply(answer.flatten());
}

/// A message in one of the four roles that Pi's providers know.
pub(super) fn for_provider(message: &Message) -> Option<Value> {
    match message {
        Message::System(_) | Message::User(_) | Message::Assistant(_) | Message::ToolResult(_) => Some(json!(message)),
        other => other.as_user_content().map(|content| json!(Message::from(UserMessage::new(content)))),
    }
}

struct ZoneStream {
    request: Request,
    call: Call<()>,
    reports: mpsc::Receiver<(Report, Responder)>,
    /// What follows the usage of an answer that failed.
    failure: Option<Failure>,
}

impl ZoneStream {
    async fn next(mut self) -> Result<Option<(Step, Self)>, Failure> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let (model, hooks, patience) =
            (self.request.model.clone(), self.request.hooks.clone(), self.request.options.patience());
        let broken = |cause: &dyn std::fmt::Display| {
            Failure::fatal(format!("The extension for {} failed: {cause}", model.provider))
        };
        loop {
            let (report, responder) = tokio::select! {
                biased;
                Some(report) = self.reports.recv() => report,
                ended = &mut self.call => return ended.map(|()| None).map_err(|error| broken(&error)),
                () = tokio::time::sleep(patience) => return Err(Failure::stalled(&model, patience)),
            };
            match (report, &hooks) {
                (Report::Step { step }, _) => {
                    responder.reply(());
                    let step = match serde_json::from_value(step).map_err(|error| broken(&error))? {
                        Step::Finish { message } => self.finish(message),
                        step => step,
                    };
                    return Ok(Some((step, self)));
                }
                (Report::Payload { payload }, Some(hooks)) => responder.reply(hooks.payload(payload).await),
                (Report::Response { status, headers }, Some(hooks)) => {
                    hooks.response(status, &headers.into_iter().collect()).await;
                    responder.reply(());
                }
                (Report::Event { event }, Some(hooks)) => {
                    hooks.stream_event(&event).await;
                    responder.reply(());
                }
                _ => responder.reply(()),
            }
        }
    }

    /// The answer goes under the name of the model that was asked, whatever the zone calls it.
    fn finish(&mut self, mut message: AssistantMessage) -> Step {
        if let Some(kind) = message.failure_kind() {
            let text = message.error_message.unwrap_or_else(|| "The provider's extension gave no reason".into());
            self.failure = Some(Failure::new(kind, text));
            return Step::Usage { usage: message.usage };
        }
        let model = &self.request.model;
        (message.provider, message.model) = (model.provider.clone(), model.id.clone());
        message.extra.shift_remove("role");
        Step::Finish { message }
    }
}

/// A zone's network.
struct AsZone {
    network: Arc<dyn ZoneNetwork>,
    zone: ZoneId,
}

#[async_trait]
impl Transport for AsZone {
    async fn post(&self, HttpRequest { url, headers, body }: HttpRequest) -> Result<HttpResponse, Failure> {
        let mut request =
            http::Request::post(url.as_str()).body(body).map_err(|error| Failure::fatal(error.to_string()))?;
        *request.headers_mut() = headers;
        let response = self.network.send(self.zone, request).await.map_err(|error| match error {
            NetworkError::Denied(text) => Failure::fatal(text),
            NetworkError::Unreachable(text) => Failure::transient(text),
        })?;
        let (head, body) = response.into_parts();
        Ok(HttpResponse { status: head.status.as_u16(), headers: head.headers, body })
    }
}
