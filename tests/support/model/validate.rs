//! The rules by which each real service refuses a request. Field names follow the official SDKs' request types.

use std::collections::BTreeSet;

use serde_json::Value;

use super::encode::signature;
use super::seen::{items, string};
use super::{Api, Seen};

type Verdict = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

pub(super) fn check(seen: &Seen) -> Result<(), (u16, String)> {
    if seen.api == Api::Anthropic && !seen.path.contains("/v1/messages") {
        return Err((404, format!("no such route: {}", seen.path)));
    }
    if seen.key().is_none_or(str::is_empty) {
        return Err((401, "the request has no key".into()));
    }
    let verdict = common(seen).and_then(|()| match seen.api {
        Api::Anthropic => anthropic(seen),
        Api::Completions => completions(&seen.body),
        Api::Responses | Api::Azure => responses(&seen.body),
        Api::Google | Api::Vertex => google(seen),
        Api::Bedrock => bedrock(&seen.body),
        Api::Mistral => mistral(&seen.body),
    });
    verdict.map_err(|reason| (400, format!("invalid request: {reason}")))
}

fn is_identifier(text: &str, limit: usize) -> bool {
    (1..=limit).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn only_fields(object: &Value, known: &str) -> Verdict {
    let mut names = object.as_object().ok_or_else(|| format!("{object} is not an object"))?.keys();
    names
        .find(|name| !known.split_whitespace().any(|known| known == *name))
        .map_or(Ok(()), |name| Err(format!("unknown field {name}")))
}

fn common(seen: &Seen) -> Verdict {
    require!(seen.headers.get("content-type").is_some_and(|kind| kind.contains("json")), "the body is not JSON");
    let streams_by_route = matches!(seen.api, Api::Google | Api::Vertex | Api::Bedrock);
    require!(streams_by_route || seen.body["stream"] == true, "this server only streams");
    require!(!seen.model.is_empty(), "model is required");
    require!(seen.tools.iter().collect::<BTreeSet<_>>().len() == seen.tools.len(), "tool names must be unique");
    for name in &seen.tools {
        require!(is_identifier(name, 128), "bad tool name {name:?}");
    }
    Ok(())
}

fn anthropic(seen: &Seen) -> Verdict {
    let body = &seen.body;
    require!(seen.headers.contains_key("anthropic-version"), "anthropic-version is required");
    only_fields(
        body,
        "model messages max_tokens stream system tools tool_choice thinking output_config temperature top_p top_k metadata stop_sequences fallbacks",
    )?;
    let max_tokens = body["max_tokens"].as_u64().filter(|tokens| *tokens > 0).ok_or("max_tokens is required")?;
    if body["thinking"]["type"] == "enabled" {
        let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
        require!((1024..max_tokens).contains(&budget), "budget_tokens must be from 1024 to below max_tokens");
        require!(body["temperature"].as_f64().is_none_or(|it| it == 1.0), "temperature must be 1 with thinking");
    }
    for tool in items(&body["tools"]) {
        let schema = &tool["input_schema"];
        require!(schema["type"] == "object", "input_schema.type must be object");
        require!(["anyOf", "oneOf", "allOf"].iter().all(|key| schema[key].is_null()), "input_schema is a union");
    }
    let messages = items(&body["messages"]);
    require!(!messages.is_empty(), "at least one message is required");
    let blocks = messages.iter().flat_map(|message| items(&message["content"]));
    let marked = blocks.chain(items(&body["system"])).chain(items(&body["tools"]));
    require!(marked.filter(|block| !block["cache_control"].is_null()).count() <= 4, "at most 4 cache_control blocks");

    let (mut waiting, mut used) = (BTreeSet::new(), BTreeSet::new());
    for message in messages {
        let content = &message["content"];
        require!(
            ["user", "assistant", "system"].contains(&string(&message["role"])),
            "unexpected role {}",
            message["role"]
        );
        require!(!items(content).is_empty() || !string(content).trim().is_empty(), "a message must have content");
        let results = items(content).iter().take_while(|block| block["type"] == "tool_result").count();
        for block in &items(content)[..results] {
            require!(
                waiting.remove(string(&block["tool_use_id"])),
                "tool_result {} has no tool_use",
                block["tool_use_id"]
            );
            if block["is_error"] == true {
                require!(block["content"] != "", "content cannot be empty if is_error is true");
                require!(items(&block["content"]).iter().all(|it| it["type"] == "text"), "an error must be text");
            }
            items(&block["content"]).iter().try_for_each(anthropic_block)?;
        }
        require!(waiting.is_empty(), "tool_use ids without a tool_result right after: {waiting:?}");
        for block in &items(content)[results..] {
            anthropic_block(block)?;
            if block["type"] == "tool_use" {
                require!(used.insert(string(&block["id"])), "tool_use ids must be unique");
                waiting.insert(string(&block["id"]));
            }
        }
    }
    require!(waiting.is_empty(), "tool_use ids without a tool_result right after: {waiting:?}");
    Ok(())
}

fn anthropic_block(block: &Value) -> Verdict {
    let valid = match string(&block["type"]) {
        "text" => !string(&block["text"]).trim().is_empty(),
        "image" => {
            ["image/jpeg", "image/png", "image/gif", "image/webp"].contains(&string(&block["source"]["media_type"]))
        }
        "thinking" => block["signature"] == signature(Api::Anthropic),
        "tool_addition" => block["tool"]["definition"]["input_schema"].is_object(),
        "redacted_thinking" => block["data"].is_string(),
        "tool_use" => is_identifier(string(&block["id"]), 64) && block["input"].is_object(),
        _ => false,
    };
    require!(valid, "bad content block {block}");
    Ok(())
}

/// Compatible servers take fields of their own, so unknown ones pass.
fn completions(body: &Value) -> Verdict {
    require!(!items(&body["messages"]).is_empty(), "at least one message is required");
    require!(body["max_tokens"].is_null() || body["max_completion_tokens"].is_null(), "two token limits");
    let mut waiting = BTreeSet::new();
    for message in items(&body["messages"]) {
        let (role, content) = (string(&message["role"]), &message["content"]);
        require!(["system", "developer", "user", "assistant", "tool"].contains(&role), "unexpected role {role}");
        require!(
            content.is_string()
                || [content, &message["tool_calls"], &message["tools"]].iter().any(|it| !items(it).is_empty()),
            "a message must have content"
        );
        require!(
            role == "user" || items(content).iter().all(|part| part["type"] == "text"),
            "only the user may send images"
        );
        if role == "tool" {
            require!(waiting.remove(string(&message["tool_call_id"])), "a tool message must answer a call");
            continue;
        }
        require!(waiting.is_empty(), "tool_calls without a response: {waiting:?}");
        for call in items(&message["tool_calls"]) {
            require!((1..=40).contains(&string(&call["id"]).len()), "a call's id has 1 to 40 characters");
            require!(
                call["function"]["arguments"].is_string() || call["custom"]["input"].is_string(),
                "arguments must be a string"
            );
            waiting.insert(string(&call["id"]));
        }
    }
    require!(waiting.is_empty(), "tool_calls without a response: {waiting:?}");
    Ok(())
}

fn responses(body: &Value) -> Verdict {
    only_fields(
        body,
        "model input instructions stream store include reasoning tools tool_choice max_output_tokens temperature top_p text metadata service_tier parallel_tool_calls prompt_cache_key prompt_cache_retention prompt_cache_options",
    )?;
    require!(body["max_output_tokens"].as_u64().is_none_or(|tokens| tokens >= 16), "max_output_tokens is below 16");
    let input = items(&body["input"]);
    require!(!input.is_empty(), "input is required");
    let mut waiting = BTreeSet::new();
    for (index, item) in input.iter().enumerate() {
        let id = item["id"].as_str();
        require!(id.is_none_or(|id| is_identifier(id, 64)), "bad id {id:?}");
        match item["type"].as_str().unwrap_or("message") {
            "reasoning" => {
                require!(item["encrypted_content"] == signature(Api::Responses), "item {id:?} is not stored");
                let follower = input.get(index + 1).is_some_and(|next| next["id"].is_string());
                require!(follower, "reasoning item {id:?} lacks its required following item");
            }
            "function_call" => {
                require!(id.is_none_or(|id| id.starts_with("fc")), "a function_call's id begins with fc");
                require!(is_identifier(string(&item["call_id"]), 64), "bad call_id {}", item["call_id"]);
                require!(item["arguments"].is_string(), "arguments must be a string");
                waiting.insert(string(&item["call_id"]));
            }
            "custom_tool_call" => {
                require!(id.is_none_or(|id| id.starts_with("ctc")) && item["input"].is_string(), "bad call {item}");
                waiting.insert(string(&item["call_id"]));
            }
            "additional_tools" => {
                require!(!items(&item["tools"]).is_empty(), "additional_tools needs tools");
            }
            "function_call_output" | "custom_tool_call_output" => {
                require!(waiting.remove(string(&item["call_id"])), "no tool call found for {}", item["call_id"]);
            }
            "message" => {
                let side = if item["role"] == "assistant" { "output_" } else { "input_" };
                require!(
                    items(&item["content"]).iter().all(|part| string(&part["type"]).starts_with(side)),
                    "bad part in {item}"
                );
            }
            other => return Err(format!("unexpected item {other}")),
        }
    }
    require!(waiting.is_empty(), "no tool output found for {waiting:?}");
    Ok(())
}

fn google(seen: &Seen) -> Verdict {
    let body = &seen.body;
    require!(seen.path.contains("alt=sse"), "this server only streams events");
    only_fields(body, "contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent")?;
    let thinking = &body["generationConfig"]["thinkingConfig"];
    require!(thinking["thinkingLevel"].is_null() || thinking["thinkingBudget"].is_null(), "a level and a budget");
    let contents = items(&body["contents"]);
    require!(!contents.is_empty(), "contents is not specified");
    let mut calls = 0;
    for content in contents {
        let parts = items(&content["parts"]);
        let count = |kind: &str| parts.iter().filter(|part| part[kind].is_object()).count();
        require!(["user", "model"].contains(&string(&content["role"])), "unexpected role {}", content["role"]);
        require!(!parts.is_empty(), "parts must not be empty");
        require!(count("functionResponse") == calls, "function responses must match the calls before them");
        calls = count("functionCall");
        for part in parts {
            only_fields(part, "text thought thoughtSignature inlineData functionCall functionResponse")?;
            let accepted = [signature(Api::Google), "skip_thought_signature_validator"];
            require!(
                part["thoughtSignature"].as_str().is_none_or(|it| accepted.contains(&it)),
                "corrupted thought signature"
            );
        }
        let first_call = parts.iter().find(|part| part["functionCall"].is_object());
        let signed = first_call.is_none_or(|call| call["thoughtSignature"].is_string());
        require!(signed || !seen.model.starts_with("gemini-3"), "a function call is missing a thought_signature");
    }
    require!(calls == 0, "function responses must match the calls before them");
    Ok(())
}

fn mistral(body: &Value) -> Verdict {
    only_fields(
        body,
        "model messages stream tools tool_choice max_tokens temperature prompt_mode reasoning_effort prompt_cache_key",
    )?;
    let (mut waiting, mut last_role) = (BTreeSet::new(), "");
    for message in items(&body["messages"]) {
        let role = string(&message["role"]);
        require!((last_role, role) != ("tool", "user"), "unexpected role 'user' after role 'tool'");
        last_role = role;
        if role == "tool" {
            require!(waiting.remove(string(&message["tool_call_id"])), "a tool message must answer a call");
            continue;
        }
        require!(waiting.is_empty(), "not the same number of function calls and responses");
        for id in items(&message["tool_calls"]).iter().map(|call| string(&call["id"])) {
            require!(id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()), "bad tool call id {id}");
            waiting.insert(id);
        }
    }
    require!(waiting.is_empty(), "not the same number of function calls and responses");
    Ok(())
}

