//! `openai-completions`, which most local servers and gateways speak too.

mod calls;
mod dialect;
mod reader;

use serde_json::Value;

use super::Call;
use super::transcript::{Part, Said, ToolOutput, Turn};
use crate::json::{Lenient, object};
use crate::{Headers, ImageContent, Tool};
use dialect::Dialect;
pub(super) use reader::Reader;

/// Where servers put thinking. A block's signature names the field that it came in, as in Pi's sessions.
const THINKING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_text"];

pub(super) fn encode(call: &Call, headers: &mut Headers) -> Value {
    let Call { model, transcript, .. } = call;
    let dialect = Dialect::of(model);
    call.session_affinity(headers, false, &["session_id", "x-client-request-id", "x-session-affinity"]);

    let mut messages = messages(call, &dialect);
    let mut tools: Vec<Value> = transcript.tools.iter().map(|it| tool(call, it)).collect();
    if let Some(marker) = call.cache_control().filter(|_| dialect.marks_cache) {
        mark_cache(&marker, &mut messages, &mut tools);
    }
    let has_history = || transcript.turns.iter().any(|turn| matches!(turn, Turn::Results(_)));
    let sends_tools = !tools.is_empty() || model.flag("requiresToolsWithToolHistory", false) && has_history();
    let long = call.caches_long() && dialect.caches_long;
    let sends_cache_key = match model.compat("promptCacheKeyMode").text() {
        "enabled" => true,
        "disabled" => false,
        _ => long || model.base_url.contains("api.openai.com"),
    };
    let mut body = object! {
        "model": model.id.as_str(),
        "messages": messages,
        "stream": true,
        "stream_options": model.flag("supportsUsageInStreaming", true).then(|| object! {"include_usage": true}),
        "store": dialect.stores.then_some(false),
        "temperature": call.options.temperature,
        "tool_stream": (sends_tools && model.flag("zaiToolStream", false)).then_some(true),
        "tools": sends_tools.then_some(tools),
        "prompt_cache_key": call.cache_key().filter(|_| sends_cache_key),
        "prompt_cache_retention": long.then_some("24h"),
        "priority": model.compat("vllmPriority").clone(),
        "provider": model.compat("openRouterRouting").clone(),
        "providerOptions": model.compat.get("vercelGatewayRouting").map(|routing| object! {"gateway": routing.clone()}),
    };
    body[dialect.max_tokens_field] = call.max_tokens(0).into();
    if model.reasoning {
        dialect.think(call, &mut body);
    }
    call.add_sampling(&mut body);
    body
}

fn tool(call: &Call, tool: &Tool) -> Value {
    if let Some((format, _)) = tool.grammar(call.model) {
        let grammar = object! {"syntax": format["syntax"].clone(), "definition": format["definition"].clone()};
        let format = object! {"type": "grammar", "grammar": grammar};
        let custom = object! {"name": tool.name.as_str(), "description": tool.description.as_str(), "format": format};
        return object! {"type": "custom", "custom": custom};
    }
    object! {"type": "function", "function": tool.function(call.model.flag("supportsStrictMode", false))}
}

fn text(text: &str) -> Value {
    object! {"type": "text", "text": text}
}

fn image(image: &ImageContent) -> Value {
    object! {"type": "image_url", "image_url": object! {"url": image.data_url()}}
}

