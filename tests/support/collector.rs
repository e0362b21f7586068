//! An OTLP/HTTP receiver on loopback. It decodes requests with OpenTelemetry's own protobuf definitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use parking_lot::Mutex;
use prost::Message;
use serde_json::Value;

use super::servers::{Server, status, text};

#[derive(Clone, Debug)]
pub struct Received {
    pub event: String,
    /// Its own and its resource's.
    pub attributes: BTreeMap<String, String>,
    pub body: String,
    pub record: Value,
}

pub struct Collector {
    pub server: Server,
    received: Arc<Mutex<Vec<Received>>>,
    is_down: Arc<AtomicBool>,
}

impl Collector {
    pub fn start() -> Self {
        let (received, is_down) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let (kept, down) = (received.clone(), is_down.clone());
        let server = Server::http(move |seen| {
            if down.load(Ordering::SeqCst) {
                return status(503, &[]);
            }
            if (seen.target.as_str(), seen.header("content-type")) != ("/v1/logs", "application/x-protobuf") {
                return status(400, &[]);
            }
            for resource in ExportLogsServiceRequest::decode(seen.body.clone()).unwrap().resource_logs {
                let shared = resource.resource.unwrap().attributes;
                for log in resource.scope_logs.into_iter().flat_map(|scope| scope.log_records) {
                    let pair = |KeyValue { key, value, .. }: &KeyValue| (key.clone(), plain(value));
                    let (attributes, body) =
                        (shared.iter().chain(&log.attributes).map(pair).collect(), plain(&log.body));
                    let record = serde_json::from_str(&body).unwrap();
                    kept.lock().push(Received { event: log.event_name, attributes, body, record });
                }
            }
            text("")
        });
        Self { server, received, is_down }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    /// While it is down it answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::SeqCst);
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    /// The records of one kind.
    pub fn records(&self, event: &str) -> Vec<Value> {
        self.received().into_iter().filter(|it| it.event == event).map(|it| it.record).collect()
    }
}

fn plain(value: &Option<AnyValue>) -> String {
    match value.as_ref().and_then(|value| value.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text.clone(),
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        other => panic!("{other:?}"),
    }
}
