//! Asking the user. Each of these shows one dialog and waits for it; dropping the future closes the dialog.

use picket_agent::extensions::{self, Answer, Origin};
use picket_trust::user::Question;
use ratatui::style::{Color, Style};
use ratatui::text::Line;

use crate::dialog::{Body, Dialog, Owner, Reply};
use crate::field::Field;
use crate::interface::Interface;
use crate::keys::Action;
use crate::lines::Lines;
use crate::list::{List, Row};
use crate::text::Clean;

/// An extension's dialog shows no more of a text, or of a list, than this.
const LONGEST_TEXT: usize = 1 << 20;
const MOST_OPTIONS: usize = 10_000;
/// A longer list of an extension's can be searched.
const NUMBERED_OPTIONS: usize = 9;

fn host(title: &str) -> Owner {
    Owner::Host { label: format!("Picket · {title}"), decides: false }
}

/// Text to decide on: nothing in it is hidden, and the lines of a diff are coloured.
fn reviewed(text: &str) -> Lines {
    let mut in_diff = false;
    let colour = |line: Line<'static>| {
        let text = line.to_string();
        in_diff |= text.starts_with("@@") || text.starts_with("--- ");
        match text.chars().next().filter(|_| in_diff) {
            Some('+') => line.style(Color::Green),
            Some('-') => line.style(Color::Red),
            Some('@') => line.style(Color::Cyan),
            _ => line,
        }
    };
    if text.is_empty() {
        Lines::new()
    } else {
        Clean::review(text.trim_end()).to_lines().into_iter().map(colour).collect()
    }
}

fn titled(title: &Clean, detail: Lines) -> Lines {
    let mut lines: Lines = title.to_lines().into_iter().map(|line| line.style(Style::new().bold())).collect();
    lines.extend((!detail.is_empty()).then(Line::default));
    lines.extend(detail);
    lines
}

fn numbered(choices: impl Iterator<Item = Clean>, selected: usize) -> Body {
    Body::Choice(List::new(
        choices.zip(1..).map(|(choice, number)| Row::new(format!("{number}. {choice}"), "")).collect(),
        selected,
    ))
}

fn picker(rows: Vec<Row>, selected: usize, extra: &[(Action, &'static str)]) -> Body {
    Body::Picker { list: List::new(rows, selected), query: Field::new("type to search"), extra: extra.to_vec() }
}

fn text_field(placeholder: &str, text: &str, multiline: bool) -> Body {
    let mut field = Field::new(placeholder);
    field.insert(text);
    Body::Text { field, multiline }
}

impl Reply {
    fn row(self) -> Option<(usize, Option<Action>)> {
        if let Self::Row(index, action) = self { Some((index, action)) } else { None }
    }

    fn text(self) -> Option<String> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

/// Takes a withdrawn dialog off the screen.
struct Withdraw<'a>(&'a Interface);

impl Drop for Withdraw<'_> {
    fn drop(&mut self) {
        self.0.post(|app| app.close_dialogs());
    }
}

impl Interface {
    async fn open(&self, owner: Owner, text: Lines, body: Body, timeout: Option<u32>) -> Option<Reply> {
        let _withdraw = Withdraw(self);
        let (mut dialog, answer) = Dialog::new(owner, text, body);
        dialog.expires_in(timeout);
        self.post(|app| app.open_dialog(dialog));
        answer.await.ok()
    }

    pub(crate) async fn decide(&self, question: Question) -> Option<usize> {
        let asker = question.asker.map(|zone| format!(" · {zone} zone")).unwrap_or_default();
        let owner =
            Owner::Host { label: format!("Picket · {}{asker}", crate::topic_name(question.topic)), decides: true };
        let text = titled(&Clean::review(&question.title), reviewed(&question.detail));
        let body = numbered(question.choices.iter().map(|choice| Clean::review_line(choice)), question.safe_choice);
        Some(self.open(owner, text, body, None).await?.row()?.0)
    }

    /// A list to search and choose from.
    pub async fn pick(&self, title: &str, rows: Vec<Row>, selected: usize) -> Option<usize> {
        Some(self.pick_with(title, rows, selected, &[]).await?.0)
    }

    /// Like [`Self::pick`]. The keys of `extra` choose too, and the one that did is returned.
    pub(crate) async fn pick_with(
        &self,
        title: &str,
        rows: Vec<Row>,
        selected: usize,
        extra: &[(Action, &'static str)],
    ) -> Option<(usize, Option<Action>)> {
        self.open(host(title), Lines::new(), picker(rows, selected, extra), None).await?.row()
    }

    /// A few choices under a text.
    pub async fn menu(&self, title: &str, text: &str, choices: &[&str]) -> Option<usize> {
        let body = numbered(choices.iter().map(|choice| Clean::line(choice)), 0);
        Some(self.open(host(title), reviewed(text), body, None).await?.row()?.0)
    }

    pub async fn ask_text(&self, title: &str, text: &str, prefill: &str) -> Option<String> {
        self.open(host(title), reviewed(text), text_field("", prefill, false), None).await?.text()
    }

    /// What is typed shows as dots.
    pub async fn ask_secret(&self, title: &str, text: &str) -> Option<String> {
        let mut field = Field::new("");
        field.mask();
        self.open(host(title), reviewed(text), Body::Text { field, multiline: false }, None).await?.text()
    }

    /// Shows a text until the user closes it.
    pub async fn page(&self, title: &str, text: &str) {
        self.open(host(title), reviewed(text), Body::Page, None).await;
    }

    pub(crate) async fn ask_for(&self, origin: &Origin, dialog: extensions::Dialog) -> Option<Answer> {
        use extensions::Dialog::{Confirm, Editor, Input, Select};
        let cut = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
        let open = |title: &str, detail: Lines, body, timeout| {
            let owner = Owner::Extension { name: origin.name(), zone: origin.zone };
            self.open(owner, titled(&Clean::styled(&cut(title)), detail), body, timeout)
        };
        match dialog {
            Select { title, mut options, timeout } => {
                options.truncate(MOST_OPTIONS);
                let body = match options.len() {
                    0..=NUMBERED_OPTIONS => numbered(options.iter().map(|option| Clean::line(&cut(option))), 0),
                    _ => picker(options.iter().map(|option| Row::new(cut(option), "")).collect(), 0, &[]),
                };
                let (index, _) = open(&title, Lines::new(), body, timeout).await?.row()?;
                Some(Answer::Text(options.swap_remove(index)))
            }
            Confirm { title, message, timeout } => {
                let body = numbered(["Yes", "No"].into_iter().map(Clean::line), 0);
                let (index, _) = open(&title, Clean::styled(&cut(&message)).to_lines(), body, timeout).await?.row()?;
                Some(Answer::Confirmed(index == 0))
            }
            Input { title, placeholder, timeout } => {
                let body = text_field(&cut(&placeholder.unwrap_or_default()), "", false);
                open(&title, Lines::new(), body, timeout).await?.text().map(Answer::Text)
            }
            Editor { title, prefill } => {
                let body = text_field("", &cut(&prefill.unwrap_or_default()), true);
                open(&title, Lines::new(), body, None).await?.text().map(Answer::Text)
            }
        }
    }
}
