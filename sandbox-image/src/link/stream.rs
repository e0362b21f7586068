//! Byte streams. Each end may send one window ahead of the other's reading, so a slow stream holds up nothing else.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes, BytesMut};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frame::{Frame, Kind};
use super::limits::{STREAM_WINDOW, STREAMS};
use super::{CallError, Link, Violation};

const LARGEST_WRITE: usize = 128 << 10;

/// Gives the stream back when its header is of another type.
pub(super) type Accept = Arc<dyn Fn(&[u8], Stream) -> Option<Stream> + Send + Sync>;

#[derive(Default)]
pub(super) struct State {
    received: BytesMut,
    /// Read by the host, and not yet credited to the zone.
    uncredited: usize,
    /// Sent by the host, and not yet credited by the zone.
    in_flight: usize,
    zone_ended: bool,
    zone_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl State {
    pub fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl Link {
    /// Opens a stream, for a request that names its [`Stream::id`].
    pub fn open(&self) -> Stream {
        let id = self.next_id();
        self.0.streams.lock().insert(id, State::default());
        self.send(Frame::bare(Kind::Open, id));
        Stream { link: self.clone(), id, ended: false }
    }

    /// Takes the streams that the zone opens with a header of this type. `accept` must not block.
    /// With no acceptor at all, they are closed at once.
    pub fn add_acceptor<H: DeserializeOwned>(&self, accept: impl Fn(H, Stream) + Send + Sync + 'static) {
        self.0.acceptors.lock().push(Arc::new(move |json, stream| {
            let Ok(header) = serde_json::from_slice(json) else { return Some(stream) };
            accept(header, stream);
            None
        }));
    }

    pub(super) fn stream_opened(&self, id: u32, header: &[u8]) -> Result<(), Violation> {
        let crowded = {
            let mut streams = self.0.streams.lock();
            if id.is_multiple_of(2) || streams.contains_key(&id) {
                return Err(Violation::IdInUse);
            }
            streams.insert(id, State::default());
            streams.len() > STREAMS
        };
        let stream = Stream { link: self.clone(), id, ended: false };
        let acceptors = self.0.acceptors.lock().clone();
        if crowded || acceptors.is_empty() {
            return Ok(());
        }
        match acceptors.iter().try_fold(stream, |stream, accept| accept(header, stream)) {
            Some(_) => Err(Violation::BadMessage { cause: "a stream's header".into() }),
            None => Ok(()),
        }
    }

    /// Applies a zone's frame to a stream. Frames for one that the host has closed are dropped.
    pub(super) fn stream_changed(&self, frame: &Frame) -> Result<(), Violation> {
        let mut streams = self.0.streams.lock();
        let Some(state) = streams.get_mut(&frame.id) else { return Ok(()) };
        match frame.kind {
            Kind::Data => {
                if state.zone_ended || state.received.len() + state.uncredited + frame.payload.len() > STREAM_WINDOW {
                    return Err(Violation::Overrun);
                }
                state.received.extend_from_slice(&frame.payload);
            }
            Kind::Credit => {
                let credit = frame.payload[..].try_into().map(u32::from_be_bytes).map_err(|_| Violation::Overrun)?;
                state.in_flight = state.in_flight.checked_sub(credit as usize).ok_or(Violation::Overrun)?;
            }
            kind => {
                state.zone_ended = true;
                state.zone_closed |= kind == Kind::Close;
            }
        }
        state.wake();
        Ok(())
    }
}

/// One stream. Shutting it down ends the host's half; dropping it closes both. What was written before still arrives.
pub struct Stream {
    link: Link,
    id: u32,
    ended: bool,
}

impl Stream {
    /// The number by which a request names this stream.
    pub fn id(&self) -> u32 {
        self.id
    }

    fn lost(&self) -> io::Error {
        io::Error::new(io::ErrorKind::ConnectionAborted, CallError::Closed(self.link.reason()))
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut streams = self.link.0.streams.lock();
        let state = streams.entry(self.id).or_default();
        if state.received.is_empty() && !state.zone_ended {
            if self.link.why_closed().is_some() {
                return Poll::Ready(Err(self.lost()));
            }
            state.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = state.received.len().min(buf.remaining());
        buf.put_slice(&state.received[..count]);
        state.received.advance(count);
        state.uncredited += count;
        if state.uncredited >= STREAM_WINDOW / 4 {
            let credit = std::mem::take(&mut state.uncredited) as u32;
            drop(streams);
            self.link.send(Frame::new(Kind::Credit, self.id, credit.to_be_bytes().to_vec()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut streams = self.link.0.streams.lock();
        let state = streams.entry(self.id).or_default();
        if self.link.why_closed().is_some() {
            return Poll::Ready(Err(self.lost()));
        }
        if state.zone_closed || self.ended {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        if state.in_flight == STREAM_WINDOW {
            state.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let count = bytes.len().min(STREAM_WINDOW - state.in_flight).min(LARGEST_WRITE);
        state.in_flight += count;
        drop(streams);
        self.link.send(Frame::new(Kind::Data, self.id, Bytes::copy_from_slice(&bytes[..count])));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.ended, true) {
            self.link.send(Frame::bare(Kind::End, self.id));
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.0.streams.lock().remove(&self.id);
        self.link.send(Frame::bare(Kind::Close, self.id));
    }
}
