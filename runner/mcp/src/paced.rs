//! Ends a connection whose server asks and asks, and does not take the answers. Each would wait in the host's memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;

const MOST_UNANSWERED: usize = 256;

pub(crate) struct Paced<T> {
    inner: T,
    unanswered: Arc<AtomicUsize>,
}

impl<T> Paced<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, unanswered: Arc::default() }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Paced<T> {
    type Error = T::Error;

    fn send(&mut self, item: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_answer = matches!(item, JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_));
        let (unanswered, sending) = (self.unanswered.clone(), self.inner.send(item));
        async move {
            let sent = sending.await;
            let _ = unanswered.try_update(Relaxed, Relaxed, |count| count.checked_sub(is_answer.into()));
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.inner.receive().await?;
        let is_request = matches!(message, JsonRpcMessage::Request(_));
        (self.unanswered.fetch_add(is_request.into(), Relaxed) < MOST_UNANSWERED).then_some(message)
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
