//! The host's end of a link, against a peer that the test plays frame by frame.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;
use picket_image::files::RealPath;
use picket_image::link::frame::{Frame, FrameDecoder, Kind};
use picket_image::link::{CallError, Closed, Inbox, Link, Responder, Stream, Violation, limits};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::codec::FramedRead;

fn wire(frames: &[Frame]) -> Vec<u8> {
    frames.iter().flat_map(|frame| [&frame.header()[..], &frame.payload].concat()).collect()
}

/// Keeps every message, call and stream, and answers none.
#[derive(Clone, Default)]
struct Kept {
    messages: Arc<Mutex<Vec<(Value, Responder)>>>,
    streams: Arc<Mutex<Vec<Stream>>>,
}

impl Inbox for Kept {
    type Message = Value;

    fn receive(&self, message: Value, responder: Responder) {
        self.messages.lock().push((message, responder));
    }
}

struct Peer {
    link: Link,
    kept: Kept,
    to_host: DuplexStream,
    from_host: FramedRead<DuplexStream, FrameDecoder>,
}

impl Peer {
    fn new() -> Self {
        let ((to_host, from_zone), (to_zone, from_host)) = (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        let (link, kept) = (Link::new(from_zone, to_zone), Kept::default());
        link.set_inbox(kept.clone());
        let streams = kept.streams.clone();
        link.add_acceptor(move |_: Value, stream| streams.lock().push(stream));
        Self { link, kept, to_host, from_host: FramedRead::new(from_host, FrameDecoder) }
    }

    async fn send(&mut self, frames: &[Frame]) {
        self.to_host.write_all(&wire(frames)).await.unwrap();
    }

    async fn next(&mut self) -> Frame {
        self.from_host.next().await.unwrap().unwrap()
    }
}

#[tokio::test]
async fn messages_keep_their_order_and_calls_can_be_cancelled_from_either_end() {
    let mut peer = Peer::new();
    let (kept, dropped) =
        (peer.link.call(RealPath { path: "a".into() }), peer.link.call(RealPath { path: "b".into() }));
    drop(dropped);
    let (first, second) = (peer.next().await, peer.next().await);
    assert_eq!(first.payload, r#"{"method":"files.realpath","params":{"path":"a"}}"#);
    assert_eq!(peer.next().await, Frame::bare(Kind::Cancel, second.id));

    let nested = "[".repeat(100_000);
    peer.send(&[
        Frame::new(Kind::Reply, second.id, r#""too late""#),
        Frame::new(Kind::Notify, 0, "1"),
        Frame::new(Kind::Call, 7, "2"),
        Frame::bare(Kind::Cancel, 7),
        Frame::new(Kind::Call, 8, nested),
        Frame::new(Kind::Reply, first.id, r#""/a""#),
    ])
    .await;
    assert_eq!(kept.await.unwrap(), "/a");
    let messages = std::mem::take(&mut *peer.kept.messages.lock());
    let seen: Vec<_> = messages.iter().map(|(message, to)| (message.as_u64(), to.cancelled().is_cancelled())).collect();
    assert_eq!(seen, [(Some(1), false), (Some(2), true)]);
    drop(messages);
    for (id, cause) in [(8, "recursion limit"), (7, "gave up")] {
        let failure = peer.next().await;
        assert_eq!((failure.kind, failure.id), (Kind::Failure, id));
        assert!(String::from_utf8_lossy(&failure.payload).contains(cause));
    }

    let (unanswered, mut stream) = (peer.link.call(RealPath { path: "c".into() }), peer.link.open());
    drop(peer.to_host);
    assert!(matches!(unanswered.await, Err(CallError::Closed(Closed::Ended { .. }))));
    assert!(stream.read_u8().await.unwrap_err().to_string().contains("ended unexpectedly"));
    assert!(matches!(peer.link.call(RealPath { path: "d".into() }).await, Err(CallError::Closed(_))));
}

#[tokio::test]
async fn each_limit_closes_the_link_only_once_it_is_passed() {
    let calls = |count: usize| (0..count as u32).map(|id| Frame::new(Kind::Call, id, "0")).collect::<Vec<_>>();
    let open = Frame::new(Kind::Open, 1, "0");
    let window = Frame::new(Kind::Data, 1, vec![0; limits::STREAM_WINDOW]);
    let length = limits::FRAME_FROM_ZONE + 1;
    let huge = [&[Kind::Call as u8, 0, 0, 0, 0][..], &(length as u32).to_be_bytes()].concat();
    let burst = vec![Frame::bare(Kind::Cancel, 0); limits::MESSAGE_BURST as usize];
    let cases = [
        (vec![], b"hello\n".to_vec(), Violation::NotAFrame),
        (vec![], huge, Violation::FrameTooLarge { length }),
        (calls(limits::PENDING_CALLS), wire(&[Frame::new(Kind::Call, u32::MAX, "0")]), Violation::TooManyCalls),
        (calls(1), wire(&calls(1)), Violation::IdInUse),
        (vec![open.clone()], wire(&[Frame::new(Kind::Open, 2, "0")]), Violation::IdInUse),
        (vec![open.clone(), window], wire(&[Frame::new(Kind::Data, 1, "x")]), Violation::Overrun),
        (vec![open], wire(&[Frame::new(Kind::Credit, 1, vec![0, 0, 0, 1])]), Violation::Overrun),
        (burst.clone(), wire(&burst).repeat(10), Violation::Flood),
    ];
    for (allowed, excess, violation) in cases {
        let mut peer = Peer::new();
        let probe = peer.link.call(RealPath { path: String::new() });
        let id = peer.next().await.id;
        peer.send(&allowed).await;
        peer.send(&[Frame::new(Kind::Reply, id, r#""""#)]).await;
        probe.await.unwrap();
        // The host may hang up before it has read all of this.
        peer.to_host.write_all(&excess).await.ok();
        assert_eq!(peer.link.closed().await, Closed::Violated(violation));
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_and_the_zone_goes_on() {
    let mut peer = Peer::new();
    let opens: Vec<_> = (0..=limits::STREAMS as u32).map(|n| Frame::new(Kind::Open, 2 * n + 1, "0")).collect();
    peer.send(&opens).await;
    assert_eq!(peer.next().await, Frame::bare(Kind::Close, opens[limits::STREAMS].id));
    assert_eq!((peer.kept.streams.lock().len(), peer.link.why_closed()), (limits::STREAMS, None));
}
