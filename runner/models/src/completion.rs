//! An answer as it streams in.

use std::sync::Arc;
use std::time::Instant;

use futures::stream::{BoxStream, Stream, StreamExt};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{AssistantMessage, Content, Failure, FailureKind, Model, Request, StopReason, ToolCall, Usage};

/// Pi's `AssistantMessageEvent` between `start` and `done`, without its `partial`: that is [`Completion::message`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum StreamEvent {
    Start,
    TextStart { content_index: usize },
    TextDelta { content_index: usize, delta: String },
    TextEnd { content_index: usize, content: String },
    ThinkingStart { content_index: usize },
    ThinkingDelta { content_index: usize, delta: String },
    ThinkingEnd { content_index: usize, content: String },
    ToolcallStart { content_index: usize },
    ToolcallDelta { content_index: usize, delta: String },
    ToolcallEnd { content_index: usize, tool_call: ToolCall },
}

/// One change to the answer. A wire format, or an extension's provider, is a stream of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Step {
    /// The request for a virtual model goes to this one.
    #[serde(skip)]
    Routed {
        model: Arc<Model>,
    },
    /// The provider accepted the request.
    Start,
    /// Appends a block.
    Open {
        block: Content,
    },
    /// More text, thinking, or JSON of a call's arguments.
    Delta {
        index: usize,
        delta: String,
    },
    /// The block in its final form.
    Close {
        index: usize,
        block: Content,
    },
    Identify {
        response_id: Option<String>,
        response_model: Option<String>,
    },
    Usage {
        usage: Usage,
    },
    /// The answer is whole. Nothing follows.
    Stop {
        reason: StopReason,
        raw: Option<String>,
    },
    /// Like `Stop`, from a source that keeps its own copy of the answer.
    Finish {
        message: AssistantMessage,
    },
}

/// How a call ended. After a failure the message keeps what had arrived, with `stopReason` and `errorMessage` set.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub message: AssistantMessage,
    pub failure: Option<Failure>,
}

/// One attempt at one answer; retrying is the caller's job. Dropping it ends the request.
pub struct Completion {
    /// `None` once the answer has ended.
    steps: Option<BoxStream<'static, Result<Step, Failure>>>,
    cancel: CancellationToken,
    started: Instant,
    message: AssistantMessage,
    failure: Option<Failure>,
}

impl Completion {
    pub fn new(request: &Request, steps: impl Stream<Item = Result<Step, Failure>> + Send + 'static) -> Self {
        Self {
            steps: Some(steps.boxed()),
            cancel: request.cancel.clone(),
            started: Instant::now(),
            message: AssistantMessage::pending(&request.model),
            failure: None,
        }
    }

    /// The answer so far.
    pub fn message(&self) -> &AssistantMessage {
        &self.message
    }

    /// The next event, or `None` at the end. A call that fails before the provider accepts it has no events at all.
    pub async fn next(&mut self) -> Option<StreamEvent> {
        loop {
            let step = tokio::select! {
                biased;
                () = self.cancel.cancelled(), if self.steps.is_some() => {
                    Err(Failure::new(FailureKind::Aborted, "The request was aborted"))
                }
                step = self.steps.as_mut()?.next() => step.unwrap_or_else(|| {
                    Err(Failure::transient("The provider's stream broke off before the answer was complete. Try again"))
                }),
            };
            match step.and_then(|step| self.apply(step)) {
                Ok(None) => {}
                Ok(event) => return event,
                Err(failure) => self.fail(failure),
            }
        }
    }

    /// Reads whatever is left.
    pub async fn finish(mut self) -> Outcome {
        while self.next().await.is_some() {}
        Outcome { message: self.message, failure: self.failure }
    }

    fn apply(&mut self, step: Step) -> Result<Option<StreamEvent>, Failure> {
        match step {
            Step::Routed { model } => self.message = AssistantMessage::pending(&model),
            Step::Start => return Ok(Some(StreamEvent::Start)),
            Step::Open { block } => return Ok(self.open(block)),
            Step::Delta { index, delta } => return Ok(extend(self.block(index)?, index, delta)),
            Step::Close { index, block } => return Ok(close(self.block(index)?, index, block)),
            Step::Identify { response_id, response_model } => {
                self.message.response_id = response_id;
                self.message.response_model = response_model.filter(|model| *model != self.message.model);
            }
            Step::Usage { usage } => self.message.usage = usage,
            Step::Stop { reason, raw } => {
                self.message.stop_reason = reason;
                self.message.raw_stop_reason = raw;
                self.end();
            }
            Step::Finish { message } => {
                self.message = message;
                self.end();
            }
        }
        Ok(None)
    }

    fn block(&mut self, index: usize) -> Result<&mut Content, Failure> {
        let missing = || Failure::fatal(format!("The provider's stream named block {index}, which it never started"));
        self.message.content.get_mut(index).ok_or_else(missing)
    }

    fn open(&mut self, block: Content) -> Option<StreamEvent> {
        let content_index = self.message.content.len();
        match self.message.content.push_mut(block) {
            Content::Text(_) => Some(StreamEvent::TextStart { content_index }),
            Content::Thinking(_) => Some(StreamEvent::ThinkingStart { content_index }),
            Content::ToolCall(_) => Some(StreamEvent::ToolcallStart { content_index }),
            Content::Image(_) | Content::Unknown(_) => None,
        }
    }

    fn fail(&mut self, failure: Failure) {
        let aborted = failure.kind == FailureKind::Aborted;
        self.message.stop_reason = if aborted { StopReason::Aborted } else { StopReason::Error };
        self.message.error_message = Some(failure.message.clone());
        self.failure = Some(failure);
        if self.message.content.iter().map(size).sum::<usize>() > KEPT_OF_A_FAILURE {
            self.message.content.clear();
        }
        self.end();
    }

    fn end(&mut self) {
        self.steps = None;
        self.message.duration_ms = u64::try_from(self.started.elapsed().as_millis()).ok();
    }
}

/// More than this of an answer that never finished is a runaway, which no session should keep.
const KEPT_OF_A_FAILURE: usize = 4 << 20;

fn size(block: &Content) -> usize {
    match block {
        Content::Text(block) => block.text.len(),
        Content::Thinking(block) => block.thinking.len(),
        other => serde_json::to_vec(other).map_or(0, |json| json.len()),
    }
}

fn extend(block: &mut Content, content_index: usize, delta: String) -> Option<StreamEvent> {
    match block {
        Content::Text(block) => {
            block.text.push_str(&delta);
            Some(StreamEvent::TextDelta { content_index, delta })
        }
        Content::Thinking(block) => {
            block.thinking.push_str(&delta);
            Some(StreamEvent::ThinkingDelta { content_index, delta })
        }
        Content::ToolCall(_) => Some(StreamEvent::ToolcallDelta { content_index, delta }),
        Content::Image(_) | Content::Unknown(_) => None,
    }
}

fn close(block: &mut Content, content_index: usize, whole: Content) -> Option<StreamEvent> {
    *block = whole;
    match block {
        Content::Text(block) => Some(StreamEvent::TextEnd { content_index, content: block.text.clone() }),
        Content::Thinking(block) => Some(StreamEvent::ThinkingEnd { content_index, content: block.thinking.clone() }),
        Content::ToolCall(call) => Some(StreamEvent::ToolcallEnd { content_index, tool_call: call.clone() }),
        Content::Image(_) | Content::Unknown(_) => None,
    }
}
