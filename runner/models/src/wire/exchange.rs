//! One request and its event stream, in any wire format.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::time::timeout;

use super::{Api, Call, Decoder, Draft, Route};
use crate::json::Lenient;
use crate::{Answer, Endpoint, Failure, FailureKind, Headers, Model, Request, RequestHooks, Step, Usage};

/// How long the end of the HTTP body is waited for after the last event, so that the connection can be used again.
const DRAIN: Duration = Duration::from_millis(100);
/// How much of a body that is no event stream is read, and how much of an error is quoted.
const STRAY_BYTES: usize = 64 << 10;
const QUOTE_CHARS: usize = 2000;

/// The steps of one answer. Nothing is sent before the stream is polled.
pub fn stream(request: Request, endpoint: Endpoint) -> impl Stream<Item = Result<Step, Failure>> + Send + 'static {
    let steps = |exchange| stream::try_unfold(exchange, Exchange::next);
    stream::once(Exchange::open(request, endpoint)).map_ok(steps).try_flatten()
}

struct Exchange {
    model: Arc<Model>,
    hooks: Option<Arc<dyn RequestHooks>>,
    patience: Duration,
    lines: BoxStream<'static, Result<String, Failure>>,
    events: Events,
    decoder: Box<dyn Decoder>,
    draft: Draft,
    /// What follows the draft's steps once the stream has ended.
    last: Option<Result<Step, Failure>>,
}

impl Exchange {
    async fn open(request: Request, endpoint: Endpoint) -> Result<Self, Failure> {
        let api = Api::of(&request.model)?;
        let mut headers = Headers::from([("user-agent".into(), concat!("picket/", env!("CARGO_PKG_VERSION")).into())]);
        let mut body = api.encode(&Call::new(&request), &mut headers);
        let patience = request.options.patience();
        let Request { model, hooks, .. } = request;
        if let Some(hooks) = &hooks {
            hooks.headers(&mut headers).await;
            body = hooks.payload(body).await;
        }
        let answer = timeout(patience, endpoint.post(&model, Route { api, streams: true }, &headers, body)).await;
        let answer = answer.map_err(|_| Failure::stalled(&model, patience))??;
        if let Some(hooks) = &hooks {
            hooks.response(answer.status, &answer.headers).await;
        }
        if !(200..300).contains(&answer.status) {
            return Err(refusal(&model, answer, patience).await);
        }
        let mut draft = Draft::new(model.cost.clone());
        draft.steps.push_back(Step::Start);
        let decoder = api.decoder(&model);
        Ok(Self { model, hooks, patience, lines: answer.lines, events: Events::default(), decoder, draft, last: None })
    }

    async fn next(mut self) -> Result<Option<(Step, Self)>, Failure> {
        loop {
            if let Some(step) = self.draft.steps.pop_front() {
                return Ok(Some((step, self)));
            }
            if self.draft.ended {
                return Ok(self.last.take().transpose()?.map(|step| (step, self)));
            }
            let read = self.read().await;
            if read.is_err() || self.draft.ended {
                self.draft.ended = true;
                self.last = Some(match read {
                    Ok(()) => self.finish().await,
                    Err(failure) => Err(failure),
                });
            }
        }
    }

    async fn read(&mut self) -> Result<(), Failure> {
        let line = timeout(self.patience, self.lines.next()).await;
        let line = line.map_err(|_| Failure::stalled(&self.model, self.patience))?.transpose()?;
        self.draft.ended = line.is_none();
        let Some(data) = self.events.line(line.as_deref().unwrap_or_default()) else { return Ok(()) };
        if data.trim() == "[DONE]" {
            self.draft.ended = true;
            return Ok(());
        }
        let event = serde_json::from_str(&data).map_err(|_| self.rubbish(&data))?;
        if let Some(hooks) = &self.hooks {
            hooks.stream_event(&event).await;
        }
        match event_error(&event) {
            Some(error) => Err(self.reported(error)),
            None => self.decoder.event(&event, &mut self.draft),
        }
    }

    async fn finish(&mut self) -> Result<Step, Failure> {
        if !self.events.any && !self.events.stray.trim().is_empty() {
            let body = serde_json::from_str(&self.events.stray).unwrap_or_default();
            return Err(
                event_error(&body).map_or_else(|| self.rubbish(&self.events.stray), |error| self.reported(error))
            );
        }
        timeout(DRAIN, self.lines.by_ref().for_each(async |_| {})).await.ok();
        self.decoder.end(&mut self.draft);
        self.draft.finish().unwrap_or_else(|| {
            let provider = &self.model.provider;
            Err(Failure::transient(format!(
                "The stream from {provider} broke off before the answer was whole. Try again"
            )))
        })
    }

