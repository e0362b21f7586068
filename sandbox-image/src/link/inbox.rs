//! A zone's calls and notifications to the host.

use std::fmt::Display;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::call::to_json;
use super::frame::{Frame, Kind};
use super::{Failure, Link, Violation, limits};

/// Takes a zone's messages.
pub trait Inbox: Send + Sync + 'static {
    /// Everything that the zone may send. A call that does not parse as this fails in the zone.
    /// A notification that does not parse breaks the protocol, as nobody could be told.
    type Message: DeserializeOwned;

    /// Runs on the link's reader, in wire order, so its effect comes before any later reply is seen. It must not
    /// block: move the responder into a task for anything slow.
    fn receive(&self, message: Self::Message, responder: Responder);
}

/// Parses and delivers a message, or gives the responder back with the reason.
pub(super) type Deliver = Arc<dyn Fn(&[u8], Responder) -> Result<(), (Responder, String)> + Send + Sync>;

impl Link {
    /// Sets or replaces the inbox. Without one, the zone can send nothing.
    pub fn set_inbox(&self, inbox: impl Inbox) {
        let deliver: Deliver = Arc::new(move |json, responder| match serde_json::from_slice(json) {
            Ok(message) => {
                inbox.receive(message, responder);
                Ok(())
            }
            Err(error) => Err((responder, error.to_string().chars().take(200).collect())),
        });
        let mut slot = self.0.inbox.lock();
        let replaced = if self.why_closed().is_none() { slot.replace(deliver) } else { None };
        drop(slot);
        drop(replaced);
    }

    pub(super) fn deliver(&self, call: Option<u32>, json: &[u8]) -> Result<(), Violation> {
        let cancelled = self.0.closed.child_token();
        if let Some(id) = call {
            let mut owed = self.0.owed.lock();
            if owed.len() >= limits::PENDING_CALLS {
                return Err(Violation::TooManyCalls);
            }
            if owed.insert(id, cancelled.clone()).is_some() {
                return Err(Violation::IdInUse);
            }
        }
        let responder = Responder { link: self.clone(), call, cancelled };
        let inbox = self.0.inbox.lock().clone();
        let delivered = match inbox {
            Some(deliver) => deliver(json, responder),
            None => Err((responder, "this zone has no extensions".to_owned())),
        };
        match delivered {
            Ok(()) => {}
            Err((responder, cause)) if responder.is_call() => responder.fail(format!("the host refuses: {cause}")),
            Err((_, cause)) => return Err(Violation::BadMessage { cause }),
        }
        Ok(())
    }

    pub(super) fn cancel_owed(&self, id: u32) {
        if let Some(cancelled) = self.0.owed.lock().get(&id) {
            cancelled.cancel();
        }
    }
}

/// Answers one message. For a notification, answering does nothing. Dropped unanswered, it fails the call.
pub struct Responder {
    link: Link,
    call: Option<u32>,
    cancelled: CancellationToken,
}

impl Responder {
    /// Whether the zone waits for an answer.
    pub fn is_call(&self) -> bool {
        self.call.is_some()
    }

    /// The link that the message came on.
    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Fires when the zone gives up on the call, or the link closes.
    pub fn cancelled(&self) -> CancellationToken {
        self.cancelled.clone()
    }

    pub fn reply(mut self, value: impl Serialize) {
        match to_json(&value) {
            Ok(json) => self.finish(Kind::Reply, json),
            Err(cause) => self.fail(format!("the host's answer cannot be sent: {cause}")),
        }
    }

    /// Makes the call throw in the zone.
    pub fn fail(mut self, error: impl Display) {
        self.refuse(error.to_string());
    }

    pub fn respond(self, result: Result<impl Serialize, impl Display>) {
        match result {
            Ok(value) => self.reply(value),
            Err(error) => self.fail(error),
        }
    }

    fn refuse(&mut self, message: String) {
        self.finish(Kind::Failure, to_json(&Failure { message, code: None }).unwrap_or_default());
    }

    fn finish(&mut self, kind: Kind, json: Vec<u8>) {
        if let Some(id) = self.call.take() {
            self.link.0.owed.lock().remove(&id);
            self.link.send(Frame::new(kind, id, json));
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if self.is_call() {
            self.refuse("the host gave up on the call".to_owned());
        }
    }
}
