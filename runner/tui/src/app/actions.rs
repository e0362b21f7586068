//! What submitted text and the application's keys do. Each carries its origin: what reaches past a zone's own grants
//! needs the user's word when a zone had a hand in it.

use std::time::Duration;

use picket_agent::settings::DoubleEscape;
use picket_agent::{CommandInfo, Delivery, Direction, Prompt, ShellLine};
use picket_policy::ZoneId;
use picket_trust::user::{Question, Topic};
use picket_trust::value::host_path;

use super::finder::Finder;
use super::{App, Session};
use crate::clipboard;
use crate::commands::{self, Command, StationCommand};
use crate::editor::{Draft, Hand};
use crate::external::ExternalEditor;
use crate::keys::Action;
use crate::screen::Screen;

impl App {
    /// The names and descriptions of all `/commands`.
    pub(super) fn commands(&self) -> Vec<(String, String)> {
        let own = commands::ALL.iter().filter(|(_, name, _)| self.built_in(name).is_some());
        let own = own.map(|(_, name, description)| ((*name).to_owned(), (*description).to_owned()));
        let others = self.session.iter().flat_map(|session| session.agent.loadout().commands());
        let lists_skills = self.session.as_ref().is_some_and(|session| session.agent.settings().enable_skill_commands);
        let others = others.filter(|command| {
            self.built_in(&command.name).is_none() && (lists_skills || !command.name.starts_with("skill:"))
        });
        let resources = self.session.as_ref().map(|session| session.agent.loadout().resources());
        let describe = |CommandInfo { name, description, .. }| {
            let template = resources.iter().flat_map(|it| &it.prompts).find(|template| template.name == name);
            let parts: Vec<_> =
                template.and_then(|it| it.argument_hint.clone()).into_iter().chain(description).collect();
            (name, parts.join(" · "))
        };
        own.chain(others.map(describe)).collect()
    }

    /// An extension can take the place of `/mcp` and of `/output`, which Pi leaves free, and of no other.
    pub(super) fn built_in(&self, name: &str) -> Option<Command> {
        let is_taken = || self.session.as_ref().is_some_and(|it| it.agent.parts().extensions.command(name).is_some());
        Command::named(name).filter(|_| !matches!(name, "mcp" | "output") || !is_taken())
    }

    pub(super) fn submit(&mut self, draft: Draft, follow_up: bool) {
        let text = draft.text.trim().to_owned();
        if text.is_empty() {
            return;
        }
        self.stop_suggesting();
        if let Some(early) = &mut self.early {
            return early.push((draft, follow_up));
        }
        self.editor.remember(draft.clone());
        self.transcript.follow();
        let (word, argument) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
        if let Some(command) = word.strip_prefix('/').and_then(|name| self.built_in(name)) {
            let argument = argument.trim().to_owned();
            self.vouched(draft.hand.filter(|_| command.reaches_host()), &text, move |app| {
                app.command(command, argument)
            });
        } else if let Some((_, why)) = commands::LACKING.iter().find(|(name, _)| *name == word)
            && self.commands().iter().all(|(name, _)| *name != word[1..])
        {
            self.interface.say(format!("Picket has no {word}: {why}"));
        } else if text.starts_with('!') {
            self.vouched(draft.hand, &text.clone(), move |app| app.shell(&text));
        } else {
            self.prompt(draft, text, follow_up);
        }
    }

    /// Does `deed` at once if only the user is behind it, and otherwise when the user agrees.
    fn vouched(&mut self, hand: Option<Hand>, what: &str, deed: impl FnOnce(&mut App) + Send + 'static) {
        let (asker, source) = match hand {
            None => return deed(self),
            Some(Hand::Zone(zone)) => (Some(zone), format!("came through an extension of the {zone} zone")),
            Some(Hand::Session) => (None, "is from an earlier message, which an extension may have sent".to_owned()),
        };
        let question = Question {
            topic: Topic::General,
            asker,
            title: format!("This {source}. Run it as you?"),
            detail: what.to_owned(),
            choices: vec!["Run it".to_owned(), "No".to_owned()],
            safe_choice: 1,
        };
        // One such question at a time, so that a zone cannot bury the user in them.
        if std::mem::replace(&mut self.vouching, true) {
            return;
        }
        let interface = self.interface.clone();
        self.interface.then(async move { interface.decide(question).await }, |app, choice| {
            app.vouching = false;
            if choice == Some(0) {
                deed(app);
            }
        });
    }

