//! What the user and the audit log hear of a zone.

use std::fmt::Display;
use std::sync::atomic::Ordering;

use picket_trust::audit::{AuditError, Event};
use picket_trust::user::Topic;

use super::Attached;
use crate::extensions::ExtensionError;
use crate::extensions::grants::Refusal;

/// How many refusals a zone may put in the audit log before it is stopped.
const REFUSALS: u32 = 1000;

impl Attached {
    /// Audits a refusal. A zone that would fill the log with them is stopped.
    pub fn refuse(&self, extension: Option<usize>, call: &str, refusal: &Refusal) {
        if self.refusals.fetch_add(1, Ordering::Relaxed) >= REFUSALS {
            return self.stop("it keeps making calls that its trust level refuses");
        }
        let call: String = call.chars().take(100).collect();
        self.state.lock().current().note_refusal(extension, &call);
        self.note(Event::CallRefused { zone: self.zone, call, reason: refusal.to_string() });
    }

    pub fn report(&self, extension: Option<usize>, event: &str, error: impl Display) {
        let only = (self.origins.len() == 1).then_some(0);
        let path = extension.or(only).and_then(|index| self.files.get(index)).map(|file| file.source.path.display());
        let extension_path = path.map_or_else(|| format!("<{}>", self.zone.title()), |path| path.to_string());
        if let Some(owner) = self.owner() {
            owner.report(ExtensionError {
                extension_path,
                event: event.to_owned(),
                error: self.as_written(&error.to_string()),
            });
        }
    }

    /// `text` with the author's own paths in place of a snapshot's.
    pub fn as_written(&self, text: &str) -> String {
        self.files.iter().fold(text.to_owned(), |text, file| {
            let (copy, own) = (&file.path, &file.source.path);
            let shared = copy.iter().rev().zip(own.iter().rev()).take_while(|(one, other)| one == other).count();
            match copy.ancestors().nth(shared).zip(own.ancestors().nth(shared)) {
                Some((copy, own)) if copy.parent().is_some_and(|folder| folder.ends_with("snapshots")) => {
                    text.replace(&*copy.to_string_lossy(), &own.to_string_lossy())
                }
                _ => text,
            }
        })
    }

    /// Records what is about to happen, and must not if this fails.
    pub fn audit(&self, event: Event) -> Result<(), AuditError> {
        self.owner().map_or(Ok(()), |owner| owner.0.setup.audit.record(event))
    }

    /// Records what has happened either way.
    pub(super) fn note(&self, event: Event) {
        if let (Err(error), Some(owner)) = (self.audit(event), self.owner()) {
            owner.0.setup.user.warn(Topic::General, error.to_string());
        }
    }
}
