//! `mistral-conversations`. It answers like `openai-completions`, but refuses that API's extra fields.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Call;
use super::transcript::{Part, Said, ToolOutput, Turn};
use crate::json::object;
use crate::{Headers, ImageContent, Tool};

/// A call's id has exactly so many letters and digits.
const ID_LENGTH: usize = 9;

pub(super) fn encode(call: &Call, headers: &mut Headers) -> Value {
    let Call { model, transcript, .. } = call;
    headers.extend(call.cache_key().map(|key| ("x-affinity".to_owned(), key)));
    let system = Some(transcript.system.as_str()).filter(|system| !system.is_empty());
    let mut messages = Vec::from_iter(system.map(|system| object! {"role": "system", "content": system}));
    for turn in &transcript.turns {
        match turn {
            Turn::User(parts) => {
                if messages.last().is_some_and(|last| last["role"] == "tool") {
                    // The API refuses a user's message right after a tool's.
                    messages.push(assistant(&[Said::Text { text: "I have read the results.", signature: None }]));
                }
                messages.push(object! {"role": "user", "content": Part::encode(parts, text, image)});
            }
            Turn::System { .. } => {}
            Turn::Assistant(said) => messages.push(assistant(said)),
            Turn::Results(outputs) => messages.extend(outputs.iter().map(result)),
        }
    }
    let tool = |tool: &Tool| object! {"type": "function", "function": tool.function(true)};
    let takes_effort = model.reasoning && !model.thinking_level_map.is_empty();
    object! {
        "model": model.id.as_str(),
        "stream": true,
        "messages": messages,
        "tools": Some(Vec::from_iter(transcript.tools.iter().map(tool))).filter(|tools| !tools.is_empty()),
        "temperature": call.options.temperature,
        "max_tokens": call.max_tokens(0),
        "prompt_mode": (call.thinks() && !takes_effort).then_some("reasoning"),
        "reasoning_effort": call.mapped_effort().or(call.thinks().then_some("high")).filter(|_| takes_effort),
        "prompt_cache_key": call.cache_key(),
    }
}

fn text(text: &str) -> Value {
    object! {"type": "text", "text": text}
}

fn image(image: &ImageContent) -> Value {
    object! {"type": "image_url", "image_url": image.data_url()}
}

fn call_id(id: &str) -> String {
    let fits = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if fits { id.to_owned() } else { hex::encode(Sha256::digest(id))[..ID_LENGTH].to_owned() }
}

fn assistant(said: &[Said]) -> Value {
    let (mut content, mut calls) = (Vec::new(), Vec::new());
    for said in said {
        match said {
            Said::Text { text: prose, .. } => content.push(text(prose)),
            Said::Thinking(block) if block.thinking.trim().is_empty() => {}
            Said::Thinking(block) => {
                content.push(object! {"type": "thinking", "thinking": vec![text(&block.thinking)]})
            }
            Said::Call { id, call, .. } => {
                let function = object! {"name": call.name.as_str(), "arguments": call.input().to_string()};
                calls.push(object! {"id": call_id(id), "type": "function", "function": function, "index": 0});
            }
        }
    }
    let [content, calls] = [content, calls].map(|list| Some(list).filter(|list| !list.is_empty()));
    object! {"role": "assistant", "prefix": false, "content": content, "tool_calls": calls}
}

fn result(output: &ToolOutput) -> Value {
    let prose = if output.is_error { text(&format!("Error: {}", output.text)) } else { text(&output.text) };
    let content = Vec::from_iter(std::iter::once(prose).chain(output.images.iter().map(|it| image(it))));
    object! {"role": "tool", "tool_call_id": call_id(&output.id), "name": output.name, "content": content}
}
