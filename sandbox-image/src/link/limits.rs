//! What a zone may ask of the host. A zone that passes a limit is stopped, unless its line says otherwise.

use std::time::Instant;

/// The largest frame from a zone, in bytes. JSON in it may nest 128 deep.
pub const FRAME_FROM_ZONE: usize = 64 << 20;
/// The largest frame to a zone. A larger call fails, and the zone goes on.
pub const FRAME_TO_ZONE: usize = 256 << 20;
/// Bytes that may wait for a zone that does not read.
pub const UNREAD_BYTES: usize = 512 << 20;
/// A zone's calls that the host has not answered yet.
pub const PENDING_CALLS: usize = 1024;
/// Streams open at once. A further connection is closed, and the zone goes on.
pub const STREAMS: usize = 256;
/// Bytes that one end of a stream may send before the other has read them.
pub const STREAM_WINDOW: usize = 512 << 10;
/// Messages that a zone may send in one burst.
pub const MESSAGE_BURST: u32 = 100_000;
/// Messages that a zone may keep sending each second.
pub const MESSAGES_PER_SECOND: u32 = 2_000;
/// A message counts once more for each so many bytes.
const BYTES_PER_MESSAGE: usize = 4096;

/// A token bucket over the messages that a zone sends unasked.
pub(super) struct Allowance {
    left: f64,
    counted: Instant,
}

impl Allowance {
    pub fn full() -> Self {
        Self { left: MESSAGE_BURST.into(), counted: Instant::now() }
    }

    /// Whether a message of this size is still within the allowance.
    pub fn spend(&mut self, bytes: usize) -> bool {
        let now = Instant::now();
        let earned = (now - self.counted).as_secs_f64() * f64::from(MESSAGES_PER_SECOND);
        self.left = (self.left + earned).min(MESSAGE_BURST.into()) - (1 + bytes / BYTES_PER_MESSAGE) as f64;
        self.counted = now;
        self.left >= 0.0
    }
}
