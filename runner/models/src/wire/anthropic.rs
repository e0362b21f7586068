//! `anthropic-messages`.

use std::collections::HashMap;

use serde_json::Value;

use super::call::ANSWER_TOKENS;
use super::transcript::{Part, Said, ToolOutput, Turn};
use super::updates::InPlace;
use super::{Call, Decoder, Draft};
use crate::json::{Lenient, object};
use crate::{Failure, Headers, ImageContent, Model, ModelCheck, StopReason, ThinkingLevel, Tool, Usage};

/// The smallest thinking budget that the API takes.
pub(super) const LEAST_BUDGET: u64 = 1024;
pub(super) const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";
pub(super) const INTERLEAVING_BETA: &str = "interleaved-thinking-2025-05-14";
const INLINE_TOOLS_BETA: &str = "inline-tools-2026-09-15";
const FALLBACK_BETA: &str = "server-side-fallback-2026-07-01";
/// The older way to have a call's arguments streamed.
const STREAMING_BETA: &str = "fine-grained-tool-streaming-2025-05-14";

pub(super) fn encode(call: &Call, headers: &mut Headers) -> Value {
    let Call { model, transcript, .. } = call;
    headers.insert("anthropic-version".into(), "2023-06-01".into());
    call.session_affinity(headers, false, &["x-session-affinity"]);

    let mut system = Vec::from_iter((!transcript.system.trim().is_empty()).then(|| text(&transcript.system)));
    let is_eager = model.flag("supportsEagerToolInputStreaming", true);
    let mut tools: Vec<Value> = transcript.tools.iter().map(|it| tool(it, is_eager)).collect();
    if !is_eager && !tools.is_empty() {
        add_beta(headers, STREAMING_BETA);
    }
    let mut messages: Vec<Value> = transcript.turns.iter().map(|turn| message(call, turn, is_eager)).collect();
    messages.retain(|message| !message["content"].items().is_empty());
    if let Some(marker) = call.cache_control() {
        let last_tool = tools.last_mut().filter(|_| model.flag("supportsCacheControlOnTools", true));
        let last_block = messages.last_mut().and_then(|message| message["content"].as_array_mut()?.last_mut());
        for block in [system.last_mut(), last_tool, last_block].into_iter().flatten() {
            block["cache_control"] = marker.clone();
        }
    }
    if InPlace::of(model) == InPlace::TextAndTools && !tools.is_empty() {
        // The first deferred tool changes the API's own prompt. With one from the start, a later one keeps the cache.
        let mut reserved = tool(&Tool::new("__reserved__", "Not a tool.", Value::Null), false);
        reserved["defer_loading"] = true.into();
        tools.push(reserved);
        add_beta(headers, INLINE_TOOLS_BETA);
    }
    let takes_temperature = model.flag("supportsTemperature", true) && !model.flag("supportsMidConvoEffort", false);
    let mut body = object! {
        "model": model.id.as_str(),
        "messages": messages,
        "max_tokens": call.max_tokens(if is_adaptive(model) { 0 } else { call.thinking_budget() }),
        "stream": true,
        "system": Some(system).filter(|system| !system.is_empty()),
        "tools": Some(tools).filter(|tools| !tools.is_empty()),
        "temperature": call.options.temperature.filter(|_| takes_temperature && !call.thinks()),
    };
    if model.reasoning {
        think(call, &mut body, headers);
    }
    body
}

/// The models that Anthropic may let answer in this one's place, each with its `model` and its `cost`.
pub(super) fn fallbacks(model: &Model) -> &[Value] {
    model.compat("allowedFallbackModels").items()
}

/// Names those fallbacks that policy allows.
pub(super) fn offer_fallbacks(model: &Model, check: &ModelCheck, body: &mut Value, headers: &mut Headers) {
    let allowed = fallbacks(model).iter().map(|it| it["model"].text()).filter(|id| check(id).is_ok());
    let allowed: Vec<_> = allowed.map(|id| object! {"model": id}).collect();
    if !allowed.is_empty() {
        body["fallbacks"] = allowed.into();
        add_beta(headers, FALLBACK_BETA);
    }
}

/// Whether the model takes an effort in place of a budget.
pub(super) fn is_adaptive(model: &Model) -> bool {
    model.flag("supportsMidConvoEffort", false) || model.flag("forceAdaptiveThinking", false)
}

fn add_beta(headers: &mut Headers, beta: &str) {
    let betas = headers.entry("anthropic-beta".into()).or_default();
    betas.extend([if betas.is_empty() { "" } else { "," }, beta]);
}

