//! A session as one web page. The page has no script and may load nothing, and all foreign text in it is escaped.

mod entry;
mod prose;
mod record;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use picket_agent::session::{Entry, Session, SessionError};
use picket_agent::settings::TreeFilter;
use picket_agent::{Agent, SessionStats};
use picket_trust::audit::{Audit, AuditError};

use self::entry::Writer;
use self::record::Record;
use crate::outline;

const POLICY: &str =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error("{} is a name for a session, so no web page is written there. End it in .html", .0.display())]
    SessionsName(PathBuf),
    #[error("the export broke off: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Writes the page, and says where.
pub fn write(session: &Session, audit: &Audit, to: Option<&Path>) -> Result<PathBuf, ExportError> {
    write_with(session, Record::of(session.id(), audit)?, to)
}

/// [`write`] for an open session, which goes on while the log is read.
pub async fn of_agent(agent: &Agent, to: Option<PathBuf>) -> Result<PathBuf, ExportError> {
    let agent = agent.clone();
    let export = move || {
        let id = agent.session().id().to_owned();
        let record = Record::of(&id, &agent.parts().audit)?;
        write_with(&agent.session(), record, to.as_deref())
    };
    tokio::task::spawn_blocking(export).await?
}

fn write_with(session: &Session, record: Record, to: Option<&Path>) -> Result<PathBuf, ExportError> {
    if let Some(file) = to.filter(|file| file.extension().is_some_and(|ending| ending == "jsonl")) {
        return Err(ExportError::SessionsName(file.to_owned()));
    }
    Ok(session.write_out(to, "html", page(session, record).into_string().as_bytes())?)
}

fn page(session: &Session, record: Record) -> Markup {
    let (stats, title) = (SessionStats::of(session), session.name().unwrap_or(session.id()));
    let mut writer = Writer::new(session, record);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta http-equiv="x-dns-prefetch-control" content="off";
                meta name="referrer" content="no-referrer";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                nav aria-label="Tree" {
                    @for (id, row, _) in outline::rows(session, TreeFilter::Default) {
                        a href={ "#entry-" (id) } { (row.label) }
                    }
                }
                main {
                    h1 { (title) }
                    p.dim { (session.header().cwd) " · " (session.header().timestamp) }
                    p.dim {
                        (stats.tool_calls) " tool calls · " (stats.tokens.total) " tokens · "
                        (format!("${:.4}", stats.cost))
                    }
                    (writer.other_facts())
                    @for entry in session.branch() { (writer.entry(entry)) }
                    @for branch in other_branches(session) {
                        section.branch {
                            h2 {
                                "Another branch"
                                @if let Some(parent) = branch[0].parent_id() {
                                    ", from " a href={ "#entry-" (parent) } { "here" }
                                }
                            }
                            @for entry in &branch { (writer.entry(entry)) }
                        }
                    }
                }
            }
        }
    }
}

/// The entries off the current branch, as chains in which each follows its parent.
fn other_branches(session: &Session) -> Vec<Vec<Arc<Entry>>> {
    let current: HashSet<&str> = session.branch().iter().map(|entry| entry.id()).collect();
    let nodes = session.tree().walk().into_iter().map(|node| node.entry);
    let others: Vec<_> = nodes.filter(|entry| !current.contains(entry.id())).collect();
    others.chunk_by(|before, next| next.parent_id() == Some(before.id())).map(<[_]>::to_vec).collect()
}
