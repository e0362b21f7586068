//! One request and its event stream, in any wire format.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::events::{Event, Events};
use super::{Api, Call, Decoder, Draft, Route, anthropic, errors};
use crate::{Answer, Endpoint, Failure, Headers, Model, Options, Request, RequestHooks, Step};

/// How long the end of the HTTP body is waited for after the last event, so that the connection can be used again.
const DRAIN: Duration = Duration::from_millis(100);
/// The wait before a retry doubles from the first of these to the second.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

/// The steps of one answer. Nothing is sent before the stream is polled.
pub fn stream(request: Request, endpoint: Endpoint) -> impl Stream<Item = Result<Step, Failure>> + Send + 'static {
    let steps = |exchange| stream::try_unfold(exchange, Exchange::next);
    stream::once(Exchange::open(request, endpoint)).map_ok(steps).try_flatten()
}

struct Exchange {
    model: Arc<Model>,
    hooks: Option<Arc<dyn RequestHooks>>,
    patience: Duration,
    answer: Answer,
    events: Events,
    decoder: Box<dyn Decoder>,
    draft: Draft,
    /// What follows the draft's steps once the stream has ended.
    last: Option<Result<Step, Failure>>,
}

impl Exchange {
    async fn open(request: Request, endpoint: Endpoint) -> Result<Self, Failure> {
        let api = Api::of(&request.model)?;
        let mut takes_wishes = true;
        let (answer, grammars) = loop {
            let (headers, body, grammars, grants_wishes) = {
                let call = Call::new(&request, api, takes_wishes)?;
                let (headers, body) = encode(&call, api, &endpoint);
                (headers, body, call.grammars, call.grants_wishes)
            };
            match submit(&request, &endpoint, api, headers, body).await {
                // Providers have limits on strict schemas that nobody can know beforehand.
                Err(failure) if grants_wishes && errors::is_bad_request(&failure) => takes_wishes = false,
                answer => break (answer?, grammars),
            }
        };
        let Request { model, hooks, options, .. } = request;
        let mut draft = Draft::new(model.cost.clone());
        draft.grammars = grammars;
        draft.steps.push_back(Step::Start);
        let (decoder, patience) = (api.decoder(&model), options.patience());
        Ok(Self { model, hooks, patience, answer, events: Events::new(), decoder, draft, last: None })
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
                let last = match read {
                    Ok(()) => self.finish().await,
                    Err(failure) => Err(failure),
                };
                self.last = Some(last.map_err(|failure| {
                    let message = self.answer.errors.whole(failure.message.as_bytes());
                    Failure { message: String::from_utf8_lossy(&message).into_owned(), ..failure }
                }));
            }
        }
    }

    async fn read(&mut self) -> Result<(), Failure> {
        match self.events.pop() {
            None => {
                let part = timeout(self.patience, self.answer.body.next()).await;
                match part.map_err(|_| Failure::stalled(&self.model, self.patience))?.transpose()? {
                    Some(part) => self.events.push(part),
                    None => self.events.end(),
                }
            }
            Some(Event::Done) => self.draft.ended = true,
            Some(Event::Rubbish(text)) => return Err(errors::rubbish(&self.model, &text)),
            Some(Event::Json(event)) => {
                if let Some(hooks) = &self.hooks {
                    hooks.stream_event(&event).await;
                }
                if let Some(error) = errors::find(&event) {
                    return Err(errors::reported(&self.model, error));
                }
                self.decoder.event(&event, &mut self.draft)?;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Step, Failure> {
        timeout(DRAIN, self.answer.body.by_ref().for_each(async |_| {})).await.ok();
        self.decoder.end(&mut self.draft);
        self.draft.finish().unwrap_or_else(|| {
            let provider = &self.model.provider;
            Err(Failure::transient(format!(
                "The stream from {provider} broke off before the answer was whole. Try again"
            )))
        })
    }
}

fn encode(call: &Call, api: Api, endpoint: &Endpoint) -> (Headers, Value) {
    let mut headers = call.headers();
    let mut body = api.encode(call, &mut headers);
    if api == Api::AnthropicMessages {
        anthropic::offer_fallbacks(call.model, &endpoint.check, &mut body, &mut headers);
    }
    if let Some(choice) = call.options.tool_choice.as_ref().filter(|_| !call.transcript.tools.is_empty()) {
        api.choose_tool(choice, &mut body);
    }
    (headers, body)
}

/// Passes the request through its hooks, and sends it until it is accepted or the retries are used up.
async fn submit(
    request: &Request,
    endpoint: &Endpoint,
    api: Api,
    mut headers: Headers,
    mut body: Value,
) -> Result<Answer, Failure> {
    if let Some(hooks) = &request.hooks {
        hooks.headers(&mut headers).await;
        body = hooks.payload(body).await;
    }
    let route = Route { api, streams: true };
    for retries in 0..request.options.max_retries {
        match send(request, endpoint, route, &headers, body.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(failure) => sleep(backoff(&request.options, &failure, retries).ok_or(failure)?).await,
        }
    }
    send(request, endpoint, route, &headers, body).await
}

/// One try at having the request accepted.
async fn send(
    request: &Request,
    endpoint: &Endpoint,
    route: Route,
    headers: &Headers,
    body: Value,
) -> Result<Answer, Failure> {
    let Request { model, options, hooks, .. } = request;
    let patience = options.accept_timeout.unwrap_or(options.patience());
    let answer = timeout(patience, endpoint.post(model, route, headers, body)).await;
    let answer = answer.map_err(|_| Failure::stalled(model, patience))??;
    if let Some(hooks) = hooks {
        hooks.response(answer.status, &answer.headers).await;
    }
    if (200..300).contains(&answer.status) { Ok(answer) } else { Err(errors::refusal(model, answer, patience).await) }
}

/// `None` when trying again is no use, or the provider asks for too long a wait.
pub(super) fn backoff(options: &Options, failure: &Failure, retries: u32) -> Option<Duration> {
    let is_bearable = failure.retry_after.zip(options.max_retry_delay).is_none_or(|(asked, limit)| asked <= limit);
    let usual = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(retries)).min(LONGEST_BACKOFF);
    (failure.is_retryable() && is_bearable).then(|| failure.retry_after.unwrap_or(usual))
}
