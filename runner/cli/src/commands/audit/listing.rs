//! Prints records as they are read, so that a log of any size fits in memory.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use picket_trust::audit::{Entry, Records};
use picket_tui::text::Clean;

use super::row;
use crate::output;

/// How often `--follow` looks for new records.
const PACE: Duration = Duration::from_millis(250);
const HEADER: [&str; 6] = ["TIME", "SESSION", "ZONE", "EVENT", "VERDICT", "DETAIL"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Table,
    Array,
    /// One JSON record a line, for a list that has no end.
    Lines,
}

pub(super) fn print(records: Records, shape: Shape, follows: bool) -> anyhow::Result<()> {
    match write(records, shape, follows, &mut BufWriter::new(io::stdout().lock())) {
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) => {
            Ok(())
        }
        written => written,
    }
}

fn write(mut records: Records, shape: Shape, follows: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let mut is_first = true;
    loop {
        for entry in records.by_ref() {
            write_entry(&entry?, shape, std::mem::take(&mut is_first), out)?;
        }
        match (shape, is_first) {
            (Shape::Table, true) if !follows => writeln!(out, "No records.")?,
            (Shape::Array, true) => writeln!(out, "[]")?,
            (Shape::Array, false) => writeln!(out, "\n]")?,
            _ => {}
        }
        out.flush()?;
        if records.has_older && shape == Shape::Table && !follows {
            output::note("Older records are not shown. Raise --limit to see them.");
        }
        if records.unreadable > 0 {
            output::warning(format!(
                "Lines that are not records: {}. Check the log: pi audit verify",
                records.unreadable
            ));
        }
        if !follows {
            return Ok(());
        }
        std::thread::sleep(PACE);
        records.catch_up()?;
    }
}

fn write_entry(entry: &Entry, shape: Shape, is_first: bool, out: &mut impl Write) -> io::Result<()> {
    let json = || output::without_controls(&String::from_utf8_lossy(&entry.line)).into_owned();
    match shape {
        Shape::Array => write!(out, "{}\n{}", if is_first { "[" } else { "," }, json()),
        Shape::Lines => writeln!(out, "{}", json()),
        Shape::Table => {
            for cells in is_first.then(|| HEADER.map(str::to_owned)).into_iter().chain([row(&entry.record)]) {
                let [time, session, zone, event, verdict, detail] =
                    cells.map(|it| Clean::review_line(&it).into_string());
                let line = format!("{time:19}  {session:13}  {zone:7}  {event:16}  {verdict:7}  {detail}");
                writeln!(out, "{}", line.trim_end())?;
            }
            Ok(())
        }
    }
}
