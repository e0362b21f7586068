//! The rows above the editor that say what is going on: a run, a long step, queued messages.

use std::collections::VecDeque;
use std::time::Duration;

use picket_agent::events::Queued;
use ratatui::text::{Line, Span};
use tokio::time::Instant;

use super::App;
use crate::keys::Action;
use crate::lines::{self, Lines};
use crate::screen::Status;
use crate::text::Clean;
use crate::theme::Token;

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const SPINNER_MS: u32 = 100;
const FLASH: Duration = Duration::from_secs(2);
const STEP_LINES: usize = 6;

#[derive(Default)]
pub struct Activity {
    /// When the run began.
    pub run: Option<Instant>,
    /// What holds the run up or stands in for one, such as a retry or a compaction, and since when.
    pub phase: Option<(String, Instant)>,
    pub queued: Queued,
    /// The host's own long steps, innermost last, and the last lines of its log.
    steps: Vec<(String, Instant)>,
    log: VecDeque<String>,
    /// A short word for the user, and when it goes.
    flash: Option<(String, Instant)>,
}

impl Activity {
    pub fn begin_step(&mut self, title: String) {
        self.steps.push((title, Instant::now()));
    }

    pub fn rename_step(&mut self, title: String) {
        if let Some(step) = self.steps.last_mut() {
            step.0 = title;
        }
    }

    pub fn log_step(&mut self, text: String) {
        self.log.extend(text.lines().filter(|line| !line.trim().is_empty()).map(String::from));
        self.log.drain(..self.log.len().saturating_sub(STEP_LINES));
    }

    pub fn end_step(&mut self) {
        self.steps.pop();
        self.log.clear();
    }

    pub fn set_phase(&mut self, phase: Option<String>) {
        self.phase = phase.map(|phase| (phase, Instant::now()));
    }

    pub fn flash(&mut self, text: impl Into<String>) {
        self.flash = Some((text.into(), Instant::now() + FLASH));
    }

    pub fn flashing(&mut self) -> Option<&str> {
        self.flash.take_if(|(_, end)| *end <= Instant::now());
        self.flash.as_ref().map(|(text, _)| text.as_str())
    }
}

impl App {
    /// What the spinner's row says, and since when. Nothing spins while the user is being asked.
    fn spinning(&self) -> Option<(&str, Instant)> {
        let activity = &self.activity;
        let working = self.zones.working();
        let message = working.and_then(|working| working.message.as_deref()).unwrap_or("Working");
        let run = activity.run.filter(|_| !working.is_some_and(|working| working.hidden)).map(|since| (message, since));
        let named = activity.steps.last().or(activity.phase.as_ref()).map(|(title, since)| (title.as_str(), *since));
        named.or(run).filter(|_| self.dialogs.is_empty() && self.zones.focus().is_none())
    }

    pub(super) fn status(&self) -> Status {
        match self.activity.run.is_some() || self.activity.phase.is_some() {
            _ if !self.dialogs.is_empty() => Status::Blocked,
            true => Status::Working,
            false => Status::Idle,
        }
    }

    fn spinner_ms(&self) -> u32 {
        self.zones
            .working()
            .and_then(|working| working.interval_ms)
            .map_or(SPINNER_MS, |wanted| wanted.clamp(30, 1_000))
    }

    pub(super) fn next_animation(&self) -> Option<Instant> {
        let period = u128::from(self.spinner_ms());
        let next_frame = |(_, since): (_, Instant)| {
            since + Duration::from_millis(((since.elapsed().as_millis() / period + 1) * period) as u64)
        };
        self.spinning().map(next_frame).into_iter().chain(self.activity.flash.as_ref().map(|(_, end)| *end)).min()
    }

    pub(super) fn activity_lines(&self, width: usize) -> Lines {
        let dim = self.theme.fg(Token::Dim);
        let mut rows = Lines::new();
        let queued = &self.activity.queued;
        let early = self.early.iter().flatten().map(|(draft, _)| ("Waiting for the start", &draft.text));
        let waiting = queued
            .steering
            .iter()
            .map(|text| ("Steering", text))
            .chain(queued.follow_up.iter().map(|text| ("Follow-up", text)));
        rows.extend(
            early.chain(waiting).map(|(kind, text)| Line::from(lines::span(&format!("{kind}: {text:.400}"), dim))),
        );
        if *queued != Queued::default() {
            rows.push(lines::span(&format!("↳ {} takes them back", self.bindings.label(Action::Dequeue)), dim).into());
        }
        if let Some((title, since)) = self.spinning() {
            rows.push(self.spinner_row(title, since));
            rows.extend(self.activity.log.iter().map(|line| Line::from(lines::span(&format!("  {line}"), dim))));
        }
        rows.into_iter().map(|row| lines::clip(lines::prefixed(Span::raw(" "), row), width)).collect()
    }

    fn spinner_row(&self, title: &str, since: Instant) -> Line<'static> {
        let tick = (since.elapsed().as_millis() / u128::from(self.spinner_ms())) as usize;
        let frame = match self.zones.working().and_then(|working| working.frames.as_ref()) {
            Some(frames) => {
                frames.get(tick % frames.len().max(1)).map(|frame| format!("{frame:.200} ")).unwrap_or_default()
            }
            None => format!("{} ", SPINNER[tick % SPINNER.len()]),
        };
        let styled = |text: &str, token| {
            let line = Clean::styled(text).to_lines().swap_remove(0).style(self.theme.fg(token));
            lines::prefixed(Span::default(), line).spans
        };
        let abort = if self.activity.steps.is_empty() {
            format!(" · {} aborts", self.bindings.label(Action::Interrupt))
        } else {
            String::new()
        };
        let note = format!("  {}s{abort}", since.elapsed().as_secs());
        [styled(&frame, Token::Accent), styled(&format!("{title:.400}"), Token::Muted), styled(&note, Token::Dim)]
            .concat()
            .into()
    }
}
