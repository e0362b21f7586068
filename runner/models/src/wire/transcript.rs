//! A session's messages, made fit for one model.
//!
//! Whatever the session holds, the result is one that providers accept: a prompt at the start, no failed answer, nothing
//! signed by another model, and each call followed by exactly one result under a plain, unique id.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::updates;
use crate::json::object;
use crate::{
    AssistantMessage, Body, Content, ImageContent, Message, Model, ThinkingContent, Tool, ToolCall, ToolResultMessage,
};

const IMAGE_LEFT_OUT: &str = "[An image was left out: this model cannot read it.]";
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// The shortest limit among providers: OpenAI's.
const ID_LIMIT: usize = 40;

pub(super) struct Transcript<'a> {
    pub system: String,
    pub tools: Vec<Tool>,
    pub turns: Vec<Turn<'a>>,
}

pub(super) enum Turn<'a> {
    User(Vec<Part<'a>>),
    Assistant(Vec<Said<'a>>),
    /// Follows the assistant's turn, in the order of its calls.
    Results(Vec<ToolOutput<'a>>),
    /// An addition to the prompt and the tools, for a model that takes one. The assistant's turn is next.
    System {
        text: String,
        tools: Vec<Tool>,
    },
}

pub(super) enum Part<'a> {
    Text(Cow<'a, str>),
    Image(Cow<'a, ImageContent>),
}

/// Thinking and signatures appear only for the model that wrote them.
pub(super) enum Said<'a> {
    Text { text: &'a str, signature: Option<&'a str> },
    Thinking(&'a ThinkingContent),
    Call { id: Cow<'a, str>, call: &'a ToolCall, signature: Option<&'a str> },
}

pub(super) struct ToolOutput<'a> {
    pub id: Cow<'a, str>,
    pub name: &'a str,
    /// Never blank.
    pub text: String,
    pub images: Vec<&'a ImageContent>,
    pub is_error: bool,
}

impl<'a> Transcript<'a> {
    pub fn new(model: &Model, messages: &'a [Arc<Message>]) -> Self {
        let (system, later) = updates::split(model, messages);
        let later =
            later.into_iter().map(|(index, it)| (index, Turn::System { text: it.text(), tools: it.tools_added }));
        let mut later = later.peekable();
        let mut turns = Vec::new();
        let mut ids = HashSet::new();
        for (index, message) in messages.iter().enumerate() {
            let parts = match &**message {
                Message::Assistant(answer) if !answer.failed() => {
                    let said = replay(model, answer, &mut ids);
                    let outputs = outputs(model, &said, &messages[index + 1..]);
                    if said.iter().any(Said::is_visible) {
                        turns.extend(std::iter::from_fn(|| later.next_if(|(at, _)| *at < index)).map(|(_, turn)| turn));
                        turns.push(Turn::Assistant(said));
                    }
                    turns.extend((!outputs.is_empty()).then_some(Turn::Results(outputs)));
                    continue;
                }
                Message::User(user) => match &user.content {
                    Body::Text(text) => Vec::from_iter(text_part(text.into())),
                    Body::Blocks(blocks) => {
                        blocks.iter().filter_map(|block| part(model, Cow::Borrowed(block))).collect()
                    }
                },
                other => other
                    .as_user_content()
                    .into_iter()
                    .flatten()
                    .filter_map(|block| part(model, Cow::Owned(block)))
                    .collect(),
            };
            turns.extend((!parts.is_empty()).then_some(Turn::User(parts)));
        }
        turns.extend(later.map(|(_, turn)| turn));
        Self { system: system.text(), tools: system.tools_added, turns }
    }

    /// Those at the start, and those added later.
    pub fn all_tools(&mut self) -> impl Iterator<Item = &mut Tool> {
        let later = self.turns.iter_mut().filter_map(|turn| match turn {
            Turn::System { tools, .. } => Some(tools),
            _ => None,
        });
        self.tools.iter_mut().chain(later.flatten())
    }
}

fn is_readable(model: &Model, image: &ImageContent) -> bool {
    model.sees_images() && IMAGE_TYPES.contains(&image.mime_type.as_str())
}

fn text_part(text: Cow<'_, str>) -> Option<Part<'_>> {
    (!text.trim().is_empty()).then_some(Part::Text(text))
}

fn part<'a>(model: &Model, block: Cow<'a, Content>) -> Option<Part<'a>> {
    if matches!(&*block, Content::Image(image) if !is_readable(model, image)) {
        return text_part(IMAGE_LEFT_OUT.into());
    }
    match block {
        Cow::Borrowed(Content::Text(block)) => text_part(Cow::Borrowed(&block.text)),
        Cow::Owned(Content::Text(block)) => text_part(Cow::Owned(block.text)),
        Cow::Borrowed(Content::Image(image)) => Some(Part::Image(Cow::Borrowed(image))),
        Cow::Owned(Content::Image(image)) => Some(Part::Image(Cow::Owned(image))),
        _ => None,
    }
}

fn replay<'a>(model: &Model, answer: &'a AssistantMessage, ids: &mut HashSet<Cow<'a, str>>) -> Vec<Said<'a>> {
    let own = model.is(&answer.provider, &answer.model) && model.api == answer.api;
    let signed = |signature: &'a Option<String>| signature.as_deref().filter(|signature| own && !signature.is_empty());
    let said = answer.content.iter().filter_map(|block| match block {
        Content::Text(block) => {
            let signature = signed(&block.text_signature);
            (!block.text.trim().is_empty() || signature.is_some())
                .then_some(Said::Text { text: &block.text, signature })
        }
        Content::Thinking(block) => own.then_some(Said::Thinking(block)),
        Content::ToolCall(call) => {
            Some(Said::Call { id: call_id(&call.id, own, ids), call, signature: signed(&call.thought_signature) })
        }
        Content::Image(_) | Content::Unknown(_) => None,
    });
    said.collect()
}

/// A model gets its own ids back as they were. A new id depends only on what came before, so caches keep matching.
fn call_id<'a>(original: &'a str, own: bool, used: &mut HashSet<Cow<'a, str>>) -> Cow<'a, str> {
    let plain =
        original.len() <= ID_LIMIT && original.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
    let id: Cow<str> = if (own || plain) && !original.is_empty() && !used.contains(original) {
        original.into()
    } else {
        format!("call_{}", hex::encode(&Sha256::digest(format!("{} {original}", used.len()))[..12])).into()
    };
    used.insert(id.clone());
    id
}

fn outputs<'a>(model: &Model, said: &[Said<'a>], later: &'a [Arc<Message>]) -> Vec<ToolOutput<'a>> {
    let mut results: Vec<&ToolResultMessage> = (later.iter().take_while(|message| message.as_assistant().is_none()))
        .filter_map(|message| match &**message {
            Message::ToolResult(result) => Some(result),
            _ => None,
        })
        .collect();
    let outputs = said.iter().filter_map(|said| {
        let Said::Call { id, call, .. } = said else { return None };
        let result =
            results.iter().position(|result| result.tool_call_id == call.id).map(|found| results.remove(found));
        let (mut lines, mut images) = (Vec::new(), Vec::new());
        for block in result.iter().flat_map(|result| &result.content) {
            match block {
                Content::Text(block) if !block.text.trim().is_empty() => lines.push(block.text.as_str()),
                Content::Image(image) if is_readable(model, image) => images.push(image),
                Content::Image(_) => lines.push(IMAGE_LEFT_OUT),
                _ => {}
            }
        }
        if lines.is_empty() {
            lines.push(match result {
                None => "The call was interrupted and has no result.",
                Some(_) if images.is_empty() => "(empty result)",
                Some(_) => "(the result is an image)",
            });
        }
        let is_error = result.is_none_or(|result| result.is_error);
        Some(ToolOutput { id: id.clone(), name: &call.name, text: lines.join("\n"), images, is_error })
    });
    outputs.collect()
}

impl Part<'_> {
    /// The parts as a format's blocks.
    pub fn encode(parts: &[Self], text: fn(&str) -> Value, image: fn(&ImageContent) -> Value) -> Vec<Value> {
        let block = |part: &Self| match part {
            Self::Text(part) => text(part),
            Self::Image(part) => image(part),
        };
        parts.iter().map(block).collect()
    }
}

impl Said<'_> {
    /// A turn of thinking alone is refused by some providers and of use to none.
    fn is_visible(&self) -> bool {
        match self {
            Self::Text { text, .. } => !text.trim().is_empty(),
            Self::Thinking(_) => false,
            Self::Call { .. } => true,
        }
    }
}

impl ToolCall {
    /// The arguments as providers want them back: always an object.
    pub(super) fn input(&self) -> Value {
        Value::Object(self.arguments.as_object().cloned().unwrap_or_default())
    }
}

impl Tool {
    /// The parameters as providers want them: always an object's schema.
    pub(super) fn schema(&self) -> Value {
        let mut schema = self.parameters.as_object().cloned().unwrap_or_default();
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert_with(|| Value::Object(Default::default()));
        schema.into()
    }

    /// A function's declaration in both of OpenAI's APIs.
    pub(super) fn function(&self, has_strict_mode: bool) -> Value {
        object! {
            "name": self.name.as_str(),
            "description": self.description.as_str(),
            "parameters": self.schema(),
            "strict": has_strict_mode.then(|| self.is_strict()),
        }
    }
}

impl ImageContent {
    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.mime_type, self.data)
    }
}
