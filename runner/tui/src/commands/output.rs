//! `/output`: all of a command's output that was cut. The tools zone keeps it until it ends.

use picket_agent::session::Session;
use picket_agent::{Agent, AgentError};
use picket_models::Message;

use super::Outcome;
use super::sessions::file_name;
use crate::interface::Interface;
use crate::list::Row;
use crate::outline::{calls_by_result, excerpt};
use crate::text::Clean;
use crate::transcript::headline;

/// How much of an output's end a page shows.
const SHOWN: usize = 4 << 20;

/// Each cut output's command and its file in the zone, the newest first.
fn cut_outputs(session: &Session) -> Vec<(String, String)> {
    let calls = calls_by_result(session);
    let entries = session.branch().iter().rev();
    let outputs = entries.filter_map(|entry| match &**entry.message()? {
        Message::BashExecution(shell) if shell.truncated => {
            Some((shell.command.clone(), shell.full_output_path.clone()?))
        }
        Message::ToolResult(result) => {
            let (call, file) = (calls.get(entry.id())?, result.details.as_ref()?["fullOutputPath"].as_str()?);
            Some((headline(&call.name, &call.arguments).1, file.to_owned()))
        }
        _ => None,
    });
    outputs.collect()
}

pub(super) async fn show(argument: &str, ui: &Interface, agent: &Agent) -> Outcome {
    let outputs = cut_outputs(&agent.session());
    let chosen = match outputs.len() {
        0 => return Err("no command's output was cut".into()),
        1 => Some(0),
        _ => ui.pick("Output of", outputs.iter().map(|(command, _)| Row::new(excerpt(command), "")).collect(), 0).await,
    };
    let Some((_, file)) = chosen.map(|index| &outputs[index]) else { return Ok(()) };
    let output = agent.full_output(file).await.map_err(|error| match error {
        AgentError::Refused(refusal) => refusal.to_string(),
        error => format!("{error}. An output is kept until the tools zone ends"),
    })?;
    if let Some(name) = file_name(argument) {
        let saved = agent.session().write_out(Some(name), "log", &output)?;
        ui.say(format!("Saved to {}", saved.display()));
        return Ok(());
    }
    let title = if output.len() > SHOWN { "Output, the last 4 MiB (/output FILE saves all)" } else { "Output" };
    let text = String::from_utf8_lossy(&output[output.len().saturating_sub(SHOWN)..]);
    ui.page(title, Clean::plain(&text).as_str()).await;
    Ok(())
}
