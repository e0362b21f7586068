//! `openai-responses`. Nothing is stored with the provider: reasoning comes back encrypted and is sent again.

use std::collections::HashMap;

use serde_json::Value;

use super::transcript::{Part, Said, ToolOutput, Turn};
use super::{Api, Call, Decoder, Draft};
use crate::json::{Lenient, object};
use crate::{Failure, Headers, ImageContent, Model, StopReason, Tool, Usage};

/// The smallest `max_output_tokens` that the API takes.
const LEAST_OUTPUT: u64 = 16;

pub(super) fn encode(call: &Call, api: Api, headers: &mut Headers) -> Value {
    let Call { model, transcript, .. } = call;
    let is_azure = api == Api::AzureResponses;
    call.session_affinity(headers, !is_azure, &["session-id", "x-client-request-id"]);

    let mut input = Vec::with_capacity(transcript.turns.len() + 1);
    let role = if model.reasoning && model.flag("supportsDeveloperRole", true) { "developer" } else { "system" };
    if !transcript.system.is_empty() {
        input.push(object! {"role": role, "content": transcript.system.as_str()});
    }
    for turn in &transcript.turns {
        match turn {
            Turn::User(parts) => input.push(object! {"role": "user", "content": Part::encode(parts, text, image)}),
            Turn::Assistant(said) => {
                // Reasoning is refused unless an item follows it.
                let end = said.iter().rposition(|said| !matches!(said, Said::Thinking(_))).map_or(0, |last| last + 1);
                input.extend(said[..end].iter().filter_map(|said| item(call, said)));
            }
            Turn::Results(outputs) => input.extend(outputs.iter().map(|output| result(call, output))),
            Turn::System { text, tools } => {
                let tools: Vec<_> = tools.iter().map(|it| tool(model, api, it)).collect();
                input.extend(
                    (!tools.is_empty())
                        .then(|| object! {"type": "additional_tools", "role": "developer", "tools": tools}),
                );
                input.extend((!text.is_empty()).then(|| object! {"role": role, "content": text.as_str()}));
            }
        }
    }
    let tools = transcript.tools.iter().map(|it| tool(model, api, it));
    let reasoning = object! {"effort": call.effort().unwrap_or("none"), "summary": call.thinks().then_some("auto")};
    let may_reason = call.thinks() || model.reasoning && model.provider == "xai";
    let takes_retention = !is_azure && !model.flag("supportsExplicitPromptCacheMode", false);
    let mut body = object! {
        "model": model.id.as_str(),
        "input": input,
        "stream": true,
        "store": false,
        "max_output_tokens": model.flag("supportsMaxOutputTokens", true).then(|| call.max_tokens(0).max(LEAST_OUTPUT)),
        "temperature": call.options.temperature,
        "tools": Some(Vec::from_iter(tools)).filter(|tools| !tools.is_empty()),
        "reasoning": model.reasoning.then_some(reasoning),
        "include": may_reason.then(|| vec!["reasoning.encrypted_content"]),
        "prompt_cache_key": call.cache_key().filter(|_| model.compat("promptCacheKeyMode") != "disabled"),
        "prompt_cache_retention": (call.caches_long() && takes_retention).then_some("24h"),
    };
    call.add_sampling(&mut body);
    body
}

/// To OpenAI, no `strict` means true, which takes only a part of JSON Schema. So it is always told.
pub(super) fn has_strict_mode(model: &Model, api: Api) -> bool {
    let is_openai =
        api == Api::AzureResponses || model.provider == "openai" || model.base_url.contains("api.openai.com");
    model.flag("supportsStrictMode", is_openai)
}

fn tool(model: &Model, api: Api, tool: &Tool) -> Value {
    if let Some((format, _)) = tool.grammar(model) {
        return object! {"type": "custom", "name": tool.name.as_str(), "description": tool.description.as_str(), "format": format};
    }
    let mut function = tool.function(has_strict_mode(model, api));
    function["type"] = "function".into();
    function
}

fn text(text: &str) -> Value {
    object! {"type": "input_text", "text": text}
}

fn image(image: &ImageContent) -> Value {
    object! {"type": "input_image", "detail": "auto", "image_url": image.data_url()}
}

/// As in Pi's sessions, a call's id is `call_id|item_id`. The item's id counts only if it has its type's `prefix`.
fn split_id<'a>(id: &'a str, prefix: &str) -> (&'a str, Option<&'a str>) {
    id.split_once('|').map_or((id, None), |(call, item)| (call, Some(item).filter(|item| item.starts_with(prefix))))
}

fn item(request: &Call, said: &Said) -> Option<Value> {
    Some(match said {
        Said::Thinking(block) => {
            serde_json::from_str(block.thinking_signature.as_ref()?).ok().filter(Value::is_object)?
        }
        Said::Text { text, signature: None } => object! {"role": "assistant", "content": *text},
        Said::Text { text, signature: Some(signature) } => {
            let signed = serde_json::from_str(signature).unwrap_or_else(|_| object! {"id": *signature});
            object! {
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "id": signed["id"].as_str(),
                "phase": signed["phase"].as_str(),
                "content": vec![object! {"type": "output_text", "text": *text, "annotations": Vec::<Value>::new()}],
            }
        }
        Said::Call { id, call, .. } => {
            if let Some(parameter) = request.grammars.get(&call.name) {
                let (call_id, item_id) = split_id(id, "ctc_");
                return Some(object! {
                    "type": "custom_tool_call",
                    "id": item_id,
                    "call_id": call_id,
                    "name": call.name.as_str(),
                    "status": "completed",
                    "input": call.arguments[parameter].text(),
                });
            }
            let (call_id, item_id) = split_id(id, "fc_");
            let (name, arguments) = (call.name.as_str(), call.input().to_string());
            object! {
                "type": "function_call",
                "id": item_id,
                "call_id": call_id,
                "name": name,
                "status": "completed",
                "arguments": arguments,
            }
        }
    })
}

