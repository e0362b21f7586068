//! MCP servers' tools and resources as tools of the agent's. Their calls are admitted like any other.

mod content;
mod resources;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use picket_mcp::config::Exposure as Written;
use picket_mcp::{McpError, Report, Server, ServerTool, Servers, State, namespace};
use picket_policy::ZoneId;
use serde_json::{Map, Value, json};

use crate::extensions::Pending;
use crate::tools::{Exposure, Tool, ToolCall, ToolError, ToolResult, ToolSpec, Toolbox, with_notes};

/// How much a server may say of itself in the system prompt.
const SUMMARY_CHARS: usize = 200;

struct McpTool {
    spec: ToolSpec,
    own_name: String,
    server: Arc<Server>,
    toolbox: Toolbox,
}

/// Each with the zone that it runs in.
pub(crate) fn tools(servers: &Servers, toolbox: &Toolbox) -> Vec<(ZoneId, Arc<dyn Tool>)> {
    let mut tools = resources::tools(servers, toolbox);
    for server in servers.enabled() {
        let group = json!({ "name": namespace(server.name()), "description": summary(&server), "instructions": server.instructions() });
        tools.extend(server.tools().iter().map(|tool| {
            let (spec, own_name) = (spec_of(tool, without_nulls(&group)), tool.own_name.clone());
            let tool = McpTool { spec, own_name, server: server.clone(), toolbox: toolbox.clone() };
            (server.seat.zone, Arc::new(tool) as Arc<dyn Tool>)
        }));
    }
    tools
}

/// The servers that are still connecting.
pub(crate) fn pending(servers: &Servers) -> Vec<Pending> {
    let connecting = servers.enabled().into_iter().filter(|server| server.state() == State::Connecting);
    let pending = |server: Arc<Server>| Pending {
        name: namespace(server.name()),
        description: summary(&server),
        ready: Box::pin(async move {
            server.settled().await;
            server.error().map_or(Ok(()), Err)
        }),
    };
    connecting.map(pending).collect()
}

/// The system prompt's list of the servers whose tools are not declared.
pub(crate) fn section(servers: &Servers) -> String {
    let mut text = String::new();
    for server in servers.enabled() {
        let config = &server.definition.config;
        let way = match (server.state(), config.exposes(Written::Codemode), config.exposes(Written::Deferred)) {
            (State::Failed | State::NeedsAuth, ..) => "not connected; the user can see why with /mcp",
            (_, true, _) => "call its tools from a codemode script",
            (_, _, true) => "load its tools with tool_search",
            _ => continue,
        };
        let summary = summary(&server).map(|summary| format!(": {summary}")).unwrap_or_default();
        let _ = writeln!(text, "- {} ({way}){summary}", namespace(server.name()));
    }
    text.trim_end().to_owned()
}

/// A server's state for the user. The text is the server's own in part.
pub fn describe(Report { name, state, zone, source, target, exposure, tools, error, output }: &Report) -> String {
    let mut text = format!("{name}: {state} ({exposure}, {zone} zone)\n  {target}\n  from {source}");
    if *state == State::Connected {
        let named =
            |(name, own): (&String, &Written)| if own == exposure { name.clone() } else { format!("{name} [{own}]") };
        let _ = write!(text, "\n  Tools ({}): {}", tools.len(), tools.iter().map(named).collect::<Vec<_>>().join(", "));
    } else {
        text.extend(error.iter().chain([output]).flat_map(|it| it.lines()).map(|line| format!("\n  {line}")));
    }
    text
}

/// Every server's state.
pub fn status(servers: &Servers) -> String {
    let described: Vec<_> = servers.all().iter().map(|server| describe(&server.report())).collect();
    match (servers.is_on(), described.is_empty()) {
        (false, _) => "MCP is turned off.".to_owned(),
        (_, true) => "No MCP servers. Add one with `pi mcp add`.".to_owned(),
        _ => described.join("\n"),
    }
}

fn summary(server: &Server) -> Option<String> {
    let text = server.definition.config.description.clone().or_else(|| server.instructions())?;
    Some(text.trim().lines().next()?.replace(['<', '>'], " ").chars().take(SUMMARY_CHARS).collect())
}

fn spec_of(tool: &ServerTool, group: Value) -> ToolSpec {
    let structured = Some(&tool.listing["outputSchema"]).filter(|it| it.is_object()).cloned().unwrap_or(json!({}));
    let fields = json!({
        "content": { "type": "array", "items": { "type": "object" } },
        "structuredContent": structured,
        "isError": { "type": "boolean" },
        "_meta": { "type": "object" },
    });
    let output = json!({ "type": "object", "properties": fields, "required": ["content"] });
    let extra = json!({ "namespace": group, "annotations": tool.listing["annotations"], "outputSchema": output });
    ToolSpec {
        name: tool.name.clone(),
        label: tool.name.clone(),
        description: tool.description.clone(),
        parameters: tool.parameters.clone(),
        exposure: exposure(tool.exposure),
        extra: without_nulls(&extra).as_object().cloned().unwrap_or_default(),
        ..ToolSpec::default()
    }
}

fn without_nulls(object: &Value) -> Value {
    let fields = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(key, value)| (key.clone(), value.clone())).collect::<Map<_, _>>().into()
}

fn exposure(written: Written) -> Exposure {
    match written {
        Written::Direct => Exposure::Direct,
        Written::Codemode | Written::Deferred => Exposure::Deferred,
        Written::Hidden => Exposure::Hidden,
    }
}

fn failure(server: &str) -> impl Fn(McpError) -> ToolError {
    move |error| match error {
        McpError::Aborted => ToolError::Aborted,
        error => ToolError::Extension(format!("The MCP server {server} failed: {error}")),
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute(&self, ToolCall { permit, cancel, .. }: ToolCall) -> Result<ToolResult, ToolError> {
        let (server, started) = (self.server.name(), Instant::now());
        let params = json!({ "name": self.own_name, "arguments": permit.into_input() });
        let outcome = match self.server.request("tools/call", params, &cancel).await {
            Ok(result) => Ok(ToolResult {
                content: content::of_result(&result, server, &self.toolbox).await,
                details: Some(json!({ "server": server, "tool": self.own_name })),
                is_error: result["isError"] == true,
                structured_content: Some(result),
                ..ToolResult::default()
            }),
            Err(error) => Err(failure(server)(error)),
        };
        with_notes(outcome, &self.server.refusals(started).await)
    }
}
