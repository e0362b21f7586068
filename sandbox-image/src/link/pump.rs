//! The two tasks that move frames.

use std::io;
use std::pin::pin;
use std::sync::atomic::Ordering;

use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio_util::codec::FramedRead;

use super::frame::{Frame, FrameDecoder, Kind};
use super::limits::Allowance;
use super::{Closed, Failure, Link, Violation};

const BUFFER: usize = 64 << 10;

pub(super) async fn read(link: Link, from_zone: impl AsyncRead) {
    let mut frames = pin!(FramedRead::with_capacity(from_zone, FrameDecoder, BUFFER));
    let mut allowance = Allowance::full();
    let reading = async {
        while let Some(frame) = frames.next().await {
            if link.why_closed().is_some() {
                break;
            }
            dispatch(&link, frame?, &mut allowance)?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    };
    if let Some(result) = link.0.closed.run_until_cancelled(reading).await {
        link.close(result.err().unwrap_or_else(|| Closed::Ended { cause: "it closed the link".into() }));
    }
}

fn dispatch(link: &Link, frame: Frame, allowance: &mut Allowance) -> Result<(), Violation> {
    let asked_for = match frame.kind {
        Kind::Reply | Kind::Failure => link.0.asked.lock().contains_key(&frame.id),
        Kind::Data | Kind::Credit => !frame.payload.is_empty() && link.0.streams.lock().contains_key(&frame.id),
        Kind::Call | Kind::Notify | Kind::Cancel | Kind::Open | Kind::End | Kind::Close => false,
    };
    if !asked_for && !allowance.spend(frame.payload.len()) {
        return Err(Violation::Flood);
    }
    match frame.kind {
        Kind::Call => link.deliver(Some(frame.id), &frame.payload)?,
        Kind::Notify => link.deliver(None, &frame.payload)?,
        Kind::Reply => link.answered(frame.id, Ok(frame.payload)),
        Kind::Failure => {
            let failure: Failure = serde_json::from_slice(&frame.payload)
                .map_err(|_| Violation::BadMessage { cause: "a call's failure".into() })?;
            link.answered(frame.id, Err(failure.into()));
        }
        Kind::Cancel => link.cancel_owed(frame.id),
        Kind::Open => link.stream_opened(frame.id, &frame.payload)?,
        Kind::Data | Kind::Credit | Kind::End | Kind::Close => link.stream_changed(&frame)?,
    }
    Ok(())
}

pub(super) async fn write(link: Link, mut queue: mpsc::UnboundedReceiver<Frame>, to_zone: impl AsyncWrite) {
    let mut to_zone = pin!(BufWriter::with_capacity(BUFFER, to_zone));
    let writing = async {
        while let Some(frame) = queue.recv().await {
            to_zone.write_all(&frame.header()).await?;
            to_zone.write_all(&frame.payload).await?;
            link.0.unread_bytes.fetch_sub(frame.size(), Ordering::Relaxed);
            if queue.is_empty() {
                to_zone.flush().await?;
            }
        }
        Ok::<(), io::Error>(())
    };
    if let Some(Err(error)) = link.0.closed.run_until_cancelled(writing).await {
        // The reader is about to find the same end, and knows its cause better.
        let grace = tokio::time::sleep(std::time::Duration::from_secs(5));
        link.0.closed.run_until_cancelled(grace).await;
        link.close(error.into());
    }
}
