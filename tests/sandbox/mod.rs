//! The engine, the image, zones and their link.

mod commands;
mod discovery;
mod engines;
mod failures;
mod guest;
mod hostile;
pub mod isolation;
mod lifetime;
mod link;
mod shell;
mod zones;

use crate::support::model::{ModelServer, Reply};
use crate::support::world::World;

/// Starts a model that gives these replies and then says "done", and makes it the world's.
fn script_model(world: &World, replies: impl IntoIterator<Item = Reply>) -> ModelServer {
    let model = ModelServer::start(replies.into_iter().chain([Reply::text("done")]));
    world.write_agent("models.json", model.models_json());
    model
}

/// The text of each tool result that the model got, in order.
fn results(model: &ModelServer) -> Vec<String> {
    model.tool_results().into_iter().map(|result| result.text).collect()
}
