//! `bedrock-converse-stream`. Its events arrive here as `frames` has unpacked them.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::anthropic::{self, BINDING_BETA, INTERLEAVING_BETA, LEAST_BUDGET};
use super::call::ANSWER_TOKENS;
use super::transcript::{Part, Said, ToolOutput, Turn};
use super::{Call, Decoder, Draft};
use crate::json::{Lenient, object};
use crate::{CacheRetention, Failure, ImageContent, Model, StopReason, ThinkingLevel, Tool, Usage};

/// The Claude models that tie thinking to what came before it. They take an effort, as the others here do.
const BINDING: [&str; 6] = ["opus-4-7", "opus-4-8", "opus-5", "sonnet-5", "haiku-5", "fable-5"];
const ALSO_ADAPTIVE: [&str; 2] = ["opus-4-6", "sonnet-4-6"];
const ALSO_CACHING: [&str; 3] = ["-4-", "claude-3-7-sonnet", "claude-3-5-haiku"];

/// A model's id and name. An inference profile's id says nothing, and then the name tells what is behind it.
pub(super) struct Family(String);

impl Family {
    pub fn of(model: &Model) -> Self {
        Self(format!("{} {}", model.id, model.name).to_lowercase().replace([' ', '_', '.', ':'], "-"))
    }

    pub fn takes_budget(&self) -> bool {
        self.is_claude() && !self.is(&BINDING) && !self.is(&ALSO_ADAPTIVE)
    }

    fn is(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.0.contains(name))
    }

    fn is_claude(&self) -> bool {
        self.is(&["claude"])
    }
}

pub(super) fn encode(call: &Call) -> Value {
    let Call { model, transcript, .. } = call;
    let family = Family::of(model);
    let caches =
        call.cache != CacheRetention::None && family.is_claude() && (family.is(&BINDING) || family.is(&ALSO_CACHING));
    let cache_point =
        caches.then(|| object! {"cachePoint": object! {"type": "default", "ttl": call.caches_long().then_some("1h")}});

    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for turn in &transcript.turns {
        let (role, content) = match turn {
            Turn::User(parts) => ("user", Part::encode(parts, text, image)),
            Turn::System { .. } => continue,
            Turn::Assistant(said) => {
                ("assistant", said.iter().filter_map(|said| block(model, &family, said)).collect())
            }
            Turn::Results(outputs) => {
                // An error's content must be text, so its images follow the results.
                let images = outputs.iter().filter(|output| output.is_error).flat_map(|output| &output.images);
                ("user", outputs.iter().map(result).chain(images.map(|it| image(it))).collect())
            }
        };
        // Several of Bedrock's models want the roles to alternate.
        match turns.last_mut().filter(|(last, _)| *last == role) {
            Some((_, earlier)) => earlier.extend(content),
            None => turns.push((role, content)),
        }
    }
    if let Some(("user", content)) = turns.last_mut() {
        content.extend(cache_point.clone());
    }
    let system = (!transcript.system.trim().is_empty()).then(|| text(&transcript.system));
    let tools = Vec::from_iter(transcript.tools.iter().map(tool));
    let max_tokens = call.max_tokens(if family.takes_budget() { call.thinking_budget() } else { 0 });
    object! {
        "messages": Vec::from_iter(turns.into_iter().map(|(role, content)| object! {"role": role, "content": content})),
        "system": system.map(|system| Vec::from_iter([system].into_iter().chain(cache_point))),
        "inferenceConfig": object! {"maxTokens": max_tokens, "temperature": call.options.temperature},
        "toolConfig": (!tools.is_empty()).then(|| object! {"tools": tools}),
        "additionalModelRequestFields": thinking(call, &family, max_tokens).filter(|_| model.reasoning),
    }
}

fn thinking(call: &Call, family: &Family, max_tokens: u64) -> Option<Value> {
    if !family.is_claude() && !family.is(&["gpt-"]) {
        return Some(object! {"reasoning_effort": call.mapped_effort()?});
    }
    let level = Some(call.thinking.max(ThinkingLevel::Low)).filter(|_| call.thinks())?;
    let effort = call.mapped_effort().unwrap_or(level.as_str());
    if family.is(&["gpt-oss"]) {
        return Some(object! {"reasoning_effort": level.min(ThinkingLevel::High).as_str()});
    }
    if !family.is_claude() {
        return Some(object! {"reasoning": object! {"effort": effort}});
    }
    // GovCloud refuses the newer fields.
    let is_current = !call.model.id.contains("us-gov") && !call.model.base_url.contains(".us-gov-");
    let display = is_current.then_some("summarized");
    if family.takes_budget() {
        let budget = call.thinking_budget().max(LEAST_BUDGET).min(max_tokens.saturating_sub(ANSWER_TOKENS));
        let thinking = object! {"type": "enabled", "budget_tokens": budget, "display": display};
        return (budget >= LEAST_BUDGET)
            .then(|| object! {"thinking": thinking, "anthropic_beta": vec![INTERLEAVING_BETA]});
    }
    let binds = is_current && family.is(&BINDING);
    let binding = binds.then(|| object! {"prefix_mismatch_behavior": "drop_block"});
    Some(object! {
        "thinking": object! {"type": "adaptive", "display": display, "block_binding": binding},
        "output_config": object! {"effort": effort},
        "anthropic_beta": binds.then(|| vec![BINDING_BETA]),
    })
}

