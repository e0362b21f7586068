//! `pi audit ship`: sends the collector the records that it lacks, as OTLP logs.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use opentelemetry::logs::{LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::{LogBatch, LogExporter, SdkLogRecord, SdkLogger, SdkLoggerProvider};
use parking_lot::Mutex;
use picket_models::{Direct, HttpRequest, Transport};
use picket_policy::{Collector, Place, Policy};
use picket_run::layers::Layers;
use picket_trust::audit::{Audit, Entry, Outbox};
use picket_trust::paths::Paths;
use serde_json::json;

use crate::ending::{machine, user};
use crate::output::{self, Format};

const BATCH_RECORDS: usize = 512;
/// Well under what collectors take in a request. An input that is larger by itself is left out.
const BATCH_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn run(audit: &Audit, paths: &Paths, unless_busy: bool, format: Format) -> anyhow::Result<()> {
    let policy = Policy::merge(&Layers::read(paths)?.files, Place::outside_projects(&paths.home)).audit;
    let collector =
        policy.otlp.context("no collector is set. Name one in policy: [audit] otlp = \"https://...\"")?.value;
    let sender = Sender::new(&collector, policy.inputs.is_some_and(|inputs| inputs.value))?;
    let (outbox, mut sent) = (audit.outbox(&collector), 0);
    // Whoever found the outbox claimed has left their records to this process, so it looks again once it has let go.
    while let Some(claim) = outbox.claim(!unless_busy)? {
        let failed = || format!("{collector} did not take the records. They stay in the log, and are sent later");
        sent += sender.drain(&outbox).await.with_context(failed)?;
        drop(claim);
        if outbox.waiting()?.next().is_none() {
            break;
        }
    }
    format.report(&json!({ "collector": collector.to_string(), "sent": sent }), || {
        output::line(format!("{collector} has every record. Sent now: {sent}"));
    })
}

struct Sender {
    exporter: opentelemetry_otlp::LogExporter,
    logger: SdkLogger,
    network: Arc<Network>,
    with_inputs: bool,
}

impl Sender {
    fn new(collector: &Collector, with_inputs: bool) -> anyhow::Result<Self> {
        let network = Arc::<Network>::default();
        let builder = opentelemetry_otlp::LogExporter::builder().with_http().with_endpoint(collector.logs_url());
        // The log is the queue, so what fails now goes with the next attempt.
        let builder = builder.with_shared_http_client(network.clone()).with_retry_policy(RetryPolicy::disabled());
        let mut exporter = builder.build()?;
        let origin = [
            KeyValue::new("service.name", "picket"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("host.name", machine()),
            KeyValue::new("user.name", user()),
        ];
        exporter.set_resource(&Resource::builder().with_attributes(origin).build());
        Ok(Self { exporter, logger: SdkLoggerProvider::builder().build().logger("picket.audit"), network, with_inputs })
    }

    async fn drain(&self, outbox: &Outbox) -> anyhow::Result<usize> {
        let (mut waiting, mut sent) = (outbox.waiting()?.peekable(), 0);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = waiting.next().transpose()? {
            let is_whole = self.with_inputs && entry.line.len() <= BATCH_BYTES;
            let body =
                if is_whole { String::from_utf8_lossy(&entry.line).into_owned() } else { entry.without_inputs()? };
            bytes += body.len();
            batch.push(self.log_record(&entry, body));
            if batch.len() == BATCH_RECORDS || bytes >= BATCH_BYTES || waiting.peek().is_none() {
                self.export(&batch).await?;
                outbox.acknowledge(&entry)?;
                sent += batch.len();
                (batch, bytes) = (Vec::new(), 0);
            }
        }
        Ok(sent)
    }

    fn log_record(&self, entry: &Entry, body: String) -> SdkLogRecord {
        let (record, mut log) = (&entry.record, self.logger.create_log_record());
        log.set_event_name(record.event.kind());
        log.set_timestamp(UNIX_EPOCH + Duration::try_from(record.time.as_duration()).unwrap_or_default());
        log.set_observed_timestamp(SystemTime::now());
        log.set_severity_number(if record.event.is_denial() { Severity::Warn } else { Severity::Info });
        log.set_body(body.into());
        log.add_attribute("picket.seq", record.seq.cast_signed());
        log.add_attribute("picket.hash", entry.hash());
        log.add_attribute("picket.run", record.run.clone());
        log.add_attributes(record.session.clone().map(|session| ("session.id", session)));
        log
    }

    async fn export(&self, batch: &[SdkLogRecord]) -> anyhow::Result<()> {
        let scope = InstrumentationScope::builder("picket.audit").build();
        let batch: Vec<_> = batch.iter().map(|record| (record, &scope)).collect();
        let exported = self.exporter.export(LogBatch::new(&batch)).await;
        exported.map_err(|error| anyhow!(self.network.failure.lock().take().unwrap_or_else(|| error.to_string())))
    }
}

/// The host's own proxies and certificate authorities.
#[derive(Default)]
struct Network {
    direct: Direct,
    /// The exporter would say only that the network failed.
    failure: Mutex<Option<String>>,
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Network")
    }
}

#[async_trait]
impl HttpClient for Network {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let request = HttpRequest { url: head.uri.to_string().parse()?, headers: head.headers, body };
        let failure = match tokio::time::timeout(PATIENCE, self.direct.post(request)).await {
            Ok(Ok(answer)) => return Ok(Response::builder().status(answer.status).body(Bytes::new())?),
            Ok(Err(failure)) => failure.message.replace("`baseUrl`", "audit.otlp"),
            Err(_) => format!("it did not answer in {} seconds", PATIENCE.as_secs()),
        };
        Err(self.failure.lock().insert(failure).clone().into())
    }
}