    fn rubbish(&self, text: &str) -> Failure {
        let (provider, api) = (&self.model.provider, &self.model.api);
        let text: String = text.trim().chars().take(200).collect();
        Failure::transient(format!(
            "{provider} sent something that is not {api}: {text:?}. Check its `baseUrl` and `api`"
        ))
    }

    fn reported(&self, error: &Value) -> Failure {
        let status =
            error["code"].as_u64().and_then(|code| u16::try_from(code).ok()).filter(|it| (400..600).contains(it));
        let text = describe(error);
        Failure::new(FailureKind::of(status, &text), format!("{} failed in mid-answer: {text}", self.model.provider))
    }
}

/// Server-sent events, line by line. All four APIs repeat an event's name in its data, so only the data is kept.
#[derive(Default)]
struct Events {
    data: String,
    any: bool,
    /// What came instead of events.
    stray: String,
}

impl Events {
    fn line(&mut self, line: &str) -> Option<String> {
        let line = line.trim_start_matches('\u{feff}');
        if let Some(data) = line.strip_prefix("data:") {
            self.any = true;
            self.data.extend([data, "\n"]);
        } else if line.is_empty() {
            return Some(std::mem::take(&mut self.data)).filter(|data| !data.trim().is_empty());
        } else if !self.any && !line.starts_with(':') && self.stray.len() < STRAY_BYTES {
            self.stray.extend([line, "\n"]);
        }
        None
    }
}

/// The error in an event or a body, wherever its API puts it.
fn event_error(event: &Value) -> Option<&Value> {
    let nested = [&event["error"], &event["response"]["error"], &event[0]["error"]];
    nested
        .into_iter()
        .find(|error| error.is_object() || !error.text().is_empty())
        .or((event["type"] == "error").then_some(event))
}

fn describe(error: &Value) -> String {
    let message = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    let code = ["code", "status", "type"].iter().find_map(|name| error[name].as_str()).map(|code| format!("({code})"));
    // OpenRouter passes on what the model's own provider said.
    let parts = [message.trim(), code.as_deref().unwrap_or_default(), error["metadata"]["raw"].text()];
    parts.join(" ").trim().chars().take(QUOTE_CHARS).collect()
}

async fn refusal(model: &Model, mut answer: Answer, patience: Duration) -> Failure {
    let mut body = String::new();
    while body.len() < STRAY_BYTES
        && let Ok(Some(Ok(line))) = timeout(patience, answer.lines.next()).await
    {
        body.extend([&line, "\n"]);
    }
    let body = serde_json::from_str(&body).unwrap_or(Value::String(body));
    let text = describe(event_error(&body).unwrap_or(&body));
    let (provider, status) = (&model.provider, answer.status);
    let kind = FailureKind::of(Some(status), &text);
    let advice = match status {
        300..=399 => ". Picket follows no redirect with a key: set `baseUrl` to the new address".to_owned(),
        401 => format!(". Check the key with `pi auth list`, or store another with `pi auth login {provider}`"),
        404 => ". Check the model's id and the provider's `baseUrl`".to_owned(),
        _ => String::new(),
    };
    let message =
        format!("{status} from {provider}: {}{advice}", if text.is_empty() { "no reason given" } else { &text });
    Failure { kind, message, retry_after: answer.retry_after() }
}

/// Finds the usage in an answer that somebody else reads, streamed or whole.
pub struct Meter {
    events: Events,
    decoder: Box<dyn Decoder>,
    draft: Draft,
    whole: String,
    usage: Option<Usage>,
}

impl Meter {
    pub fn new(api: Api, model: &Model) -> Self {
        let (decoder, draft) = (api.decoder(model), Draft::new(model.cost.clone()));
        Self { events: Events::default(), decoder, draft, whole: String::new(), usage: None }
    }

    pub fn line(&mut self, line: &str) {
        if let Some(data) = self.events.line(line) {
            self.read(&data);
        } else if !self.events.any {
            self.whole.push_str(line);
        }
    }

    /// What the lines so far have reported.
    pub fn usage(&mut self) -> Option<Usage> {
        self.line("");
        let whole = std::mem::take(&mut self.whole);
        self.read(&whole);
        self.usage.clone()
    }

    fn read(&mut self, data: &str) {
        // An error in the answer is its reader's business.
        self.decoder.event(&serde_json::from_str(data).unwrap_or_default(), &mut self.draft).ok();
        for step in self.draft.steps.drain(..) {
            if let Step::Usage { usage } = step {
                self.usage = Some(usage);
            }
        }
    }
}
