//! The host's end of a link: calls both ways, notifications, and byte streams with credit, over one pair of pipes.
//!
//! Whatever arrives is hostile. It is bounded by [`limits`], and a zone that breaks the protocol loses its link.

mod call;
mod errors;
pub mod frame;
mod inbox;
pub mod limits;
mod pump;
mod stream;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use call::Call;
pub use errors::{CallError, Closed, Failure, Violation};
use frame::Frame;
pub use inbox::{Inbox, Responder};
pub use stream::Stream;

/// A handle on one container's link. Clones are equal; the link of a restarted zone is not.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    outgoing: mpsc::UnboundedSender<Frame>,
    unread_bytes: AtomicUsize,
    last_id: AtomicU32,
    reason: OnceLock<Closed>,
    closed: CancellationToken,
    /// The host's calls that wait for an answer.
    asked: Mutex<HashMap<u32, call::Waiter>>,
    called: tokio::sync::Notify,
    /// The zone's calls that wait for an answer.
    owed: Mutex<HashMap<u32, CancellationToken>>,
    streams: Mutex<HashMap<u32, stream::State>>,
    inbox: Mutex<Option<inbox::Deliver>>,
    acceptors: Mutex<Vec<stream::Accept>>,
}

impl Link {
    /// Runs the link on two tasks of the current runtime, until it closes.
    pub fn new(from_zone: impl AsyncRead + Send + 'static, to_zone: impl AsyncWrite + Send + 'static) -> Self {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let link = Self(Arc::new(Shared {
            outgoing,
            unread_bytes: AtomicUsize::new(0),
            last_id: AtomicU32::new(0),
            reason: OnceLock::new(),
            closed: CancellationToken::new(),
            asked: Mutex::default(),
            called: tokio::sync::Notify::new(),
            owed: Mutex::default(),
            streams: Mutex::default(),
            inbox: Mutex::default(),
            acceptors: Mutex::default(),
        }));
        tokio::spawn(pump::read(link.clone(), from_zone));
        tokio::spawn(pump::write(link.clone(), queue, to_zone));
        link
    }

    /// Ends every call and stream. The first reason is the one that stays.
    pub fn close(&self, reason: Closed) {
        if self.0.reason.set(reason).is_err() {
            return;
        }
        self.0.closed.cancel();
        self.0.asked.lock().clear();
        self.0.streams.lock().values_mut().for_each(stream::State::wake);
        // The handlers may own responders and streams, which take these locks when they are dropped.
        let handlers = (self.0.inbox.lock().take(), std::mem::take(&mut *self.0.acceptors.lock()));
        drop(handlers);
    }

    /// Waits until the link has closed.
    pub async fn closed(&self) -> Closed {
        self.0.closed.cancelled().await;
        self.reason()
    }

    /// `None` while the link is open.
    pub fn why_closed(&self) -> Option<&Closed> {
        self.0.reason.get()
    }

    /// Whether neither end waits for an answer of the other's.
    pub fn is_idle(&self) -> bool {
        self.0.asked.lock().is_empty() && self.0.owed.lock().is_empty()
    }

    /// Waits until the host has made a call since the last such wait. For one waiter.
    pub async fn called(&self) {
        self.0.called.notified().await;
    }

    pub(crate) fn reason(&self) -> Closed {
        self.why_closed().cloned().unwrap_or_else(|| Closed::Ended { cause: "a stream broke off".into() })
    }

    /// The host's ids are even, for calls and streams alike.
    fn next_id(&self) -> u32 {
        self.0.last_id.fetch_add(2, Ordering::Relaxed).wrapping_add(2)
    }

    /// Queues a frame. It may close the link, so no lock is held around it.
    fn send(&self, frame: Frame) {
        if self.0.unread_bytes.fetch_add(frame.size(), Ordering::Relaxed) > limits::UNREAD_BYTES {
            self.close(Violation::NotReading.into());
        } else {
            // The queue is gone only once the link has closed, which every waiter learns by itself.
            self.0.outgoing.send(frame).ok();
        }
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("closed", &self.why_closed()).finish()
    }
}
