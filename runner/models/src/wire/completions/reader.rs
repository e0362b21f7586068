//! Reads `chat.completion.chunk` events.

use serde_json::Value;

use super::THINKING_FIELDS;
use crate::json::Lenient;
use crate::wire::call::is_open_router;
use crate::wire::{Decoder, Draft};
use crate::{Content, Failure, Model, StopReason, Usage};

#[derive(Default)]
pub(in crate::wire) struct Reader {
    lacks_finish_reason: bool,
    reports_cost: bool,
    text: Option<usize>,
    thinking: Option<usize>,
    calls: Vec<OpenCall>,
    /// OpenRouter's `reasoning_details`, which go back with the next request.
    details: Vec<Value>,
}

struct OpenCall {
    position: Option<u64>,
    id: String,
    index: usize,
}

impl Decoder for Reader {
    fn event(&mut self, chunk: &Value, draft: &mut Draft) -> Result<(), Failure> {
        draft.identify(&chunk["id"], &chunk["model"]);
        let choice = &chunk["choices"][0];
        if let Some(counts) = [&chunk["usage"], &choice["usage"]].into_iter().find(|counts| counts.is_object()) {
            draft.usage(usage(counts), counts["cost"].as_f64().filter(|_| self.reports_cost));
        }
        let delta = &choice["delta"];
        if let Some(field) = THINKING_FIELDS.into_iter().find(|field| !delta[field].text().is_empty()) {
            let index = *self.thinking.get_or_insert_with(|| draft.open_thinking());
            draft.sign(index, field);
            draft.append(index, delta[field].text());
        }
        for detail in delta["reasoning_details"].items().iter().filter(|detail| detail.is_object()) {
            self.thinking.get_or_insert_with(|| draft.open_thinking());
            self.add_detail(detail);
        }
        for text in [delta["content"].text(), delta["refusal"].text()].into_iter().filter(|text| !text.is_empty()) {
            let index = *self.text.get_or_insert_with(|| draft.open_text());
            draft.append(index, text);
        }
        for call in delta["tool_calls"].items() {
            self.add_call(call, draft);
        }
        match choice["finish_reason"].text() {
            "" => {}
            raw @ ("stop" | "end" | "eos" | "tool_calls" | "function_call") => draft.stop(raw, Some(StopReason::Stop)),
            raw @ "length" => draft.stop(raw, Some(StopReason::Length)),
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
    }
}

impl Reader {
    pub fn new(model: &Model) -> Self {
        let lacks_finish_reason = !model.flag("supportsFinishReason", true);
        Self { lacks_finish_reason, reports_cost: is_open_router(model), ..Self::default() }
    }

    /// Some servers give every call the same position, or none, so a new id with a name also starts a call.
    fn add_call(&mut self, call: &Value, draft: &mut Draft) {
        let (position, id, name) = (call["index"].as_u64(), call["id"].text(), call["function"]["name"].text());
        let continues = |open: &&OpenCall| {
            (position.is_none() || open.position == position) && (id.is_empty() || name.is_empty() || open.id == id)
        };
        let index = match self.calls.iter().rfind(continues) {
            Some(open) => open.index,
            None => {
                self.calls.push_mut(OpenCall { position, id: id.to_owned(), index: draft.open_call(id, name) }).index
            }
        };
        if let Some(Content::ToolCall(call)) = draft.block(index)
            && call.name.is_empty()
        {
            name.clone_into(&mut call.name);
        }
        match &call["function"]["arguments"] {
            whole @ Value::Object(_) => draft.append(index, &whole.to_string()),
            delta => draft.append(index, delta.text()),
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

fn usage(counts: &Value) -> Usage {
    let details = &counts["prompt_tokens_details"];
    let cached = [&details["cached_tokens"], &counts["prompt_cache_hit_tokens"], &counts["cached_tokens"]];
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
