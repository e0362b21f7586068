//! Print mode and JSON mode: run the given prompts, write the answer or every event, and exit.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use picket_agent::events::Event;
use picket_agent::extensions::{Answer, Dialog, ExtensionError, ExtensionUi, Mode, Origin, UiUpdate};
use picket_agent::{Agent, Prompt};
use picket_models::{Content, Message, StopReason};
use picket_trust::user::{Notice, Question, User};
use picket_tui::text::Clean;

use super::stream::{Stream, note_for};
use crate::ending::End;
use crate::{input, output};

const INPUT_LIMIT: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// The last answer's text.
    Text,
    /// The session's header, then every event.
    Json,
}

/// What was piped in, when standard input is not a terminal and holds any text.
pub fn piped_input() -> anyhow::Result<Option<String>> {
    if io::stdin().is_terminal() {
        return Ok(None);
    }
    let text = input::piped(INPUT_LIMIT)?.with_context(|| {
        let limit = INPUT_LIMIT >> 20;
        format!(
            "the piped input is over the limit of {limit} MiB. Save it in the project and name the file in the prompt"
        )
    })?;
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

/// Nobody answers questions here. Notices go to standard error.
pub struct Front {
    format: Format,
    pub stream: Arc<Stream>,
    /// Whether a command threw or a run could not be saved.
    failed: AtomicBool,
    /// The latest answer. A failed one may be out of the context by the time the run ends.
    answer: Mutex<Option<Arc<Message>>>,
}

impl Front {
    pub fn new(format: Format) -> Arc<Self> {
        Arc::new(Self { format, stream: Arc::default(), failed: AtomicBool::new(false), answer: Mutex::default() })
    }

    /// Runs each prompt to its end, in order, and shuts the agent down.
    pub async fn run(self: &Arc<Self>, agent: Agent, prompts: Vec<Prompt>) -> anyhow::Result<End> {
        if self.format == Format::Json {
            let header = agent.session().header().clone();
            self.stream.record(&header);
        }
        let front = Arc::clone(self);
        let subscription = agent.subscribe(move |event| front.hear(event));
        let outcome = tokio::select! {
            outcome = self.converse(&agent, prompts) => outcome,
            _ = self.stream.stopped() => Ok(()),
        };
        // A run that is cut short has its last events too.
        agent.activity().close();
        agent.activity().wait_for_idle().await;
        drop(subscription);
        agent.shutdown().await;
        outcome.map(|()| End::Exit(self.failed.load(Ordering::Relaxed).into()))
    }

    async fn converse(&self, agent: &Agent, prompts: Vec<Prompt>) -> anyhow::Result<()> {
        agent.start().await?;
        for prompt in prompts {
            agent.activity().wait_for_quiet().await;
            agent.prompt(prompt).await?;
            agent.activity().wait_for_quiet().await;
            if self.failed.load(Ordering::Relaxed) {
                return Ok(());
            }
        }
        agent.activity().wait_for_quiet().await;

        let answer = self.answer.lock().take();
        let Some(answer) = answer.as_ref().and_then(|answer| answer.as_assistant()) else { return Ok(()) };
        if answer.failed() {
            bail!("{}", answer.error_message.as_deref().unwrap_or("the request was aborted"));
        }
        if self.format == Format::Text {
            answer.content.iter().filter_map(Content::as_text).for_each(|text| self.print(text));
        }
        ensure!(answer.stop_reason != StopReason::Length, "the answer is cut off: the model reached its output limit");
        Ok(())
    }

    fn print(&self, text: &str) {
        let line = if io::stdout().is_terminal() { format!("{}\n", Clean::styled(text)) } else { format!("{text}\n") };
        self.stream.write(line.as_bytes());
    }

    fn hear(&self, event: &Event) {
        if let Event::MessageEnd { message } = event
            && message.as_assistant().is_some()
        {
            *self.answer.lock() = Some(Arc::clone(message));
        }
        match event {
            Event::Failed { error } => {
                self.failed.store(true, Ordering::Relaxed);
                output::note(error);
            }
            _ if self.format == Format::Json && event.is_pi() => self.stream.record(event),
            Event::AutoRetryStart(retry) => {
                let seconds = retry.delay_ms as f64 / 1000.0;
                output::note(format!(
                    "{}\nRetry {} of {} in {seconds} s.",
                    retry.error_message, retry.attempt, retry.max_attempts
                ));
            }
            Event::CompactionEnd { error_message: Some(error), .. } => output::note(error),
            _ => {}
        }
    }
}

#[async_trait]
impl User for Front {
    fn is_present(&self) -> bool {
        false
    }

    async fn choose(&self, _: Question) -> Option<usize> {
        None
    }

    fn tell(&self, notice: Notice) {
        output::note(&notice.text);
    }
}

#[async_trait]
impl ExtensionUi for Front {
    fn mode(&self) -> Mode {
        match self.format {
            Format::Text => Mode::Print,
            Format::Json => Mode::Json,
        }
    }

    async fn ask(&self, _: &Origin, _: Dialog) -> Option<Answer> {
        None
    }

    fn show(&self, origin: &Origin, update: UiUpdate) {
        // Every line carries the extension's name, so that none can pass for the host's.
        if let UiUpdate::Notify { message, .. } = update {
            let name = Clean::line(&origin.name());
            Clean::plain(&message).as_str().lines().for_each(|line| output::note(format!("[{name}] {line}")));
        }
    }

    fn print(&self, zone: picket_policy::ZoneId, text: &str) {
        note_for(zone, text);
    }

    fn report(&self, error: ExtensionError) {
        self.failed.fetch_or(error.event == "command", Ordering::Relaxed);
        output::note(format!("Extension error ({}): {}", error.extension_path, error.error));
    }
}
