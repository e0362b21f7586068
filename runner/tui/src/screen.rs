//! The terminal itself: taking it, drawing on it, and giving it back whatever happens.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyboardEnhancementFlags,
    PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
};
use crossterm::style::{ContentStyle, Print, PrintStyledContent, ResetColor};
use crossterm::terminal::{self, BeginSynchronizedUpdate, ClearType, EndSynchronizedUpdate, SetTitle};
use crossterm::{cursor, execute, queue};
use futures::StreamExt;
use picket_agent::settings::TuiMode;
use ratatui::backend::{CrosstermBackend, IntoCrossterm};
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::{Frame, Terminal};

use crate::abilities::Abilities;
use crate::lines::single_line;
use crate::marks::Placed;
use crate::overprint::Overprint;
use crate::text::Clean;
use crate::theme::Depth;

/// Buttons and drags, but no bare movement, which would wake an idle interface.
const MOUSE_ON: &str = "\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";
/// Some terminals take a progress that is not repeated for a program that has hung.
const PROGRESS_PACE: Duration = Duration::from_secs(1);

/// What the terminal may show in its tab.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Idle,
    Working,
    /// A question waits.
    Blocked,
}

static TAKEN: AtomicBool = AtomicBool::new(false);
static ON_MAIN_SCREEN: AtomicBool = AtomicBool::new(false);

/// The terminal while the interface has it. Dropping it gives the terminal back.
pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    events: EventStream,
    overprint: Overprint,
    area: Rect,
    /// When the terminal was last told that work goes on.
    progress: Option<Instant>,
    status: Option<Status>,
    reports_releases: bool,
}

impl Screen {
    pub fn take(mode: TuiMode) -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        terminal::enable_raw_mode()?;
        ON_MAIN_SCREEN.store(mode == TuiMode::Regular, Ordering::SeqCst);
        TAKEN.store(true, Ordering::SeqCst);
        let mut screen = Self {
            terminal,
            events: EventStream::new(),
            overprint: Overprint::default(),
            area: Rect::ZERO,
            progress: None,
            status: None,
            reports_releases: false,
        };
        let out = screen.terminal.backend_mut();
        match mode {
            TuiMode::Regular => scroll_away(out)?,
            TuiMode::Fullscreen => {
                queue!(out, terminal::EnterAlternateScreen, terminal::Clear(ClearType::All), Print(MOUSE_ON))?;
            }
        }
        let keys = PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES);
        execute!(out, Print(SAVE_TITLE), EnableBracketedPaste, keys)?;
        Ok(screen)
    }

    /// Gives the terminal back, and leaves `lines` on it. After a panic, its message is the last word.
    pub fn leave(self, lines: &[Line], depth: Depth) -> io::Result<()> {
        let was_taken = TAKEN.load(Ordering::SeqCst);
        drop(self);
        let mut out = BufWriter::new(io::stdout().lock());
        print(&mut out, if was_taken { lines } else { &[] }, depth)?;
        out.flush()
    }

    /// Adds `lines` to the main screen's scrollback. The next frame is drawn whole.
    pub fn add_to_scrollback(&mut self, lines: &[Line], depth: Depth) -> io::Result<()> {
        if lines.is_empty() || !TAKEN.load(Ordering::SeqCst) {
            return Ok(());
        }
        let out = self.terminal.backend_mut();
        queue!(out, BeginSynchronizedUpdate)?;
        self.overprint.clear(out)?;
        wipe(out)?;
        print(out, lines, depth)?;
        scroll_away(out)?;
        self.terminal.swap_buffers();
        Ok(())
    }

    /// `None` when the terminal has gone.
    pub async fn next_event(&mut self) -> Option<Event> {
        self.events.next().await?.ok()
    }

    pub fn draw(&mut self, abilities: Abilities, paint: impl FnOnce(&mut Frame) -> Vec<Placed>) -> io::Result<()> {
        // A panic on another thread waits for this frame, and no frame follows its message.
        let _output = io::stdout().lock();
        if !TAKEN.load(Ordering::SeqCst) {
            return Ok(());
        }
        queue!(self.terminal.backend_mut(), BeginSynchronizedUpdate)?;
        let mut placed = Vec::new();
        let area = self.terminal.draw(|frame| placed = paint(frame))?.area;
        let out = self.terminal.backend_mut();
        if std::mem::replace(&mut self.area, area) != area {
            self.overprint.clear(out)?;
        }
        self.overprint.update(placed, abilities.protocol, out)?;
        execute!(out, EndSynchronizedUpdate)
    }

    /// Tells the terminal what has changed of the status, as far as it is to hear of that.
    pub fn report(&mut self, status: Status, abilities: Abilities) -> io::Result<()> {
        let out = self.terminal.backend_mut();
        if !abilities.progress || status != Status::Working {
            self.progress.take().map_or(Ok(()), |_| write!(out, "\x1b]9;4;0\x07"))?;
        } else if self.progress.is_none_or(|told| told.elapsed() >= PROGRESS_PACE) {
            self.progress = Some(Instant::now());
            write!(out, "\x1b]9;4;3\x07")?;
        }
        if abilities.status && self.status.replace(status) != Some(status) {
            let state = match status {
                Status::Idle => "idle",
                Status::Working => "working",
                Status::Blocked => "blocked",
            };
            write!(out, "\x1b]7501;state={state}:app=pi\x1b\\")?;
        }
        out.flush()
    }

    /// Releases are asked for only while a component wants them.
    pub fn report_releases(&mut self, is_wanted: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.reports_releases, is_wanted) == is_wanted || !TAKEN.load(Ordering::SeqCst) {
            return Ok(());
        }
        let mut flags = KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES;
        flags.set(KeyboardEnhancementFlags::REPORT_EVENT_TYPES, is_wanted);
        execute!(self.terminal.backend_mut(), PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags(flags))
    }

    pub fn set_title(&mut self, title: &str) -> io::Result<()> {
        let title: String = Clean::line(title).as_str().chars().take(200).collect();
        execute!(self.terminal.backend_mut(), SetTitle(title))
    }

    /// Asks the terminal to copy (OSC 52), so that no program runs.
    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(self.terminal.backend_mut(), CopyToClipboard::to_clipboard_from(Clean::plain(text).as_str()))
    }
}

