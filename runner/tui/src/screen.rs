//! The terminal itself: taking it, drawing on it, and giving it back whatever happens.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{
    DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyboardEnhancementFlags,
    PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
};
use crossterm::style::{Print, ResetColor};
use crossterm::terminal::{self, BeginSynchronizedUpdate, EndSynchronizedUpdate, SetTitle};
use crossterm::{cursor, execute, queue};
use futures::StreamExt;
use ratatui::backend::CrosstermBackend;
use ratatui::{Frame, Terminal};

use crate::text::Clean;

/// Buttons and drags, but no bare movement, which would wake an idle interface.
const MOUSE_ON: &str = "\x1b[?1002h\x1b[?1006h";
const MOUSE_OFF: &str = "\x1b[?1006l\x1b[?1002l";
const SAVE_TITLE: &str = "\x1b[22;0t";
const RESTORE_TITLE: &str = "\x1b[23;0t";

static TAKEN: AtomicBool = AtomicBool::new(false);

/// The terminal while the interface has it. Dropping it gives the terminal back.
pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    events: EventStream,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
        terminal::enable_raw_mode()?;
        TAKEN.store(true, Ordering::SeqCst);
        let screen = Self { terminal, events: EventStream::new() };
        execute!(
            io::stdout(),
            Print(SAVE_TITLE),
            terminal::EnterAlternateScreen,
            terminal::Clear(terminal::ClearType::All),
            EnableBracketedPaste,
            Print(MOUSE_ON),
            PushKeyboardEnhancementFlags(KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES),
        )?;
        Ok(screen)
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

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Gives the terminal back, if the interface has it. A terminal that has gone needs nothing.
pub fn restore() {
    let mut out = io::stdout().lock();
    if TAKEN.swap(false, Ordering::SeqCst) {
        let _ = queue!(
            out,
            EndSynchronizedUpdate,
            PopKeyboardEnhancementFlags,
            Print(MOUSE_OFF),
            DisableBracketedPaste,
            ResetColor,
            terminal::LeaveAlternateScreen,
            cursor::Show,
            Print(RESTORE_TITLE),
        );
        let _ = out.flush();
        let _ = terminal::disable_raw_mode();
    }
}
