//! The task that owns the terminal. It sleeps until a key, a change or a due animation wakes it.

mod actions;
mod activity;
mod components;
mod conversation;
mod draw;
mod finder;
mod footer;
mod input;
mod look;
mod mouse;
mod notices;
mod suggestions;
mod zones;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use picket_agent::Agent;
use picket_agent::resources::ThemeFile;
use picket_agent::settings::{ExitOutput, Settings, TuiMode};
use picket_trust::paths::Paths;
use picket_trust::user::{Severity, Topic};
use ratatui::layout::Size;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

pub use self::conversation::history_of;
use crate::abilities::Abilities;
use crate::clipboard::Pasted;
use crate::commands::Station;
use crate::dialog::Dialog;
use crate::editor::{Draft, Editor};
use crate::interface::{Change, Interface, Unseen};
use crate::keys::{Keybindings, Stroke};
use crate::markdown::{Diagrams, Highlighter};
use crate::screen::Screen;
use crate::theme::{Depth, Theme};
use crate::transcript::{Content, Thumbnails, Transcript};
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
    mode: TuiMode,
    size: Size,
    /// A window title that is yet to be set.
    title: Option<String>,

    session: Option<Session>,
    /// The id of the session that the transcript shows.
    session_id: String,
    /// What was submitted before the agent was ready. `None` once it is.
    early: Option<Vec<(Draft, bool)>>,
    /// Notices from before the session. They are printed if it never begins.
    unseen: Vec<Unseen>,

    settings: Arc<Settings>,
    pub themes: Vec<Arc<Theme>>,
    /// What `themes` was read from. `None` until the session has loaded them.
    theme_files: Option<Vec<ThemeFile>>,
    pub theme: Arc<Theme>,
    /// The `theme` setting that was last applied.
    theme_setting: Option<String>,
    /// The host's dialogs keep this theme, so that none can hide their text.
    host_theme: Arc<Theme>,
    depth: Depth,
    abilities: Abilities,
    pub bindings: Keybindings,
    highlighter: Highlighter,
    thumbnails: Thumbnails,
    diagrams: Diagrams,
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
    pasted: Pasted,
    finder: Option<finder::Finder>,
    suggestions: Option<suggestions::Suggestions>,
    search: suggestions::Search,
    /// The first one shows. The host's come before the extensions'.
    dialogs: Vec<Dialog>,
    zones: zones::Zones,
    selection: Option<mouse::Selection>,
    pointer: mouse::Pointer,
    /// The keys that went down in a component that wants to hear when they come up.
    held: Vec<input::Held>,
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
            mode: TuiMode::Fullscreen,
            size: crossterm::terminal::size()?.into(),
            title: None,
            session: None,
            session_id: String::new(),
            early: Some(Vec::new()),
            unseen: Vec::new(),
            settings: Arc::default(),
            theme_files: None,
            theme: themes[0].clone(),
            theme_setting: None,
            host_theme: themes[0].clone(),
            themes,
            depth: Depth::from_env(None),
            abilities: Abilities::default(),
            bindings: Keybindings::default(),
            highlighter: Highlighter::default(),
            thumbnails: Thumbnails::default(),
            diagrams: Diagrams::default(),
            expanded: false,
            thinking_folded: false,
            suggestion_rows: 5,
            transcript: Transcript::default(),
            page: 1,
            live: conversation::Live::default(),
            activity: activity::Activity::default(),
            footer: footer::Footer::default(),
            editor: Editor::default(),
            pasted: Pasted::default(),
            finder: None,
            suggestions: None,
            search: suggestions::Search::default(),
            dialogs: Vec::new(),
            zones: zones::Zones::default(),
            selection: None,
            pointer: mouse::Pointer::default(),
            held: Vec::new(),
            series: None,
            typed: VecDeque::new(),
            filtering: false,
            vouching: false,
            has_typed: true,
        };
        app.load_keybindings();
        app.load_own_themes();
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
        self.leave();
        while changes.try_recv().is_ok() {}
    }

    /// Gives the terminal back, with the conversation on it.
    fn leave(mut self) {
        let Some(screen) = self.screen.take() else { return };
        let is_wanted = self.mode == TuiMode::Regular || self.settings.fullscreen_exit_output == ExitOutput::Transcript;
        let (transcript, mut context) = self.laid_out();
        // Nobody should wait at the exit for images that they have not looked at.
        context.image_columns = None;
        let lines = if is_wanted { transcript.unprinted(&mut context) } else { Vec::new() };
        // A terminal that has gone needs nothing.
        let _ = screen.leave(&lines, self.depth);
    }

    fn paint(&mut self) -> io::Result<()> {
        let Some(mut screen) = self.screen.take() else { return Ok(()) };
        self.refresh_footer();
        if let Some(title) = self.title.take() {
            screen.set_title(&title)?;
        }
        screen.report(self.status(), self.abilities)?;
        screen.report_releases(self.zones.focus().is_some_and(|focus| focus.component.wants_releases))?;
        screen.draw(self.abilities, |frame| self.draw(frame))?;
        // What a dialog or a list pushes up for a moment is to come back.
        if self.mode == TuiMode::Regular && self.dialogs.is_empty() && self.suggestions.is_none() {
            let (transcript, mut context) = self.laid_out();
            let passed = transcript.take_passed(&mut context);
            if !passed.is_empty() {
                screen.add_to_scrollback(&passed, self.depth)?;
                screen.draw(self.abilities, |frame| self.draw(frame))?;
            }
        }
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
        if notice.topic != Topic::General {
            self.transcript.note_told(&notice.text);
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
