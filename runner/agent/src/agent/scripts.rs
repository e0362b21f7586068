//! `codemode` and `tool_search`: the ways to tools that are not declared to the model.
//!
//! A script runs in the tools zone, in Pi's own engine. Each tool that it calls is a nested call, and is admitted here.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use picket_image::layout::{GUEST, HOME};
use picket_image::process::{self, Command, Process};
use picket_mcp::is_declarable;
use picket_policy::ZoneId;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::sync::CancellationToken;

use super::nested::NestedCall;
use super::registry::Caller;
use super::{Agent, WeakAgent};
use crate::extensions::Pending;
use crate::resources::{CODEMODE, TOOL_SEARCH};
use crate::session::EntryKind;
use crate::tools::{Exposure, Tool, ToolCall, ToolError, ToolResult, ToolSpec};

const STORE: &str = "codemode-store";
/// What a script has in it when it may use a tool that it does not name.
const LOOKUPS: [&str; 7] = ["api(", "ALL_TOOLS", "searchTools", "describe", "tools[", "(tools)", "_mcp_resource"];
const LINE_LIMIT: usize = 32 << 20;
/// How many of a script's calls run at once. The others wait.
const MOST_CALLS: usize = 64;

const SCRIPTING: &str = "\
Run a JavaScript script that calls tools. Only what it returns or prints comes back, so use it to chain calls, make \
them side by side, and filter large results. It is the body of an async function, with no Node, network or timers.
- `await tools.NAME(args)` calls a tool, and throws if that fails. bash gives { output, exit_code }, an MCP tool gives \
{ content, structuredContent, isError }, and most others give their text.
- `await api(\"SERVER\", \"TOOL\", { query })` shows signatures. Look an MCP tool up before you call it.
- `models.getAvailableOfType(\"classifier\" or \"image\")` lists decision and image models. Call them with \
`models.classify(model, { state, questions })` and `models.generateImages(model, { input })`.
- `return value`, `text(value)`, `image(block)` and `console.log()` make the output.
- `store(key, value)` and `load(key)` keep small values between scripts.";

struct Script {
    spec: ToolSpec,
    agent: WeakAgent,
}

/// A line from the zone.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Said {
    Call { id: u32, name: String, arguments: Value },
    Task { id: u32, provider: String, model: String, task: Value },
    Cancel { id: u32 },
    Update { result: ToolResult },
    Store { data: Value },
    Done { result: ToolResult },
}

pub(super) fn tools(agent: &WeakAgent) -> Vec<Arc<dyn Tool>> {
    let code = json!({ "code": { "type": "string", "description": "The script's source" } });
    let search = json!({
        "query": { "type": "string", "description": "What the tool should do, in a few words" },
        "limit": { "type": "integer", "minimum": 1, "description": "The most tools to load (default 8)" },
    });
    let searching = "Search the tools that are not loaded yet, such as those of MCP servers. The matches can be called from your next turn on.";
    let specs = [
        (CODEMODE, "Run a script that calls other tools", SCRIPTING, code, "code"),
        (TOOL_SEARCH, "Find and load further tools", searching, search, "query"),
    ];
    let tool = |(name, snippet, description, properties, required): (&str, &str, &str, Value, &str)| {
        let parameters = json!({ "type": "object", "properties": properties, "required": [required] });
        let spec =
            ToolSpec { exposure: Exposure::ModelOnly, ..ToolSpec::built_in(name, snippet, description, parameters) };
        Arc::new(Script { spec, agent: agent.clone() }) as Arc<dyn Tool>
    };
    specs.map(tool).into()
}

