//! Keeps the transcript in step with the agent's session and events.

use std::sync::Arc;

use picket_agent::Agent;
use picket_agent::events::{CallRef, Event, Retrying, Update};
use picket_agent::session::Entry;
use picket_agent::settings::TuiMode;
use picket_agent::tools::ToolResult;
use picket_models::{
    BashExecutionMessage, CompactionSummaryMessage, Content as Block, Message, StreamEvent, ThinkingContent, ToolCall,
    ToolResultMessage,
};
use picket_trust::user::{Topic, User};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{App, Session};
use crate::editor::Draft;
use crate::transcript::{Arguments, Content, Progress, ToolRow};
use crate::workspace::Workspace;

/// How much of a running `!` line's output is kept for the screen.
const LIVE_OUTPUT: usize = 64 << 10;

/// The transcript's items that are still changing.
#[derive(Default)]
pub struct Live {
    answer: Option<u32>,
    /// The streaming answer's tool calls, by their index in it.
    calls: Vec<(usize, u32)>,
    shell: Option<u32>,
    /// The first item since the user last did something. Notices from then on outlive a change of session.
    pub since: u32,
}

pub enum Past {
    Message(Arc<Message>),
    Entry(Arc<Entry>),
}

/// What the session holds of the current branch, from its last compaction on.
pub fn history_of(agent: &Agent) -> Vec<Past> {
    let mut history = Vec::new();
    for projected in &agent.session().context().entries {
        history.extend(projected.messages.iter().cloned().map(Past::Message));
        history.extend(
            matches!(projected.entry.tag(), "custom" | "compaction" | "branch_summary")
                .then(|| Past::Entry(projected.entry.clone())),
        );
    }
    history
}

impl App {
    pub fn begin(&mut self, session: Session, history: Vec<Past>) {
        self.session = Some(session);
        self.replace_session(history);
    }

    /// The agent has started: what was typed meanwhile is sent.
    pub fn ready(&mut self) {
        self.unseen.drain(..).for_each(|mut seen| seen.0 = None);
        self.footer.is_current = false;
        self.settle_theme();
        self.share_look();
        let early = self.early.take().unwrap_or_default();
        if early.is_empty() {
            self.offer_login();
        }
        early.into_iter().for_each(|(draft, follow_up)| self.submit(draft, follow_up));
    }

    pub fn replace_session(&mut self, history: Vec<Past>) {
        let Some(session) = self.session.clone() else { return };
        let id = session.agent.session().id().to_owned();
        if std::mem::replace(&mut self.session_id, id) != self.session_id && self.mode == TuiMode::Regular {
            let (transcript, mut context) = self.laid_out();
            let rest = transcript.unprinted(&mut context);
            let printed = self.screen.as_mut().map_or(Ok(()), |screen| screen.add_to_scrollback(&rest, self.depth));
            self.interface.complain(printed);
        }
        let notices = self.transcript.clear(self.live.since);
        self.live = Live { since: self.transcript.next_id(), ..Live::default() };
        self.workspace =
            session.station.workspace().map(|view| Workspace { view, cwd: session.agent.parts().cwd.clone() });
        self.finder = None;
        self.apply(session.agent.settings());
        self.follow_themes();
        self.share_look();
        self.transcript.push(Content::Header { own: self.welcome(), replacement: None });
        for past in history {
            match past {
                Past::Entry(entry) => self.add_entry(&entry),
                Past::Message(message) => {
                    if let Message::User(user) = &*message {
                        self.editor.remember(Draft::recalled(user.content.text().into_owned()));
                    }
                    self.add_message(message);
                }
            }
        }
        self.abandon_tools(usize::MAX);
        notices.into_iter().for_each(|notice| _ = self.transcript.push(notice));
        self.activity.queued = session.agent.queues().queued();
        self.footer.is_current = false;
        let folder = session.agent.parts().cwd.file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.title.get_or_insert(format!("pi · {folder}"));
    }

