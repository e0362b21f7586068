//! The commands that work on whole sessions, and the picker for stored ones.

use std::path::{Path, PathBuf};

use picket_agent::session::{SessionError, SessionInfo, SessionStore};
use picket_agent::{Agent, AgentError, ForkPosition};

use super::{Outcome, show_facts};
use crate::editor::Draft;
use crate::export;
use crate::interface::Interface;
use crate::keys::Action;
use crate::list::Row;
use crate::outline::excerpt;

fn age(time: jiff::Timestamp) -> String {
    match jiff::Timestamp::now().duration_since(time).as_mins() {
        ..1 => "just now".to_owned(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2_880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1_440),
    }
}

impl Interface {
    /// Lets the user choose a stored session: one of `cwd` first, and on request one of any folder.
    pub async fn pick_session(&self, store: &SessionStore, cwd: &Path, in_use: Option<&Path>) -> Option<PathBuf> {
        let mut everywhere = false;
        loop {
            let (lister, folder) = (store.clone(), (!everywhere).then(|| cwd.to_owned()));
            let mut sessions = tokio::task::spawn_blocking(move || lister.list(folder.as_deref())).await.ok()?;
            sessions.retain(|session| Some(session.path.as_path()) != in_use);
            let row = |session: &SessionInfo| {
                let folder = if everywhere { format!(" · {}", session.cwd.display()) } else { String::new() };
                let note = format!("{} · {} messages{folder}", age(session.modified), session.message_count);
                Row::new(excerpt(session.name.as_ref().unwrap_or(&session.first_message)), note)
            };
            let title = if everywhere { "Sessions of all folders" } else { "Sessions of this folder" };
            let extra = [
                (Action::Complete, if everywhere { "this folder" } else { "all folders" }),
                (Action::DeleteSession, "delete"),
            ];
            let mut rows: Vec<_> = sessions.iter().map(row).collect();
            rows.extend(rows.is_empty().then(|| Row::new("There is none", "")));
            let (index, action) = self.pick_with(title, rows, 0, &extra).await?;
            match (sessions.get(index), action) {
                (_, Some(Action::Complete)) => everywhere = !everywhere,
                (Some(session), Some(_)) => self.delete_session(session).await,
                (session, _) => return session.map(|session| session.path.clone()),
            }
        }
    }

    async fn delete_session(&self, session: &SessionInfo) {
        let text = format!("{}\n{}", excerpt(&session.first_message), session.path.display());
        if self.menu("Delete this session?", &text, &["Keep it", "Delete it for good"]).await == Some(1) {
            self.complain(
                std::fs::remove_file(&session.path)
                    .map_err(|error| format!("cannot delete {}: {error}", session.path.display())),
            );
        }
    }

    /// Asks whether a session whose folder is gone is to go on in `here`, as a copy.
    pub async fn agrees_to_move(&self, gone: &Path, here: &Path) -> bool {
        let text = format!("This session's folder is gone:\n{}\n\nYou are in:\n{}", gone.display(), here.display());
        self.menu("Resume", &text, &["Go on here, with a copy of the session", "Cancel"]).await == Some(0)
    }

    /// Puts a message of the session back in the editor, unless the user is writing one.
    pub(super) fn offer_text(&self, text: Option<String>) {
        self.post(|app| {
            if let Some(text) = text.filter(|_| app.editor.field.is_empty()) {
                app.editor.set(&Draft::recalled(text));
            }
        });
    }
}

pub(super) async fn resume(ui: &Interface, agent: &Agent) -> Outcome {
    let (store, in_use) = {
        let session = agent.session();
        (session.store().clone(), session.file().map(Path::to_owned))
    };
    let here = agent.parts().cwd.clone();
    let Some(path) = ui.pick_session(&store, &here, in_use.as_deref()).await else { return Ok(()) };
    match agent.switch_session(&path).await {
        Err(AgentError::Session(SessionError::FolderGone { folder, file })) => {
            if ui.agrees_to_move(&folder, &here).await {
                switch_to(store.fork_file(&file, &here, None)?, agent).await?;
            }
        }
        outcome => _ = outcome?,
    }
    Ok(())
}