#[async_trait]
impl Tool for Script {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn execute(&self, call: ToolCall) -> Result<ToolResult, ToolError> {
        let (agent, cancel) = (self.agent.upgrade().ok_or(ToolError::Aborted)?, &call.cancel);
        // A server that is slow to connect holds up only the scripts that may want it.
        let code = call.permit.input()["code"].as_str();
        let is_wanted =
            |name: &str| code.is_none_or(|code| LOOKUPS.iter().chain([&name]).any(|word| code.contains(word)));
        let mut servers = agent.parts().mcp.enabled();
        servers.retain(|server| is_wanted(&picket_mcp::namespace(server.name())));
        cancel.run_until_cancelled(join_all(servers.iter().map(|it| it.settled()))).await.ok_or(ToolError::Aborted)?;
        if self.spec.name == TOOL_SEARCH {
            return search(&agent, &call).await;
        }
        // In this order, so that a tool which comes in between is in one of the two.
        let pending = [crate::mcp::pending(&agent.parts().mcp), agent.extensions().pending_namespaces()];
        let (pending, tools) = (Vec::from_iter(pending.into_iter().flatten()), callable(&agent));
        let coming: Vec<_> =
            pending.iter().map(|it| json!({ "name": it.name, "description": it.description })).collect();
        let names_models = code.is_some_and(|code| code.contains("models"));
        let models = if names_models { agent.parts().inference.models_for_scripts() } else { Vec::new() };
        let stored = {
            let session = agent.session();
            let is_stored =
                |kind: &EntryKind| matches!(kind, EntryKind::Custom { custom_type, .. } if custom_type == STORE);
            json!(session.branch().iter().filter(|entry| is_stored(entry.kind())).collect::<Vec<_>>())
        };
        run(
            &agent,
            &call,
            json!({ "id": call.id, "code": code, "tools": tools, "stored": stored, "pending": coming, "models": models }),
            pending,
        )
        .await
    }
}

fn callable(agent: &Agent) -> Vec<Value> {
    let mut tools = agent.loadout().all_tools();
    tools.retain(|it| agent.loadout().find(&it.spec().name, Caller::Tool).is_some());
    tools.iter().map(|tool| for_scripts(tool.spec())).collect()
}

fn for_scripts(spec: &ToolSpec) -> Value {
    let mut tool = json!(spec);
    if spec.name == crate::admission::BASH && !spec.extra.contains_key("outputSchema") {
        let fields = json!({ "output": { "type": "string" }, "truncated": { "type": "boolean" }, "exit_code": { "type": "number" } });
        tool["outputSchema"] = json!({ "type": "object", "properties": fields });
    }
    tool
}

/// The zone ranks the tools. Only those that were put to it can be loaded.
async fn search(agent: &Agent, call: &ToolCall) -> Result<ToolResult, ToolError> {
    let (mut active, mut unloaded) = (agent.loadout().active_tools(), agent.loadout().all_tools());
    unloaded.retain(|it| {
        matches!(it.spec().exposure, Exposure::Codemode | Exposure::Deferred) && !active.contains(&it.spec().name)
    });
    let tools: Vec<_> = unloaded.iter().map(|tool| tool.spec()).filter(|it| is_declarable(&it.parameters)).collect();
    let answer = run(agent, call, json!({ "search": call.permit.input(), "tools": tools }), Vec::new()).await?;
    let Some(ranked) = &answer.details else { return Ok(answer) };
    let found: Vec<_> =
        ranked.as_array().into_iter().flatten().filter_map(|name| tools.iter().find(|it| *name == it.name)).collect();
    let names: Vec<_> = found.iter().map(|tool| tool.name.clone()).collect();
    active.extend(names.clone());
    agent.loadout().set_active_tools(&active);
    let lines = found
        .iter()
        .map(|tool| format!("\n- {}: {}", tool.name, tool.description.trim().lines().next().unwrap_or_default()));
    let text = if found.is_empty() {
        "No tool matches.".to_owned()
    } else {
        format!("These can be called now:{}", lines.collect::<String>())
    };
    Ok(ToolResult { details: Some(json!({ "loaded": names })), ..ToolResult::text(text) })
}

