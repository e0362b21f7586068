//! The answer that a decoder is putting together, and the steps that this gives.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use super::arguments;
use crate::json::{Extra, Lenient};
use crate::{Content, Failure, FailureKind, Prices, Step, StopReason, ThinkingContent, ToolCall, Usage};

pub(super) struct Draft {
    pub steps: VecDeque<Step>,
    /// Whether the provider has said that nothing follows.
    pub ended: bool,
    pub prices: Prices,
    /// As in the [`super::Call`].
    pub grammars: BTreeMap<String, String>,
    /// The blocks that are still growing, each with its text so far.
    open: BTreeMap<usize, (Content, String)>,
    blocks: usize,
    identified: bool,
    has_calls: bool,
    has_text: bool,
    /// The first piece of content that was of no known form.
    unread: Option<String>,
    stop: Option<(Result<StopReason, Failure>, String)>,
}

impl Draft {
    pub fn new(prices: Prices) -> Self {
        let (steps, open, unread) = Default::default();
        Self {
            steps,
            ended: false,
            prices,
            grammars: BTreeMap::new(),
            open,
            blocks: 0,
            identified: false,
            has_calls: false,
            has_text: false,
            unread,
            stop: None,
        }
    }

    pub fn identify(&mut self, id: &Value, model: &Value) {
        let name = |value: &Value| Some(value.text().to_owned()).filter(|name| !name.is_empty());
        if !self.identified && !id.text().is_empty() {
            self.identified = true;
            self.steps.push_back(Step::Identify { response_id: name(id), response_model: name(model) });
        }
    }

    pub fn open(&mut self, block: Content) -> usize {
        let index = self.blocks;
        self.blocks += 1;
        self.steps.push_back(Step::Open { block: block.clone() });
        self.open.insert(index, (block, String::new()));
        index
    }

    pub fn open_text(&mut self) -> usize {
        self.open(Content::text(""))
    }

    pub fn open_redacted(&mut self) -> usize {
        let index = self.open(ThinkingContent { redacted: Some(true), ..ThinkingContent::default() }.into());
        self.append(index, "[The provider withheld this thinking.]");
        index
    }

    pub fn open_thinking(&mut self) -> usize {
        self.open(ThinkingContent::default().into())
    }

    /// Some servers give no id, so one is made up.
    pub fn open_call(&mut self, id: &str, name: &str) -> usize {
        self.has_calls = true;
        let id = if id.is_empty() { format!("call_{:016x}", fastrand::u64(..)) } else { id.to_owned() };
        self.open(ToolCall::new(id, name, Extra::new().into()).into())
    }

    /// A call whose arguments are a grammar's plain text. That streams as the JSON of the tool's one parameter.
    pub fn open_text_call(&mut self, id: &str, name: &str) -> usize {
        let start = format!("{{{}:\"", Value::from(self.text_parameter(name)));
        let index = self.open_call(id, name);
        self.append(index, &start);
        index
    }

    pub fn text_parameter(&self, tool: &str) -> &str {
        self.grammars.get(tool).map_or("input", String::as_str)
    }

    /// Adds to a call from [`Self::open_text_call`].
    pub fn append_escaped(&mut self, index: usize, text: &str) {
        let quoted = Value::from(text).to_string();
        self.append(index, &quoted[1..quoted.len() - 1]);
    }

    pub fn append(&mut self, index: usize, delta: &str) {
        if let Some((block, text)) = self.open.get_mut(&index).filter(|_| !delta.is_empty()) {
            self.has_text |= matches!(block, Content::Text(_)) && !delta.trim().is_empty();
            text.push_str(delta);
            self.steps.push_back(Step::Delta { index, delta: delta.to_owned() });
        }
    }

    /// Takes the block's whole text from a provider that repeats it at the end.
    pub fn complete(&mut self, index: usize, whole: &str) {
        let Some((_, text)) = self.open.get_mut(&index).filter(|_| !whole.is_empty()) else { return };
        match whole.strip_prefix(text.as_str()) {
            Some(rest) => self.append(index, rest),
            None => whole.clone_into(text),
        }
    }

