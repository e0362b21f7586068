//! The wire format: a kind (1 byte), an id and a payload length (4 bytes each, big-endian), then the payload.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::{Closed, Violation, limits};

const HEADER: usize = 9;

/// The numbers are repeated in `guest/frames.ts`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// A message in JSON, to be answered under the same id. The host's have the form `{method, params}`.
    Call = 1,
    /// The same, with no answer.
    Notify,
    /// A call's result in JSON.
    Reply,
    /// A call's [`Failure`](super::Failure) in JSON.
    Failure,
    /// The caller no longer waits.
    Cancel,
    /// A new stream. The host's ids are even; a zone's are odd and come with a JSON header.
    Open,
    /// Bytes of a stream.
    Data,
    /// The sender has read so many more bytes of a stream (4 bytes, big-endian).
    Credit,
    /// The sender writes no more to a stream.
    End,
    /// The sender neither writes nor reads a stream any more.
    Close,
}

impl Kind {
    pub const ALL: [Self; 10] = {
        use Kind::*;
        [Call, Notify, Reply, Failure, Cancel, Open, Data, Credit, End, Close]
    };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: Kind,
    pub id: u32,
    pub payload: Bytes,
}

impl Frame {
    pub fn new(kind: Kind, id: u32, payload: impl Into<Bytes>) -> Self {
        Self { kind, id, payload: payload.into() }
    }

    pub fn bare(kind: Kind, id: u32) -> Self {
        Self::new(kind, id, Bytes::new())
    }

    pub fn header(&self) -> [u8; HEADER] {
        let mut header = [0; HEADER];
        let mut rest = &mut header[..];
        rest.put_u8(self.kind as u8);
        rest.put_u32(self.id);
        rest.put_u32(self.payload.len() as u32);
        header
    }

    pub(super) fn size(&self) -> usize {
        HEADER + self.payload.len()
    }
}

/// Cuts a zone's bytes into frames. It holds only what has arrived, whatever length a header claims.
pub struct FrameDecoder;

impl Decoder for FrameDecoder {
    type Item = Frame;
    type Error = Closed;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<Frame>, Closed> {
        let Some(&tag) = bytes.first() else { return Ok(None) };
        let kind = Kind::ALL.into_iter().find(|kind| *kind as u8 == tag).ok_or(Violation::NotAFrame)?;
        let Some(mut header) = bytes.get(1..HEADER) else { return Ok(None) };
        let (id, length) = (header.get_u32(), header.get_u32() as usize);
        if length > limits::FRAME_FROM_ZONE {
            return Err(Violation::FrameTooLarge { length }.into());
        }
        if bytes.len() < HEADER + length {
            return Ok(None);
        }
        bytes.advance(HEADER);
        Ok(Some(Frame::new(kind, id, bytes.split_to(length))))
    }
}

impl From<io::Error> for Closed {
    fn from(error: io::Error) -> Self {
        Self::Ended { cause: error.to_string() }
    }
}
