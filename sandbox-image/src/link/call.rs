//! The host's calls and notifications to a zone.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::frame::{Frame, Kind};
use super::{CallError, Link, limits};
use crate::messages::Request;

pub(super) type Waiter = oneshot::Sender<Result<Bytes, CallError>>;

impl Link {
    /// Queues the request at once, behind everything sent before. Dropping the future cancels it in the zone.
    pub fn call<R: Request>(&self, request: R) -> Call<R::Reply> {
        let id = self.next_id();
        let (waiter, answer) = oneshot::channel();
        match encode(&request) {
            Ok(payload) => {
                let mut asked = self.0.asked.lock();
                if self.why_closed().is_none() {
                    asked.insert(id, waiter);
                    drop(asked);
                    self.0.called.notify_one();
                    self.send(Frame::new(Kind::Call, id, payload));
                }
            }
            Err(error) => drop(waiter.send(Err(error))),
        }
        Call { link: self.clone(), id, method: R::METHOD, answer, reply: PhantomData }
    }

    /// Queues a request whose answer nobody needs. One that cannot be sent closes the link, since the zone would
    /// otherwise go on without it.
    pub fn notify<R: Request>(&self, request: R) {
        match encode(&request) {
            Ok(payload) => self.send(Frame::new(Kind::Notify, 0, payload)),
            Err(error) => self.close(super::Closed::Stopped { reason: error.to_string() }),
        }
    }

    /// Hands an answer to its caller. A late answer to a cancelled call is dropped.
    pub(super) fn answered(&self, id: u32, answer: Result<Bytes, CallError>) {
        if let Some(waiter) = self.0.asked.lock().remove(&id) {
            waiter.send(answer).ok();
        }
    }
}

fn encode<R: Request>(params: &R) -> Result<Vec<u8>, CallError> {
    #[derive(Serialize)]
    struct Envelope<'a, R> {
        method: &'static str,
        params: &'a R,
    }
    to_json(&Envelope { method: R::METHOD, params }).map_err(|cause| CallError::Unsendable { method: R::METHOD, cause })
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Vec<u8>, String> {
    let json = serde_json::to_vec(value).map_err(|error| error.to_string())?;
    if json.len() > limits::FRAME_TO_ZONE {
        return Err(format!("it has {} bytes, over the limit of {}", json.len(), limits::FRAME_TO_ZONE));
    }
    Ok(json)
}

/// The answer to a call that is already on its way.
#[must_use = "dropping a call cancels it"]
pub struct Call<T> {
    link: Link,
    id: u32,
    method: &'static str,
    answer: oneshot::Receiver<Result<Bytes, CallError>>,
    reply: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Future for Call<T> {
    type Output = Result<T, CallError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let json = ready!(Pin::new(&mut self.answer).poll(cx)).map_err(|_| self.link.reason())??;
        let bad = |error: serde_json::Error| CallError::BadReply { method: self.method, cause: error.to_string() };
        Poll::Ready(serde_json::from_slice(&json).map_err(bad))
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        let unanswered = self.link.0.asked.lock().remove(&self.id).is_some();
        if unanswered {
            self.link.send(Frame::bare(Kind::Cancel, self.id));
        }
    }
}