    /// The text of a block that is still growing.
    pub fn so_far(&self, index: usize) -> &str {
        self.open.get(&index).map_or("", |(_, text)| text)
    }

    /// Notes content that cannot be read. An answer that has nothing else is an error.
    pub fn pass_over(&mut self, content: &Value) {
        if !content.is_null() && self.unread.is_none() {
            self.unread = Some(content.to_string().chars().take(200).collect());
        }
    }

    /// Whether there is neither text nor a call.
    pub fn is_blank(&self) -> bool {
        !self.has_text && !self.has_calls
    }

    pub fn block(&mut self, index: usize) -> Option<&mut Content> {
        self.open.get_mut(&index).map(|(block, _)| block)
    }

    /// The block's signature, made if it had none.
    pub fn signature(&mut self, index: usize) -> Option<&mut String> {
        let signature = match self.block(index)? {
            Content::Text(block) => &mut block.text_signature,
            Content::Thinking(block) => &mut block.thinking_signature,
            Content::ToolCall(call) => &mut call.thought_signature,
            Content::Image(_) | Content::Unknown(_) => return None,
        };
        Some(signature.get_or_insert_default())
    }

    pub fn sign(&mut self, index: usize, signature: &str) {
        if !signature.is_empty()
            && let Some(slot) = self.signature(index)
        {
            signature.clone_into(slot);
        }
    }

    pub fn close(&mut self, index: usize) {
        let Some((mut block, text)) = self.open.remove(&index) else { return };
        match &mut block {
            Content::Text(block) => block.text.push_str(&text),
            Content::Thinking(block) => block.thinking.push_str(&text),
            Content::ToolCall(call) if !text.trim().is_empty() => match arguments::parse(&text) {
                Ok(arguments) => call.arguments = arguments.into(),
                Err(error) => call.arguments_error = Some(error.to_string()),
            },
            _ => {}
        }
        self.steps.push_back(Step::Close { index, block });
    }

    /// `reported` is what the provider says that it charged.
    pub fn usage(&mut self, usage: Usage, reported: Option<f64>) {
        let mut usage = usage.priced(&self.prices);
        if let Some(total) = reported {
            usage.cost.total = total;
            usage.cost.total_from_provider = Some(true);
        }
        self.steps.push_back(Step::Usage { usage });
    }

    /// Notes why the model stopped. `reason` is `None` when it did not finish, as after a refusal.
    pub fn stop(&mut self, raw: &str, reason: Option<StopReason>) {
        let text = format!("The provider stopped the answer: {raw}");
        let passing = raw == "error" || raw.to_lowercase().starts_with("malformed");
        let failure = || Failure::new(if passing { FailureKind::Transient } else { FailureKind::of(None, raw) }, text);
        self.stop = Some((reason.ok_or_else(failure), raw.to_owned()));
    }

    pub fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Closes what is open, and gives the last step. `None` when the provider never said why it stopped.
    pub fn finish(&mut self) -> Option<Result<Step, Failure>> {
        let (reason, raw) = self.stop.take()?;
        while let Some(&index) = self.open.keys().next() {
            self.close(index);
        }
        if let Some(content) = self.unread.as_ref().filter(|_| reason == Ok(StopReason::Stop) && self.is_blank()) {
            let text = format!("The provider's answer cannot be read: {content}. Check the model's `api`");
            return Some(Err(Failure::fatal(text)));
        }
        Some(reason.map(|reason| {
            let reason = match reason {
                StopReason::Stop | StopReason::ToolUse if self.has_calls => StopReason::ToolUse,
                StopReason::ToolUse => StopReason::Stop,
                other => other,
            };
            Step::Stop { reason, raw: Some(raw).filter(|raw| !raw.is_empty()) }
        }))
    }
}