async fn run(agent: &Agent, call: &ToolCall, job: Value, pending: Vec<Pending>) -> Result<ToolResult, ToolError> {
    let (program, args) =
        ("/opt/picket/bin/node".to_owned(), vec!["--no-warnings".to_owned(), format!("{GUEST}/scripts.mts")]);
    let command = Command { program, args, cwd: HOME.to_owned(), stdin: true, ..Command::default() };
    let Process { io, exit } = process::spawn(&agent.parts().toolbox.link().await?, command);
    let (output, mut input) = tokio::io::split(io);
    let (answers, mut outbox) = tokio::sync::mpsc::unbounded_channel();
    answers.send(job).ok();
    let writing = async {
        while let Some(line) = outbox.recv().await {
            input.write_all(format!("{line}\n").as_bytes()).await.ok();
        }
    };

    let (mut lines, mut calls) =
        (FramedRead::new(output, LinesCodec::new_with_max_length(LINE_LIMIT)), FuturesUnordered::new());
    let (over, mut cancels) = (call.cancel.child_token(), HashMap::<u32, CancellationToken>::new());
    let is_script = call.permit.tool() == CODEMODE;
    let mut pending: FuturesUnordered<_> =
        pending.into_iter().map(|it| it.ready.map(move |ready| (it.name, ready))).collect();
    let serving = async {
        loop {
            let line = tokio::select! {
                Some((id, result)) = calls.next() => {
                    cancels.remove(&id);
                    answers.send(json!({ "id": id, "result": result })).ok();
                    continue;
                }
                Some((name, ready)) = pending.next() => {
                    answers.send(json!({ "settled": name, "error": ready.err(), "callable": callable(agent) })).ok();
                    continue;
                }
                line = lines.next(), if calls.len() < MOST_CALLS => line,
            };
            let Some(Ok(line)) = line else { return Ok(None) };
            match serde_json::from_str(&line)? {
                Said::Call { id, name, arguments } if is_script => {
                    let cancel = cancels.entry(id).or_insert_with(|| over.child_token()).clone();
                    let nested =
                        NestedCall { parent_id: call.id.clone(), name, arguments, cancel, on_update: Arc::new(drop) };
                    calls.push(async move { (id, json!(agent.call_tool(nested).await.result)) }.boxed());
                }
                Said::Task { id, provider, model, task } if is_script => {
                    let cancel = cancels.entry(id).or_insert_with(|| over.child_token()).clone();
                    let inference = agent.parts().inference.clone();
                    calls.push(
                        async move { (id, inference.perform(ZoneId::TOOLS, &provider, &model, task, &cancel).await) }
                            .boxed(),
                    );
                }
                Said::Cancel { id } => cancels.remove(&id).into_iter().for_each(|cancel| cancel.cancel()),
                Said::Update { result } => (call.on_update)(result),
                Said::Store { data } if is_script => {
                    let entry = EntryKind::Custom { custom_type: STORE.to_owned(), data: Some(data) };
                    agent.transcript().append_entry(None, entry).map_err(|error| ToolError::Host(error.into()))?;
                }
                Said::Done { result } => return Ok(Some(ToolResult { usage: None, terminate: false, ..result })),
                Said::Call { .. } | Said::Task { .. } | Said::Store { .. } => return Ok(None),
            }
        }
    };
    let outcome = tokio::select! {
        outcome = serving => outcome,
        () = writing => Ok(None),
        () = call.cancel.cancelled() => Err(ToolError::Aborted),
    };
    // Each call that is still under way is ended, and gets its events and its record.
    over.cancel();
    while calls.next().await.is_some() {}
    match outcome? {
        Some(result) => Ok(result),
        None => {
            let exit = tokio::time::timeout(std::time::Duration::from_secs(2), exit).await.ok().and_then(Result::ok);
            Err(ToolError::Extension(format!(
                "The script's engine ended. {}",
                exit.map(|it| it.stderr).unwrap_or_default()
            )))
        }
    }
}
