//! Running a compaction: its events, the extensions' say, and the requests for summaries.

use std::sync::Arc;
use std::time::Duration;

use picket_models::{CacheRetention, Message, Options, Outcome, Request, StopReason, SystemMessage, Usage};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{Agent, AgentError, Result};
use crate::compaction::{CompactionResult, Preparation, estimate_all, prompts};
use crate::events::{CompactionReason, Event, SummarySource};
use crate::extensions::Before;
use crate::extensions::events::{Proposal, Watched};
use crate::session::{Compaction, EntryKind};

/// One compaction, from its start to its end.
struct Compacting<'a> {
    agent: &'a Agent,
    reason: CompactionReason,
    will_retry: bool,
    instructions: Option<&'a str>,
    cancel: &'a CancellationToken,
    from_extension: bool,
}

/// A `session_before_compact` handler's result.
#[derive(Deserialize)]
struct Offer {
    compaction: Option<CompactionResult>,
}

impl Agent {
    /// Aborts the run, if there is one, and replaces the older part of the context with a summary.
    pub async fn compact(&self, instructions: Option<String>) -> Result<CompactionResult> {
        let _on_its_way = self.activity().mark(|now| now.inputs += 1, |now| now.inputs -= 1);
        self.activity().abort().await;
        let cancel = CancellationToken::new();
        let claim = self.activity().claim_summary(&cancel)?;
        let (reason, instructions) = (CompactionReason::Manual, instructions.as_deref());
        let attempt =
            Compacting { agent: self, reason, will_retry: false, instructions, cancel: &cancel, from_extension: false };
        attempt.run(self.prepare_compaction(), claim).await
    }

    /// Says whether it compacted. Only a failure to save ends the run; any other is an event.
    pub(super) async fn compact_in_run(
        &self,
        reason: CompactionReason,
        will_retry: bool,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        let Ok(preparation) = self.prepare_compaction() else { return Ok(false) };
        let claim = self.activity().mark(|now| now.summary = Some(cancel.clone()), |now| now.summary = None);
        let attempt = Compacting { agent: self, reason, will_retry, instructions: None, cancel, from_extension: false };
        match attempt.run(Ok(preparation), claim).await {
            Err(error @ AgentError::Session(_)) => Err(error),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// Announces a compaction that came to nothing. One with no error was cancelled.
    pub(super) async fn compaction_failed(
        &self,
        reason: CompactionReason,
        error_message: Option<String>,
        will_retry: bool,
        from_extension: bool,
    ) {
        let aborted = error_message.is_none();
        self.emit(Event::CompactionEnd {
            reason,
            result: None,
            aborted,
            will_retry: false,
            error_message: error_message.clone(),
        });
        let error_message = error_message.as_deref();
        self.extensions()
            .emit(Watched::SessionCompactFailed { reason, aborted, will_retry, from_extension, error_message })
            .await;
    }

    fn prepare_compaction(&self) -> Result<Preparation> {
        let model = self.selection().model().ok_or_else(|| self.parts().inference.no_model())?;
        let limits = self.settings().compaction.for_model(&model.provider, &model.id);
        let session = self.session();
        if session.branch().last().is_some_and(|leaf| leaf.tag() == "compaction") {
            return Err(AgentError::AlreadyCompacted);
        }
        Preparation::of(&session, limits).ok_or(AgentError::NothingToCompact)
    }

    /// Has the model write a summary, retrying as the settings say.
    pub(super) async fn summarize(
        &self,
        request: String,
        source: SummarySource,
        cancel: &CancellationToken,
    ) -> Result<(String, Usage)> {
        let messages =
            [SystemMessage::new(prompts::ROLE, Vec::new()).into(), Message::user(request)].map(Arc::new).into();
        let options = Options { cache_retention: Some(CacheRetention::None), ..self.request_options() };
        let model = self.selection().usable_model()?;
        let hooks = self.provider_hooks(&model, None);
        let request = Request { model, messages, options, hooks: Some(hooks), cancel: cancel.clone() };
        let mut retries = 0;
        let Outcome { message, failure } = loop {
            let outcome = self.parts().inference.stream(request.clone()).finish().await;
            let Some(retry) = outcome.failure.as_ref().and_then(|it| self.plan_retry(it, retries + 1)) else {
                break outcome;
            };
            retries += 1;
            let delay = Duration::from_millis(retry.delay_ms);
            self.emit(Event::SummarizationRetryScheduled(retry));
            if cancel.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                break outcome;
            }
            self.emit(Event::SummarizationRetryAttemptStart(source));
        };
        if retries > 0 {
            self.emit(Event::SummarizationRetryFinished);
        }
        let text = message.text();
        match failure {
            _ if cancel.is_cancelled() => Err(AgentError::Cancelled),
            Some(failure) => Err(failure.into()),
            None if message.stop_reason == StopReason::Length => {
                Err(AgentError::Summary("it reached its output limit"))
            }
            None if message.tool_calls().next().is_some() => Err(AgentError::Summary("it called a tool instead")),
            None if text.trim().is_empty() => Err(AgentError::Summary("its answer was empty")),
            None => Ok((text, message.usage)),
        }
    }
}

impl Compacting<'_> {
    /// `claim` is let go before the end is announced, so that a listener may prompt at once.
    async fn run(mut self, preparation: Result<Preparation>, claim: impl Send) -> Result<CompactionResult> {
        let Self { agent, reason, will_retry, .. } = self;
        agent.emit(Event::CompactionStart { reason });
        let outcome = async { self.compact(preparation?).await }.await;
        drop(claim);
        match &outcome {
            Ok(result) => {
                let result = Some(result.clone());
                agent.emit(Event::CompactionEnd { reason, result, aborted: false, will_retry, error_message: None });
            }
            Err(error) => {
                let error = (!matches!(error, AgentError::Cancelled)).then(|| format!("Compaction failed: {error}"));
                agent.compaction_failed(reason, error, will_retry, self.from_extension).await;
            }
        }
        outcome
    }