    pub fn agent_event(&mut self, event: Event) {
        if !matches!(
            event,
            Event::MessageUpdate { .. } | Event::ToolExecutionUpdate { .. } | Event::BashExecutionUpdate { .. }
        ) {
            self.footer.is_current = false;
        }
        match event {
            Event::AgentStart => {
                self.activity.run.get_or_insert_with(Instant::now);
                self.activity.phase = None;
            }
            Event::AgentSettled { .. } => {
                (self.activity.run, self.activity.phase) = (None, None);
                self.abandon_tools(1_000);
            }
            Event::MessageStart { message } if message.as_assistant().is_some() => {
                self.activity.phase = None;
                self.live.calls.clear();
                self.live.answer = Some(self.transcript.push(Content::Message { message, live: true }));
            }
            Event::MessageUpdate { assistant_message_event, .. } => self.stream(assistant_message_event),
            Event::MessageEnd { message } | Event::BashExecutionEnd { message } => {
                self.add_message(message.clone());
                message.as_assistant().into_iter().for_each(|answer| self.notice_answer(answer));
            }
            Event::ToolExecutionStart { call, args } => self.update_tool(&call, |row| {
                (row.args, row.progress) = (Arc::unwrap_or_clone(args), Progress::Running);
            }),
            Event::ToolExecutionUpdate { call, partial_result, .. } => {
                self.update_tool(&call, |row| row.result = Some(result_message(partial_result, false)));
            }
            Event::ToolExecutionEnd { call, result, is_error, .. } => self.update_tool(&call, |row| {
                (row.result, row.progress) = (Some(result_message(result, is_error)), Progress::Done);
            }),
            Event::BashExecutionUpdate { delta, .. } => {
                if let Some(Message::BashExecution(shell)) = self.live_message(self.live.shell) {
                    shell.output.push_str(&delta);
                    shell
                        .output
                        .drain(..shell.output.ceil_char_boundary(shell.output.len().saturating_sub(LIVE_OUTPUT)));
                }
            }
            Event::QueueUpdate(queued) => self.activity.queued = queued,
            Event::EntryAppended { entry } => self.add_entry(&entry),
            Event::CompactionStart { .. } => self.activity.set_phase(Some("Compacting the conversation".to_owned())),
            Event::CompactionEnd { result, error_message, .. } => {
                self.activity.phase = None;
                error_message.into_iter().for_each(|error| self.interface.warn(Topic::General, error));
                if let Some(result) = result {
                    let summary = CompactionSummaryMessage {
                        summary: result.summary,
                        tokens_before: result.tokens_before,
                        ..Default::default()
                    };
                    self.add_message(Arc::new(summary.into()));
                    self.notice_summary(result.usage.as_ref());
                }
            }
            Event::AutoRetryStart(retry) | Event::SummarizationRetryScheduled(retry) => {
                let Retrying { attempt, max_attempts, delay_ms, .. } = retry;
                self.activity
                    .set_phase(Some(format!("Retry {attempt} of {max_attempts}, after {}s", delay_ms.div_ceil(1_000))));
            }
            Event::AutoRetryEnd { .. } | Event::SummarizationRetryFinished => self.activity.phase = None,
            Event::Failed { error } => self.interface.complain(Err(error)),
            _ => {}
        }
    }

    pub(super) fn begin_shell(&mut self, command: &str, private: bool) {
        let shell = BashExecutionMessage {
            command: command.to_owned(),
            exclude_from_context: Some(private),
            ..Default::default()
        };
        self.live.shell = Some(self.transcript.push(Content::Message { message: Arc::new(shell.into()), live: true }));
        self.activity.set_phase(Some("Running".to_owned()));
    }

    fn live_message(&mut self, id: Option<u32>) -> Option<&mut Message> {
        match self.transcript.item(id?)?.change() {
            Content::Message { message, .. } => Some(Arc::make_mut(message)),
            _ => None,
        }
    }

