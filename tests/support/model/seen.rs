//! A request as the model saw it, read out of whichever wire format it came in.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Api, http};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolResult {
    pub id: String,
    pub name: String,
    pub text: String,
    /// Always false in OpenAI's and Mistral's formats, which cannot say it.
    pub is_error: bool,
}

#[derive(Debug)]
pub struct Seen {
    /// Counts from 0.
    pub index: usize,
    pub api: Api,
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// Why the request was refused, if it was. The script is not asked about such a request.
    pub rejected: Option<String>,
    pub model: String,
    pub system: String,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// Each user message that has text.
    pub user_texts: Vec<String>,
    pub assistant_texts: Vec<String>,
    pub tool_results: Vec<ToolResult>,
    /// Whether the conversation ends with a tool's result, and not with the user's text.
    pub ends_with_tool_result: bool,
    /// The names of the calls so far, by id.
    calls: BTreeMap<String, String>,
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string, or the text of a list of parts.
fn text(content: &Value) -> String {
    let parts = items(content).iter().filter(|part| part["thought"] != true).filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n")
}

impl Seen {
    pub(super) fn new(request: http::Request) -> Self {
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let route = request.path.split('?').next().unwrap_or_default();
        let api = match route.rsplit(['/', ':']).next() {
            Some("completions") if route.starts_with("/mistral") => Api::Mistral,
            Some("responses") if route.starts_with("/openai") => Api::Azure,
            Some("streamGenerateContent") if route.contains("/publishers/") => Api::Vertex,
            Some("converse-stream") => Api::Bedrock,
            Some("completions") => Api::Completions,
            Some("responses") => Api::Responses,
            Some("streamGenerateContent") => Api::Google,
            _ => Api::Anthropic,
        };
        let model = body["model"].as_str().or(route.rsplit(['/', ':']).nth(1)).unwrap_or_default().to_owned();
        let tools = match api {
            Api::Google | Api::Vertex => &body["tools"][0]["functionDeclarations"],
            Api::Bedrock => &body["toolConfig"]["tools"],
            _ => &body["tools"],
        };
        let mut seen = Self {
            index: 0,
            api,
            path: request.path,
            headers: request.headers,
            body: Value::Null,
            rejected: None,
            model,
            system: text(&body["system"]) + &text(&body["systemInstruction"]["parts"]),
            tools: items(tools)
                .iter()
                .map(|tool| {
                    string(
                        &tool.get("function").or(tool.get("custom")).or(tool.get("toolSpec")).unwrap_or(tool)["name"],
                    )
                    .into()
                })
                .collect(),
            user_texts: Vec::new(),
            assistant_texts: Vec::new(),
            tool_results: Vec::new(),
            ends_with_tool_result: false,
            calls: BTreeMap::new(),
        };
        ["messages", "input", "contents"].iter().flat_map(|list| items(&body[list])).for_each(|item| seen.read(item));
        Self { body, ..seen }
    }

    /// The key, from whichever header carried it.
    pub fn key(&self) -> Option<&str> {
        let key = ["x-api-key", "x-goog-api-key", "api-key", "authorization", "cf-aig-authorization"]
            .iter()
            .find_map(|name| self.headers.get(*name))?;
        Some(key.strip_prefix("Bearer ").unwrap_or(key))
    }

    pub fn last_user_text(&self) -> &str {
        self.user_texts.last().map_or("", String::as_str)
    }

    /// Whether `needle` is in any string of the body.
    pub fn contains(&self, needle: &str) -> bool {
        let quoted = Value::from(needle).to_string();
        self.body.to_string().contains(&quoted[1..quoted.len() - 1])
    }

    fn read(&mut self, message: &Value) {
        let content = message.get("parts").unwrap_or(&message["content"]);
        for part in items(content).iter().chain(items(&message["tool_calls"])).chain([message]) {
            self.read_call_or_result(part);
        }
        match (string(&message["role"]), text(content)) {
            (_, text) if text.is_empty() => {}
            ("system" | "developer", text) => self.system += &text,
            ("assistant" | "model", text) => self.assistant_texts.push(text),
            ("user", text) => {
                self.user_texts.push(text);
                self.ends_with_tool_result = false;
            }
            _ => {}
        }
    }

    fn read_call_or_result(&mut self, part: &Value) {
        match string(&part["type"]) {
            "tool_use" => self.call(&part["id"], &part["name"]),
            "function" => self.call(&part["id"], &part["function"]["name"]),
            "function_call" => self.call(&part["call_id"], &part["name"]),
            "tool_result" => self.result(&part["tool_use_id"], &part["content"], part["is_error"] == true),
            "function_call_output" => self.result(&part["call_id"], &part["output"], false),
            _ if part["toolUse"].is_object() => self.call(&part["toolUse"]["toolUseId"], &part["toolUse"]["name"]),
            _ if part["toolResult"].is_object() => {
                let result = &part["toolResult"];
                self.result(&result["toolUseId"], &result["content"], result["status"] == "error");
            }
            _ if part["role"] == "tool" => self.result(&part["tool_call_id"], &part["content"], false),
            _ => {
                let Some(answer) = part.get("functionResponse") else { return };
                let error = answer["response"].get("error");
                self.call(&answer["id"], &answer["name"]);
                self.result(&answer["id"], error.unwrap_or(&answer["response"]["output"]), error.is_some());
            }
        }
    }

    fn call(&mut self, id: &Value, name: &Value) {
        self.calls.insert(string(id).into(), string(name).into());
    }

    fn result(&mut self, id: &Value, content: &Value, is_error: bool) {
        let name = self.calls.get(string(id)).cloned().unwrap_or_default();
        self.tool_results.push(ToolResult { id: string(id).into(), name, text: text(content), is_error });
        self.ends_with_tool_result = true;
    }
}
