//! Themes, keys and the settings that shape the interface.

use std::sync::Arc;

use picket_agent::resources::ThemeFile;
use picket_agent::settings::{QuietStartup, Settings};
use picket_trust::files;
use picket_trust::user::{Topic, User};
use ratatui::text::{Line, Span};

use super::App;
use crate::abilities::Abilities;
use crate::keys::{Action, Keybindings};
use crate::lines::{self, Lines};
use crate::theme::{self, Depth, Theme, Token};

impl App {
    pub fn load_keybindings(&mut self) {
        let problems;
        (self.bindings, problems) = Keybindings::load(&self.paths.agent.join("keybindings.json"));
        problems.into_iter().for_each(|problem| self.interface.warn(Topic::General, problem));
    }

    /// The user's `themes` folder, for the screens that come before a session. That reports what is wrong with it.
    pub(super) fn load_own_themes(&mut self) {
        let files = std::fs::read_dir(self.paths.agent.join("themes")).into_iter().flatten().flatten();
        let texts = files.filter_map(|file| files::read_text(&file.path()).ok()?);
        self.offer_themes(texts.filter_map(|text| Theme::parse(&text).ok()).collect());
    }

    /// Takes on the session's themes: the user's, the project's, and those of packages and extensions.
    pub(super) fn follow_themes(&mut self) {
        let Some(session) = self.session.clone() else { return };
        let files = session.agent.loadout().resources().themes.clone();
        if self.theme_files.as_ref() != Some(&files) {
            let parse = |ThemeFile { path, text }: &ThemeFile| {
                let invalid =
                    |reason| format!("The theme {} is not valid: {reason}. Fix it and run /reload", path.display());
                let is_new = self.theme_files.iter().flatten().all(|known| known.text != *text);
                Theme::parse(text)
                    .map_err(|reason| is_new.then(|| self.interface.warn(Topic::General, invalid(reason))))
                    .ok()
            };
            self.offer_themes(files.iter().rev().filter_map(parse).collect());
            self.theme_files = Some(files);
        }
        self.choose_theme();
    }

    /// Of two with one name, the later counts. None replaces the theme of the host's dialogs.
    fn offer_themes(&mut self, mut themes: Vec<Theme>) {
        themes.retain(|theme| theme.name() != self.host_theme.name());
        self.themes = Theme::built_in().into_iter().chain(themes).map(Arc::new).collect();
        let name = self.theme.name().to_owned();
        self.use_theme(&name);
    }

    pub fn apply(&mut self, settings: Arc<Settings>) {
        self.thinking_folded = settings.hide_thinking_block;
        self.suggestion_rows = settings.autocomplete_max_visible.clamp(3, 20);
        self.abilities = Abilities::of(&settings.terminal);
        self.depth = Depth::from_env(self.abilities.true_color);
        if std::mem::replace(&mut self.mode, settings.tui_mode) != self.mode && self.screen.take().is_some() {
            self.retake_terminal();
        }
        self.settings = settings;
        self.transcript.invalidate();
        self.choose_theme();
    }

    /// A theme that an extension chose stays until the setting itself changes.
    fn choose_theme(&mut self) {
        let wanted = self.settings.theme.clone().filter(|_| self.settings.theme != self.theme_setting);
        if wanted.as_ref().is_some_and(|wanted| self.use_theme(theme::chosen_name(wanted))) {
            self.theme_setting = wanted;
        }
    }

    /// To be called once the extensions have named their themes.
    pub fn settle_theme(&mut self) {
        self.follow_themes();
        if let Some(wanted) = self.settings.theme.as_ref().filter(|_| self.settings.theme != self.theme_setting) {
            self.interface.warn(Topic::General, format!("There is no theme named {wanted}. /settings lists them"));
        }
    }

    /// Whether there is such a theme.
    pub(super) fn use_theme(&mut self, name: &str) -> bool {
        let found = self.themes.iter().rfind(|theme| theme.name() == name).cloned();
        found.map(|theme| self.set_theme(theme)).is_some()
    }

    pub(super) fn set_theme(&mut self, theme: Arc<Theme>) {
        self.theme = theme;
        self.transcript.invalidate();
        self.share_look();
    }

    pub(super) fn set_expanded(&mut self, expanded: bool) {
        self.expanded = expanded;
        self.transcript.invalidate();
    }

    /// The lines above the conversation: the version, the main keys, and what was loaded.
    pub(super) fn welcome(&self) -> Lines {
        let Some(session) = &self.session else { return Lines::new() };
        let (parts, quiet) = (session.agent.parts(), &session.agent.settings().quiet_startup);
        if matches!(quiet, QuietStartup::All(true)) {
            return Lines::new();
        }
        let (dim, muted) = (self.theme.fg(Token::Dim), self.theme.fg(Token::Muted));
        let name = Span::styled("Picket", self.theme.fg(Token::Accent).bold());
        let mut hints = Line::default();
        let abort = self.bindings.label(Action::Interrupt);
        for (key, word) in
            [("/", "commands"), ("@", "files"), ("!", "shell"), (abort, "abort"), ("/hotkeys", "all keys")]
        {
            hints.extend([lines::span(key, muted.bold()), Span::styled(format!(" {word}   "), dim)]);
        }
        let mut welcome = vec![
            Line::default(),
            Line::from(vec![name, Span::styled(concat!(" ", env!("CARGO_PKG_VERSION")), dim)]),
            hints,
        ];
        if matches!(quiet, QuietStartup::Keep(_)) {
            return welcome;
        }
        let resources = parts.resources.get();
        let peers = parts.extensions.peers();
        let extensions = peers
            .iter()
            .flat_map(|peer| peer.origins.iter())
            .map(|origin| format!("{} ({})", origin.name(), origin.zone));
        let loaded: [(&str, Vec<String>); 4] = [
            ("Context", resources.context_files.iter().map(|file| self.short_path(file.path.as_ref())).collect()),
            ("Skills", resources.skills.iter().map(|skill| skill.name.clone()).collect()),
            ("Prompts", resources.prompts.iter().map(|prompt| format!("/{}", prompt.name)).collect()),
            ("Extensions", extensions.collect()),
        ];
        let row = |(kind, names): &(&str, Vec<String>)| {
            Line::from(vec![Span::styled(format!("{kind:11}"), dim), lines::span(&names.join(", "), muted)])
        };
        let rows: Lines = loaded.iter().filter(|(_, names)| !names.is_empty()).map(row).collect();
        welcome.extend((!rows.is_empty()).then(Line::default).into_iter().chain(rows));
        welcome
    }
}
