//! Pi's extension API, across the boundary.

mod admission;
mod api;
mod authoring;
mod commands;
mod corpus;
mod events;
mod examples;
mod faults;
mod judging;
mod modules;
mod packages;
mod restricted;
mod zones;

use serde_json::Value;

use crate::support::installed;
use crate::support::rpc::Rpc;
use crate::support::world::{World, json_lines};

/// An extension whose factory is `body`. `tool(name, run)` adds a tool whose text is what `run` gives, `command` adds a
/// command, and `say` notifies, with anything but a string as JSON.
fn extension(body: &str) -> String {
    format!(
        r#"
        import * as fs from "node:fs";
        import * as sdk from "@earendil-works/pi-coding-agent";
        export default async function (pi) {{
          const text = (value) => typeof value === "string" ? value : JSON.stringify(value);
          const say = (ctx, value) => ctx.ui.notify(text(value));
          const command = (name, handler) => pi.registerCommand(name, {{ handler }});
          const tool = (name, run, more) => pi.registerTool({{
            name, label: name, description: name, parameters: {{ type: "object", properties: {{}} }}, ...more,
            execute: async (id, args, signal, onUpdate, ctx) =>
              ({{ content: [{{ type: "text", text: text(await run({{ id, args, signal, onUpdate, ctx }})) }}] }}),
          }});
          {body}
        }}"#
    )
}

fn user_extension(world: &World, name: &str, body: &str) {
    world.write_agent(format!("extensions/{name}.ts"), extension(body));
}

fn project_extension(world: &World, name: &str, body: &str) {
    world.write(format!(".pi/extensions/{name}.ts"), extension(body));
}

/// The arguments that load these of Pi's examples.
fn examples(names: &[&str]) -> Vec<String> {
    names.iter().flat_map(|name| ["-e".to_owned(), installed::example(name)]).collect()
}

fn strs(args: &[String]) -> Vec<&str> {
    args.iter().map(String::as_str).collect()
}

/// The JSON of the next notification that starts with `label` and a space.
#[track_caller]
fn said(rpc: &mut Rpc, label: &str) -> Value {
    let prefix = format!("{label} ");
    let notice = rpc.wait_for(label, |record| record["message"].as_str().is_some_and(|text| text.starts_with(&prefix)));
    serde_json::from_str(&notice["message"].as_str().unwrap()[prefix.len()..]).unwrap()
}

/// The audit log's records of one kind.
fn audited(world: &World, event: &str) -> Vec<Value> {
    let records = world.pi(&["audit", "--json"]).ok().stdout;
    let records = serde_json::from_str(&records).unwrap_or_else(|_| json_lines(&records));
    records.into_iter().filter(|record| record["event"] == event).collect()
}

fn entries(world: &World, session: usize) -> Vec<Value> {
    json_lines(&world.read(&world.sessions()[session]))
}
