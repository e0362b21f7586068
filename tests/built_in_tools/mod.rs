//! read, bash, edit, write, grep, find and ls.

mod files;
mod replacing;
mod shell;

use serde_json::Value;

use crate::support::model::Reply;
use crate::support::world::World;

/// A tool's result as `--mode json` reports it.
#[derive(Debug)]
struct Answer {
    text: String,
    failed: bool,
    result: Value,
}

/// Has the model make the calls of each reply, with every built-in tool enabled.
fn answers(world: &World, replies: impl IntoIterator<Item = Reply>) -> Vec<Answer> {
    let ran = world.calls(&["--mode", "json", "--tools", "read,bash,edit,write,grep,find,ls"], replies);
    let ends = ran.outcome.events().into_iter().filter(|event| event["type"] == "tool_execution_end");
    ends.map(|end| Answer {
        text: end["result"]["content"][0]["text"].as_str().unwrap().to_owned(),
        failed: end["isError"] == true,
        result: end["result"].clone(),
    })
    .collect()
}

/// One call a turn.
fn call<const N: usize>(world: &World, calls: [(&str, Value); N]) -> [Answer; N] {
    answers(world, calls.map(|(tool, arguments)| Reply::tool(tool, arguments))).try_into().unwrap()
}

impl Answer {
    #[track_caller]
    fn fails(&self, part: &str) {
        assert!(self.failed && self.text.contains(part), "expected a failure with {part:?}: {self:?}");
    }

    #[track_caller]
    fn ok(&self) -> &str {
        assert!(!self.failed, "{self:?}");
        &self.text
    }
}
