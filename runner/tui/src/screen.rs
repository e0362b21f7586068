//! The terminal itself: taking it, drawing on it, and giving it back whatever happens.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};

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
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::{Frame, Terminal};

use crate::lines::single_line;
use crate::text::Clean;
use crate::theme::Depth;

/// Buttons and drags, but no bare movement, which would wake an idle interface.
const MOUSE_ON: &str = "\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

static TAKEN: AtomicBool = AtomicBool::new(false);
static ON_MAIN_SCREEN: AtomicBool = AtomicBool::new(false);

/// The terminal while the interface has it. Dropping it gives the terminal back.
pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    events: EventStream,
}

impl Screen {
    pub fn take(mode: TuiMode) -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        terminal::enable_raw_mode()?;
        ON_MAIN_SCREEN.store(mode == TuiMode::Regular, Ordering::SeqCst);
        TAKEN.store(true, Ordering::SeqCst);
        let mut screen = Self { terminal, events: EventStream::new() };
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

    pub fn draw(&mut self, paint: impl FnOnce(&mut Frame)) -> io::Result<()> {
        // A panic on another thread waits for this frame, and no frame follows its message.
        let _output = io::stdout().lock();
        if !TAKEN.load(Ordering::SeqCst) {
            return Ok(());
        }
        queue!(self.terminal.backend_mut(), BeginSynchronizedUpdate)?;
        self.terminal.draw(paint)?;
        execute!(self.terminal.backend_mut(), EndSynchronizedUpdate)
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
