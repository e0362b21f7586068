//! `pi audit`: reading the log, checking its chain, and sending it on.

mod listing;
mod ship;
mod story;

use std::path::PathBuf;
use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use picket_policy::ZoneName;
use picket_trust::audit::{Audit, Event, Filter, Record};
use picket_trust::files::normalize;
use picket_trust::paths::Paths;
use serde_json::json;

use self::listing::Shape;
use crate::output::{self, Format};

/// How many records the table shows unless told otherwise.
const TABLE_ROWS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only what was denied, refused or quarantined
    #[arg(long)]
    denied: bool,
    /// Only the session whose id starts like this
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only events whose name starts like this, such as tool_call or connection
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Only one zone: tools, project, user, team, or a name from policy
    #[arg(long)]
    zone: Option<ZoneName>,
    /// Only projects in this folder
    #[arg(long, value_name = "PATH")]
    project: Option<PathBuf>,
    /// Only what names this file, or a file in this folder
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Only since a date (2031-12-31), a moment (2031-12-31T08:00Z) or a while ago (2h, 3d)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only until then. A date stands for the start of its day
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<Timestamp>,
    /// Go on, and print records as they are written. With --json, one a line
    #[arg(long, conflicts_with = "until")]
    follow: bool,
    /// Only the newest N records [default: 200 in the table, all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find edits, removals and a cut-off end, and print the chain's head
    Verify {
        /// A head that an earlier check printed. The chain must still pass through it
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
    /// Tell one session: what ran, what changed, and what left the machine
    Story {
        /// The start of its id [default: the session of the last prompt]
        #[arg(id = "id", value_name = "SESSION")]
        session: Option<String>,
    },
    /// Send the collector of audit.otlp the records that it lacks, and wait until it has them
    Ship {
        /// Leave them to another process that is sending
        #[arg(long, hide = true)]
        unless_busy: bool,
    },
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let audit = Audit::new(paths);
    match &args.action {
        Some(Action::Verify { head }) => return verify(&audit, head.as_deref(), args.format),
        Some(Action::Story { session }) => {
            let story = audit.story(session.as_deref())?;
            args.format.report(&story, || story::show(&story))?;
        }
        Some(Action::Ship { unless_busy }) => ship::run(&audit, paths, *unless_busy, args.format).await?,
        None => show(&audit, args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show(audit: &Audit, args: Args) -> anyhow::Result<()> {
    let Args { denied, session, event, zone, project, file, since, until, follow, limit, format, .. } = args;
    let (project, file) = (project.map(as_logged).transpose()?, file.map(as_logged).transpose()?);
    let filter = Filter { denied, session, event, zone, project, file, since, until, run: None };
    let records = match limit.or((!format.json).then_some(TABLE_ROWS)) {
        Some(limit) => audit.newest(&filter, limit)?,
        None => audit.records(&filter)?,
    };
    let shape = match (format.json, follow) {
        (false, _) => Shape::Table,
        (true, false) => Shape::Array,
        (true, true) => Shape::Lines,
    };
    listing::print(records, shape, follow)
}

/// The log has folders by their real paths, and a file by its own name even if it is a link or is gone.
fn as_logged(path: PathBuf) -> std::io::Result<PathBuf> {
    let path = normalize(&std::path::absolute(path)?);
    let real = path
        .ancestors()
        .filter(|folder| folder.is_dir())
        .find_map(|folder| Some(folder.canonicalize().ok()?.iter().chain(path.strip_prefix(folder).ok()?).collect()));
    Ok(real.unwrap_or(path))
}

pub fn row(record: &Record) -> [String; 6] {
    let event = &record.event;
    let verdict = match (event.is_denial(), event.verdict()) {
        (true, _) => "denied",
        (false, Some(_)) => "allowed",
        (false, None) if matches!(event, Event::ToolResult { end, .. } if end.failed) => "failed",
        (false, None) => "",
    };
    [
        local_time(record.time),
        // Ids start with the time, so this much of one tells sessions apart.
        record.session.as_deref().unwrap_or_default().chars().take(13).collect(),
        record.zone_name.clone().or(event.zone().map(|zone| zone.to_string())).unwrap_or_default(),
        event.kind().to_owned(),
        verdict.to_owned(),
        record.package.as_ref().map_or_else(|| event.summary(), |package| format!("{package}: {}", event.summary())),
    ]
}

pub(super) fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn verify(audit: &Audit, kept: Option<&str>, format: Format) -> anyhow::Result<ExitCode> {
    let found = audit.verify(kept)?;
    let ok = found.findings.is_empty();
    let report = json!({ "ok": ok, "records": found.records, "dropped": found.dropped, "head": found.head, "findings": found.findings });
    format.report(&report, || {
        let log = audit.log_path();
        if ok {
            output::line(format!("The audit log verifies. Records: {}\nHead: {}", found.records, found.head));
            if found.dropped > 0 {
                output::line(format!("Earlier records that audit.keep has dropped: {}", found.dropped));
            }
        } else {
            output::line(format!("{} does not verify:", log.display()));
            found.findings.iter().for_each(|finding| output::line(format!("  {finding}")));
            output::line("Keep its folder as evidence. Moving the folder away starts a new log.");
        }
    })?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let local = || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
    let moment = text.parse().ok().or_else(|| Some(ago().or_else(local)?.timestamp()));
    moment.ok_or("write a date (2031-12-31), a moment (2031-12-31T08:00Z) or a while (2h, 3d)")
}