fn messages(call: &Call, dialect: &Dialect) -> Vec<Value> {
    let Call { model, transcript, .. } = call;
    let mut messages = Vec::with_capacity(transcript.turns.len() + 1);
    let role = if model.reasoning && dialect.has_developer_role { "developer" } else { "system" };
    if !transcript.system.is_empty() {
        messages.push(object! {"role": role, "content": transcript.system.as_str()});
    }
    let user = |messages: &mut Vec<Value>, content: Vec<Value>| {
        let follows_tool = messages.last().is_some_and(|last| last["role"] == "tool");
        if follows_tool && model.flag("requiresAssistantAfterToolResult", false) {
            messages.push(object! {"role": "assistant", "content": "I have read the results."});
        }
        messages.push(object! {"role": "user", "content": content});
    };
    for turn in &transcript.turns {
        match turn {
            Turn::User(parts) => user(&mut messages, Part::encode(parts, text, image)),
            Turn::System { text, tools } => {
                let tools: Vec<_> = tools.iter().map(|it| tool(call, it)).collect();
                messages.extend((!tools.is_empty()).then(|| object! {"role": "system", "tools": tools}));
                messages.extend((!text.is_empty()).then(|| object! {"role": role, "content": text.as_str()}));
            }
            Turn::Assistant(said) => messages.push(assistant(call, dialect, said)),
            Turn::Results(outputs) => {
                messages.extend(outputs.iter().map(|output| result(call, output)));
                // A tool message holds only text.
                let mut images = outputs.iter().flat_map(|output| &output.images).map(|it| image(it)).peekable();
                if images.peek().is_some() {
                    user(
                        &mut messages,
                        std::iter::once(text("The images from those results:")).chain(images).collect(),
                    );
                }
            }
        }
    }
    messages
}

fn result(call: &Call, output: &ToolOutput) -> Value {
    let name = call.model.flag("requiresToolResultName", false).then_some(output.name);
    object! {"role": "tool", "tool_call_id": &*output.id, "name": name, "content": output.text.as_str()}
}

fn assistant(call: &Call, dialect: &Dialect, said: &[Said]) -> Value {
    let (model, grammars) = (call.model, &call.grammars);
    let (mut content, mut thoughts, mut calls, mut signature) = (String::new(), Vec::new(), Vec::new(), "");
    for said in said {
        match said {
            Said::Text { text, .. } => content.push_str(text),
            Said::Thinking(block) => {
                thoughts.push(block.thinking.as_str());
                signature = block.thinking_signature.as_deref().unwrap_or(signature);
            }
            Said::Call { id, call, .. } if let Some(parameter) = grammars.get(&call.name) => {
                let custom =
                    object! {"name": call.name.as_str(), "input": call.input()[parameter].as_str().unwrap_or_default()};
                calls.push(object! {"id": &**id, "type": "custom", "custom": custom});
            }
            Said::Call { id, call, .. } => {
                let function = object! {"name": call.name.as_str(), "arguments": call.input().to_string()};
                calls.push(object! {"id": &**id, "type": "function", "function": function});
            }
        }
    }
    let thinking = thoughts.join("\n");
    let mut message = object! {"role": "assistant", "tool_calls": Some(calls).filter(|calls| !calls.is_empty())};
    if model.flag("requiresThinkingAsText", false) && !thinking.trim().is_empty() {
        content = format!("{thinking}\n\n{content}");
    } else if THINKING_FIELDS.contains(&signature) {
        message[signature] = thinking.into();
    } else if let Ok(details) = serde_json::from_str::<Vec<Value>>(signature) {
        message["reasoning_details"] = details.into();
    }
    if dialect.needs_reasoning_content && model.reasoning && message.get("reasoning_content").is_none() {
        message["reasoning_content"] = "".into();
    }
    let never_null =
        model.flag("requiresNonNullAssistantContent", false) || model.flag("requiresAssistantAfterToolResult", false);
    message["content"] = Some(content).filter(|content| never_null || !content.is_empty()).into();
    message
}

/// Marks the prompt, the last tool and the last text, for gateways in front of Anthropic.
fn mark_cache(marker: &Value, messages: &mut [Value], tools: &mut [Value]) {
    let mark = |message: &mut Value| {
        let content = &mut message["content"];
        if !content.text().is_empty() {
            *content = vec![text(content.text())].into();
        }
        let last = content.as_array_mut().and_then(|parts| parts.iter_mut().rfind(|part| part["type"] == "text"));
        last.map(|part| part["cache_control"] = marker.clone())
    };
    messages.iter_mut().rev().find_map(mark);
    messages.first_mut().filter(|first| first["role"] != "user").and_then(mark);
    if let Some(last) = tools.last_mut() {
        last["cache_control"] = marker.clone();
    }
}
