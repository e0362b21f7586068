//! One request to the model, and its answer as it streams in.

use std::sync::Arc;

use async_trait::async_trait;
use picket_models::{
    AssistantMessage, Body, Content, Failure, Headers, Message, Model, Options, Outcome, Request, RequestHooks,
    StopReason, StreamEvent, SystemMessage,
};
use serde_json::Value;

use super::run::{Loop, Saved};
use super::{Agent, Result};
use crate::events::{Event, Update};
use crate::extensions::events::Watched;
use crate::extensions::{Extensions, Hook, LoadoutChanges};
use crate::inference::billed_as;

const IMAGE_BLOCKED: &str = "[An image is left out here: the images.blockImages setting is on.]";

impl Loop {
    pub(super) async fn request_answer(&mut self) -> Result<(Saved, Option<Failure>)> {
        let agent = self.agent.clone();
        let parts = agent.parts();
        let model = agent.selection().model().ok_or_else(|| parts.inference.no_model())?;
        let options = Options { session_id: Some(agent.session().id().to_owned()), ..agent.request_options() };
        let hooks = agent.provider_hooks(&model, Some(agent.extensions()));
        let messages = agent.as_sent(agent.gates().context(agent.transcript().messages()).await);
        let request = Request { model, messages, options, hooks: Some(hooks), cancel: self.cancel.clone() };

        let (mut completion, thinking) = agent.dispatch(request).await?;
        let mut started = false;
        while let Some(event) = completion.next().await {
            if !std::mem::replace(&mut started, true) {
                let message = Arc::new(completion.message().clone().into());
                agent.announce(Event::MessageStart { message }).await;
            }
            if event != StreamEvent::Start {
                agent.pass_on(event, completion.message()).await;
            }
        }
        let Outcome { message, failure } = completion.finish().await;
        let stop_reason = message.stop_reason;
        let message = Arc::new(AssistantMessage { thinking_level: Some(thinking), ..message }.into());
        let answer = if started { self.finish(message).await? } else { self.add(message).await? };

        if stop_reason != StopReason::Error {
            self.overflow_recovered &= stop_reason == StopReason::Length;
            self.end_retries(None);
        }
        Ok((answer, failure))
    }
}

impl Agent {
    pub(super) fn request_options(&self) -> Options {
        Options { thinking: self.selection().thinking_level(), ..self.settings().request_options() }
    }

    pub(super) fn provider_hooks(&self, model: &Arc<Model>, watchers: Option<Extensions>) -> Arc<dyn RequestHooks> {
        let keeps_price = self.parts().inference.ledger().limits_cost();
        Arc::new(ProviderHooks { rewriters: self.gates(), watchers, model: Arc::clone(model), keeps_price })
    }

    async fn pass_on(&self, event: StreamEvent, partial: &AssistantMessage) {
        let extensions = self.extensions();
        if extensions.handles(Hook::MessageUpdate) {
            extensions
                .emit(Watched::MessageUpdate { message: partial.clone().into(), assistant_message_event: &event })
                .await;
        }
        let (id, tool_name) = match event {
            StreamEvent::ToolcallStart { content_index } => match partial.content.get(content_index) {
                Some(Content::ToolCall(call)) => (Some(call.id.clone()), Some(call.name.clone())),
                _ => (None, None),
            },
            _ => (None, None),
        };
        let usage = partial.usage.clone();
        self.emit(Event::MessageUpdate { usage, assistant_message_event: Update { event, id, tool_name } });
    }

    /// The transcript with the changes that are made for a request alone.
    fn as_sent(&self, mut messages: Vec<Arc<Message>>) -> Vec<Arc<Message>> {
        if let Some(forced) = self.loadout().forced_prompt() {
            let current = SystemMessage::current(messages.iter().map(Arc::as_ref)).unwrap_or_default();
            messages.retain(|message| !matches!(**message, Message::System(_)));
            messages.insert(0, Arc::new(SystemMessage::new(forced, current.tools_added).into()));
        }
        let changes = self.loadout().changes();
        if !changes.descriptions.is_empty() || !changes.hidden_declarations.is_empty() {
            messages.iter_mut().for_each(|message| change_tools(message, &changes));
        }
        if self.settings().images.block_images {
            messages.iter_mut().for_each(block_images);
        }
        messages
    }
}

fn change_tools(message: &mut Arc<Message>, changes: &LoadoutChanges) {
    if matches!(**message, Message::System(_))
        && let Message::System(update) = Arc::make_mut(message)
    {
        update.tools_added.retain(|tool| !changes.hidden_declarations.contains(&tool.name));
        for tool in &mut update.tools_added {
            changes.descriptions.get(&tool.name).inspect(|text| tool.description.clone_from(text));
        }
    }
}

fn block_images(message: &mut Arc<Message>) {
    let is_image = |block: &Content| matches!(block, Content::Image(_));
    let has_image = match &**message {
        Message::User(user) => user.content.blocks().iter().any(is_image),
        Message::Custom(custom) => custom.content.blocks().iter().any(is_image),
        Message::ToolResult(result) => result.content.iter().any(is_image),
        _ => false,
    };
    if !has_image {
        return;
    }
    let blocks = match Arc::make_mut(message) {
        Message::User(picket_models::UserMessage { content: Body::Blocks(blocks), .. })
        | Message::Custom(picket_models::CustomMessage { content: Body::Blocks(blocks), .. })
        | Message::ToolResult(picket_models::ToolResultMessage { content: blocks, .. }) => blocks,
        _ => return,
    };
    blocks.iter_mut().filter(|block| is_image(block)).for_each(|block| *block = Content::text(IMAGE_BLOCKED));
}

struct ProviderHooks {
    /// They see every request, a summary's and a child's too: one of them may be there to redact it.
    rewriters: Extensions,
    /// They follow only the session's own answers.
    watchers: Option<Extensions>,
    model: Arc<Model>,
    /// Pi lets a handler name another model, which a cost limit would not notice.
    keeps_price: bool,
}

#[async_trait]
impl RequestHooks for ProviderHooks {
    async fn headers(&self, headers: &mut Headers) {
        self.rewriters.provider_headers(headers).await;
    }

    async fn payload(&self, payload: Value) -> Value {
        let original = self.keeps_price.then(|| payload.clone());
        let rewritten = self.rewriters.provider_payload(payload).await;
        if let Some(original) = original { billed_as(original, rewritten) } else { rewritten }
    }

    async fn response(&self, status: u16, headers: &Headers) {
        if let Some(watchers) = &self.watchers {
            watchers.emit(Watched::ProviderResponse { status, headers }).await;
        }
    }

    async fn stream_event(&self, data: &Value) {
        if let Some(watchers) = &self.watchers {
            let Model { provider, api, id, .. } = &*self.model;
            watchers.emit(Watched::ProviderStream { data, provider, api, model: id }).await;
        }
    }
}
