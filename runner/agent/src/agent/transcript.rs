//! Reading the conversation, and adding to it from outside the loop.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use picket_models::{Content, CustomMessage, Message, StopReason};

use super::Result;
use super::core::Core;
use super::queue::{Aside, Queues};
use super::stats::Tally;
use crate::compaction::context_tokens;
use crate::events::Event;
use crate::extensions::events::{Draft, Watched};
use crate::session::{Compaction, EditedContent, EntryKind, Session, SessionError};

pub struct Transcript {
    pub(super) core: Arc<Core>,
    queues: Arc<Queues>,
    session: Mutex<Session>,
    pub(super) tally: Mutex<Tally>,
}

impl Transcript {
    pub(super) fn new(core: &Arc<Core>, queues: &Arc<Queues>, session: Session) -> Self {
        Self { core: core.clone(), queues: queues.clone(), session: Mutex::new(session), tally: Mutex::default() }
    }

    pub(super) fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock()
    }

    /// What the model sees of the session.
    pub fn messages(&self) -> Vec<Arc<Message>> {
        self.session().context().messages.clone()
    }

    pub fn last_assistant_text(&self) -> Option<String> {
        let session = self.session();
        let answers = session.context().messages.iter().rev().filter_map(|message| message.as_assistant());
        let mut texts =
            answers.map(|it| (it.stop_reason, it.content.iter().filter_map(Content::as_text).collect::<String>()));
        let (_, text) = texts.find(|(reason, text)| *reason == StopReason::Stop || !text.trim().is_empty())?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Appends an entry and announces it. `proposed_id` is one under which a zone already shows it.
    pub(crate) fn append_entry(&self, proposed_id: Option<&str>, kind: EntryKind) -> Result<()> {
        let entry = self.session().append_as(proposed_id, kind)?;
        self.core.emit(Event::EntryAppended { entry });
        Ok(())
    }

    pub fn set_name(&self, name: &str) -> Result<()> {
        let name = {
            let mut session = self.session();
            session.set_name(name)?;
            session.name().map(str::to_owned)
        };
        let event = Event::SessionInfoChanged { name };
        Watched::shared(&event).into_iter().for_each(|watched| self.core.mention(watched));
        self.core.emit(event);
        Ok(())
    }

    pub fn set_label(&self, entry_id: &str, label: Option<&str>) -> Result<()> {
        self.session().set_label(entry_id, label)?;
        Ok(())
    }

    /// Whether the last thing that the model would read is not its own answer.
    pub(super) fn awaits_answer(&self) -> bool {
        let session = self.session();
        let last = session.context().messages.iter().rfind(|message| match &***message {
            Message::User(_) | Message::Assistant(_) | Message::ToolResult(_) => true,
            other => other.as_user_content().is_some(),
        });
        last.is_some_and(|message| message.as_assistant().is_none())
    }

    /// Saves a message, and gives its entry's id.
    pub(super) fn save(&self, message: &Arc<Message>) -> Result<String> {
        let kind = match &**message {
            Message::Custom(custom) => {
                let CustomMessage { custom_type, content, display, details, .. } = custom.clone();
                EntryKind::CustomMessage { custom_type, content, display, details }
            }
            _ => EntryKind::Message { message: Arc::clone(message) },
        };
        Ok(self.session().append(kind)?.id().to_owned())
    }

    /// Adds an extension's message that asks for no answer.
    pub(super) fn add_aside(&self, message: Arc<Message>) -> Result<()> {
        self.save(&message)?;
        self.core.emit(Event::MessageStart { message: Arc::clone(&message) });
        self.core.emit(Event::MessageEnd { message });
        Ok(())
    }

    pub(super) fn add_after_turn(&self) -> Result<()> {
        let waiting = self.queues.take_aside(Aside::AfterTurn);
        waiting.into_iter().try_for_each(|message| self.add_aside(message))
    }

    /// Adds all that was put aside during a run.
    pub(super) fn add_postponed(&self) -> Result<()> {
        let waiting = self.queues.take_aside(Aside::AfterRun);
        waiting.iter().try_for_each(|message| self.save(message).map(drop))?;
        self.add_after_turn()
    }

    /// Appends what a `turn_end` or `agent_before_settle` handler drafted.
    pub(super) fn add_draft(&self, draft: Draft) -> Result<()> {
        let kind = match draft {
            Draft::Custom { custom_type, data } => EntryKind::Custom { custom_type, data },
            Draft::CustomMessage { custom_type, content, display, details } => {
                EntryKind::CustomMessage { custom_type, content, display, details }
            }
            Draft::ContextEdit { target_id, replacement } => {
                let replacement = replacement.map(serde_json::from_value::<EditedContent>).transpose();
                EntryKind::ContextEdit { target_id, replacement: replacement.map_err(SessionError::from)? }
            }
            Draft::Compaction { summary, first_kept_entry_id, details, usage } => {
                let tokens_before = context_tokens(&self.session()).tokens;
                let (from_hook, system_message) = (Some(true), None);
                let compaction = Compaction {
                    summary,
                    first_kept_entry_id,
                    tokens_before,
                    details,
                    usage,
                    from_hook,
                    system_message,
                };
                EntryKind::Compaction(compaction)
            }
        };
        self.append_entry(None, kind)
    }
}
