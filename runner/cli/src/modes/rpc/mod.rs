//! RPC mode: commands on standard input; responses, events and questions on standard output; one JSON record a line.

mod commands;
mod dialogs;

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use futures::FutureExt;
use picket_agent::Agent;
use picket_agent::events::Event;
use picket_trust::user::{Notice, Severity, Topic, User};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::TaskTracker;

use self::commands::Reply;
use self::dialogs::Open;
use super::stream::Stream;
use crate::ending::End;
use crate::output;

/// The longest command. It has room for a prompt with several images.
const LINE_LIMIT: u64 = 64 << 20;

/// The client's end. It exists before the agent does, so that the trust question can be put to the client.
pub struct Front {
    pub stream: Arc<Stream>,
    open: Open,
    commands: Mutex<mpsc::UnboundedReceiver<Value>>,
}

impl Front {
    /// Starts to read standard input. Answers take effect at once; commands wait for [`Self::run`].
    pub fn start() -> Arc<Self> {
        let (sender, commands) = mpsc::unbounded_channel();
        let front = Arc::new(Self { stream: Arc::default(), open: Open::default(), commands: Mutex::new(commands) });
        let reader = Arc::clone(&front);
        std::thread::spawn(move || {
            if let Err(error) = reader.read(&sender) {
                output::note(format!("Cannot read standard input: {error}"));
            }
            reader.open.close();
        });
        front
    }

    /// Serves commands until the input ends, and shuts the agent down.
    pub async fn run(self: &Arc<Self>, agent: Agent) -> anyhow::Result<End> {
        let front = Arc::clone(self);
        let subscription = agent.subscribe(move |event| match event {
            Event::Failed { error } => {
                front.tell(Notice { topic: Topic::General, severity: Severity::Error, text: error.clone() });
            }
            _ if event.is_pi() => front.stream.record(event),
            _ => {}
        });
        let outcome = tokio::select! {
            outcome = self.serve(&agent) => outcome,
            _ = self.stream.stopped() => Ok(()),
        };
        self.open.close();
        // A run that is cut short has its last events too.
        agent.activity().close();
        agent.activity().wait_for_idle().await;
        drop(subscription);
        agent.shutdown().await;
        outcome.map(|()| End::Exit(0))
    }

    async fn serve(&self, agent: &Agent) -> anyhow::Result<()> {
        agent.start().await?;
        let mut commands = self.commands.lock().await;
        let running = TaskTracker::new();
        running.close();
        let asked_to_end = async {
            agent.shutdown_requested().await;
            running.wait().await;
            agent.activity().wait_for_quiet().await;
        };
        tokio::pin!(asked_to_end);
        loop {
            let command = tokio::select! {
                command = commands.recv() => command,
                () = &mut asked_to_end => return Ok(()),
            };
            let Some(command) = command else { break };
            // Commands begin in the order sent. One that has to wait goes on beside the later ones.
            let mut handling = commands::handle(agent.clone(), Arc::clone(&self.stream), command).boxed();
            if futures::poll!(&mut handling).is_pending() {
                running.spawn(handling);
            }
        }
        agent.activity().close();
        let _ = tokio::time::timeout(super::stream::GRACE, running.wait()).await;
        Ok(())
    }

    fn read(&self, commands: &mpsc::UnboundedSender<Value>) -> io::Result<()> {
        let mut stdin = io::stdin().lock();
        let refuse = |error: String| self.stream.record(&Reply::unparsed().failure(error));
        loop {
            let mut line = Vec::new();
            if stdin.by_ref().take(LINE_LIMIT + 1).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            if line.len() as u64 > LINE_LIMIT && !line.ends_with(b"\n") {
                refuse(format!("The command is over the limit of {} MiB", LINE_LIMIT >> 20));
                stdin.skip_until(b'\n')?;
                continue;
            }
            let line = picket_trust::files::decode(&line);
            match serde_json::from_str::<Value>(&line) {
                Ok(record) if record["type"] == "extension_ui_response" => self.open.answer(record),
                Ok(command) => drop(commands.send(command)),
                Err(_) if line.trim().is_empty() => {}
                Err(error) => refuse(format!("Failed to parse command: {error}")),
            }
        }
    }
}
