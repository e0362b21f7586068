//! What commands print. Everything passes through the cleaner, and a closed pipe is not a crash.

use std::borrow::Cow;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use picket_tui::text::Clean;
use serde::Serialize;

/// The `--json` flag of every command that reports.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON, or calls `text` to print it for people.
    pub fn report(self, value: &impl Serialize, text: impl FnOnce()) -> anyhow::Result<()> {
        if self.json {
            json(value)?;
        } else {
            text();
        }
        Ok(())
    }
}

/// Prints text on standard output, with hidden and control characters made visible.
pub fn line(text: impl AsRef<str>) {
    let _ = writeln!(io::stdout(), "{}", Clean::review(text.as_ref()));
}

pub fn json(value: &impl Serialize) -> serde_json::Result<()> {
    let _ = writeln!(io::stdout(), "{}", without_controls(&serde_json::to_string_pretty(value)?));
    Ok(())
}

/// JSON allows DEL and the C1 controls unescaped, and a terminal would obey them.
pub fn without_controls(json: &str) -> Cow<'_, str> {
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json.into();
    }
    let mut text = String::new();
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => text.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => text.push(c),
        }
    }
    text.into()
}

pub fn table<Row: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = Row>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| Clean::review_line(&cell).into_string()));
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    let _ = writeln!(io::stdout(), "{}", table.trim_fmt());
}

/// Prints a remark on standard error.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", Clean::plain(text.as_ref()));
}

pub fn warning(text: impl AsRef<str>) {
    note(format!("Warning: {}", text.as_ref()));
}

pub fn error(text: impl AsRef<str>) {
    note(format!("Error: {}", text.as_ref()));
}
