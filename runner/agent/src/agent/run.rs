//! The loop. A run lasts from a prompt until the agent settles. It is one or more passes, each between `agent_start`
//! and `agent_end`, and a pass is one or more turns: an answer and its tool calls.

use std::sync::Arc;

use picket_models::{CustomMessage, Failure, Message, StopReason, now_ms};
use tokio_util::sync::CancellationToken;

use super::activity::{Claim, Doing};
use super::queue::Aside;
use super::{Agent, AgentError, Delivery, Result};
use crate::events::Event;
use crate::extensions::ExtensionError;
use crate::extensions::events::{EndedTurn, HookEvent, Input, Pause, Trigger, TurnOutcome, Watched};
use crate::session::SessionError;

type Messages = Vec<Arc<Message>>;

pub(super) struct Loop {
    pub agent: Agent,
    pub cancel: CancellationToken,
    /// How many retries in a row have been made.
    pub retries: u32,
    /// Whether the current input has had its one compaction after an overflow.
    pub overflow_recovered: bool,
    /// The messages of the current pass.
    produced: Messages,
    /// How the last turn ended.
    outcome: TurnOutcome,
    _claim: Claim,
}

/// What starts a run.
pub(super) enum Opening {
    User(Input),
    Custom(Message),
}

/// A message that is in the session.
pub(super) struct Saved {
    pub entry_id: String,
    pub message: Arc<Message>,
}

/// An answer and the results of its tool calls.
pub(super) struct Turn {
    pub answer: Saved,
    pub failure: Option<Failure>,
    pub results: Vec<Saved>,
}

impl Loop {
    pub fn claim(agent: &Agent) -> Result<Self> {
        let cancel = CancellationToken::new();
        let set = |now: &mut Doing| match now.require_idle() {
            _ if !now.closed && (now.run.is_some() || now.settling) => Err(AgentError::AlreadyRunning),
            idle => idle.map(|()| now.run = Some(cancel.clone())),
        };
        let _claim = agent.activity().claim(set, |now| (now.run, now.settling) = (None, false))?;
        let agent = agent.clone();
        Ok(Self {
            agent,
            cancel,
            retries: 0,
            overflow_recovered: false,
            produced: Vec::new(),
            outcome: TurnOutcome::default(),
            _claim,
        })
    }

    /// Fails only before `on_start`. What goes wrong later is an event.
    pub async fn drive(mut self, opening: Opening, on_start: impl FnOnce()) -> Result<()> {
        let span = self.agent.begin_span(if let Opening::User(input) = &opening { &input.text } else { "" }).await;
        let first = self.open(opening).await.inspect_err(|_| self.agent.loadout().end_run_prompt())?;
        on_start();
        let outcome = self.passes(first).await;
        self.cancel_retries();
        self.agent.loadout().end_run_prompt();
        span.end().await;

        // From here on nothing is put aside for this run, so what was put aside can be added for good.
        self.agent.activity().update(|now| (now.run, now.settling) = (None, true));
        if let Err(error) = outcome.and(self.agent.transcript().add_postponed()) {
            self.agent.emit(Event::Failed { error: format!("The run has stopped: {error}") });
        }
        self.agent.announce(Event::AgentSettled { aborted: self.cancel.is_cancelled() }).await;
        Ok(())
    }

    /// The messages that the run begins with.
    async fn open(&mut self, opening: Opening) -> Result<Messages> {
        let agent = self.agent.clone();
        self.compact_before_prompt().await?;
        let trigger = match &opening {
            Opening::User(input) => Trigger::User { prompt: &input.text, images: &input.images },
            Opening::Custom(message) => Trigger::Custom { message },
        };
        self.cancel.run_until_cancelled(agent.loadout().ready_servers()).await;
        let offered = agent.loadout().system_prompt_options();
        let setup = agent.extensions().before_agent_start(trigger, offered.clone()).await;
        agent.loadout().begin_run_prompt(&offered, setup.options);

        let mut messages = vec![Arc::new(match opening {
            Opening::User(input) => agent.user_message(input).await,
            Opening::Custom(message) => message,
        })];
        messages.extend(agent.queues().take_aside(Aside::NextPrompt));
        let stamped = |message| Arc::new(Message::Custom(CustomMessage { timestamp: now_ms(), ..message }));
        messages.extend(setup.messages.into_iter().map(stamped));
        agent.transcript().add_postponed()?;
        agent.selection().record_thinking_level()?;
        Ok(messages)
    }

    async fn passes(&mut self, mut input: Messages) -> Result<()> {
        let mut may_steer = true;
        loop {
            self.agent.announce(Event::AgentStart).await;
            let last = self.turns(input, may_steer).await;
            let will_retry = last.as_ref().is_ok_and(|turn| self.next_retry(turn).is_some());
            let messages = std::mem::take(&mut self.produced);
            self.agent.extensions().emit(Watched::AgentEnd { messages: &messages }).await;
            self.agent.emit(Event::AgentEnd { messages, will_retry });

            let last = last?;
            let again = !self.cancel.is_cancelled() && (self.recover(last).await? || self.agent.queues().has_queued());
            if self.cancel.is_cancelled() || !(again || self.before_settle().await?) || self.cancel.is_cancelled() {
                return Ok(());
            }
            (input, may_steer) = (Vec::new(), true);
            if !self.agent.transcript().awaits_answer() {
                input = self.agent.queues().take(Delivery::Steer);
                may_steer = input.is_empty();
                if input.is_empty() {
                    input = self.agent.queues().take(Delivery::FollowUp);
                }
                if input.is_empty() {
                    return Ok(());
                }
            }
        }
    }

