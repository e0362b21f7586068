//! Opening a stored session, and mending what a crash left of it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use picket_models::{Content, Message, ToolResultMessage, now_ms};

use super::journal::{Journal, SESSION_LIMIT};
use super::parse::{Parsed, join_lines, parse};
use super::store::is_id;
use super::{Session, SessionError, SessionStore};

const UNANSWERED: &str = "The session ended before this call returned. Whether it took effect is unknown, and it was \
    not run again. Check before you repeat it.";

impl SessionStore {
    /// Opens a session file for this process alone. A missing or empty file becomes a new session in `cwd`.
    pub fn open(&self, path: &Path, cwd: &Path) -> Result<Session, SessionError> {
        let mut session = self.start(cwd, None, None, false);
        session.path = Some(path.to_owned());
        let Some(mut journal) = Journal::open(&self.files, path)? else { return Ok(session) };
        let bytes = journal.read()?;
        if bytes.is_empty() {
            journal.append(&join_lines(&session.header, std::iter::empty())?)?;
            session.journal = Some(journal);
            return Ok(session);
        }
        let Parsed { header, entries, damaged, torn, mend } = parse(bytes.into(), path)?;
        session.journal = Some(journal.mend(&self.files, mend)?);
        if Path::new(&header.cwd).is_absolute() {
            session.cwd = PathBuf::from(&header.cwd);
        }
        session.header = header;
        session.fill(entries, !damaged.is_empty());
        session.note_damage(path, &damaged, torn);
        session.answer_open_calls()?;
        Ok(session)
    }

    /// A stored session to look at, as if it were of `cwd`. Its file is neither locked nor changed.
    pub fn view(&self, path: &Path, cwd: &Path) -> Result<Session, SessionError> {
        let missing = || SessionError::NoMatch(path.display().to_string());
        let bytes = self.files.read(path, SESSION_LIMIT)?.ok_or_else(missing)?;
        let Parsed { header, entries, damaged, torn, .. } = parse(bytes.into(), path)?;
        let mut session = Session::new(self.clone(), header, cwd.to_owned(), Some(path.to_owned()));
        session.fill(entries, !damaged.is_empty());
        session.note_damage(path, &damaged, torn);
        Ok(session)
    }

    /// Copies the whole tree of a stored session into a new one in `cwd`. The source is only read.
    pub fn fork_file(&self, source: &Path, cwd: &Path, id: Option<String>) -> Result<Session, SessionError> {
        let Session { header, path, .. } = self.start(cwd, id, Some(source.to_string_lossy().into_owned()), true);
        let mut session = Session { header, path, ..self.view(source, cwd)? };
        session.start_file(None)?;
        session.answer_open_calls()?;
        Ok(session)
    }

    /// [`Self::fork_file`] under the source's own id, unless a session of `cwd` has that.
    pub fn import(&self, source: &Path, cwd: &Path) -> Result<Session, SessionError> {
        let is_free = |id: &String| is_id(id) && self.headers(Some(cwd)).all(|(_, header)| header.id != *id);
        self.fork_file(source, cwd, self.header(source).map(|header| header.id).filter(is_free))
    }
}

impl Session {
    fn note_damage(&mut self, path: &Path, damaged: &[usize], torn: bool) {
        let path = path.display();
        if torn {
            self.repairs.push(format!("{path}: its last line broke off and is left out. All before it is intact"));
        }
        if let [first, more @ ..] = damaged {
            let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            self.repairs
                .push(format!("{path}, line {first}{more}: not a session entry. Skipped, and left in the file"));
        }
        let unread =
            self.context.entries.iter().filter(|kept| kept.entry.tag() == "message" && kept.entry.message().is_none());
        let unread: Vec<_> = unread.map(|kept| kept.entry.id()).collect();
        if !unread.is_empty() {
            let ids = unread.join(", ");
            self.repairs
                .push(format!("{path}: the messages in entries {ids} are malformed, so the model will not see them"));
        }
    }

    /// Gives each call of the last answer a result, if it has none.
    fn answer_open_calls(&mut self) -> Result<(), SessionError> {
        let mut answered = HashSet::new();
        let last = self.context.messages.iter().rev().find(|&message| match message.as_ref() {
            Message::ToolResult(result) => {
                answered.insert(result.tool_call_id.as_str());
                false
            }
            _ => true,
        });
        let answer = last.and_then(|message| message.as_assistant()).filter(|answer| !answer.failed());
        let calls = answer.into_iter().flat_map(|answer| answer.tool_calls());
        let results: Vec<_> = calls
            .filter(|call| !answered.contains(call.id.as_str()))
            .map(|call| ToolResultMessage {
                tool_call_id: call.id.clone(),
                tool_name: call.name.clone(),
                content: vec![Content::text(UNANSWERED)],
                is_error: true,
                timestamp: now_ms(),
                ..ToolResultMessage::default()
            })
            .collect();
        for result in results {
            let tool = &result.tool_name;
            self.repairs
                .push(format!("the session ended during a {tool} call. Its outcome is unknown; it was not repeated"));
            self.append_message(Message::from(result))?;
        }
        Ok(())
    }
}
