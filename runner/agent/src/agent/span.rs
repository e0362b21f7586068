//! The stretch of time in which one prompt can change files. The host puts a checkpoint around it.

use std::sync::Arc;

use picket_models::{CustomMessage, Message, now_ms};

use super::Agent;
use super::queue::Aside;
use crate::tools::{Opening, Surroundings};

/// Ends when it is dropped, at the latest.
pub(super) struct Span(Option<Arc<dyn Surroundings>>);

impl Agent {
    /// A child session's prompt is a part of its parent's.
    pub(super) async fn begin_span(&self, text: &str) -> Span {
        let span = Span(self.0.inherited.is_none().then(|| self.parts().toolbox.surroundings.clone()));
        let Some(surroundings) = &span.0 else { return span };
        let (session, has_extensions) =
            (self.session().id().to_owned(), !self.extensions().is_empty() || !self.parts().mcp.enabled().is_empty());
        for note in surroundings.begin_prompt(Opening { text, session: &session, has_extensions }).await {
            let note = CustomMessage {
                custom_type: "picket".into(),
                content: note.into(),
                timestamp: now_ms(),
                ..CustomMessage::default()
            };
            self.queues().put_aside(Aside::AfterRun, Arc::new(Message::Custom(note)));
        }
        span
    }
}

impl Span {
    pub async fn end(mut self) {
        if let Some(surroundings) = self.0.take() {
            surroundings.end_prompt().await;
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((surroundings, runtime)) = self.0.take().zip(tokio::runtime::Handle::try_current().ok()) {
            runtime.spawn(async move { surroundings.end_prompt().await });
        }
    }
}
