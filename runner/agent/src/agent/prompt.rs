//! How input gets in: as a command, as the start of a run, or into a queue.

use std::sync::Arc;

use picket_models::{Content, CustomMessage, ImageContent, Message, UserMessage, now_ms};
use picket_trust::audit;
use picket_trust::user::{Notice, Severity, Topic};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activity::Claim;
use super::queue::Aside;
use super::run::{Loop, Opening};
use super::{Agent, AgentError, Result};
use crate::events::{Delivery, Event, InputSource};
use crate::extensions::Command;
use crate::extensions::events::Input;
use crate::mcp;

#[derive(Clone, Debug)]
pub struct Prompt {
    pub text: String,
    pub images: Vec<ImageContent>,
    pub source: InputSource,
    /// How to queue it if a run is under way. Without this, it is refused then.
    pub delivery: Option<Delivery>,
    /// Whether a leading `/` names a command, a skill or a template.
    pub expand: bool,
}

impl Prompt {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), images: Vec::new(), source: InputSource::Interactive, delivery: None, expand: true }
    }
}

/// What became of a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    Started,
    Queued,
    /// An extension's command or `input` handler took it.
    Handled,
}

/// The options of an extension's `sendMessage`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SendOptions {
    pub deliver_as: Option<DeliverAs>,
    pub trigger_turn: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeliverAs {
    Steer,
    FollowUp,
    NextTurn,
}

/// A place in the line of inputs, so that they are admitted in the order sent, whichever task runs first.
struct Place {
    ahead: Option<CancellationToken>,
    _admitted: DropGuard,
    _on_its_way: Claim,
}

impl Place {
    async fn reached(&self) {
        if let Some(ahead) = &self.ahead {
            ahead.cancelled().await;
        }
    }
}

impl Agent {
    /// Resolves once the prompt is accepted. A run goes on in a task of its own: see [`Self::wait_for_idle`].
    pub fn prompt(&self, prompt: Prompt) -> impl Future<Output = Result<Disposition>> + Send + use<> {
        self.submit(prompt, Box::new(|_| ()))
    }

    /// [`Self::prompt`], with a call to `accepted` ahead of the run's first event.
    pub fn submit(
        &self,
        prompt: Prompt,
        accepted: Box<dyn FnOnce(Disposition) + Send>,
    ) -> impl Future<Output = Result<Disposition>> + Send + use<> {
        let agent = self.clone();
        let place = self.take_place();
        async move {
            if prompt.source != InputSource::Extension {
                agent.extensions().changed().await;
            }
            let disposition = if let Some((command, arguments)) = agent.command_in(&prompt) {
                // A command may send prompts of its own and wait for them.
                drop(place._admitted);
                let span = agent.begin_span(&prompt.text).await;
                agent.extensions().run_command(&command, arguments).await;
                span.end().await;
                Disposition::Handled
            } else if prompt.text.trim() == "/mcp" && prompt.expand && prompt.source != InputSource::Extension {
                let parts = agent.parts();
                parts.mcp.settled().await;
                parts.user.tell(Notice {
                    topic: Topic::General,
                    severity: Severity::Info,
                    text: mcp::status(&parts.mcp),
                });
                Disposition::Handled
            } else {
                place.reached().await;
                let delivery = prompt.delivery;
                match agent.read_input(prompt).await? {
                    Some(input) => return agent.accept(input, delivery, place, accepted).await,
                    None => Disposition::Handled,
                }
            };
            accepted(disposition);
            Ok(disposition)
        }
    }

    /// Queues a message, whether or not a run is under way.
    pub async fn enqueue(&self, prompt: Prompt, delivery: Delivery) -> Result<Disposition> {
        if let Some((command, _)) = self.command_in(&prompt) {
            return Err(AgentError::QueuedCommand(command.name));
        }
        let place = self.take_place();
        place.reached().await;
        let Some(input) = self.read_input(Prompt { delivery: Some(delivery), ..prompt }).await? else {
            return Ok(Disposition::Handled);
        };
        self.queues().push(delivery, self.user_message(input).await)?;
        Ok(Disposition::Queued)
    }