fn tool(tool: &Tool) -> Value {
    let description = Some(tool.description.as_str()).filter(|text| !text.is_empty());
    let schema = object! {"json": anthropic::schema(tool)};
    let strict = tool.is_strict().then_some(true);
    object! {"toolSpec": object! {"name": tool.name.as_str(), "description": description, "inputSchema": schema, "strict": strict}}
}

fn text(text: &str) -> Value {
    object! {"text": text}
}

fn image(image: &ImageContent) -> Value {
    let format = image.mime_type.trim_start_matches("image/");
    object! {"image": object! {"format": format, "source": object! {"bytes": image.data.as_str()}}}
}

fn block(model: &Model, family: &Family, said: &Said) -> Option<Value> {
    let prose = |prose: &str| (!prose.trim().is_empty()).then(|| text(prose));
    let reasoning = |content: Value| Some(object! {"reasoningContent": content});
    match said {
        Said::Text { text, .. } => prose(text),
        Said::Call { id, call, .. } => {
            let mut input = call.input();
            drop_empty_names(&mut input);
            Some(object! {"toolUse": object! {"toolUseId": &**id, "name": call.name.as_str(), "input": input}})
        }
        Said::Thinking(_) if !model.flag("supportsReasoningReplay", true) => None,
        Said::Thinking(block) => match block.thinking_signature.as_deref().filter(|signature| !signature.is_empty()) {
            data if block.redacted == Some(true) => reasoning(object! {"redactedContent": data?}),
            _ if block.thinking.trim().is_empty() => None,
            None if family.is_claude() => prose(&block.thinking),
            signature => {
                let signature = signature.filter(|_| family.is_claude());
                reasoning(object! {"reasoningText": object! {"text": block.thinking.as_str(), "signature": signature}})
            }
        },
    }
}

/// Bedrock refuses them, even in what its own model wrote.
fn drop_empty_names(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.shift_remove("");
            fields.values_mut().for_each(drop_empty_names);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_names),
        _ => {}
    }
}

fn result(output: &ToolOutput) -> Value {
    let images = output.images.iter().filter(|_| !output.is_error).map(|it| image(it));
    let content = Vec::from_iter(std::iter::once(text(&output.text)).chain(images));
    let status = if output.is_error { "error" } else { "success" };
    object! {"toolResult": object! {"toolUseId": &*output.id, "content": content, "status": status}}
}

#[derive(Default)]
pub(super) struct Reader {
    /// The draft's index for each of the provider's.
    blocks: HashMap<u64, usize>,
    /// Withheld thinking by the draft's index. Its pieces are each in base64, so they cannot be joined as text.
    redacted: HashMap<usize, Vec<u8>>,
}

impl Decoder for Reader {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let Some((kind, fields)) = event.as_object().and_then(|event| event.iter().next()) else { return Ok(()) };
        let position = fields["contentBlockIndex"].count();
        match (kind.as_str(), &fields["start"]["toolUse"]) {
            ("contentBlockStart", call) if call.is_object() => {
                self.blocks.insert(position, draft.open_call(call["toolUseId"].text(), call["name"].text()));
            }
            ("contentBlockDelta", _) => self.delta(position, &fields["delta"], draft),
            ("contentBlockStop", _) => self.blocks.remove(&position).into_iter().for_each(|index| draft.close(index)),
            ("messageStop", _) => match fields["stopReason"].text() {
                raw @ ("end_turn" | "stop_sequence" | "tool_use") => draft.stop(raw, Some(StopReason::Stop)),
                raw @ ("max_tokens" | "model_context_window_exceeded") => draft.stop(raw, Some(StopReason::Length)),
                raw => draft.stop(raw, None),
            },
            ("metadata", _) => draft.usage(usage(&fields["usage"]), None),
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    /// Only a call is announced. Text and thinking begin with their first delta.
    fn delta(&mut self, position: u64, delta: &Value, draft: &mut Draft) {
        let (block, thought) = (self.blocks.entry(position), &delta["reasoningContent"]);
        if let Some(text) = delta["text"].as_str() {
            if !text.is_empty() {
                let index = *block.or_insert_with(|| draft.open_text());
                draft.append(index, text);
            }
        } else if let Some(data) = thought["redactedContent"].as_str() {
            let index = *block.or_insert_with(|| draft.open_redacted());
            let whole = self.redacted.entry(index).or_default();
            whole.extend(BASE64_STANDARD.decode(data).unwrap_or_default());
            draft.sign(index, &BASE64_STANDARD.encode(whole));
        } else if thought.is_object() {
            let index = *block.or_insert_with(|| draft.open_thinking());
            draft.append(index, thought["text"].text());
            draft.signature(index).into_iter().for_each(|signature| *signature += thought["signature"].text());
        } else if let (Some(index), Some(input)) = (self.blocks.get(&position), delta["toolUse"]["input"].as_str()) {
            draft.append(*index, input);
        } else {
            draft.pass_over(delta);
        }
    }
}

fn usage(counts: &Value) -> Usage {
    let long = |details: &Vec<Value>| {
        let long = details.iter().filter(|detail| detail["ttl"] == "1h");
        long.map(|detail| detail["inputTokens"].count()).fold(0, u64::saturating_add)
    };
    Usage {
        input: counts["inputTokens"].count(),
        output: counts["outputTokens"].count(),
        cache_read: counts["cacheReadInputTokens"].count(),
        cache_write: counts["cacheWriteInputTokens"].count(),
        cache_write_1h: counts["cacheDetails"].as_array().map(long),
        ..Usage::default()
    }
}
