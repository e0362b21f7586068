//! The streams of an attach or an exec: one WebSocket, whose messages each start with a channel's number.
//!
//! kube's own `AttachedProcess` stops reading while a write waits, and so does the guest. Here each way has a task.

use std::future;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, stream};
use kube::client::Connection;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::sync::mpsc;

use crate::driver::Printed;
use crate::{Control, Terminal};

const INPUT: u8 = 0;
const OUTPUT: u8 = 1;
const ERROR: u8 = 2;
const STATUS: u8 = 3;
const SIZE: u8 = 4;
const BUFFER: usize = 64 << 10;
/// Load balancers cut a connection that is silent for a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(25);

pub(super) struct Channels {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    sizes: mpsc::UnboundedSender<Vec<u8>>,
    messages: BoxStream<'static, (u8, Bytes)>,
}

impl Channels {
    pub fn of(connection: Connection) -> Self {
        let (mut sink, received) = connection.into_stream().split();
        let ((input, mut written), (sizes, mut asked)) = (tokio::io::duplex(BUFFER), mpsc::unbounded_channel());
        tokio::spawn(async move {
            loop {
                let mut message = Vec::with_capacity(BUFFER);
                message.push(INPUT);
                tokio::select! {
                    count = written.read_buf(&mut message) => if !matches!(count, Ok(1..)) { break },
                    Some(size) = asked.recv() => message = size,
                    () = tokio::time::sleep(LONGEST_SILENCE) => {}
                }
                if sink.send(message.into()).await.is_err() {
                    return;
                }
            }
            sink.close().await.ok();
        });
        let messages = received.scan((), |(), message| future::ready(message.ok())).flat_map(|message| {
            let data = message.is_binary().then(|| message.into_data());
            stream::iter(data.filter(|data| data.len() > 1).map(|data| (data[0], data.slice(1..))))
        });
        Self { input: Box::pin(input), sizes, messages: messages.boxed() }
    }

    pub fn into_streams(self) -> (Pin<Box<dyn AsyncWrite + Send>>, BoxStream<'static, Printed>) {
        let printed = self.messages.scan((), |(), (channel, bytes)| {
            future::ready(match channel {
                OUTPUT => Some(Printed::Output(bytes)),
                ERROR => Some(Printed::Error(bytes)),
                _ => None,
            })
        });
        (self.input, printed.boxed())
    }

    pub fn into_terminal(self) -> Terminal {
        let status = Arc::new(OnceLock::new());
        let output = self.messages.scan(status.clone(), |status, (channel, bytes)| {
            if channel == STATUS {
                status.get_or_init(|| serde_json::from_slice(&bytes).unwrap_or_default());
            }
            future::ready((channel != STATUS).then_some(bytes))
        });
        Terminal { input: self.input, output: output.boxed(), control: Box::new(Exec { sizes: self.sizes, status }) }
    }
}

struct Exec {
    sizes: mpsc::UnboundedSender<Vec<u8>>,
    status: Arc<OnceLock<Value>>,
}

#[async_trait]
impl Control for Exec {
    async fn resize(&self, columns: u16, rows: u16) {
        let size = json!({ "Width": columns, "Height": rows }).to_string();
        self.sizes.send([&[SIZE], size.as_bytes()].concat()).ok();
    }

    async fn exit_code(&self) -> Option<i64> {
        let status = self.status.get()?;
        if status["status"] == "Success" {
            Some(0)
        } else {
            status["details"]["causes"][0]["message"].as_str()?.parse().ok()
        }
    }
}