    async fn compact(&mut self, preparation: Preparation) -> Result<CompactionResult> {
        let Self { agent, reason, will_retry, .. } = *self;
        let offered = self.ask_extensions(&preparation).await?;
        self.from_extension = offered.is_some();
        let result = match offered {
            Some(result) => result,
            None => self.write(preparation).await?,
        };
        if self.cancel.is_cancelled() {
            return Err(AgentError::Cancelled);
        }
        let entry = agent.session().append(EntryKind::Compaction(Compaction {
            summary: result.summary.clone(),
            first_kept_entry_id: Some(result.first_kept_entry_id.clone()),
            tokens_before: result.tokens_before,
            details: result.details.clone(),
            usage: result.usage.clone(),
            from_hook: Some(self.from_extension),
            system_message: None,
        }))?;
        let estimated_tokens_after = estimate_all(&agent.transcript().messages());
        let from_extension = self.from_extension;
        agent
            .extensions()
            .emit(Watched::SessionCompact { compaction_entry: &entry, from_extension, reason, will_retry })
            .await;
        Ok(CompactionResult { estimated_tokens_after, ..result })
    }

    async fn ask_extensions(&self, preparation: &Preparation) -> Result<Option<CompactionResult>> {
        let Self { agent, reason, will_retry, instructions: custom_instructions, .. } = *self;
        let branch_entries = agent.session().branch().to_vec();
        let proposal = Proposal::Compact { preparation, branch_entries, reason, will_retry, custom_instructions };
        match agent.extensions().propose::<Offer>(proposal, self.cancel).await {
            Before::Cancelled => Err(AgentError::Cancelled),
            Before::Proceed(offer) => Ok(offer.and_then(|offer| offer.compaction)),
        }
    }

    async fn write(&self, mut preparation: Preparation) -> Result<CompactionResult> {
        self.agent.gates().context_for_summary(&mut preparation.messages_to_summarize).await;
        self.agent.gates().context_for_summary(&mut preparation.turn_prefix_messages).await;
        let source = SummarySource::Compaction { reason: self.reason };
        let mut usage = Usage::default();
        let mut parts = Vec::new();
        for request in [preparation.history_request(self.instructions), preparation.turn_request(self.instructions)] {
            parts.push(match request {
                Some(request) => {
                    let (text, used) = self.agent.summarize(request, source, self.cancel).await?;
                    usage += &used;
                    Some(text)
                }
                None => None,
            });
        }
        let turn = parts.pop().flatten();
        Ok(preparation.finish(parts.pop().flatten(), turn, usage))
    }
}
