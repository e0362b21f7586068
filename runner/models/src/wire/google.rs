//! `google-generative-ai`.

use serde_json::Value;

use super::transcript::{Part, Said, ToolOutput, Turn};
use super::{Call, Decoder, Draft};
use crate::json::{Lenient, object};
use crate::{Failure, ImageContent, Model, StopReason, ThinkingLevel, Usage};

/// What Google takes in place of a signature on a call that another model made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn encode(call: &Call) -> Value {
    let Call { model, transcript, .. } = call;
    let modern = model.flag("requiresToolCallId", is_modern(&model.id));
    let mut contents = Vec::with_capacity(transcript.turns.len());
    let mut add = |role: &str, parts: Vec<Value>| {
        contents.extend((!parts.is_empty()).then(|| object! {"role": role, "parts": parts}));
    };
    for turn in &transcript.turns {
        match turn {
            Turn::User(parts) => add("user", Part::encode(parts, |text| object! {"text": text}, image)),
            Turn::System { .. } => {}
            Turn::Assistant(said) => add("model", model_parts(said, modern)),
            Turn::Results(outputs) => {
                add("user", outputs.iter().map(|output| result(output, modern)).collect());
                let images = outputs.iter().filter(|_| !modern).flat_map(|output| &output.images);
                add("user", images.map(|it| image(it)).collect());
            }
        }
    }
    let declarations = transcript.tools.iter().map(|tool| {
        let mut schema = tool.schema();
        replace_const(&mut schema);
        object! {"name": tool.name.as_str(), "description": tool.description.as_str(), "parametersJsonSchema": schema}
    });
    let declarations = Some(Vec::from_iter(declarations)).filter(|declarations| !declarations.is_empty());
    let system = Some(transcript.system.as_str()).filter(|system| !system.is_empty());
    object! {
        "contents": contents,
        "systemInstruction": system.map(|system| object! {"parts": vec![object! {"text": system}]}),
        "tools": declarations.map(|declarations| vec![object! {"functionDeclarations": declarations}]),
        "toolConfig": transcript.tools.iter().any(|tool| tool.is_strict()).then(|| object! {"functionCallingConfig": object! {"mode": "VALIDATED"}}),
        "generationConfig": object! {
            "maxOutputTokens": call.max_tokens(0),
            "temperature": call.options.temperature,
            "thinkingConfig": model.reasoning.then(|| thinking(call)),
        },
    }
}

/// Gemini 3 and later take a thinking level, call ids and images in results, and want every call signed.
pub(super) fn is_modern(id: &str) -> bool {
    let Some((_, rest)) = id.split_once("gemini-") else { return id.contains("gemma-4") };
    let version = rest.split(['.', '-']).next().and_then(|major| major.parse::<u32>().ok());
    version.map_or(id.ends_with("-latest"), |major| major >= 3)
}

fn takes_level(model: &Model) -> bool {
    model.compat("thinkingConfig").as_str().map_or_else(|| is_modern(&model.id), |form| form == "level")
}

fn thinking(call: &Call) -> Value {
    let Some(effort) = call.effort().filter(|_| call.thinks()) else { return object! {"thinkingBudget": 0} };
    if takes_level(call.model) {
        return object! {"includeThoughts": true, "thinkingLevel": effort.to_uppercase()};
    }
    let id = &call.model.id;
    let usual = match call.thinking {
        ThinkingLevel::Minimal if id.contains("-lite") => 512,
        ThinkingLevel::Minimal => 128,
        ThinkingLevel::Off | ThinkingLevel::Low | ThinkingLevel::Medium => call.thinking_budget(),
        _ if id.contains("-pro") => 32_768,
        _ => 24_576,
    };
    // Only the ranges of Gemini 2.5 are known. Another model chooses for itself.
    let budget = call.options.thinking_budgets.chosen(call.thinking).or(id.contains("2.5").then_some(usual));
    object! {"includeThoughts": true, "thinkingBudget": budget.map_or(Value::from(-1), Value::from)}
}

