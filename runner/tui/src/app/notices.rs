//! The lines that the `notices` setting asks for: what was paid for, or lost, out of sight.

use picket_agent::session::{Entry, EntryKind, Session};
use picket_models::{AssistantMessage, Usage};
use picket_trust::user::{Notice, Severity, Topic};
use serde_json::Value;

use super::App;
use crate::lines::short_count;
use crate::transcript::Content;

/// A smaller miss, in tokens and in dollars, is not worth a line.
const NOTABLE_MISS: (u64, f64) = (20_000, 0.1);
/// After so many minutes, a provider has usually dropped its cache.
const CACHE_MINUTES: i64 = 5;
/// The diagnostics in which a provider lists what it left out of a request, and the type of those that were thinking.
const DROPS: [(&str, &str); 2] =
    [("anthropic_input_transformations", "thinking_dropped"), ("openai_input_transformations", "reasoning")];

impl App {
    pub(super) fn notice_answer(&mut self, answer: &AssistantMessage) {
        let wanted = self.settings.notices;
        let Some(session) = self.session.clone().filter(|_| wanted.cache_misses || wanted.reasoning_drops) else {
            return;
        };
        let previous = previous_answer(&session.agent.session(), answer);
        if wanted.cache_misses
            && let Some(text) = previous.as_ref().and_then(|previous| cache_miss(previous, answer))
        {
            self.note(text);
        }
        // What was dropped once is listed again with every later request.
        let new = dropped(answer).saturating_sub(previous.as_ref().map_or(0, dropped));
        if wanted.reasoning_drops && new > 0 {
            self.note(format!("{} left out earlier thinking. Blocks dropped: {new}", answer.provider));
        }
    }

    pub(super) fn notice_entry(&mut self, entry: &Entry) {
        match entry.kind() {
            EntryKind::Usage { kind, usage, .. } if kind == "cache_warm" && self.settings.notices.cache_warming => {
                self.note(format!("Keeping the cache warm took {}", bill(usage)));
            }
            EntryKind::Compaction(compaction) => self.notice_summary(compaction.usage.as_ref()),
            EntryKind::BranchSummary(summary) => self.notice_summary(summary.usage.as_ref()),
            _ => {}
        }
    }

    pub(super) fn notice_summary(&mut self, usage: Option<&Usage>) {
        if let Some(usage) = usage.filter(|_| self.settings.notices.compaction_costs) {
            self.note(format!("The summary took {}", bill(usage)));
        }
    }

    fn note(&mut self, text: String) {
        let notice = Notice { topic: Topic::General, severity: Severity::Info, text };
        self.transcript.push(Content::Notice { notice, from: None });
    }
}

fn bill(usage: &Usage) -> String {
    format!("{} tokens (${:.3})", short_count(usage.prompt_tokens().saturating_add(usage.output)), usage.cost.total)
}

/// `None` across a summary, after which the prompt is another.
fn previous_answer(session: &Session, answer: &AssistantMessage) -> Option<AssistantMessage> {
    let is_summary = |entry: &Entry| matches!(entry.kind(), EntryKind::Compaction(_) | EntryKind::BranchSummary(_));
    let since_summary = session.branch().iter().rev().take_while(|entry| !is_summary(entry));
    let mut answers = since_summary.filter_map(|entry| entry.message()?.as_assistant());
    answers.find(|earlier| earlier.timestamp < answer.timestamp && earlier.usage.prompt_tokens() > 0).cloned()
}

fn cache_miss(previous: &AssistantMessage, answer: &AssistantMessage) -> Option<String> {
    let (before, now) = (&previous.usage, &answer.usage);
    // A provider that never speaks of a cache has none to miss.
    [before, now].iter().find(|usage| usage.cache_read > 0 || usage.cache_write > 0)?;
    let missed = before.prompt_tokens().min(now.prompt_tokens()).saturating_sub(now.cache_read);
    let paid_for = now.input.saturating_add(now.cache_write).max(1);
    let cost = (now.cost.input + now.cost.cache_write) * missed as f64 / paid_for as f64;
    let cause = match answer.timestamp.saturating_sub(previous.timestamp) / 60_000 {
        _ if (&previous.provider, &previous.model) != (&answer.provider, &answer.model) => " on another model".into(),
        minutes @ CACHE_MINUTES.. => format!(" after {minutes} min"),
        _ => String::new(),
    };
    (missed >= NOTABLE_MISS.0 || cost >= NOTABLE_MISS.1)
        .then(|| format!("Cache miss{cause}: {} tokens were billed again (${cost:.3})", short_count(missed)))
}

fn dropped(answer: &AssistantMessage) -> usize {
    let count = |diagnostic: &Value| {
        let (_, thinking) = DROPS.iter().find(|(kind, _)| diagnostic["type"] == *kind)?;
        Some(diagnostic["details"]["transformations"].as_array()?.iter().filter(|it| it["type"] == *thinking).count())
    };
    answer.extra.get("diagnostics").and_then(Value::as_array).into_iter().flatten().filter_map(count).sum()
}
