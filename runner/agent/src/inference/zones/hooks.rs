//! The callbacks of a zone's own model call. They see what the provider hooks see, and so no key.

use async_trait::async_trait;
use picket_image::link::Link;
use picket_image::messages::models::{CallBack, CallHooks};
use picket_models::{Headers, RequestHooks};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::jobs::AUTHORIZE_PATIENCE;
use crate::inference::billed_as;

pub(super) struct CallBacks {
    pub link: Link,
    pub id: u32,
    pub wanted: CallHooks,
    /// Ends the call when a callback fails: one may be there to redact the payload.
    pub cancel: CancellationToken,
}

impl CallBacks {
    async fn run(&self, name: &str, argument: Value) -> Value {
        let call = self.link.call(CallBack { id: self.id, name: name.to_owned(), argument });
        if let Ok(Ok(returned)) = timeout(AUTHORIZE_PATIENCE, call).await {
            return returned;
        }
        self.cancel.cancel();
        std::future::pending().await
    }
}

#[async_trait]
impl RequestHooks for CallBacks {
    async fn payload(&self, payload: Value) -> Value {
        let returned = if self.wanted.payload { self.run("onPayload", payload.clone()).await } else { Value::Null };
        billed_as(payload, returned)
    }

    async fn response(&self, status: u16, headers: &Headers) {
        if self.wanted.response {
            self.run("onResponse", json!({"status": status, "headers": headers})).await;
        }
    }

    async fn stream_event(&self, event: &Value) {
        if self.wanted.event {
            self.run("onProviderStreamEvent", event.clone()).await;
        }
    }
}