/// Gemini ignores `const`, which TypeBox writes for every literal.
fn replace_const(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            if fields.get("const").is_some_and(|it| it.is_string() || it.is_number()) {
                let only = Vec::from_iter(fields.shift_remove("const"));
                fields.entry("enum").or_insert(only.into());
            }
            fields.values_mut().for_each(replace_const);
        }
        Value::Array(items) => items.iter_mut().for_each(replace_const),
        _ => {}
    }
}

fn image(image: &ImageContent) -> Value {
    object! {"inlineData": object! {"mimeType": image.mime_type.as_str(), "data": image.data.as_str()}}
}

fn model_parts(said: &[Said], modern: bool) -> Vec<Value> {
    // Only the first call of a turn carries a signature.
    let mut stand_in = modern.then_some(NO_SIGNATURE);
    let parts = said.iter().map(|said| match said {
        Said::Text { text, signature } => object! {"text": *text, "thoughtSignature": *signature},
        Said::Thinking(block) => {
            object! {"text": block.thinking.as_str(), "thought": true, "thoughtSignature": block.thinking_signature.as_deref()}
        }
        Said::Call { id, call, signature } => {
            let function = object! {"id": modern.then_some(&**id), "name": call.name.as_str(), "args": call.input()};
            object! {"functionCall": function, "thoughtSignature": signature.or(stand_in.take())}
        }
    });
    parts.collect()
}

fn result(output: &ToolOutput, modern: bool) -> Value {
    let field = if output.is_error { "error" } else { "output" };
    let images =
        (modern && !output.images.is_empty()).then(|| Vec::from_iter(output.images.iter().map(|it| image(it))));
    let response = object! {field: output.text.as_str()};
    object! {"functionResponse": object! {"id": modern.then_some(&*output.id), "name": output.name, "response": response, "parts": images}}
}

#[derive(Default)]
pub(super) struct Reader {
    /// The text or thinking that is growing: its index, and whether it is thinking.
    prose: Option<(usize, bool)>,
}

impl Decoder for Reader {
    fn event(&mut self, chunk: &Value, draft: &mut Draft) -> Result<(), Failure> {
        draft.identify(&chunk["responseId"], &Value::Null);
        if let Some(counts) = chunk.get("usageMetadata") {
            let (cache_read, thoughts) =
                (counts["cachedContentTokenCount"].count(), counts["thoughtsTokenCount"].count());
            let usage = Usage {
                input: counts["promptTokenCount"].count().saturating_sub(cache_read),
                output: counts["candidatesTokenCount"].count().saturating_add(thoughts),
                cache_read,
                reasoning: Some(thoughts),
                ..Usage::default()
            };
            draft.usage(usage, None);
        }
        if let Some(reason) = chunk["promptFeedback"]["blockReason"].as_str() {
            return Err(Failure::fatal(format!("The provider blocked the prompt: {reason}")));
        }
        let candidate = &chunk["candidates"][0];
        candidate["content"]["parts"].items().iter().for_each(|part| self.part(part, draft));
        match candidate["finishReason"].text() {
            "" => {}
            raw @ "STOP" => draft.stop(raw, Some(StopReason::Stop)),
            raw @ ("MAX_TOKENS" | "CONTINUATION") => draft.stop(raw, Some(StopReason::Length)),
            raw => draft.stop(raw, None),
        }
        Ok(())
    }
}

impl Reader {
    fn part(&mut self, part: &Value, draft: &mut Draft) {
        let (text, signature, thought) =
            (part["text"].text(), part["thoughtSignature"].text(), part["thought"] == true);
        if let Some(call) = part.get("functionCall") {
            self.prose.take().into_iter().for_each(|(index, _)| draft.close(index));
            let index = draft.open_call(call["id"].text(), call["name"].text());
            draft.append(index, &call.get("args").map(Value::to_string).unwrap_or_default());
            draft.sign(index, signature);
            draft.close(index);
        } else if !text.is_empty() || !signature.is_empty() {
            self.prose
                .take_if(|(_, thinking)| *thinking != thought)
                .into_iter()
                .for_each(|(index, _)| draft.close(index));
            let open = || (if thought { draft.open_thinking() } else { draft.open_text() }, thought);
            let (index, _) = *self.prose.get_or_insert_with(open);
            draft.append(index, text);
            draft.sign(index, signature);
        } else if !part["text"].is_string() {
            draft.pass_over(part);
        }
    }
}
