//! The footer, which an extension may replace, and under it the bar, which none can touch.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use picket_agent::session::Session;
use picket_models::{Model, ThinkingLevel};
use picket_policy::Level;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::App;
use crate::dialog::Owner;
use crate::lines::{self, Lines, short_count};
use crate::text::Clean;
use crate::theme::Token;

/// Read from the agent when something has changed, not for every frame.
#[derive(Default)]
pub struct Footer {
    pub is_current: bool,
    pub branch: Option<String>,
    pub thinking: Option<ThinkingLevel>,
    pub providers: u32,
    place: String,
    spent: String,
    /// The share of the context window in use, in percent, and its text.
    context: (f64, String),
    model: String,
}

/// Where the last request to a virtual model went.
fn route(session: &Session, chosen: &Model) -> Option<String> {
    let answer = session.branch().iter().rev().find_map(|entry| entry.message()?.as_assistant())?;
    let level = answer.thinking_level.filter(|level| *level != ThinkingLevel::Off);
    let level = level.map(|level| format!(" · {}", level.as_str())).unwrap_or_default();
    (!chosen.is(&answer.provider, &answer.model)).then(|| format!(" → {}{level}", answer.model))
}

impl App {
    pub(super) fn short_path(&self, path: &Path) -> String {
        match path.strip_prefix(&self.paths.home) {
            Ok(rest) => Path::new("~").join(rest).display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }

    pub(super) fn refresh_footer(&mut self) {
        let Some(session) = self.session.as_ref().filter(|_| !self.footer.is_current) else { return };
        let (agent, parts) = (&session.agent, session.agent.parts());
        let branch = self.workspace.as_ref().and_then(|workspace| workspace.git_branch());
        let mut place = self.short_path(&parts.cwd);
        place.extend(branch.iter().map(|branch| format!(" ({branch})")));
        place.extend(agent.session().name().map(|name| format!(" · {name}")));

        let stats = agent.stats();
        let counts = [
            ("↑", stats.tokens.input),
            ("↓", stats.tokens.output),
            ("R", stats.tokens.cache_read),
            ("W", stats.tokens.cache_write),
        ];
        let mut spent: String = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(sign, count)| format!("{sign}{} ", short_count(*count)))
            .collect();
        spent += &format!("${:.3} · ", stats.cost);
        let context = agent.context_usage().map_or((0.0, "no context".to_owned()), |usage| {
            let share = usage.percent.map_or_else(|| "?".to_owned(), |percent| format!("{percent:.1}"));
            (usage.percent.unwrap_or(0.0), format!("{share}% of {}", short_count(usage.context_window)))
        });

        let model = agent.selection().model();
        let thinking = model.as_ref().filter(|model| model.reasoning).map(|_| agent.selection().thinking_level());
        let route = model.as_ref().filter(|model| model.is_virtual()).and_then(|model| route(&agent.session(), model));
        let mut name = model.map_or_else(|| "no model".to_owned(), |model| model.id.clone());
        name.extend(thinking.map(|level| format!(" · thinking {}", level.as_str())));
        name.extend(route);
        // Only a zone's own footer shows this, and counting reads the whole catalogue.
        let providers = match self.zones.all().next() {
            Some(_) => {
                parts.inference.available().iter().map(|model| &model.provider).collect::<BTreeSet<_>>().len() as u32
            }
            None => 0,
        };
        self.footer = Footer { is_current: true, branch, thinking, providers, place, spent, context, model: name };
    }

    pub(super) fn footer_lines(&self, width: usize) -> Lines {
        if self.session.is_none() {
            return Lines::new();
        }
        let (footer, dim) = (&self.footer, self.theme.fg(Token::Dim));
        let width = width.saturating_sub(2);
        let pressure = match footer.context.0 {
            90.0.. => Token::Error,
            70.0.. => Token::Warning,
            _ => Token::Dim,
        };
        let place = Line::from(lines::span(&footer.place, dim));
        let mut usage =
            Line::from(vec![lines::span(&footer.spent, dim), lines::span(&footer.context.1, self.theme.fg(pressure))]);
        let model = lines::span(&footer.model, self.theme.fg(Token::Muted));
        let mut rows = if place.width() + usage.width() + model.width() + 6 <= width {
            usage.extend([Span::raw("   "), model]);
            vec![lines::spread(place, usage, width)]
        } else {
            vec![lines::spread(place, model.into(), width), lines::spread(Line::default(), usage, width)]
        };
        let statuses: BTreeMap<_, _> = self.zones.all().flat_map(|remote| &remote.statuses).collect();
        if !statuses.is_empty() {
            let texts: Vec<_> =
                statuses.values().map(|text| Clean::styled(&text.replace('\n', " ")).into_string()).collect();
            rows.push(lines::clip(Clean::styled(&texts.join("  ")).to_lines().swap_remove(0), width));
        }
        rows.into_iter().map(|row| lines::prefixed(Span::raw(" "), row)).collect()
    }

    /// The trust level, the network state, and who has the keys.
    pub(super) fn bar(&mut self, width: usize) -> Line<'static> {
        let chip = |text: &str, color| lines::span(&format!(" {text} "), Style::new().fg(color).reversed());
        let posture = self.session.as_ref().map(|session| session.station.posture());
        let state = match &posture {
            None => vec![chip("Picket", Color::Gray)],
            Some(posture) => {
                let trust = match posture.trust {
                    Level::Trusted => chip("trusted", Color::Green),
                    Level::Restricted => chip("restricted", Color::Yellow),
                    Level::Denied => chip("denied", Color::Red),
                };
                let stage = posture
                    .stage
                    .iter()
                    .flat_map(|name| [Span::raw(" "), chip(&format!("stage: {name}"), Color::Magenta)]);
                [trust, Span::raw(" "), chip(&format!("network: {}", posture.network), Color::Cyan)]
                    .into_iter()
                    .chain(stage)
                    .collect()
            }
        };
        let mut bar = Line::from(state);
        let stalled = self.zones.all().find(|remote| remote.stalled);
        let (note, color) = match (self.dialogs.first().map(|dialog| &dialog.owner), stalled, self.zones.focus()) {
            (Some(Owner::Host { .. }), ..) => ("Picket asks".to_owned(), Color::Yellow),
            (Some(Owner::Extension { name, zone }), ..) => (format!("{zone} zone asks: {name}"), Color::Magenta),
            (None, Some(remote), _) => (format!("{} zone is not responding", remote.peer.zone), Color::Red),
            (None, None, Some(focus)) => {
                (format!("keys go to {} zone: {}", focus.remote.peer.zone, focus.component.extension), Color::Magenta)
            }
            (None, None, None) => {
                let editor = self.zones.editor().map(|remote| format!("editor of the {} zone", remote.peer.zone));
                (editor.unwrap_or_default(), Color::Magenta)
            }
        };
        let flash = self.activity.flashing().map(|text| lines::span(text, Style::new().bold()));
        let note =
            flash.filter(|_| self.dialogs.is_empty()).unwrap_or_else(|| lines::span(&note, Style::new().fg(color)));
        let room = width.saturating_sub(bar.width() + 1);
        bar.extend(lines::spread(Line::default(), lines::clip(note.into(), room.saturating_sub(1)), room).spans);
        bar
    }
}
