//! The three tools that list and read servers' resources.

use std::sync::Arc;

use async_trait::async_trait;
use picket_mcp::config::Exposure as Written;
use picket_mcp::{McpError, Server, Servers};
use picket_models::Content;
use picket_policy::ZoneId;
use serde_json::{Value, json};

use super::{content, exposure, failure};
use crate::tools::{Tool, ToolCall, ToolError, ToolResult, ToolSpec, Toolbox};

/// Each tool's name and description, its method, and the key of the answer's list.
const TOOLS: [[&str; 4]; 3] = [
    ["list_mcp_resources", "List the resources of one MCP server, or of all.", "resources/list", "resources"],
    [
        "list_mcp_resource_templates",
        "List the URI templates of the resources that MCP servers do not list one by one.",
        "resources/templates/list",
        "resourceTemplates",
    ],
    ["read_mcp_resource", "Read one resource of an MCP server.", READ, "contents"],
];
const READ: &str = "resources/read";

struct ResourceTool {
    spec: ToolSpec,
    method: &'static str,
    key: &'static str,
    servers: Servers,
    toolbox: Toolbox,
}

pub(super) fn tools(servers: &Servers, toolbox: &Toolbox) -> Vec<(ZoneId, Arc<dyn Tool>)> {
    let Some(widest) = offering(servers).iter().map(|it| it.definition.config.exposure()).max() else {
        return Vec::new();
    };
    let tool = |[name, description, method, key]: [&'static str; 4]| {
        let server = json!({ "type": "string", "description": "The server's name" });
        let parameters = match method {
            READ => {
                json!({ "type": "object", "properties": { "server": server, "uri": { "type": "string" } }, "required": ["server", "uri"] })
            }
            _ => json!({ "type": "object", "properties": { "server": server } }),
        };
        let extra = [("annotations", json!({ "readOnlyHint": true })), ("outputSchema", json!({ "type": "object" }))];
        let spec = ToolSpec {
            name: name.to_owned(),
            label: name.to_owned(),
            description: description.to_owned(),
            parameters,
            exposure: exposure(widest),
            default_active: Some(true),
            extra: extra.map(|(key, value)| (key.to_owned(), value)).into_iter().collect(),
            ..ToolSpec::default()
        };
        let tool = ResourceTool { spec, method, key, servers: servers.clone(), toolbox: toolbox.clone() };
        (ZoneId::TOOLS, Arc::new(tool) as Arc<dyn Tool>)
    };
    TOOLS.map(tool).into()
}

fn offering(servers: &Servers) -> Vec<Arc<Server>> {
    let offers =
        |server: &Arc<Server>| server.has_resources() && server.definition.config.exposure() != Written::Hidden;
    servers.enabled().into_iter().filter(offers).collect()
}

#[async_trait]
impl Tool for ResourceTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute(&self, ToolCall { permit, cancel, .. }: ToolCall) -> Result<ToolResult, ToolError> {
        let input = permit.into_input();
        cancel.run_until_cancelled(self.servers.settled()).await.ok_or(ToolError::Aborted)?;
        let mut servers = offering(&self.servers);
        if let Some(name) = input["server"].as_str().filter(|name| !name.is_empty() || self.method == READ) {
            let named = self.servers.named(name).map_err(failure(name))?;
            servers.retain(|server| Arc::ptr_eq(server, &named));
            servers.first().ok_or_else(|| failure(name)(McpError::Withheld("it offers no resources".to_owned())))?;
        }
        let (mut items, mut blocks) = (Vec::new(), Vec::new());
        for server in servers {
            if self.method == READ {
                let read = server
                    .request(READ, json!({ "uri": input["uri"] }), &cancel)
                    .await
                    .map_err(failure(server.name()))?;
                items = read[self.key].as_array().cloned().unwrap_or_default();
                for item in items.iter().take(content::MOST_BLOCKS) {
                    blocks.push(content::of_resource(item, &self.toolbox).await);
                }
            } else {
                let listed = server.list(self.method, self.key, &cancel).await.map_err(failure(server.name()))?;
                items.extend(listed.into_iter().filter_map(|item| shown(item, server.name())));
            }
        }
        let mut answer = input;
        answer[self.key] = items.into();
        blocks.extend((self.method != READ).then(|| Content::text(answer.to_string())));
        let content = content::bounded(blocks, &self.toolbox).await;
        Ok(ToolResult { content, structured_content: Some(answer), ..ToolResult::default() })
    }
}

/// `None` for a page of an MCP App, which nothing here draws.
fn shown(mut item: Value, server: &str) -> Option<Value> {
    let fields = item.as_object_mut()?;
    fields.shift_remove("icons");
    fields.insert("server".to_owned(), server.into());
    let is_page =
        ["uri", "uriTemplate"].iter().any(|key| item[key].as_str().is_some_and(|uri| uri.starts_with("ui://")));
    (!is_page).then_some(item)
}