    fn prompt(&mut self, draft: Draft, text: String, follow_up: bool) {
        let Some(session) = &self.session else { return };
        self.live.since = self.transcript.next_id();
        if std::mem::take(&mut self.has_typed) {
            session.agent.parts().inference.ledger().renew();
        }
        let delivery = Some(if follow_up { Delivery::FollowUp } else { Delivery::Steer });
        let images = self.pasted.named_in(&text);
        self.interface.then(
            session.agent.prompt(Prompt { delivery, images, ..Prompt::new(text) }),
            move |app, outcome| {
                if outcome.is_err() && app.editor.field.is_empty() {
                    app.editor.set(&draft);
                }
                app.footer.is_current = false;
                app.interface.complain(outcome.map(drop));
            },
        );
    }

    fn shell(&mut self, line: &str) {
        let Some(Session { agent, .. }) = self.session.clone() else { return };
        let private = line.starts_with("!!");
        let command = line[if private { 2 } else { 1 }..].trim().to_owned();
        if command.is_empty() || agent.activity().is_bash_running() {
            self.editor.set(&Draft { text: line.to_owned(), hand: None });
            return self.activity.flash(if command.is_empty() {
                "Type a command after the !"
            } else {
                "A command is still running"
            });
        }
        self.begin_shell(&command, private);
        let run = async move { agent.bash(ShellLine { command, exclude_from_context: private, id: None }).await };
        self.interface.then(run, |app, outcome| {
            app.activity.phase = None;
            app.interface.complain(outcome.map(drop));
        });
    }

    fn command(&mut self, command: Command, argument: String) {
        let Some(session) = self.session.clone() else { return };
        self.live.since = self.transcript.next_id();
        let interface = self.interface.clone();
        self.interface.then(async move { command.run(&argument, &interface, &session).await }, |app, outcome| {
            app.footer.is_current = false;
            app.follow_themes();
            app.interface.complain(outcome);
        });
    }

    /// A first run has no key: go straight to where one is given.
    pub(super) fn offer_login(&mut self) {
        let has_no_key = |session: &Session| {
            session.agent.selection().model().is_none() && session.agent.parts().inference.available().is_empty()
        };
        if self.session.as_ref().is_some_and(has_no_key) && self.editor.field.is_empty() {
            self.interface.say("No provider has a key yet. Choose one below, or later with /login.");
            self.command(Command::Station(StationCommand::Login), String::new());
        }
    }

    /// `zone` is set when the user did not press the action's key: a zone made it up.
    pub(super) fn act(&mut self, action: Action, zone: Option<ZoneId>) {
        let (page, hand) = (self.page as isize, zone.map(Hand::Zone));
        match action {
            Action::Interrupt => self.interrupt(),
            Action::Clear => {
                self.editor.take();
                self.activity.flash(format!("{} twice quits", self.bindings.label(Action::Clear)));
            }
            Action::Exit => self.interface.quit(0),
            Action::Suspend => self.vouched(hand, "Suspend Picket", Self::suspend),
            Action::ExternalEditor => {
                self.vouched(hand, "Open the message in your editor, on the host", Self::edit_outside)
            }
            Action::PasteImage => self.vouched(hand, "Paste the clipboard's image", Self::paste_image),
            Action::Search if zone.is_none() => self.finder = Some(Finder::default()),
            Action::Copy => self.vouched(hand, "/copy", |app| app.command(Command::Copy, String::new())),
            Action::Dequeue => self.take_back_queue(),
            Action::SelectModel => self.command(Command::Model, String::new()),
            Action::NewSession => self.command(Command::New, String::new()),
            Action::Tree => self.command(Command::Tree, String::new()),
            Action::Fork => self.command(Command::Fork, String::new()),
            Action::Resume => self.vouched(hand, "/resume", |app| app.command(Command::Resume, String::new())),
            Action::NextModel => self.cycle_model(Direction::Forward),
            Action::PreviousModel => self.cycle_model(Direction::Backward),
            Action::CycleThinking => {
                match self.session.as_ref().map(|session| session.agent.selection().cycle_thinking_level()) {
                    Some(Ok(None)) => self.activity.flash("This model does not think"),
                    Some(outcome) => self.interface.complain(outcome.map(drop)),
                    None => {}
                }
            }
            Action::ToggleThinking => {
                self.thinking_folded = !self.thinking_folded;
                self.transcript.invalidate();
            }
            Action::ExpandTools => self.set_expanded(!self.expanded),
            Action::PageUp => self.transcript.scroll_by(-page),
            Action::PageDown => self.transcript.scroll_by(page),
            Action::HalfPageUp => self.transcript.scroll_by(-page / 2),
            Action::HalfPageDown => self.transcript.scroll_by(page / 2),
            Action::LineUp => self.transcript.scroll_by(-1),
            Action::LineDown => self.transcript.scroll_by(1),
            Action::PreviousPrompt => self.transcript.show_prompt(false),
            Action::NextPrompt => self.transcript.show_prompt(true),
            Action::Top => self.transcript.show_start(),
            Action::Bottom => self.transcript.follow(),
            _ => {}
        }
    }

