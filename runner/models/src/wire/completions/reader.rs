//! Reads `chat.completion.chunk` events.

use serde_json::Value;

use super::THINKING_FIELDS;
use super::calls::Calls;
use crate::json::Lenient;
use crate::wire::call::is_open_router;
use crate::wire::{Api, Decoder, Draft};
use crate::{Failure, Model, StopReason, Usage};

#[derive(Default)]
pub(in crate::wire) struct Reader {
    lacks_finish_reason: bool,
    reports_cost: bool,
    /// Whether a block ends where the next begins. Other servers go back and forth between them.
    is_sequential: bool,
    text: Option<usize>,
    thinking: Option<usize>,
    calls: Calls,
    /// What the model's own provider gave as the reason to stop, behind a gateway.
    native_reason: String,
    /// OpenRouter's `reasoning_details`, which go back with the next request.
    details: Vec<Value>,
}

impl Decoder for Reader {
    fn event(&mut self, chunk: &Value, draft: &mut Draft) -> Result<(), Failure> {
        draft.identify(&chunk["id"], &chunk["model"]);
        let choice = &chunk["choices"][0];
        if let Some(counts) = [&chunk["usage"], &choice["usage"]].into_iter().find(|counts| counts.is_object()) {
            draft.usage(usage(counts), charged(counts).filter(|_| self.reports_cost));
        }
        // A server that does not stream sends the whole message.
        let is_whole = !choice["delta"].is_object() && draft.is_blank();
        let delta = &choice[if is_whole { "message" } else { "delta" }];
        if let Some(field) = THINKING_FIELDS.into_iter().find(|field| !delta[field].text().is_empty()) {
            let index = *self.thinking.get_or_insert_with(|| draft.open_thinking());
            draft.sign(index, field);
            draft.append(index, delta[field].text());
        }
        for detail in delta["reasoning_details"].items().iter().filter(|detail| detail.is_object()) {
            self.thinking.get_or_insert_with(|| draft.open_thinking());
            self.add_detail(detail);
        }
        for content in [&delta["content"], &delta["refusal"], &choice["text"]] {
            self.add_content(content, false, draft);
        }
        let calls = &delta["tool_calls"];
        for call in if calls.is_object() { std::slice::from_ref(calls) } else { calls.items() } {
            for open in [&mut self.thinking, &mut self.text] {
                open.take_if(|_| self.is_sequential).into_iter().for_each(|index| draft.close(index));
            }
            match call["custom"].is_object() && call["function"].is_null() {
                true => self.calls.add_text(call, &call["custom"], draft),
                false => self.calls.add(call, &call["function"], draft),
            }
        }
        self.calls.add(&Value::Null, &delta["function_call"], draft);
        if let Some(native) = choice["native_finish_reason"].as_str() {
            self.native_reason = native.to_lowercase();
        }
        match choice["finish_reason"].text() {
            "" => {}
            raw @ ("stop" | "end" | "eos" | "end_turn" | "tool_calls" | "function_call") => {
                draft.stop(raw, Some(StopReason::Stop))
            }
            raw @ ("length" | "model_length" | "max_tokens") => draft.stop(raw, Some(StopReason::Length)),
            raw => draft.stop(raw, None),
        }
        Ok(())
    }

    fn end(&mut self, draft: &mut Draft) {
        if let Some(index) = self.thinking.filter(|_| !self.details.is_empty()) {
            draft.sign(index, &Value::from(std::mem::take(&mut self.details)).to_string());
        }
        if self.lacks_finish_reason && !draft.has_stopped() {
            draft.stop("", Some(StopReason::Stop));
        }
        self.calls.close_texts(draft);
        if self.calls.has_nameless() {
            draft.stop("malformed tool call, which has no name", None);
        } else if self.native_reason.starts_with("malformed") && draft.is_blank() {
            draft.stop(&self.native_reason, None);
        }
    }
}

impl Reader {
    pub fn new(model: &Model) -> Self {
        let lacks_finish_reason = !model.flag("supportsFinishReason", true);
        let is_sequential = Api::named(&model.api) == Some(Api::Mistral);
        Self { lacks_finish_reason, is_sequential, reports_cost: is_open_router(model), ..Self::default() }
    }

    /// Content is a string, or parts that each hold content in turn.
    fn add_content(&mut self, content: &Value, is_thought: bool, draft: &mut Draft) {
        match content {
            Value::String(text) if text.is_empty() => {}
            Value::String(text) => {
                let other = if is_thought { &mut self.text } else { &mut self.thinking };
                other.take_if(|_| self.is_sequential).into_iter().for_each(|index| draft.close(index));
                let index = match is_thought {
                    true => *self.thinking.get_or_insert_with(|| draft.open_thinking()),
                    false => *self.text.get_or_insert_with(|| draft.open_text()),
                };
                draft.append(index, text);
            }
            Value::Array(parts) => parts.iter().for_each(|part| self.add_content(part, is_thought, draft)),
            part => match ["text", "thinking", "refusal"].into_iter().find(|field| !part[field].is_null()) {
                Some(field) => {
                    let thinks = field == "thinking" || ["thinking", "reasoning"].contains(&part["type"].text());
                    self.add_content(&part[field], is_thought || thinks, draft);
                }
                None => draft.pass_over(part),
            },
        }
    }

    /// Joins the pieces of one text or summary.
    fn add_detail(&mut self, detail: &Value) {
        let continues = |last: &&mut Value| {
            last["type"] == detail["type"]
                && last["index"] == detail["index"]
                && detail["type"] != "reasoning.encrypted"
        };
        let Some(last) = self.details.last_mut().filter(continues) else { return self.details.push(detail.clone()) };
        for (name, value) in detail.as_object().into_iter().flatten() {
            match (&mut last[name], value) {
                (Value::String(text), Value::String(more)) if name == "text" || name == "summary" => {
                    text.push_str(more)
                }
                (slot, _) if slot.is_null() || *slot == "" => slot.clone_from(value),
                _ => {}
            }
        }
    }
}

/// With the user's own key, OpenRouter's `cost` is its fee alone, and the model's provider bills the rest.
fn charged(counts: &Value) -> Option<f64> {
    let amount = |value: &Value| value.as_f64().filter(|amount| *amount >= 0.0);
    let (cost, details) = (amount(&counts["cost"])?, &counts["cost_details"]);
    if counts["is_byok"] != true {
        return Some(cost);
    }
    let in_parts = || {
        Some(
            amount(&details["upstream_inference_prompt_cost"])?
                + amount(&details["upstream_inference_completions_cost"])?,
        )
    };
    Some(cost + amount(&details["upstream_inference_cost"]).or_else(in_parts)?)
}

fn usage(counts: &Value) -> Usage {
    let details = &counts["prompt_tokens_details"];
    let cached = [
        &details["cached_tokens"],
        &counts["prompt_cache_hit_tokens"],
        &counts["cached_tokens"],
        &counts["num_cached_tokens"],
    ];
    let (cache_read, cache_write) =
        (cached.into_iter().find_map(Value::counted).unwrap_or(0), details["cache_write_tokens"].count());
    Usage {
        input: counts["prompt_tokens"].count().saturating_sub(cache_read).saturating_sub(cache_write),
        output: counts["completion_tokens"].count(),
        cache_read,
        cache_write,
        reasoning: Some(counts["completion_tokens_details"]["reasoning_tokens"].count()),
        ..Usage::default()
    }
}