fn bedrock(body: &Value) -> Verdict {
    only_fields(body, "messages system inferenceConfig toolConfig additionalModelRequestFields")?;
    let (mut waiting, mut last_role) = (BTreeSet::new(), "assistant");
    for message in items(&body["messages"]) {
        let (role, content) = (string(&message["role"]), items(&message["content"]));
        require!(role != std::mem::replace(&mut last_role, role), "roles must alternate, starting with the user");
        require!(!content.is_empty(), "a message must have content");
        for result in content.iter().filter_map(|block| block.get("toolResult")) {
            require!(waiting.remove(string(&result["toolUseId"])), "a toolResult has no toolUse");
        }
        require!(waiting.is_empty(), "expected toolResult blocks for {waiting:?}");
        for block in content {
            only_fields(block, "text image toolUse toolResult reasoningContent cachePoint")?;
            require!(block["text"].as_str().is_none_or(|text| !text.trim().is_empty()), "a text field is blank");
            if let Some(call) = block.get("toolUse") {
                require!(is_identifier(string(&call["toolUseId"]), 64), "bad toolUseId {}", call["toolUseId"]);
                require!(body["toolConfig"].is_object(), "toolConfig must be defined when using toolUse");
                waiting.insert(string(&call["toolUseId"]));
            }
        }
    }
    require!(waiting.is_empty(), "expected toolResult blocks for {waiting:?}");
    Ok(())
}
