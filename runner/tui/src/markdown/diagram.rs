//! Mermaid blocks as diagrams. Their source is a model's, and a few lines can make the layout overflow its stack or run
//! for hours. So it is done in a process of its own.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, setrlimit};
use unicode_width::UnicodeWidthStr;

use crate::text::Clean;

/// The kinds whose size follows from that of their source. In the others a number can ask for any size.
const KINDS: [&str; 6] = ["graph", "flowchart", "sequenceDiagram", "stateDiagram", "classDiagram", "erDiagram"];
const LONGEST_SOURCE: usize = 4 << 10;
const MOST_ROWS: usize = 300;
const CPU_SECONDS: u64 = 1;
const MEMORY: u64 = 512 << 20;
/// Once layouts have held the interface up for this long, further ones wait until twice that has passed.
const PATIENCE: Duration = Duration::from_secs(5);
const KEPT: usize = 256;

#[derive(Default)]
pub struct Diagrams {
    recent: VecDeque<(String, usize, Option<String>)>,
    /// Since when the layouts' time is counted, and their time.
    spent: Option<(Instant, Duration)>,
}

impl Diagrams {
    /// `None` when the source is to be shown instead.
    pub fn draw(&mut self, source: &str, width: usize) -> Option<String> {
        if let Some((.., drawn)) = self.recent.iter().find(|(known, columns, _)| known == source && *columns == width) {
            return drawn.clone();
        }
        let kind = source.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("%%"))?;
        self.spent.take_if(|(since, _)| since.elapsed() > 2 * PATIENCE);
        let (start, (_, spent)) = (Instant::now(), self.spent.get_or_insert((Instant::now(), Duration::ZERO)));
        if *spent > PATIENCE || source.len() > LONGEST_SOURCE || !KINDS.iter().any(|known| kind.starts_with(known)) {
            return None;
        }
        let drawn = in_child(source, width).map(|text| Clean::plain(&text).into_string());
        *spent += start.elapsed();
        let drawn = drawn.filter(|text| !text.trim().is_empty() && text.lines().count() <= MOST_ROWS);
        let drawn = drawn.filter(|text| text.lines().all(|row| row.trim_end().width() <= width));
        self.recent.push_front((source.to_owned(), width, drawn.clone()));
        self.recent.truncate(KEPT);
        drawn
    }
}

fn in_child(source: &str, width: usize) -> Option<String> {
    let mut child = Command::new(std::env::current_exe().ok()?);
    child.args(["diagram", &width.to_string()]).current_dir("/");
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    // The source fits the pipe. If the child is gone already, its status says so.
    let _ = child.stdin.take()?.write_all(source.as_bytes());
    String::from_utf8(child.wait_with_output().ok().filter(|output| output.status.success())?.stdout).ok()
}

/// The work of `pi diagram`: from standard input to standard output, within the limits.
pub fn lay_out(width: usize) -> io::Result<()> {
    for (resource, most) in [(Resource::Core, 0), (Resource::Cpu, CPU_SECONDS), (Resource::Data, MEMORY)] {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    let mut source = String::new();
    io::stdin().read_to_string(&mut source)?;
    let drawn =
        mermaid_text::render_with_width(&source, Some(width)).map_err(|error| io::Error::other(error.to_string()))?;
    io::stdout().write_all(drawn.as_bytes())
}