pub(super) async fn import(argument: &str, ui: &Interface, agent: &Agent) -> Outcome {
    let name = file_name(argument).ok_or("name the session's file: /import FILE")?;
    let (store, here) = (agent.session().store().clone(), agent.parts().cwd.clone());
    let source = store.find(&name.to_string_lossy(), &here)?;
    // What is wrong with a file that has no header is said when it is copied.
    let own = PathBuf::from(store.header(&source).map(|header| header.cwd).unwrap_or_default());
    let mut folder = &here;
    // The file may be a stranger's, so it does not choose the workspace by itself.
    if own != here && own.is_absolute() && own.is_dir() {
        let text = format!("This session is of another folder:\n{}", own.display());
        let Some(choice) = ui.menu("Import", &text, &["Go on here", "Go on in that folder"]).await else {
            return Ok(());
        };
        folder = if choice == 0 { &here } else { &own };
    }
    switch_to(store.import(&source, folder)?, agent).await?;
    ui.say("Imported");
    Ok(())
}

async fn switch_to(copy: picket_agent::session::Session, agent: &Agent) -> Outcome {
    let file = copy.file().map(Path::to_owned).unwrap_or_default();
    // It holds its file's lock.
    drop(copy);
    Ok(agent.switch_session(&file).await.map(drop)?)
}

pub(super) fn file_name(argument: &str) -> Option<&Path> {
    Some(argument.trim_matches(['"', '\''])).filter(|name| !name.is_empty()).map(Path::new)
}

pub(super) async fn name(given: &str, ui: &Interface, agent: &Agent) -> Outcome {
    let current = agent.session().name().unwrap_or_default().to_owned();
    let name = if given.is_empty() { ui.ask_text("Session name", "", &current).await } else { Some(given.to_owned()) };
    Ok(name.filter(|name| *name != current).map_or(Ok(()), |name| agent.transcript().set_name(&name))?)
}

pub(super) fn describe(ui: &Interface, agent: &Agent) {
    let stats = agent.stats();
    let session = agent.session();
    let tokens = &stats.tokens;
    let mut facts = Vec::from_iter(session.name().map(|name| ("Name", name.to_owned())));
    facts.extend([
        ("Id", session.id().to_owned()),
        ("File", session.file().map_or_else(|| "not saved".to_owned(), |file| file.display().to_string())),
        (
            "Messages",
            format!(
                "{} yours, {} the model's, {} tool calls",
                stats.user_messages, stats.assistant_messages, stats.tool_calls
            ),
        ),
        (
            "Tokens",
            format!(
                "{} in, {} out, {} read from the cache, {} written to it",
                tokens.input, tokens.output, tokens.cache_read, tokens.cache_write
            ),
        ),
        ("Cost", format!("${:.4}", stats.cost)),
    ]);
    show_facts(ui, facts);
}

pub(super) async fn fork(ui: &Interface, agent: &Agent) -> Outcome {
    let messages = agent.transcript().fork_messages();
    let last = messages.len().checked_sub(1).ok_or("there is no message to fork from yet")?;
    let rows = messages.iter().map(|message| Row::new(excerpt(&message.text), "")).collect();
    let Some(index) = ui.pick("Fork from", rows, last).await else { return Ok(()) };
    let forked = agent.fork(&messages[index].entry_id, ForkPosition::Before).await?;
    if !forked.cancelled {
        ui.offer_text(forked.text);
        ui.say("Forked to a new session");
    }
    Ok(())
}

pub(super) async fn duplicate(ui: &Interface, agent: &Agent) -> Outcome {
    if !agent.clone_session().await?.cancelled {
        ui.say("Cloned to a new session");
    }
    Ok(())
}

pub(super) async fn export(argument: &str, ui: &Interface, agent: &Agent) -> Outcome {
    let path = match file_name(argument) {
        Some(file) if file.extension().is_some_and(|ending| ending == "jsonl") => agent.session().export(Some(file))?,
        file => export::of_agent(agent, file.map(Path::to_owned)).await?,
    };
    ui.say(format!("Exported to {}", path.display()));
    Ok(())
}
