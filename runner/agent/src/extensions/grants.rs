//! What a zone may do. Every message from a zone, and every answer to an event, is judged here before it has any effect.

use picket_image::messages::extension::{Grant, Handled, UiUpdate, ZoneCall};
use picket_image::messages::ui::UiCall;
use picket_policy::Level;
use serde::Serialize;

use super::events::{HookEvent, Reply};

/// The most of [`bytes_kept`] that a restricted zone gets between reloads.
pub const RESTRICTED_BYTES: usize = 16 << 20;

/// The grants beyond [`Grant::Basic`].
const FOR_TRUSTED: [Grant; 8] = [
    Grant::Rewrite,
    Grant::Replace,
    Grant::Editor,
    Grant::SendMessages,
    Grant::CallTools,
    Grant::Models,
    Grant::Session,
    Grant::Broadcast,
];

#[derive(Clone, Debug, thiserror::Error)]
#[error("a restricted project's extensions may not {}. `pi trust allow` lifts that", ability(*.0))]
pub struct Refusal(pub Grant);

pub fn check(level: Level, grant: Grant) -> Result<(), Refusal> {
    match (level, grant) {
        (Level::Trusted, _) | (Level::Restricted, Grant::Basic) => Ok(()),
        _ => Err(Refusal(grant)),
    }
}

/// What the level lacks, each with the words that its guest throws.
pub fn withheld(level: Level) -> Vec<(Grant, String)> {
    FOR_TRUSTED.into_iter().filter_map(|grant| Some((grant, check(level, grant).err()?.to_string()))).collect()
}

/// A call's name for the audit log, and the grant that it needs.
pub fn for_call(call: &ZoneCall) -> (&'static str, Grant) {
    match call {
        // Taking another's name needs `Grant::Replace`, which is checked where the names are known.
        ZoneCall::Register { .. } => ("register", Grant::Basic),
        ZoneCall::Report { .. } => ("report", Grant::Basic),
        ZoneCall::Print { .. } => ("console", Grant::Basic),
        ZoneCall::Progress { .. } => ("onUpdate", Grant::Basic),
        ZoneCall::Ask { .. } => ("dialog", Grant::Basic),
        ZoneCall::Prompting { .. } => ("custom", Grant::Basic),
        ZoneCall::RenderPrompt { .. } => ("getSystemPrompt", Grant::Basic),
        ZoneCall::WaitForIdle => ("waitForIdle", Grant::Basic),
        ZoneCall::AppendEntry { .. } => ("appendEntry", Grant::Basic),
        ZoneCall::SetLabel { .. } => ("setLabel", Grant::Basic),
        ZoneCall::Show { update, .. } => match update {
            UiUpdate::Notify { .. } | UiUpdate::Status { .. } | UiUpdate::Widget { .. } | UiUpdate::Title { .. } => {
                ("ui", Grant::Basic)
            }
            UiUpdate::EditorText { .. } => ("setEditorText", Grant::Editor),
            UiUpdate::Paste { .. } => ("pasteToEditor", Grant::Editor),
        },
        ZoneCall::Ui(call) => match call {
            UiCall::Draw { .. }
            | UiCall::Remove { .. }
            | UiCall::Offer { .. }
            | UiCall::Stale { .. }
            | UiCall::SetWorking { .. }
            | UiCall::SetToolsExpanded { .. }
            | UiCall::SetTheme { .. } => ("ui", Grant::Basic),
            UiCall::FilterKeys { .. } => ("onTerminalInput", Grant::Editor),
            UiCall::ProvideCompletions { .. } => ("addAutocompleteProvider", Grant::Editor),
            UiCall::DrawEditor { .. } | UiCall::Submit { .. } | UiCall::Action { .. } => {
                ("setEditorComponent", Grant::Editor)
            }
        },

        ZoneCall::SendMessage { .. } => ("sendMessage", Grant::SendMessages),
        ZoneCall::SendUserMessage { .. } => ("sendUserMessage", Grant::SendMessages),
        ZoneCall::Broadcast(_) => ("events.emit", Grant::Broadcast),

        ZoneCall::SetActiveTools { .. } => ("setActiveTools", Grant::Replace),
        ZoneCall::McpServer { .. } => ("registerMcpServer", Grant::CallTools),
        ZoneCall::CallTool { .. } => ("executeTool", Grant::CallTools),
        ZoneCall::CallBuiltin { .. } => ("built-in tool", Grant::CallTools),
        ZoneCall::CallShell { .. } => ("built-in shell", Grant::CallTools),
        ZoneCall::WithFile { .. } => ("withFileMutationQueue", Grant::CallTools),

        // Only a level that has `Grant::CallTools` has this one, and a child needs both.
        ZoneCall::ChildSession { .. } => ("pi command", Grant::Models),
        ZoneCall::Models(_) => ("a model or provider call", Grant::Models),
        ZoneCall::SetModel { .. } => ("setModel", Grant::Models),
        ZoneCall::SetThinkingLevel { .. } => ("setThinkingLevel", Grant::Models),
        ZoneCall::AppendUsage { .. } => ("appendUsage", Grant::Models),

        ZoneCall::SeedEntry { .. } => ("newSession setup", Grant::Session),
        ZoneCall::SetSessionName { .. } => ("setSessionName", Grant::Session),
        ZoneCall::Interrupt => ("abort", Grant::Session),
        ZoneCall::Shutdown => ("shutdown", Grant::Session),
        ZoneCall::Compact { .. } => ("compact", Grant::Session),
        ZoneCall::NewSession { .. } => ("newSession", Grant::Session),
        ZoneCall::Fork { .. } => ("fork", Grant::Session),
        ZoneCall::NavigateTree { .. } => ("navigateTree", Grant::Session),
        ZoneCall::SwitchSession { .. } => ("switchSession", Grant::Session),
        ZoneCall::Reload => ("reload", Grant::Session),
    }
}

/// About how many bytes the host keeps, in memory or in the session, because of a call that [`Grant::Basic`] allows.
pub fn bytes_kept(call: &ZoneCall) -> usize {
    const ANY_RECORD: usize = 1024;
    match call {
        ZoneCall::Register { item, .. } => ANY_RECORD + json_length(item),
        ZoneCall::AppendEntry { custom_type, data, .. } => ANY_RECORD + json_length(&(custom_type, data)),
        ZoneCall::SetLabel { label, .. } => ANY_RECORD + json_length(label),
        _ => 0,
    }
}

fn json_length(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// Takes out of an answer all that the event has no use for or the level does not allow, and says what was refused.
pub fn limit<E: HookEvent>(level: Level, answer: &mut Handled) -> Result<(), Refusal> {
    let judge = |needs: Option<Grant>, is_given: bool| needs.filter(|_| is_given).map(|grant| check(level, grant));
    let changes = judge(E::Open::NEEDS, !answer.changes.is_empty());
    let result = judge(E::Answer::NEEDS, answer.result.is_some());
    if !matches!(changes, Some(Ok(()))) {
        answer.changes.clear();
    }
    answer.result.take_if(|_| !matches!(result, Some(Ok(()))));
    changes.into_iter().chain(result).collect()
}

fn ability(grant: Grant) -> &'static str {
    match grant {
        Grant::Basic => "run",
        Grant::Rewrite => "rewrite input, calls, results, context, prompts or payloads",
        Grant::Replace => "replace a tool or a command, or choose the active tools",
        Grant::Editor => "touch the editor",
        Grant::SendMessages => "send messages",
        Grant::CallTools => "call tools",
        Grant::Models => "call, register or change models",
        Grant::Session => "change the session",
        Grant::Broadcast => "send events to other zones",
    }
}
