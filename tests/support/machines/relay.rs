//! A port of the loopback that leads to a socket, over a line that a test can slow, cut and read.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub struct Relay {
    pub port: u16,
    line: Arc<Line>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Line {
    round_trip: Mutex<Duration>,
    is_dead: AtomicBool,
    sent: Mutex<Vec<u8>>,
    connections: Mutex<Vec<AbortHandle>>,
}

impl Relay {
    pub fn to(socket: PathBuf) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (listener, line) = (runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::<Line>::default());
        let (port, shared) = (listener.local_addr().unwrap().port(), line.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (Ok(server), line) = (UnixStream::connect(&socket).await, shared.clone()) else { continue };
                client.set_nodelay(true).unwrap();
                let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
                let carrying = async move {
                    tokio::join!(line.carry(from_client, to_server, true), line.carry(from_server, to_client, false))
                };
                shared.connections.lock().push(tokio::spawn(carrying).abort_handle());
            }
        });
        Self { port, line, _runtime: runtime }
    }

    pub fn delay(&self, round_trip: Duration) {
        *self.line.round_trip.lock() = round_trip;
    }

    /// Closes every connection. New ones work.
    pub fn cut(&self) {
        self.line.connections.lock().drain(..).for_each(|connection| connection.abort());
    }

    /// From now on nothing arrives, not even the end of a connection.
    pub fn go_dead(&self) {
        self.line.is_dead.store(true, Ordering::SeqCst);
    }

    /// What clients have sent since this was last asked.
    pub fn take_sent(&self) -> Vec<u8> {
        std::mem::take(&mut self.line.sent.lock())
    }
}

impl Line {
    async fn carry(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, is_outward: bool) {
        let (sender, mut on_the_way) = mpsc::unbounded_channel();
        let reading = async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer).await {
                self.sent.lock().extend(&buffer[..if is_outward { count } else { 0 }]);
                sender.send((*self.round_trip.lock() / 2, Instant::now(), buffer[..count].to_vec())).ok();
            }
        };
        let writing = async {
            loop {
                let next = on_the_way.recv().await;
                if self.is_dead.load(Ordering::SeqCst) {
                    std::future::pending::<()>().await;
                }
                let Some((delay, left, bytes)) = next else { break };
                if !delay.is_zero() {
                    tokio::time::sleep_until(left + delay).await;
                }
                if to.write_all(&bytes).await.is_err() {
                    break;
                }
            }
            to.shutdown().await.ok();
        };
        tokio::join!(reading, writing);
    }
}
