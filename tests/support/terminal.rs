//! The real binary in a pseudo-terminal, with a terminal emulator that shows what a user would see.

use std::io::{Read, Write};
use std::num::NonZero;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::world::{PATIENCE, World, eventually};

pub const ENTER: &str = "\r";
/// In the Kitty protocol's form, which cannot run together with the next key.
pub const ESCAPE: &str = "\x1b[27u";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
pub const PAGE_UP: &str = "\x1b[5~";

pub fn ctrl(letter: char) -> String {
    char::from(letter as u8 & 0x1f).to_string()
}

fn cells(count: u16) -> NonZero<u16> {
    count.try_into().unwrap()
}

struct Output {
    emulator: vt100::Parser,
    bytes: Vec<u8>,
    ended: bool,
}

impl Output {
    /// Whether the program is not in the middle of a frame.
    fn is_whole(&self) -> bool {
        let mark = self.bytes.windows(8).rfind(|window| window.starts_with(b"\x1b[?2026"));
        mark.is_none_or(|mark| mark[7] == b'l')
    }
}

pub struct Terminal {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    output: Arc<(Mutex<Output>, Condvar)>,
}

impl Terminal {
    /// Starts `pi` on 100 columns and 40 rows.
    pub fn start(world: &World, args: &[&str]) -> Self {
        Self::spawn(&world.command(args))
    }

    /// Starts `pi`, and waits until its session shows.
    #[track_caller]
    pub fn ready(world: &World, args: &[&str]) -> Self {
        Self::ready_at(100, world, args)
    }

    #[track_caller]
    pub fn ready_at(columns: u16, world: &World, args: &[&str]) -> Self {
        let terminal = Self::spawn_at(columns, &world.command(args));
        terminal.wait_until("it is ready", |screen| screen.contains("network: ") && !screen.contains("Starting"));
        terminal
    }

    /// Starts any program, with the arguments, folder and variables of `given` and no others.
    pub fn spawn(given: &Command) -> Self {
        Self::spawn_at(100, given)
    }

    pub fn spawn_at(columns: u16, given: &Command) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows: 40, cols: columns, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(given.get_program());
        command.args(given.get_args());
        command.cwd(given.get_current_dir().unwrap());
        command.env_clear();
        command.env("TERM", "xterm-256color");
        // The questions of a first start are for the tests that ask for them.
        command.env("PI_NO_WELCOME", "1");
        given.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
        let child = pair.slave.spawn_command(command).unwrap();

        let output =
            Output { emulator: vt100::Parser::new(cells(40), cells(columns), 1_000), bytes: Vec::new(), ended: false };
        let output = Arc::new((Mutex::new(output), Condvar::new()));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), output.clone());
        thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            loop {
                let length = reader.read(&mut chunk).unwrap_or(0);
                let mut output = shared.0.lock();
                output.emulator.process(&chunk[..length]);
                output.bytes.extend(&chunk[..length]);
                output.ended = length == 0;
                shared.1.notify_all();
                if output.ended {
                    break;
                }
            }
        });
        Self { child, keyboard: pair.master.take_writer().unwrap(), master: pair.master, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types a line and Enter.
    pub fn submit(&mut self, line: &str) -> &mut Self {
        self.send(line).send(ENTER)
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.send(&format!("\x1b[200~{text}\x1b[201~"))
    }

    /// Waits until a question takes keys, and chooses the numbered answer that starts with `label`.
    #[track_caller]
    pub fn choose(&mut self, label: &str) -> &mut Self {
        let wanted = format!(". {label}");
        let screen = self.wait_until(&format!("{label:?} can be chosen"), |screen| {
            screen.contains(&wanted) && screen.contains("enter choose")
        });
        let number = screen[..screen.rfind(&wanted).unwrap()].chars().next_back().unwrap();
        self.submit(&number.to_string())
    }

    /// Waits until a picker shows `row`, searches for it and chooses it.
    #[track_caller]
    pub fn pick(&mut self, row: &str) -> &mut Self {
        self.wait_until(&format!("{row:?} can be picked"), |screen| {
            screen.contains(row) && screen.contains("enter choose")
        });
        self.submit(row)
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.output.0.lock().emulator.screen_mut().set_size(cells(rows), cells(columns));
        self.master.resize(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
    }

    /// The screen's rows, without styles.
    pub fn text(&self) -> String {
        self.wait_until("a frame is whole", |_| true)
    }

    /// The rows of the scrollback, and then those of the screen.
    pub fn history(&self) -> String {
        let (mut screen, mut rows) = (self.screen(), Vec::new());
        let columns = screen.size().1.get();
        screen.set_scrollback(usize::MAX);
        for back in (1..=screen.scrollback()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, columns).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, columns));
        rows.join("\n")
    }

    /// The last row: the host's bar.
    pub fn bar(&self) -> String {
        self.text().rsplit('\n').next().unwrap().to_owned()
    }

    /// The cells, with their styles, and the terminal's modes.
    pub fn screen(&self) -> vt100::Screen {
        self.output.0.lock().emulator.screen().clone()
    }

    /// All that the program has written.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.output.0.lock().bytes).into_owned()
    }

    /// Waits until the screen meets `condition`, and gives that screen.
    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        let mut output = self.output.0.lock();
        loop {
            let screen = output.emulator.screen();
            let text = screen.rows(0, screen.size().1.get()).collect::<Vec<_>>().join("\n");
            if (output.is_whole() || output.ended) && condition(&text) {
                return text;
            }
            let gave_up = output.ended || self.output.1.wait_until(&mut output, deadline).timed_out();
            assert!(!gave_up, "gave up waiting until {what}. The screen:\n{text}");
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(&format!("{text:?} shows"), |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until_gone(&self, text: &str) -> String {
        self.wait_until(&format!("{text:?} has gone"), |screen| !screen.contains(text))
    }

    /// Waits for the program's end, checks that it left the terminal as it found it, and gives its exit code.
    #[track_caller]
    pub fn ends(&mut self) -> u32 {
        eventually("the program ends", || self.child.try_wait().unwrap().is_some());
        eventually("its output ends", || self.output.0.lock().ended);
        let screen = self.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste(), "modes were left on");
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        let flags = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        assert!(flags.contains("ICANON"), "the terminal was left raw: {flags}");
        self.child.wait().unwrap().exit_code()
    }

    /// Quits as a user would, whatever has the focus.
    #[track_caller]
    pub fn quit(&mut self) {
        assert_eq!(self.send(&ctrl('c').repeat(2)).ends(), 0, "{}", self.text());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
