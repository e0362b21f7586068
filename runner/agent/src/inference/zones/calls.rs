//! Model calls that a zone makes through the host. Each is checked against policy, audited and counted.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use picket_image::messages::models::{CallHooks, CallOptions, Output, Piece, RelayedRequest};
use picket_models::wire::{Meter, Route};
use picket_models::{Extra, Failure, Headers, Message, Model, Options, Request, StreamEvent, Usage, named_models};
use picket_policy::ZoneId;
use picket_trust::audit::{Event, Verdict};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::hooks::CallBacks;
use super::{CALL_LIMIT, Peer};
use crate::inference::ledger::BILLED_BY;
use crate::inference::{Change, Charge, Inference};

const BYTES_OF_A_TOKEN: u64 = 4;
const BYTES_OF_A_STREAMED_TOKEN: u64 = 32;

/// The headers of a relayed request that are passed on. Others could choose an account or another route.
const RELAYED_HEADERS: [&str; 9] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "session-id",
    "session_id",
    "user-agent",
    "x-client-request-id",
    "x-session-affinity",
    "x-session-id",
];
/// An answer that is not streamed is silent until it is whole.
const RELAY_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Call {
    pub inference: Inference,
    pub peer: Peer,
    pub id: u32,
    pub cancel: CancellationToken,
}

impl Call {
    /// `ctx.modelRegistry.stream`. Only the model's name comes from the zone: its address is the host's knowledge.
    pub async fn complete(
        &self,
        provider: &str,
        id: &str,
        messages: Vec<Value>,
        options: CallOptions,
        wanted: CallHooks,
    ) -> Result<Message, Failure> {
        let (model, _permit) = self.inference.admit(self.peer.zone, provider, id, self.model(provider, id))?;
        let options = Options {
            thinking: parse("reasoning", options.reasoning)?.unwrap_or_default(),
            thinking_budgets: parse("thinkingBudgets", options.thinking_budgets)?.unwrap_or_default(),
            max_tokens: options.max_tokens.map(|tokens| tokens as u64),
            temperature: options.temperature,
            tool_choice: options.tool_choice,
            sampling: options.sampling_params.map(|mut sampling| {
                sampling
                    .as_object_mut()
                    .into_iter()
                    .for_each(|it| it.retain(|name, _| !BILLED_BY.contains(&name.as_str())));
                sampling
            }),
            cache_retention: parse("cacheRetention", options.cache_retention)?,
            session_id: options.session_id,
            accept_timeout: options.timeout_ms.filter(|ms| *ms >= 1.0).map(|ms| Duration::from_millis(ms as u64)),
            ..Options::default()
        };
        let messages = parse("messages", Some(messages))?.unwrap_or_default();
        let cancel = self.cancel.child_token();
        let hooks = Arc::new(CallBacks { link: self.peer.link.clone(), id: self.id, wanted, cancel: cancel.clone() });
        let request = Request { model: model.clone(), messages, options, hooks: Some(hooks), cancel };
        let mut completion = self.inference.stream(request);
        while let Some(event) = completion.next().await {
            let block = match event {
                StreamEvent::TextStart { content_index }
                | StreamEvent::TextEnd { content_index, .. }
                | StreamEvent::ThinkingStart { content_index }
                | StreamEvent::ThinkingEnd { content_index, .. }
                | StreamEvent::ToolcallStart { content_index }
                | StreamEvent::ToolcallEnd { content_index, .. } => completion.message().content.get(content_index),
                _ => None,
            };
            self.send(Piece::Event { event: json!(event), block: block.map(|block| json!(block)) });
        }
        let mut message = completion.finish().await.message;
        self.inference.count(
            self.peer.zone,
            self.inference.find(&message.provider, &message.model).unwrap_or(model),
            Some(message.usage.clone()),
        );
        message.usage.mark_counted();
        Ok(message.into())
    }

