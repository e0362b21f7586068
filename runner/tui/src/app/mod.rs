//! The task that owns the terminal. It sleeps until a key, a change or a due animation wakes it.

mod actions;
mod activity;
mod components;
mod conversation;
mod draw;
mod footer;
mod input;
mod look;
mod mouse;
mod suggestions;
mod zones;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use picket_agent::Agent;
use picket_trust::paths::Paths;
use picket_trust::user::{Severity, Topic};
use ratatui::layout::Size;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

pub use self::conversation::history_of;
use crate::commands::Station;
use crate::dialog::Dialog;
use crate::editor::{Draft, Editor};
use crate::interface::{Change, Interface, Unseen};
use crate::keys::{Keybindings, Stroke};
use crate::markdown::Highlighter;
use crate::screen::Screen;
use crate::theme::{Depth, Theme};
use crate::transcript::{Content, Transcript};
use crate::workspace::Workspace;

/// Changes are drawn at most this often. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(16);

#[derive(Clone)]
pub struct Session {
    pub agent: Agent,
    pub station: Arc<dyn Station>,
}

pub struct App {
    pub interface: Interface,
    paths: Paths,
    pub workspace: Option<Workspace>,
    /// `None` while another program has the terminal.
    screen: Option<Screen>,
    size: Size,
    /// A window title that is yet to be set.
    title: Option<String>,

    session: Option<Session>,
    /// What was submitted before the agent was ready. `None` once it is.
    early: Option<Vec<(Draft, bool)>>,
    /// Notices from before the session. They are printed if it never begins.
    unseen: Vec<Unseen>,

    pub themes: Vec<Arc<Theme>>,
    pub theme: Arc<Theme>,
    /// The `theme` setting that was last applied.
    theme_setting: Option<String>,
    /// The host's dialogs keep this theme, so that none can hide their text.
    host_theme: Arc<Theme>,
    depth: Depth,
    pub bindings: Keybindings,
    highlighter: Highlighter,
    expanded: bool,
    thinking_folded: bool,
    suggestion_rows: usize,

    pub transcript: Transcript,
    /// The rows that the transcript scrolls by.
    page: u16,
    live: conversation::Live,
    pub activity: activity::Activity,
    footer: footer::Footer,

    pub editor: Editor,
    suggestions: Option<suggestions::Suggestions>,
    search: suggestions::Search,
    /// The first one shows. The host's come before the extensions'.
    dialogs: Vec<Dialog>,
    zones: zones::Zones,
    selection: Option<mouse::Selection>,
    series: Option<input::Series>,
    /// Strokes that wait while a zone filters an earlier one.
    typed: VecDeque<Stroke>,
    filtering: bool,
    /// Whether the user is being asked about input that came through a zone.
    vouching: bool,
    /// Whether the terminal has sent anything since the last prompt. A zone's editor can send prompts by itself.
    has_typed: bool,
}

impl App {
    pub fn new(interface: Interface, paths: Paths, screen: Screen) -> io::Result<Self> {
        let themes: Vec<_> = Theme::built_in().into_iter().map(Arc::new).collect();
        let mut app = Self {
            interface,
            paths,
            workspace: None,
            screen: Some(screen),
            size: crossterm::terminal::size()?.into(),
            title: None,
            session: None,
            early: Some(Vec::new()),
            unseen: Vec::new(),
            theme: themes[0].clone(),
            theme_setting: None,
            host_theme: themes[0].clone(),
            themes,
            depth: Depth::from_env(),
            bindings: Keybindings::default(),
            highlighter: Highlighter::default(),
            expanded: false,
            thinking_folded: false,
            suggestion_rows: 5,
            transcript: Transcript::default(),
            page: 1,
            live: conversation::Live::default(),
            activity: activity::Activity::default(),
            footer: footer::Footer::default(),
            editor: Editor::default(),
            suggestions: None,
            search: suggestions::Search::default(),
            dialogs: Vec::new(),
            zones: zones::Zones::default(),
            selection: None,
            series: None,
            typed: VecDeque::new(),
            filtering: false,
            vouching: false,
            has_typed: true,
        };
        app.load_look();
        app.share_view();
        Ok(app)
    }

    pub async fn run(mut self, mut changes: mpsc::UnboundedReceiver<Change>) {
        let interface = self.interface.clone();
        let mut draw_at = Some(Instant::now());
        let mut next_frame = Instant::now();
        loop {
            let animate_at = [self.next_animation(), self.dialogs.first().and_then(Dialog::next_change)];
            let wake_at = draw_at.or_else(|| animate_at.into_iter().flatten().min()).filter(|_| self.screen.is_some());
            let due = async |time| {
                if time > Instant::now() {
                    sleep_until(time).await
                }
            };
            // The order matters: a dialog's guard opens only when no key waits, and no flood of changes delays a frame.
            tokio::select! {
                biased;
                () = interface.quit_requested() => break,
                Some(event) = OptionFuture::from(self.screen.as_mut().map(Screen::next_event)) => {
                    match event {
                        Some(event) => self.terminal_event(event),
                        None => interface.quit(1),
                    }
                    draw_at = Some(Instant::now());
                }
                Some(()) = OptionFuture::from(wake_at.map(due)) => {
                    self.dialogs.iter_mut().for_each(Dialog::tick);
                    if self.paint().is_err() {
                        interface.quit(1);
                    }
                    if draw_at.take() == Some(next_frame) {
                        next_frame = Instant::now() + FRAME;
                    }
                }
                Some(change) = changes.recv() => {
                    change(&mut self);
                    draw_at = draw_at.or(Some(next_frame));
                }
            }
        }
        // The terminal comes back first, so that the notices that were never seen are printed on it.
        drop(self);
        while changes.try_recv().is_ok() {}
    }

    fn paint(&mut self) -> io::Result<()> {
        let Some(mut screen) = self.screen.take() else { return Ok(()) };
        self.refresh_footer();
        if let Some(title) = self.title.take() {
            screen.set_title(&title)?;
        }
        screen.draw(|frame| self.draw(frame))?;
        self.screen = Some(screen);
        self.share_view();
        self.copy_selection();
        Ok(())
    }

    pub fn has_terminal(&self) -> bool {
        self.screen.is_some()
    }

    pub fn notice(&mut self, mut unseen: Unseen) {
        let Some(notice) = unseen.0.take() else { return };
        if self.early.is_some() && (notice.severity != Severity::Info || notice.topic != Topic::General) {
            self.unseen.push(Unseen(Some(notice.clone())));
        }
        self.transcript.push(Content::Notice { notice, from: None });
    }

    pub fn open_dialog(&mut self, mut dialog: Dialog) {
        // Keys that are on their way to the editor, or to another dialog, must not answer this one.
        if !self.editor.field.is_empty() || !self.dialogs.is_empty() {
            dialog.guard();
        }
        let place = if dialog.is_hosts() {
            self.dialogs.iter().take_while(|open| open.is_hosts()).count()
        } else {
            self.dialogs.len()
        };
        self.dialogs[place..].iter_mut().take(1).for_each(Dialog::guard);
        self.dialogs.insert(place, dialog);
    }

    pub fn close_dialogs(&mut self) {
        self.dialogs.retain(|dialog| !dialog.is_over());
    }
}