    fn interrupt(&mut self) {
        let Some(Session { agent, .. }) = self.session.clone() else { return };
        if !agent.activity().is_idle() || agent.activity().is_bash_running() {
            self.series = None;
            self.abort();
        } else if self.presses(Action::Interrupt) == 2 && self.editor.field.is_empty() {
            match agent.settings().double_escape_action {
                DoubleEscape::Tree => self.command(Command::Tree, String::new()),
                DoubleEscape::Fork => self.command(Command::Fork, String::new()),
                DoubleEscape::None => {}
            }
        }
    }

    pub(super) fn abort(&mut self) {
        self.take_back_queue();
        if let Some(session) = &self.session {
            session.agent.activity().abort_bash();
            session.agent.activity().interrupt();
        }
    }

    fn take_back_queue(&mut self) {
        let Some(queued) = self.session.as_ref().map(|session| session.agent.queues().clear_queue()) else { return };
        let texts = [queued.steering, queued.follow_up, vec![self.editor.draft().text]].concat();
        if texts.len() > 1 {
            self.editor.set(&Draft::recalled(texts.join("\n\n").trim_end().to_owned()));
        }
    }

    fn cycle_model(&mut self, direction: Direction) {
        let Some(Session { agent, .. }) = self.session.clone() else { return };
        self.interface.then(
            async move { agent.selection().cycle_model(direction).await },
            |app, outcome| match outcome {
                Ok(None) => app.activity.flash("There is no other model"),
                outcome => app.interface.complain(outcome.map(drop)),
            },
        );
    }

    pub fn copy(&mut self, text: &str) {
        if let Some(screen) = &mut self.screen {
            self.interface.complain(screen.copy(text));
            self.activity.flash("Copied");
        }
    }

    fn paste_image(&mut self) {
        let Some(workspace) = &self.workspace else { return };
        let programs = host_path(&self.paths, workspace.view.root().root());
        self.interface.then(clipboard::image(programs), |app, image| match image {
            Ok(image) => app.editor.field.insert(&app.pasted.add(image)),
            Err(error) => app.interface.complain(Err(error)),
        });
    }

    pub(super) fn retake_terminal(&mut self) {
        match Screen::take(self.mode) {
            Ok(screen) => self.screen = Some(screen),
            Err(error) => {
                self.interface.complain(Err(format!("cannot take the terminal back: {error}")));
                self.interface.quit(1);
            }
        }
        self.dialogs.iter_mut().for_each(|dialog| dialog.guard());
    }

    fn suspend(&mut self) {
        self.screen = None;
        let stopped = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
        self.interface.complain(stopped.map_err(|error| format!("cannot suspend: {error}")));
        // The process stops well within this time, and goes on from here when the shell resumes it.
        self.interface.then(tokio::time::sleep(Duration::from_millis(100)), |app, ()| app.retake_terminal());
    }

    fn edit_outside(&mut self) {
        let (Some(session), Some(workspace)) = (&self.session, &self.workspace) else { return };
        let editor = match ExternalEditor::find(
            session.agent.settings().external_editor.clone(),
            &self.paths,
            workspace.view.root().root(),
        ) {
            Ok(editor) => editor,
            Err(error) => return self.interface.complain(Err(error)),
        };
        let (draft, state) = (self.editor.draft(), self.paths.state());
        self.screen = None;
        self.interface.then(async move { editor.edit(&draft.text, &state).await }, move |app, edited| {
            app.retake_terminal();
            let outcome = edited.map(|text| app.editor.set(&Draft { text, hand: draft.hand }));
            app.interface.complain(outcome);
        });
    }
}
