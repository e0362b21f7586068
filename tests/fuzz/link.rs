//! Random bytes for the link's decoder, and random frames for the host's end of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::BytesMut;
use parking_lot::Mutex;
use picket_image::files::RealPath;
use picket_image::link::frame::{Frame, FrameDecoder, Kind};
use picket_image::link::{Closed, Failure, Inbox, Link, Responder, Violation, limits};
use proptest::prelude::*;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio_util::codec::Decoder;

use super::config;

fn wire(frames: &[Frame]) -> Vec<u8> {
    frames.iter().flat_map(|frame| [&frame.header()[..], &frame.payload].concat()).collect()
}

/// Decodes bytes that arrive `step` at a time: the frames, and the error that ended them.
fn decode(bytes: &[u8], step: usize) -> (Vec<Frame>, Option<Closed>) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in bytes.chunks(step) {
        buffer.extend_from_slice(piece);
        loop {
            match FrameDecoder.decode(&mut buffer) {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(error) => return (frames, Some(error)),
            }
        }
        assert!(buffer.capacity() <= 2 * bytes.len() + 64, "memory follows a header's claim");
    }
    (frames, None)
}

fn frames() -> impl Strategy<Value = Vec<Frame>> {
    let frame = (prop::sample::select(&Kind::ALL[..]), any::<u32>(), prop::collection::vec(any::<u8>(), 0..200));
    prop::collection::vec(frame.prop_map(|(kind, id, payload)| Frame::new(kind, id, payload)), 1..12)
}

proptest! {
    #![proptest_config(config(256))]

    #[test]
    fn frames_survive_any_split(frames in frames(), step in 1..300usize) {
        prop_assert_eq!(decode(&wire(&frames), step), (frames, None));
    }

    #[test]
    fn damaged_bytes_yield_only_what_they_spell(
        frames in frames(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        step in 1..300usize,
    ) {
        let mut bytes = wire(&frames);
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let decoded = decode(&bytes, step);
        prop_assert!(bytes.starts_with(&wire(&decoded.0)));
        prop_assert_eq!(decoded, decode(&bytes, bytes.len()));
    }
}

/// The id of the host's first call.
const ASKED: u32 = 2;

/// All that a zone's frames have done to the host.
#[derive(Debug, Default, PartialEq)]
struct Effects {
    messages: Vec<Value>,
    streams: BTreeMap<u32, Vec<u8>>,
    answer: Option<String>,
    violation: Option<Violation>,
}

/// The protocol, as a zone that gets no answer and no bytes must keep it.
fn expected(frames: &[Frame]) -> Effects {
    let (mut effects, mut owed, mut ended, mut is_answered) =
        (Effects::default(), BTreeSet::new(), BTreeSet::new(), false);
    let bad = || Violation::BadMessage { cause: String::new() };
    let outcome = frames.iter().try_for_each(|Frame { kind, id, payload }| {
        let (json, stream) = (serde_json::from_slice::<Value>(payload).ok(), effects.streams.get_mut(id));
        match (kind, stream) {
            (Kind::Call, _) if owed.contains(id) => return Err(Violation::IdInUse),
            (Kind::Call, _) => effects.messages.extend(json.inspect(|_| _ = owed.insert(*id))),
            (Kind::Notify, _) => effects.messages.push(json.ok_or_else(bad)?),
            (Kind::Failure, _) if serde_json::from_slice::<Failure>(payload).is_err() => return Err(bad()),
            (Kind::Reply | Kind::Failure, _) if *id == ASKED && !is_answered => {
                is_answered = true;
                effects.answer = serde_json::from_slice(payload).ok();
            }
            (Kind::Open, None) if id % 2 == 1 => {
                _ = effects.streams.insert(*id, json.map(|_| Vec::new()).ok_or_else(bad)?)
            }
            (Kind::Open, _) => return Err(Violation::IdInUse),
            (Kind::Data, Some(bytes))
                if !ended.contains(id) && bytes.len() + payload.len() <= limits::STREAM_WINDOW =>
            {
                bytes.extend_from_slice(payload);
            }
            (Kind::Data, Some(_)) => return Err(Violation::Overrun),
            (Kind::Credit, Some(_)) if payload[..] != [0; 4] => return Err(Violation::Overrun),
            (Kind::End | Kind::Close, Some(_)) => _ = ended.insert(*id),
            _ => {}
        }
        Ok(())
    });
    Effects { violation: outcome.err(), ..effects }
}

/// Leaves every call unanswered.
struct Silent(Arc<Mutex<Vec<(Value, Responder)>>>);

impl Inbox for Silent {
    type Message = Value;

    fn receive(&self, message: Value, responder: Responder) {
        self.0.lock().push((message, responder));
    }
}

async fn observed(frames: &[Frame]) -> Effects {
    let link = Link::new(std::io::Cursor::new(wire(frames)), tokio::io::sink());
    let (messages, streams) = (Arc::default(), Arc::new(Mutex::new(Vec::new())));
    link.set_inbox(Silent(Arc::clone(&messages)));
    let opened = Arc::clone(&streams);
    link.add_acceptor(move |_: Value, stream| opened.lock().push(stream));
    let answer = link.call(RealPath { path: String::new() }).await.ok();
    let violation = match link.closed().await {
        Closed::Violated(Violation::BadMessage { .. }) => Some(Violation::BadMessage { cause: String::new() }),
        Closed::Violated(violation) => Some(violation),
        _ => None,
    };
    let messages = messages.lock().iter().map(|(message, _)| message.clone()).collect();
    let mut effects = Effects { messages, answer, violation, ..Effects::default() };
    let streams = std::mem::take(&mut *streams.lock());
    for mut stream in streams {
        let bytes = effects.streams.entry(stream.id()).or_default();
        // One that the zone has not ended breaks off after its last byte.
        stream.read_to_end(bytes).await.ok();
    }
    effects
}

/// Few ids and mostly fitting payloads, so that a conversation gets somewhere before it goes wrong.
fn conversation() -> impl Strategy<Value = Vec<Frame>> {
    let odd = prop::sample::select(vec![
        Vec::new(),
        b"{".to_vec(),
        b"null".to_vec(),
        b"\"\xff\"".to_vec(),
        vec![0, 0, 0, 1],
        vec![b'['; 200],
        vec![b'x'; limits::STREAM_WINDOW / 2],
    ]);
    let frame = (prop::sample::select(&Kind::ALL[..]), 0..6u32, prop::option::weighted(0.15, odd), any::<u8>());
    let frame = frame.prop_map(|(kind, id, odd, number)| {
        let fitting = match kind {
            Kind::Failure => br#"{"message":"no"}"#.to_vec(),
            Kind::Credit => vec![0; 4],
            _ => format!("\"{number}\"").into_bytes(),
        };
        Frame::new(kind, id, odd.unwrap_or(fitting))
    });
    prop::collection::vec(frame, 0..24).prop_map(|frames| [vec![Frame::new(Kind::Open, 1, "0")], frames].concat())
}

#[test]
fn frames_have_their_effects_up_to_the_first_violation_and_none_after_it() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    proptest!(config(2000), |(frames in conversation())| {
        prop_assert_eq!(runtime.block_on(observed(&frames)), expected(&frames));
    });
}
