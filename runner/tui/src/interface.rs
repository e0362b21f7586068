//! The handle on the interface. Whatever wants to change the screen posts that change to the task that owns it.

use std::io;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use picket_agent::extensions::{self, Answer, ExtensionError, ExtensionUi, Mode, Origin, Peer, UiUpdate};
use picket_agent::settings::{Settings, TuiMode};
use picket_agent::{Agent, AgentError, Prompt};
use picket_image::messages::ui::{Look, Tell, UiCall, View};
use picket_policy::ZoneId;
use picket_trust::paths::Paths;
use picket_trust::user::{Notice, Question, Severity, Topic, User};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::app::{App, Session, history_of};
use crate::commands::Station;
use crate::screen::{self, Screen};
use crate::text::Clean;
use crate::transcript::Content;

/// The updates from zones that may wait to be applied. Further ones are dropped.
const WAITING_UPDATES: usize = 20_000;
const PANIC_CODE: u8 = 101;

pub(crate) type Change = Box<dyn FnOnce(&mut App) + Send>;

/// What a zone is told before its extensions load.
#[derive(Default)]
pub(crate) struct Greeting {
    pub look: Option<Look>,
    pub view: View,
}

#[derive(Clone)]
pub struct Interface(Arc<Shared>);

struct Shared {
    changes: mpsc::UnboundedSender<Change>,
    zone_updates: Arc<Semaphore>,
    greeting: Mutex<Greeting>,
    exit_code: OnceLock<u8>,
    quitting: CancellationToken,
}

impl Interface {
    /// Takes the terminal. It is given back by [`Self::close`], and after a panic or a signal.
    pub fn start(paths: &Paths) -> io::Result<Self> {
        let (changes, inbox) = mpsc::unbounded_channel();
        let interface = Self(Arc::new(Shared {
            changes,
            zone_updates: Arc::new(Semaphore::new(WAITING_UPDATES)),
            greeting: Mutex::default(),
            exit_code: OnceLock::new(),
            quitting: CancellationToken::new(),
        }));
        let (report, panicked) = (std::panic::take_hook(), interface.clone());
        std::panic::set_hook(Box::new(move |panic| {
            screen::restore();
            panicked.quit(PANIC_CODE);
            report(panic);
        }));
        interface.quit_on_signals()?;
        let app = App::new(interface.clone(), paths.clone(), Screen::take(TuiMode::Fullscreen)?)?;
        tokio::spawn(app.run(inbox));
        Ok(interface)
    }

    fn quit_on_signals(&self) -> io::Result<()> {
        use tokio::signal::unix::{SignalKind, signal};
        for kind in [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()] {
            let (mut signals, interface) = (signal(kind)?, self.clone());
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    let code = 128 + kind.as_raw_value() as u8;
                    // The terminal is back, and the user will not wait for the rest. The reaper removes the containers.
                    if interface.0.changes.is_closed() && kind != SignalKind::hangup() {
                        std::process::exit(code.into());
                    }
                    interface.post(move |app| {
                        // While the user's editor has the terminal, the signals of its keys are meant for it.
                        if app.has_terminal() || kind == SignalKind::terminate() || kind == SignalKind::hangup() {
                            app.interface.quit(code);
                        }
                    });
                }
            });
        }
        Ok(())
    }

    /// Applies the user's own settings, so that the first screens and the first extensions have their theme.
    pub fn apply(&self, settings: Arc<Settings>) -> impl Future<Output = Option<()>> + use<> {
        self.get(move |app| app.apply(settings))
    }

    /// Starts the agent, and serves it until the user quits. The caller shuts the agent down.
    ///
    /// `welcome` runs once the agent has started. What the user sends meanwhile waits for it.
    pub async fn run(
        &self,
        agent: &Agent,
        station: Arc<dyn Station>,
        welcome: impl Future<Output = ()>,
        prompts: Vec<Prompt>,
    ) -> Result<(), AgentError> {
        let (interface, weak) = (self.clone(), agent.downgrade());
        let _subscription = agent.subscribe(move |event| {
            // The history is read now: by the time that the change is applied, later events may have added to it.
            let replaced = matches!(event, picket_agent::events::Event::SessionReplaced);
            let history = replaced.then(|| weak.upgrade()).flatten().map(|agent| history_of(&agent));
            let event = event.clone();
            interface.post(move |app| match history {
                Some(history) => app.replace_session(history),
                None => app.agent_event(event),
            });
        });
        let (session, history) = (Session { agent: agent.clone(), station }, history_of(agent));
        let starting = self.progress("Starting");
        self.get(|app| app.begin(session, history)).await;
        let serve = async {
            agent.start().await?;
            welcome.await;
            self.post(App::ready);
            drop(starting);
            for prompt in prompts {
                self.complain(agent.prompt(prompt).await.map(drop));
                agent.activity().wait_for_idle().await;
            }
            agent.shutdown_requested().await;
            agent.activity().wait_for_quiet().await;
            Ok(())
        };
        self.0.quitting.run_until_cancelled(serve).await.unwrap_or(Ok(()))
    }

    pub(crate) fn quit(&self, code: u8) {
        self.0.exit_code.get_or_init(|| code);
        self.0.quitting.cancel();
    }

    /// Waits until the user quits, or a signal comes.
    pub async fn quit_requested(&self) {
        self.0.quitting.cancelled().await;
    }

    /// Gives the terminal back, and tells the exit code. Later notices go to standard error.
    pub async fn close(&self) -> u8 {
        self.quit(0);
        self.0.changes.closed().await;
        self.0.exit_code.get().copied().unwrap_or_default()
    }

    /// Shows a long step, until the value is dropped.
    pub fn progress(&self, title: &str) -> Progress {
        let title = title.to_owned();
        self.post(|app| app.activity.begin_step(title));
        Progress(self.clone())
    }

    /// Adds a line for the user to the conversation.
    pub fn say(&self, text: impl Into<String>) {
        self.tell(Notice { topic: Topic::General, severity: Severity::Info, text: text.into() });
    }

    /// Adds a text of the host's own to the conversation.
    pub fn show_markdown(&self, text: String) {
        self.post(|app| _ = app.transcript.push(Content::Prose(text)));
    }

    pub(crate) fn complain(&self, outcome: Result<(), impl std::fmt::Display>) {
        if let Err(error) = outcome {
            let mut text = format!("{error:#}");
            text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
            self.tell(Notice { topic: Topic::General, severity: Severity::Error, text });
        }
    }

    /// A change that comes after the interface has closed is dropped.
    pub(crate) fn post(&self, change: impl FnOnce(&mut App) + Send + 'static) {
        let _ = self.0.changes.send(Box::new(change));
    }

    pub(crate) fn get<T, F>(&self, read: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut App) -> T + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.post(|app| _ = reply.send(read(app)));
        async { answer.await.ok() }
    }

    /// Waits for `work` on a task of its own, and posts what follows from it.
    pub(crate) fn then<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        change: impl FnOnce(&mut App, T) + Send + 'static,
    ) {
        let interface = self.clone();
        tokio::spawn(async move {
            let outcome = work.await;
            interface.post(|app| change(app, outcome));
        });
    }

    fn post_for_zone(&self, change: impl FnOnce(&mut App) + Send + 'static) {
        if let Ok(place) = self.0.zone_updates.clone().try_acquire_owned() {
            self.post(move |app| {
                change(app);
                drop(place);
            });
        }
    }

    pub(crate) fn greeting(&self) -> MutexGuard<'_, Greeting> {
        self.0.greeting.lock()
    }
}