fn result(call: &Call, output: &ToolOutput) -> Value {
    let content = if output.images.is_empty() {
        Value::from(output.text.as_str())
    } else {
        std::iter::once(text(&output.text)).chain(output.images.iter().map(|it| image(it))).collect()
    };
    let kind = if call.grammars.contains_key(output.name) { "custom_tool_call_output" } else { "function_call_output" };
    object! {"type": kind, "call_id": split_id(&output.id, "").0, "output": content}
}

#[derive(Default)]
pub(super) struct Reader {
    /// The draft's index for each output index.
    items: HashMap<u64, usize>,
    /// Whether any item has been announced. If none was, the last event has them all.
    has_items: bool,
}

impl Decoder for Reader {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Failure> {
        let (position, response) = (event["output_index"].count(), &event["response"]);
        let known = self.items.get(&position).copied();
        let kind = event["type"].text().trim_start_matches("response.");
        self.has_items |= kind.starts_with("output_item.") || kind == "output_text.delta";
        match (kind, known) {
            ("created", _) => draft.identify(&response["id"], &Value::Null),
            ("output_item.added", _) => self.items.extend(open(&event["item"], draft).map(|index| (position, index))),
            ("reasoning_summary_part.added", Some(index)) if event["summary_index"].count() > 0 => {
                draft.append(index, "\n\n")
            }
            (
                "output_text.delta"
                | "refusal.delta"
                | "reasoning_text.delta"
                | "reasoning_summary_text.delta"
                | "function_call_arguments.delta",
                Some(index),
            ) => draft.append(index, event["delta"].text()),
            ("custom_tool_call_input.delta", Some(index)) => draft.append_escaped(index, event["delta"].text()),
            ("output_text.delta", None) => {
                let index = *self.items.entry(position).or_insert(draft.open_text());
                draft.append(index, event["delta"].text());
            }
            ("function_call_arguments.done", Some(index)) => draft.complete(index, event["arguments"].text()),
            ("output_item.done", _) => {
                if let Some(index) = self.items.remove(&position).or_else(|| open(&event["item"], draft)) {
                    close(index, &event["item"], draft);
                }
            }
            ("completed" | "incomplete" | "failed", _) => self.end_with(response, draft),
            // A whole answer that was not streamed.
            _ if event["object"] == "response" => self.end_with(event, draft),
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    fn end_with(&self, response: &Value, draft: &mut Draft) {
        for item in response["output"].items().iter().filter(|_| !self.has_items) {
            open(item, draft).into_iter().for_each(|index| close(index, item, draft));
        }
        end(response, draft);
    }
}

fn open(item: &Value, draft: &mut Draft) -> Option<usize> {
    match item["type"].text() {
        "message" => Some(draft.open_text()),
        "reasoning" => Some(draft.open_thinking()),
        kind @ ("function_call" | "custom_tool_call") => {
            let id =
                [item["call_id"].as_str(), item["id"].as_str()].into_iter().flatten().collect::<Vec<_>>().join("|");
            let name = item["name"].text();
            Some(if kind == "custom_tool_call" { draft.open_text_call(&id, name) } else { draft.open_call(&id, name) })
        }
        _ => {
            draft.pass_over(item);
            None
        }
    }
}

fn close(index: usize, item: &Value, draft: &mut Draft) {
    let joined = |parts: &Value, separator| {
        let texts = parts.items().iter().map(|part| part.get("refusal").unwrap_or(&part["text"]).text());
        texts.collect::<Vec<_>>().join(separator)
    };
    match item["type"].text() {
        "message" => {
            draft
                .complete(index, &item["content"].as_str().map_or_else(|| joined(&item["content"], ""), str::to_owned));
            draft
                .sign(index, &object! {"v": 1, "id": item["id"].as_str(), "phase": item["phase"].as_str()}.to_string());
        }
        "reasoning" => {
            draft.complete(index, &joined(&item["content"], "\n\n"));
            draft.complete(index, &joined(&item["summary"], "\n\n"));
            draft.sign(index, &item.to_string());
        }
        "custom_tool_call" => {
            let arguments = Value::from_iter([(draft.text_parameter(item["name"].text()), item["input"].text())]);
            draft.complete(index, &arguments.to_string());
        }
        _ if item["arguments"].is_object() => draft.complete(index, &item["arguments"].to_string()),
        _ => draft.complete(index, item["arguments"].text()),
    }
    draft.close(index);
}

fn end(response: &Value, draft: &mut Draft) {
    let counts = &response["usage"];
    let details = &counts["input_tokens_details"];
    let (cache_read, cache_write) = (details["cached_tokens"].count(), details["cache_write_tokens"].count());
    let usage = Usage {
        input: counts["input_tokens"].count().saturating_sub(cache_read).saturating_sub(cache_write),
        output: counts["output_tokens"].count(),
        cache_read,
        cache_write,
        reasoning: Some(counts["output_tokens_details"]["reasoning_tokens"].count()),
        ..Usage::default()
    };
    draft.usage(usage, None);
    match (response["status"].text(), response["incomplete_details"]["reason"].as_str()) {
        (_, Some("max_output_tokens")) => draft.stop("incomplete.max_output_tokens", Some(StopReason::Length)),
        (_, Some(reason)) => draft.stop(reason, None),
        (status @ ("completed" | ""), None) => draft.stop(status, Some(StopReason::Stop)),
        (status, None) => draft.stop(status, None),
    }
    draft.ended = true;
}