fn think(call: &Call, body: &mut Value, headers: &mut Headers) {
    let binds_blocks = call.model.flag("supportsMidConvoEffort", false);
    let budget = call.thinking_budget().max(LEAST_BUDGET).min(body["max_tokens"].count().saturating_sub(ANSWER_TOKENS));
    if call.thinks() && is_adaptive(call.model) {
        let effort = call.mapped_effort().unwrap_or(call.thinking.max(ThinkingLevel::Low).as_str());
        body["thinking"] = object! {"type": "adaptive", "display": "summarized"};
        body["output_config"] = object! {"effort": effort};
        if binds_blocks {
            // These models tie thinking to all that came before it, and compaction or a new prompt changes that.
            body["thinking"]["block_binding"] = object! {"prefix_mismatch_behavior": "drop_block"};
            add_beta(headers, BINDING_BETA);
        }
    } else if call.thinks() && budget >= LEAST_BUDGET {
        body["thinking"] = object! {"type": "enabled", "budget_tokens": budget, "display": "summarized"};
        add_beta(headers, INTERLEAVING_BETA);
    } else {
        body["thinking"] = object! {"type": "disabled"};
    }
}

/// Unless it is eager, the API holds back each argument until it is whole, and a large `write` is silent.
fn tool(tool: &Tool, is_eager: bool) -> Value {
    object! {
        "name": tool.name.as_str(),
        "description": tool.description.as_str(),
        "eager_input_streaming": is_eager.then_some(true),
        "strict": tool.is_strict().then_some(true),
        "input_schema": schema(tool),
    }
}

pub(super) fn schema(tool: &Tool) -> Value {
    let mut schema = tool.schema();
    if let Some(schema) = schema.as_object_mut() {
        // Claude refuses these at the top level. The agent still checks the arguments against them.
        schema.retain(|name, _| !["anyOf", "oneOf", "allOf"].contains(&name.as_str()));
    }
    schema
}

fn text(text: &str) -> Value {
    object! {"type": "text", "text": text}
}

fn image(image: &ImageContent) -> Value {
    let source = object! {"type": "base64", "media_type": image.mime_type.as_str(), "data": image.data.as_str()};
    object! {"type": "image", "source": source}
}

fn message(call: &Call, turn: &Turn, is_eager: bool) -> Value {
    let (role, content): (_, Vec<Value>) = match turn {
        Turn::User(parts) => ("user", Part::encode(parts, text, image)),
        Turn::Assistant(said) => ("assistant", said.iter().filter_map(|said| block(call, said)).collect()),
        Turn::System { text: added, tools } => {
            let definitions =
                tools.iter().map(|it| object! {"type": "tool_definition", "definition": tool(it, is_eager)});
            let additions = definitions.map(|definition| object! {"type": "tool_addition", "tool": definition});
            ("system", (!added.trim().is_empty()).then(|| text(added)).into_iter().chain(additions).collect())
        }
        Turn::Results(outputs) => {
            // An error's content must be text, so its images follow the results.
            let images = outputs.iter().filter(|output| output.is_error).flat_map(|output| &output.images);
            ("user", outputs.iter().map(result).chain(images.map(|it| image(it))).collect())
        }
    };
    object! {"role": role, "content": content}
}

fn block(call: &Call, said: &Said) -> Option<Value> {
    let prose = |prose: &str| (!prose.trim().is_empty()).then(|| text(prose));
    match said {
        Said::Text { text, .. } => prose(text),
        Said::Call { id, call, .. } => {
            Some(object! {"type": "tool_use", "id": &**id, "name": call.name.as_str(), "input": call.input()})
        }
        Said::Thinking(block) => match block.thinking_signature.as_deref().unwrap_or_default() {
            data if block.redacted == Some(true) => Some(object! {"type": "redacted_thinking", "data": data}),
            "" if !call.model.flag("allowEmptySignature", false) => prose(&block.thinking),
            signature => {
                Some(object! {"type": "thinking", "thinking": block.thinking.as_str(), "signature": signature})
            }
        },
    }
}

fn result(output: &ToolOutput) -> Value {
    let content = if output.is_error || output.images.is_empty() {
        Value::from(output.text.as_str())
    } else {
        std::iter::once(text(&output.text)).chain(output.images.iter().map(|it| image(it))).collect()
    };
    object! {"type": "tool_result", "tool_use_id": &*output.id, "content": content, "is_error": output.is_error}
}