/// Moves all that is above the cursor into the scrollback, wherever the cursor is.
fn scroll_away(out: &mut impl Write) -> io::Result<()> {
    queue!(out, Print("\r\n".repeat(terminal::size()?.1.saturating_sub(1).into())))
}

/// Row by row, because some terminals copy a screen that is cleared at once into their scrollback.
fn wipe(out: &mut impl Write) -> io::Result<()> {
    (0..terminal::size()?.1)
        .rev()
        .try_for_each(|row| queue!(out, cursor::MoveTo(0, row), terminal::Clear(ClearType::CurrentLine)))
}

fn print(out: &mut impl Write, lines: &[Line], depth: Depth) -> io::Result<()> {
    for line in lines {
        for span in &line.spans {
            let style = line.style.patch(span.style);
            let [fg, bg] = [style.fg, style.bg].map(|color| Some(depth.fit(color?)).filter(|it| *it != Color::Reset));
            let style: ContentStyle =
                Style { fg, bg, add_modifier: style.add_modifier, ..Style::new() }.into_crossterm();
            let text: String = Clean::line(&span.content).as_str().chars().map(single_line).collect();
            queue!(out, PrintStyledContent(style.apply(text)))?;
        }
        queue!(out, Print("\r\n"))?;
    }
    Ok(())
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has gone needs nothing.
        let _ = self.overprint.clear(self.terminal.backend_mut());
        let _ = self.report(Status::Idle, Abilities { status: self.status.is_some(), ..Abilities::default() });
        restore();
    }
}

/// Gives the terminal back, if the interface has it. A terminal that has gone needs nothing.
pub fn restore() {
    let mut out = io::stdout().lock();
    if TAKEN.swap(false, Ordering::SeqCst) {
        let _ = queue!(out, EndSynchronizedUpdate, PopKeyboardEnhancementFlags, DisableBracketedPaste, ResetColor);
        let _ = match ON_MAIN_SCREEN.load(Ordering::SeqCst) {
            true => wipe(&mut out),
            false => queue!(out, Print(MOUSE_OFF), terminal::LeaveAlternateScreen),
        };
        let _ = queue!(out, cursor::Show, Print(RESTORE_TITLE));
        let _ = out.flush();
        let _ = terminal::disable_raw_mode();
    }
}
