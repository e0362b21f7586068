//! A server's tools, under the names that Pi gives them.

use std::collections::HashMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::{Definition, Exposure};

pub const PREFIX: &str = "mcp__";
const NAME_LIMIT: usize = 64;
const MOST_TOOLS: usize = 2000;

#[derive(Debug, PartialEq)]
pub struct ServerTool {
    /// `mcp__SERVER__TOOL`.
    pub name: String,
    /// What the server calls it.
    pub own_name: String,
    pub description: String,
    pub parameters: Value,
    pub exposure: Exposure,
    /// The rest of what the server says of it.
    pub listing: Value,
}

/// Whether every provider takes the names of these parameters.
pub fn is_declarable(parameters: &Value) -> bool {
    let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    parameters["properties"].as_object().is_none_or(|properties| properties.keys().all(is_plain))
}

pub fn namespace(server: &str) -> String {
    format!("{PREFIX}{}", plain(server))
}

pub(crate) fn tools_of(server: &Definition, listed: Vec<Value>) -> Vec<ServerTool> {
    let named = listed.into_iter().take(MOST_TOOLS).filter_map(|it| Some((it["name"].as_str()?.to_owned(), it)));
    let (named, mut counts): (indexmap::IndexMap<_, _>, _) = (named.collect(), HashMap::<_, usize>::new());
    named.keys().for_each(|name| *counts.entry(plain(name)).or_default() += 1);
    let tool = |(own_name, mut listing): (String, Value)| {
        let mut name = format!("{}__{}", namespace(&server.name), plain(&own_name));
        if name.len() > NAME_LIMIT || counts[&plain(&own_name)] > 1 {
            let hash = hex::encode(&Sha256::digest(format!("{}\0{own_name}", server.name))[..4]);
            name = format!("{}_{hash}", &name[..name.len().min(NAME_LIMIT - 9)]);
        }
        let mut parameters = json!({ "type": "object", "properties": {} });
        if let (Value::Object(all), Value::Object(own)) = (&mut parameters, listing["inputSchema"].take()) {
            all.extend(own);
        }
        let description =
            ["description", "title"].iter().find_map(|key| listing[key].as_str()).unwrap_or(&own_name).into();
        let exposure = server.config.exposure_of(&own_name);
        let tool = ServerTool { name, own_name, description, parameters, exposure, listing };
        // Declaring it would fail every request.
        let is_moved = exposure == Exposure::Direct && !is_declarable(&tool.parameters);
        ServerTool { exposure: if is_moved { Exposure::Codemode } else { exposure }, ..tool }
    };
    named.into_iter().map(tool).collect()
}

fn plain(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}