    fn stream(&mut self, update: Update) {
        let Some(Message::Assistant(answer)) = self.live_message(self.live.answer) else { return };
        match (update.event, answer.content.last_mut()) {
            (StreamEvent::TextDelta { delta, .. }, Some(Block::Text(block))) => block.text.push_str(&delta),
            (StreamEvent::TextDelta { delta, .. }, _) => answer.content.push(Block::text(delta)),
            (StreamEvent::ThinkingDelta { delta, .. }, Some(Block::Thinking(block))) => block.thinking.push_str(&delta),
            (StreamEvent::ThinkingDelta { delta, .. }, _) => {
                answer.content.push(Block::Thinking(ThinkingContent { thinking: delta, ..Default::default() }));
            }
            (StreamEvent::ToolcallStart { content_index }, _) => {
                let call =
                    ToolCall::new(update.id.unwrap_or_default(), update.tool_name.unwrap_or_default(), Value::Null);
                let item = self.transcript.push(Content::Tool(row_of(&call, Progress::Arriving(Arguments::default()))));
                self.live.calls.push((content_index, item));
            }
            (StreamEvent::ToolcallDelta { content_index, delta }, _) => {
                let item = self
                    .live
                    .calls
                    .iter()
                    .find(|(index, _)| *index == content_index)
                    .and_then(|(_, id)| self.transcript.item(*id));
                if let Some(Content::Tool(ToolRow { progress: Progress::Arriving(arguments), .. })) =
                    item.map(|item| item.change())
                {
                    arguments.add(&delta);
                }
            }
            _ => {}
        }
    }

    /// Adds a whole message, in the place of its live form if it has one.
    fn add_message(&mut self, message: Arc<Message>) {
        let live = match &*message {
            Message::ToolResult(result) => {
                if let Some(row) = self.transcript.tool(&result.tool_call_id) {
                    (row.result, row.progress) = (Some(message), Progress::Done);
                }
                return;
            }
            Message::System(_) => return,
            Message::Custom(custom) if !custom.display => return,
            Message::Assistant(_) => self.live.answer.take(),
            Message::BashExecution(_) => self.live.shell.take(),
            _ => None,
        };
        self.put(live, Content::Message { message: message.clone(), live: false });
        if let Some(answer) = message.as_assistant() {
            let mut streamed = std::mem::take(&mut self.live.calls).into_iter().map(|(_, id)| id);
            for call in answer.tool_calls() {
                self.put(streamed.next(), Content::Tool(row_of(call, Progress::Waiting)));
            }
            streamed.for_each(|id| self.put(Some(id), Content::Lines(Vec::new())));
        }
    }

    fn put(&mut self, id: Option<u32>, content: Content) {
        match id.and_then(|id| self.transcript.item(id)) {
            Some(item) => *item.change() = content,
            None => _ = self.transcript.push(content),
        }
    }

    fn add_entry(&mut self, entry: &Entry) {
        self.notice_entry(entry);
        if entry.tag() == "custom" && self.zones.all().next().is_some() {
            self.transcript.push(Content::Entry(json!(entry)));
        }
    }

    /// A call that a tool makes has no row of its own.
    fn update_tool(&mut self, call: &CallRef, change: impl FnOnce(&mut ToolRow)) {
        if let Some(row) = self.transcript.tool(&call.tool_call_id).filter(|_| call.parent_tool_call_id.is_none()) {
            change(row);
        }
    }

    /// Marks the calls among the last `reach` items that will get no result.
    fn abandon_tools(&mut self, reach: usize) {
        for item in self.transcript.newest_first().take(reach) {
            if matches!(&item.content, Content::Tool(row) if !matches!(row.progress, Progress::Done | Progress::Abandoned))
                && let Content::Tool(row) = item.change()
            {
                row.progress = Progress::Abandoned;
            }
        }
    }
}

fn row_of(call: &ToolCall, progress: Progress) -> ToolRow {
    ToolRow { call_id: call.id.clone(), name: call.name.clone(), args: call.arguments.clone(), result: None, progress }
}

fn result_message(result: ToolResult, is_error: bool) -> Arc<Message> {
    Arc::new(
        ToolResultMessage { content: result.content, details: result.details, is_error, ..Default::default() }.into(),
    )
}