    /// An extension's `sendMessage`.
    pub(crate) fn send_message(&self, message: CustomMessage, options: SendOptions) -> Result<()> {
        let message = Message::Custom(CustomMessage { timestamp: now_ms(), ..message });
        self.queues().require_room()?;
        let delivery =
            if options.deliver_as == Some(DeliverAs::FollowUp) { Delivery::FollowUp } else { Delivery::Steer };
        match (options.deliver_as, self.activity().is_streaming(), options.trigger_turn) {
            (Some(DeliverAs::NextTurn), ..) => self.queues().put_aside(Aside::NextPrompt, Arc::new(message)),
            (_, true, Some(false)) => self.queues().put_aside(Aside::AfterTurn, Arc::new(message)),
            (_, true, _) => self.queues().push(delivery, message)?,
            (_, false, Some(true)) => self.trigger(message, delivery)?,
            (_, false, _) => self.transcript().add_aside(Arc::new(message))?,
        }
        Ok(())
    }

    /// Starts a run with an extension's message, as soon as the agent is free.
    fn trigger(&self, message: Message, delivery: Delivery) -> Result<()> {
        self.selection().usable_model()?;
        let claimed = Loop::claim(self).ok();
        let (agent, place) = (self.clone(), self.take_place());
        tokio::spawn(async move {
            let run = match claimed {
                Some(run) => Ok(run),
                None => {
                    place.reached().await;
                    agent.activity().wait_until(|now| now.summary.is_none()).await;
                    agent.claim_run().await
                }
            };
            let outcome = match run {
                Ok(run) => {
                    drop(place);
                    run.drive(Opening::Custom(message), || ()).await
                }
                Err(AgentError::AlreadyRunning) => agent.queues().push(delivery, message),
                Err(AgentError::Closed) => Ok(()),
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                agent.emit(Event::Failed { error: error.to_string() });
            }
        });
        Ok(())
    }

    async fn accept(
        &self,
        input: Input,
        delivery: Option<Delivery>,
        place: Place,
        accepted: Box<dyn FnOnce(Disposition) + Send>,
    ) -> Result<Disposition> {
        if !self.activity().is_streaming() {
            self.selection().usable_model()?;
        }
        let run = match (self.claim_run().await, delivery) {
            (Err(AgentError::AlreadyRunning), Some(delivery)) => {
                self.queues().push(delivery, self.user_message(input).await)?;
                accepted(Disposition::Queued);
                return Ok(Disposition::Queued);
            }
            (run, _) => run?,
        };
        drop(place);
        let (report, started) = oneshot::channel();
        tokio::spawn(async move {
            let mut report = Some(report);
            let on_start = || {
                accepted(Disposition::Started);
                report.take().map(|report| report.send(Ok(Disposition::Started)));
            };
            if let Err(error) = run.drive(Opening::User(input), on_start).await {
                report.map(|report| report.send(Err(error)));
            }
        });
        started.await.unwrap_or(Err(AgentError::Closed))
    }

    async fn claim_run(&self) -> Result<Loop> {
        self.activity().wait_until(|now| !now.is_in_between()).await;
        Loop::claim(self)
    }

    fn take_place(&self) -> Place {
        let admitted = CancellationToken::new();
        let ahead = self.queues().line_up(admitted.clone());
        let _on_its_way = self.activity().mark(|now| now.inputs += 1, |now| now.inputs -= 1);
        Place { ahead, _admitted: admitted.drop_guard(), _on_its_way }
    }

    fn command_in<'a>(&self, prompt: &'a Prompt) -> Option<(Command, &'a str)> {
        let line = prompt.text.strip_prefix('/').filter(|_| prompt.expand)?;
        let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
        Some((self.extensions().command(name)?, arguments))
    }

    /// The input after `input` handlers, skills and templates. `None` when a handler took it.
    async fn read_input(&self, prompt: Prompt) -> Result<Option<Input>> {
        let Prompt { text, images, source, delivery, expand } = prompt;
        let delivery = delivery.filter(|_| self.activity().is_streaming());
        let mut input = self.extensions().input(Input { text, images }, source, delivery).await;
        if let Some(input) = input.as_mut().filter(|_| expand)
            && let Some(expanded) = self.loadout().resources().expand(&input.text)
        {
            input.text = expanded;
        }
        Ok(input)
    }

    /// The log gets a digest of a prompt, never its text.
    pub(super) fn log_prompt(&self, prompt: &UserMessage) -> Result<()> {
        let text = prompt.content.text();
        let (digest, bytes) = (hex::encode(Sha256::digest(text.as_bytes())), text.len() as u64);
        Ok(self.parts().audit.record(audit::Event::Prompt { digest, bytes })?)
    }

    pub(super) async fn user_message(&self, Input { text, images }: Input) -> Message {
        self.parts().toolbox.surroundings.hear(&text);
        let blocks = std::iter::once(Content::text(text)).chain(images.into_iter().map(Content::Image));
        UserMessage::new(self.fit_images(blocks.collect()).await).into()
    }
}
