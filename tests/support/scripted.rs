//! Short ways to run a world against the scripted model.

use super::model::{ModelServer, Reply};
use super::world::{Outcome, World};

/// A finished run, and the text of each tool result that the model got.
pub struct Ran {
    pub outcome: Outcome,
    pub results: Vec<String>,
}

impl World {
    /// Starts a model that gives these replies, and makes it this world's only one.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) -> ModelServer {
        let server = ModelServer::start(replies);
        self.write_agent("models.json", server.models_json());
        server
    }

    /// Runs print mode with `args` while the model makes these calls, one a turn. The run must succeed.
    #[track_caller]
    pub fn calls(&self, args: &[&str], calls: impl IntoIterator<Item = Reply>) -> Ran {
        let server = self.script(calls.into_iter().chain([Reply::text("done")]));
        let outcome = self.pi(&[args, &["-p", "go"]].concat()).ok();
        Ran { outcome, results: server.tool_results().into_iter().map(|result| result.text).collect() }
    }

    /// [`Self::calls`], with one bash call for each command.
    #[track_caller]
    pub fn bash(&self, args: &[&str], commands: &[&str]) -> Ran {
        self.calls(args, commands.iter().map(|command| Reply::bash(command)))
    }
}
