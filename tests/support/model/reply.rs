//! What the scripted model answers, and how badly.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::Value;

#[derive(Clone)]
pub(super) enum Part {
    Text(String),
    Thinking(String),
    Call { name: String, arguments: String },
}

/// What happens in place of the stream's proper end.
#[derive(Clone)]
pub(super) enum Fault {
    Drop,
    End,
    Stall,
    Error(String),
    Rubbish,
}

#[derive(Clone)]
pub(super) enum Refusal {
    Status(u16, String),
    Overflow,
    Raw(Vec<u8>),
}

#[derive(Clone, Default)]
pub struct Reply {
    pub(super) parts: Vec<Part>,
    /// Input, output and cached tokens.
    pub(super) usage: Option<(u64, u64, u64)>,
    pub(super) cut_off: bool,
    pub(super) refusal: Option<Refusal>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) fault: Option<Fault>,
    pub(super) gate: Option<Gate>,
    pub(super) split: Option<usize>,
    pub(super) delta_chars: Option<usize>,
    pub(super) noisy: bool,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().and_text(text)
    }

    pub fn tool(name: &str, arguments: Value) -> Self {
        Self::default().and_tool(name, arguments)
    }

    pub fn bash(command: &str) -> Self {
        Self::tool("bash", serde_json::json!({"command": command}))
    }

    /// A call whose arguments are sent as they are, JSON or not.
    pub fn tool_raw(name: &str, arguments: &str) -> Self {
        Self::default().and(Part::Call { name: name.into(), arguments: arguments.into() })
    }

    pub fn thinking(text: &str) -> Self {
        Self::default().and(Part::Thinking(text.into()))
    }

    /// An HTTP error, with a body in the provider's format.
    pub fn status(status: u16, message: &str) -> Self {
        Self { refusal: Some(Refusal::Status(status, message.into())), ..Self::default() }
    }

    /// The provider's own error for a request that does not fit the context window.
    pub fn overflow() -> Self {
        Self { refusal: Some(Refusal::Overflow), ..Self::default() }
    }

    /// A 200 with exactly this body.
    pub fn raw(body: impl Into<Vec<u8>>) -> Self {
        Self { refusal: Some(Refusal::Raw(body.into())), ..Self::default() }
    }

    pub fn and_text(self, text: impl Into<String>) -> Self {
        self.and(Part::Text(text.into()))
    }

    pub fn and_tool(self, name: &str, arguments: Value) -> Self {
        self.and(Part::Call { name: name.into(), arguments: arguments.to_string() })
    }

    /// The default is 100 in and 10 out.
    pub fn usage(self, input: u64, output: u64) -> Self {
        Self { usage: Some((input, output, 0)), ..self }
    }

    pub fn cached_usage(self, input: u64, output: u64, cached: u64) -> Self {
        Self { usage: Some((input, output, cached)), ..self }
    }

    /// Stops as a model does at its token limit.
    pub fn cut_off(self) -> Self {
        Self { cut_off: true, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        self.header("retry-after", &seconds.to_string())
    }

    /// Sends the content, then closes the socket in the middle of the HTTP body.
    pub fn then_drop(self) -> Self {
        Self { fault: Some(Fault::Drop), ..self }
    }

    /// Sends the content, then ends the HTTP body properly but without the stream's last events.
    pub fn then_end(self) -> Self {
        Self { fault: Some(Fault::End), ..self }
    }

    /// Sends the content, then nothing, until the client hangs up.
    pub fn then_stall(self) -> Self {
        Self { fault: Some(Fault::Stall), ..self }
    }

    /// Sends the content, then the provider's event for an overloaded server.
    pub fn then_error(self, message: &str) -> Self {
        Self { fault: Some(Fault::Error(message.into())), ..self }
    }

    /// Sends the content, then an event that is not JSON.
    pub fn then_rubbish(self) -> Self {
        Self { fault: Some(Fault::Rubbish), ..self }
    }

    /// Sends the content, and the end only once `gate` is open.
    pub fn held_by(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Writes the stream `bytes` at a time, each an HTTP chunk and a packet of its own.
    pub fn split(self, bytes: usize) -> Self {
        Self { split: Some(bytes), ..self }
    }

    /// Sends `chars` characters in each delta. By default a block is one delta.
    pub fn in_deltas(self, chars: usize) -> Self {
        Self { delta_chars: Some(chars), ..self }
    }

    /// Adds keep-alives, empty deltas and CRLF line ends.
    pub fn noisy(self) -> Self {
        Self { noisy: true, ..self }
    }

    fn and(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }
}

/// Holds a reply in mid-stream until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        self.0.1.wait_while_for(&mut self.0.0.lock(), |open| !*open, Duration::from_secs(300));
    }
}
