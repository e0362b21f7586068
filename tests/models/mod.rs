//! Providers, models and keys.

mod auth;
mod calls;
mod catalogue;
mod clouds;
mod differential;
mod faults;
mod formats;
mod llama;
mod logins;
mod loose;
mod messages;
mod providers;
mod replay;
mod requests;
mod routing;
mod runs;
mod tasks;
mod tools;

use std::sync::Arc;

use picket_models::registry::{self, ModelsFile, Provider};
use picket_models::{
    Completion, Credentials, Direct, Endpoint, Message, Model, Outcome, Request, StreamEvent, SystemMessage, Tool, wire,
};
use serde_json::{Value, json};

use crate::support::model::{Api, KEY, MODEL, ModelServer};
use crate::support::world::World;

/// The server's model, with `changes` as its entry in `modelOverrides`.
fn model_with(server: &ModelServer, api: Api, changes: Value) -> Arc<Model> {
    let mut provider = server.provider(api);
    provider["modelOverrides"] = json!({MODEL: changes});
    providers(json!({"test": provider})).last().unwrap().model(MODEL).unwrap().clone()
}

/// The built-in providers, and those of a `models.json` with nothing wrong in it.
fn providers(entries: Value) -> Vec<Arc<Provider>> {
    let file = ModelsFile::parse(json!({"providers": entries}).to_string()).unwrap();
    let (providers, warnings) = registry::providers(&file, &Default::default(), |_| Default::default());
    assert_eq!(warnings, [""; 0]);
    providers
}

fn configure(world: &World, providers: Value) {
    world.write_agent("models.json", json!({"providers": providers}).to_string());
}

fn model(server: &ModelServer, api: Api) -> Arc<Model> {
    model_with(server, api, json!({}))
}

/// A request with a prompt and a `bash` tool, then `messages`.
fn request(model: &Arc<Model>, messages: impl IntoIterator<Item = Message>) -> Request {
    let schema = json!({"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]});
    let system = SystemMessage::new("Be brief.", vec![Tool::new("bash", "Runs a command.", schema)]);
    let messages = std::iter::once(system.into()).chain(messages).map(Arc::new).collect();
    Request { model: model.clone(), messages, options: Default::default(), hooks: None, cancel: Default::default() }
}

fn endpoint() -> Endpoint {
    Endpoint {
        transport: Arc::new(Direct::default()),
        credentials: Credentials { key: Some(KEY.into()), ..Credentials::default() },
        check: Arc::new(|_| Ok(())),
    }
}

fn start(request: Request, endpoint: Endpoint) -> Completion {
    Completion::new(&request.clone(), wire::stream(request, endpoint))
}

async fn answer(request: Request) -> Outcome {
    start(request, endpoint()).finish().await
}

async fn events(request: Request) -> (Vec<StreamEvent>, Outcome) {
    let (mut completion, mut events) = (start(request, endpoint()), Vec::new());
    while let Some(event) = completion.next().await {
        events.push(event);
    }
    (events, completion.finish().await)
}

fn message(json: Value) -> Message {
    serde_json::from_value(json).unwrap()
}