    /// One pass. Gives its last turn.
    async fn turns(&mut self, mut input: Messages, mut may_steer: bool) -> Result<Turn> {
        let agent = self.agent.clone();
        let mut index = 0;
        loop {
            agent.loadout().prepare().await;
            let update = agent.loadout().system_update()?;
            agent.extensions().emit(Watched::TurnStart { turn_index: index, timestamp: now_ms() }).await;
            agent.emit(Event::TurnStart);
            for message in update.into_iter().chain(input) {
                self.add(message).await?;
            }
            if std::mem::take(&mut may_steer) {
                for message in agent.queues().take(Delivery::Steer) {
                    self.add(message).await?;
                }
            }

            let (answer, failure) = self.request_answer().await?;
            let mut turn = Turn { answer, failure, results: Vec::new() };
            let message = Arc::clone(&turn.answer.message);
            let answer = message.as_assistant().filter(|answer| !answer.failed());
            let mut go_on = false;
            if let Some(answer) = answer {
                (turn.results, go_on) = self.call_tools(answer).await?;
            }
            go_on |= self.end_turn(&turn, index).await?;
            if answer.is_none() {
                return Ok(turn);
            }

            input = agent.queues().take(Delivery::Steer);
            if input.is_empty() && !go_on {
                input = agent.queues().take(Delivery::FollowUp);
                if input.is_empty() {
                    return Ok(turn);
                }
            }
            self.compact_if_full().await?;
            if input.is_empty() {
                input = agent.queues().take(Delivery::Steer);
            }
            index += 1;
        }
    }

    /// Adds a whole message to the transcript.
    pub async fn add(&mut self, message: Arc<Message>) -> Result<Saved> {
        if let Message::User(prompt) = &*message {
            self.agent.log_prompt(prompt)?;
            self.overflow_recovered = false;
            self.agent.queues().delivered(&message);
        }
        self.agent.announce(Event::MessageStart { message: Arc::clone(&message) }).await;
        self.finish(message).await
    }

    /// Ends a message that has started. Listeners hear of it only once it is saved.
    pub async fn finish(&mut self, message: Arc<Message>) -> Result<Saved> {
        let message = self.agent.extensions().message_end(message).await;
        let entry_id = self.agent.transcript().save(&message)?;
        self.produced.push(Arc::clone(&message));
        self.agent.emit(Event::MessageEnd { message: Arc::clone(&message) });
        Ok(Saved { entry_id, message })
    }

    /// Whether a `turn_end` handler asks for another turn.
    async fn end_turn(&mut self, turn: &Turn, index: u32) -> Result<bool> {
        let message = Arc::clone(&turn.answer.message);
        self.outcome = match message.as_assistant().map(|answer| answer.stop_reason) {
            Some(StopReason::Aborted) => TurnOutcome::Aborted,
            Some(StopReason::Error) => TurnOutcome::Error,
            _ => TurnOutcome::Completed,
        };
        let tool_results: Messages = turn.results.iter().map(|result| Arc::clone(&result.message)).collect();
        let ended = EndedTurn {
            turn_index: index,
            message: &message,
            tool_results: &tool_results,
            message_entry_id: &turn.answer.entry_id,
            tool_result_entry_ids: turn.results.iter().map(|result| result.entry_id.as_str()).collect(),
        };
        let go_on = self.boundary(Some(ended)).await?;
        self.agent.emit(Event::TurnEnd { message, tool_results });
        self.agent.transcript().add_after_turn()?;
        Ok(go_on && !self.agent.queues().has_queued())
    }

    /// Whether there is more to do after the `agent_before_settle` handlers.
    async fn before_settle(&mut self) -> Result<bool> {
        let go_on = self.boundary(None).await?;
        self.agent.transcript().add_after_turn()?;
        Ok(go_on || self.agent.queues().has_queued())
    }

    async fn boundary(&mut self, turn: Option<EndedTurn<'_>>) -> Result<bool> {
        let (agent, extensions) = (&self.agent, self.agent.extensions());
        let pause = Pause { turn, outcome: self.outcome, pending_messages: agent.queues().peek() };
        let hook = pause.hook();
        let report = |error: String| {
            extensions.report(ExtensionError { extension_path: "<boundary>".into(), event: hook.to_string(), error });
        };
        let boundary = extensions.boundary(pause).await;
        for draft in boundary.entries {
            match agent.transcript().add_draft(draft) {
                Err(AgentError::Session(error @ (SessionError::NotEditable(_) | SessionError::Json(_)))) => {
                    report(error.to_string())
                }
                outcome => outcome?,
            }
        }
        if boundary.go_on && !agent.transcript().awaits_answer() && agent.queues().peek().is_empty() {
            report("a handler asked to continue, but the model has nothing to answer".into());
            return Ok(false);
        }
        Ok(boundary.go_on)
    }
}
