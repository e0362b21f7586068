//! Counts the bytes of a connection to a server, and logs them when it ends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use picket_policy::{Endpoint, ZoneId};
use picket_trust::audit::{Audit, Event};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::dial::Connection;
use super::gate::{Gate, Route};

struct Metered {
    connection: Connection,
    audit: Audit,
    zone: ZoneId,
    endpoint: Endpoint,
    opened: Instant,
    sent: u64,
    received: u64,
}

impl Gate {
    pub fn metered(&self, route: &Route, connection: Connection) -> Connection {
        let (audit, zone, endpoint) = (self.shared.audit.clone(), self.zone, route.endpoint().clone());
        Box::new(Metered { connection, audit, zone, endpoint, opened: Instant::now(), sent: 0, received: 0 })
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        let Self { zone, sent, received, .. } = *self;
        let (host, port) = (self.endpoint.host.to_string(), self.endpoint.port);
        let duration_ms = u64::try_from(self.opened.elapsed().as_millis()).unwrap_or(u64::MAX);
        // The connection is over. If the log is full, the next one is refused.
        self.audit.record(Event::Transfer { zone, host, port, sent, received, duration_ms }).ok();
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.connection).poll_read(cx, buffer))?;
        self.received += (buffer.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.connection).poll_write(cx, bytes))?;
        self.sent += count as u64;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(cx)
    }
}