pub struct Progress(Interface);

impl Progress {
    pub fn rename(&self, title: String) {
        self.0.post(|app| app.activity.rename_step(title));
    }

    pub fn line(&self, text: &str) {
        let text = text.to_owned();
        self.0.post(|app| app.activity.log_step(text));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.post(|app| app.activity.end_step());
    }
}

/// A notice on its way to the screen. If it never gets there, it is printed instead.
pub(crate) struct Unseen(pub Option<Notice>);

impl Drop for Unseen {
    fn drop(&mut self) {
        use std::io::Write;
        if let Some(notice) = self.0.take() {
            let _ = writeln!(io::stderr(), "{}", Clean::plain(&notice.text));
        }
    }
}

#[async_trait]
impl User for Interface {
    fn is_present(&self) -> bool {
        !self.0.quitting.is_cancelled()
    }

    async fn choose(&self, question: Question) -> Option<usize> {
        self.decide(question).await
    }

    fn tell(&self, notice: Notice) {
        let unseen = Unseen(Some(notice));
        self.post(|app| app.notice(unseen));
    }
}

#[async_trait]
impl ExtensionUi for Interface {
    fn mode(&self) -> Mode {
        Mode::Tui
    }

    async fn ask(&self, origin: &Origin, dialog: extensions::Dialog) -> Option<Answer> {
        self.ask_for(origin, dialog).await
    }

    fn show(&self, origin: &Origin, update: UiUpdate) {
        let origin = origin.clone();
        self.post_for_zone(move |app| app.show(&origin, update));
    }

    fn report(&self, error: ExtensionError) {
        let text = format!("{}: {}", error.event, error.error);
        self.post_for_zone(|app| app.extension_notice(error.extension_path, Severity::Error, text));
    }

    fn print(&self, zone: ZoneId, text: &str) {
        let text = text.to_owned();
        self.post_for_zone(move |app| app.extension_notice(zone.title(), Severity::Info, text));
    }

    fn attached(&self, peer: &Peer) {
        let greeting = self.greeting();
        greeting.look.iter().for_each(|look| peer.link.notify(Tell::Look { look: look.clone() }));
        peer.link.notify(Tell::View { view: greeting.view.clone() });
        let peer = peer.clone();
        self.post(|app| app.attach(peer));
    }

    fn detached(&self, zone: ZoneId) {
        self.post(move |app| app.detach(zone));
    }

    fn component(&self, from: &Peer, call: UiCall) {
        let peer = from.clone();
        self.post_for_zone(move |app| app.component(&peer, call));
    }
}