#[derive(Default)]
pub(super) struct Reader {
    /// The draft's index for each of the provider's.
    blocks: HashMap<u64, usize>,
    usage: Usage,
    fallbacks: Vec<Value>,
}

impl Decoder for Reader {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let (delta, known) = (&event["delta"], self.blocks.get(&event["index"].count()).copied());
        match (event["type"].text(), known) {
            ("message_start", _) => {
                draft.identify(&event["message"]["id"], &event["message"]["model"]);
                let fallback = self.fallbacks.iter().find(|it| it["model"] == event["message"]["model"]);
                if let Some(prices) = fallback.and_then(|it| serde_json::from_value(it["cost"].clone()).ok()) {
                    draft.prices = prices;
                }
                self.count(&event["message"]["usage"], draft);
            }
            ("content_block_start", _) => {
                self.blocks.extend(start(&event["content_block"], draft).map(|index| (event["index"].count(), index)))
            }
            ("content_block_delta", Some(index)) => match delta["type"].text() {
                "text_delta" if !delta["text"].is_string() => draft.pass_over(&delta["text"]),
                "text_delta" => draft.append(index, delta["text"].text()),
                "thinking_delta" => draft.append(index, delta["thinking"].text()),
                "input_json_delta" => draft.append(index, delta["partial_json"].text()),
                "signature_delta" => draft.signature(index).into_iter().for_each(|it| *it += delta["signature"].text()),
                _ => {}
            },
            // A gateway may leave out the start of a text.
            ("content_block_delta", None) if delta["type"] == "text_delta" => {
                let index = *self.blocks.entry(event["index"].count()).or_insert(draft.open_text());
                draft.append(index, delta["text"].text());
            }
            ("content_block_delta", None) => draft.pass_over(delta),
            ("content_block_stop", Some(index)) => draft.close(index),
            // `message` is a whole answer that was not streamed.
            ("message_delta" | "message", _) => {
                self.count(&event["usage"], draft);
                for block in event["content"].items() {
                    start(block, draft).into_iter().for_each(|index| draft.close(index));
                }
                if let Some(raw) = delta["stop_reason"].as_str().or(event["stop_reason"].as_str()) {
                    let reason = match raw {
                        "end_turn" | "pause_turn" | "stop_sequence" | "tool_use" => Some(StopReason::Stop),
                        "max_tokens" | "model_context_window_exceeded" => Some(StopReason::Length),
                        _ => None,
                    };
                    draft.stop(delta["stop_details"]["explanation"].as_str().unwrap_or(raw), reason);
                }
            }
            ("message_stop", _) => draft.ended = true,
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    pub fn new(model: &Model) -> Self {
        Self { fallbacks: fallbacks(model).to_vec(), ..Self::default() }
    }

    /// Counts are totals so far, and an event leaves out those that it does not know.
    fn count(&mut self, counts: &Value, draft: &mut Draft) {
        let usage = &mut self.usage;
        usage.input = counts["input_tokens"].counted().unwrap_or(usage.input);
        usage.output = counts["output_tokens"].counted().unwrap_or(usage.output);
        usage.cache_read = counts["cache_read_input_tokens"].counted().unwrap_or(usage.cache_read);
        usage.cache_write = counts["cache_creation_input_tokens"].counted().unwrap_or(usage.cache_write);
        usage.cache_write_1h =
            counts["cache_creation"]["ephemeral_1h_input_tokens"].counted().or(usage.cache_write_1h).or(Some(0));
        usage.reasoning = counts["output_tokens_details"]["thinking_tokens"].counted().or(usage.reasoning);
        draft.usage(usage.clone(), counts["cost"].as_f64());
    }
}

fn start(block: &Value, draft: &mut Draft) -> Option<usize> {
    let (index, first) = match block["type"].text() {
        "text" => (draft.open_text(), block["text"].text()),
        "thinking" => (draft.open_thinking(), block["thinking"].text()),
        "redacted_thinking" => (draft.open_redacted(), ""),
        "tool_use" => (draft.open_call(block["id"].text(), block["name"].text()), ""),
        _ => {
            draft.pass_over(block);
            return None;
        }
    };
    draft.append(index, first);
    draft.sign(index, block.get("data").unwrap_or(&block["signature"]).text());
    // Some compatible servers give the arguments here, and send no deltas.
    if let (Some(crate::Content::ToolCall(call)), true) = (draft.block(index), block["input"].is_object()) {
        call.arguments = block["input"].clone();
    }
    Some(index)
}