    /// A request with a placeholder for a key. It is made afresh from its checked parts, never passed on as it is.
    pub async fn relay(&self, request: RelayedRequest) -> Result<(), Failure> {
        let body = serde_json::from_str::<Extra>(&request.body).map(Value::Object).unwrap_or_default();
        let url = Url::parse(&request.url).ok();
        let in_path = url.as_ref().and_then(|url| Some(url.path_segments()?.next_back()?.split_once(':')?.0));
        let id = in_path.or(body["model"].as_str()).unwrap_or_default().to_owned();
        let route =
            |model: &Model| Route::find(model, url.as_ref()?).filter(|_| request.method == "POST" && body.is_object());
        let provider = &request.provider;
        let found = self
            .model(provider, &id)
            .ok()
            .filter(|model| !model.is_virtual())
            .and_then(|model| Some((route(&model)?, model)));
        let found = found.ok_or_else(|| {
            Failure::fatal(format!("The placeholder for {provider} opens only inference at its own address"))
        });
        // The endpoint checks the body too, but a refusal there would come after the audit record.
        let allowed = named_models(&body).try_for_each(|id| self.inference.allow(provider, id));
        let ((route, mut model), _permit) =
            self.inference.admit(self.peer.zone, provider, &id, found.and_then(|found| allowed.map(|()| found)))?;

        let headers: Headers =
            request.headers.into_iter().filter(|(name, _)| RELAYED_HEADERS.contains(&name.as_str())).collect();
        let (state, jobs) = (self.inference.state(), &self.inference.0.zones.jobs);
        let is_jobs_own = request.job.is_some_and(|job| jobs.claim_relay(&self.peer, job));
        let mut tab =
            self.inference.open_tab(&state, &model, if is_jobs_own { Charge::Relayed } else { Charge::Turn })?;
        let (mut meter, mut received, mut is_whole) = (Meter::new(route.api, &model), None, false);
        let exchange = async {
            let endpoint = self.inference.endpoint(&state, &mut model).await?;
            self.inference.log_use(&model, model.origin())?;
            let stalled = |_| Failure::stalled(&model, RELAY_PATIENCE);
            let mut answer =
                timeout(RELAY_PATIENCE, endpoint.post(&model, route, &headers, body)).await.map_err(stalled)??;
            received = (answer.status < 400).then_some(0);
            // The body may have been scrubbed, so the length no longer holds.
            answer.headers.shift_remove("content-length");
            self.send(Piece::Head { status: answer.status, headers: answer.headers.into_iter().collect() });
            let mut pending = Vec::new();
            while let Some(part) = timeout(RELAY_PATIENCE, answer.body.next()).await.map_err(stalled)? {
                let part = part?;
                pending.extend_from_slice(&part);
                received = received.map(|bytes| bytes + part.len() as u64);
                // Whole lines, so that no character is split.
                if let Some(last) = memchr::memrchr(b'\n', &part) {
                    let rest = pending.split_off(pending.len() - part.len() + last + 1);
                    self.send_text(&std::mem::replace(&mut pending, rest));
                }
                meter.push(part);
            }
            self.send_text(&pending);
            is_whole = true;
            Ok(())
        };
        let result = self.cancel.run_until_cancelled(exchange).await.unwrap_or(Ok(()));
        let usage = meter.finish().inspect(|usage| tab.note(usage));
        // The zone wrote the request, so it can keep the usage from being reported, or hang up before that.
        if let Some(bytes) = received.filter(|_| usage.is_none() || !is_whole) {
            let (input, output) = (request.body.len() as u64 / BYTES_OF_A_TOKEN, bytes / BYTES_OF_A_STREAMED_TOKEN);
            let reported = usage.clone().unwrap_or(Usage { input, ..Usage::default() });
            tab.note(&Usage { output: output.max(reported.output), ..reported });
        }
        if !request.job.is_some_and(|job| jobs.is_running(&self.peer, job)) {
            self.inference.count(self.peer.zone, model, usage);
        }
        result
    }

    /// A model that the provider does not list is still one of its models, and policy decides about it.
    fn model(&self, provider: &str, id: &str) -> Result<Arc<Model>, Failure> {
        let state = self.inference.state();
        let found = state.provider(provider).and_then(|it| it.model(id).cloned().or_else(|| it.unlisted_model(id)));
        found.ok_or_else(|| Failure::fatal(format!("There is no provider {provider}. `pi.registerProvider` adds one")))
    }

    fn send_text(&self, bytes: &[u8]) {
        self.send(Piece::Text { text: String::from_utf8_lossy(bytes).into_owned() });
    }

    fn send(&self, piece: Piece) {
        self.peer.link.notify(Output { id: self.id, piece });
    }
}

impl Inference {
    /// Records a zone's call, and lets it go ahead only if that worked and nothing is against it.
    pub(in crate::inference) fn admit<T>(
        &self,
        zone: ZoneId,
        provider: &str,
        id: &str,
        found: Result<T, Failure>,
    ) -> Result<(T, SemaphorePermit<'_>), Failure> {
        let admitted = found.and_then(|found| {
            self.allow(provider, id)?;
            let busy =
                |_| Failure::fatal(format!("Extensions and scripts may have {CALL_LIMIT} model calls running at once"));
            Ok((found, self.0.zones.calls.try_acquire().map_err(busy)?))
        });
        let verdict = match &admitted {
            Ok(_) => Verdict::allowed(self.0.setup.policy.get().model(provider, id).rule.value),
            Err(failure) => Verdict::denied(failure.message.chars().take(1000).collect::<String>()),
        };
        let model = format!("{provider}/{id}").chars().take(256).collect();
        let recorded = self.0.setup.audit.record(Event::ModelCall { zone, model, verdict });
        recorded.map_err(|error| Failure::fatal(error.to_string())).and(admitted)
    }

    /// Adds a zone's call to the session's usage.
    pub(in crate::inference) fn count(&self, zone: ZoneId, model: Arc<Model>, usage: Option<Usage>) {
        if let Some(usage) = usage.filter(|usage| usage.context_tokens() > 0 || usage.cost.total > 0.0) {
            self.tell(Change::Used {
                kind: if zone == ZoneId::TOOLS { "codemode" } else { "extension" },
                model,
                usage,
            });
        }
    }
}

fn parse<T: DeserializeOwned>(name: &str, value: Option<impl Into<Value>>) -> Result<Option<T>, Failure> {
    serde_json::from_value(value.into()).map_err(|error| Failure::fatal(format!("`{name}` is not valid: {error}")))
}
