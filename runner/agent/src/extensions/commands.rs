//! The slash commands and command-line flags that extensions add.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use picket_image::messages::extension::FlagKind;
use picket_image::messages::extension::Job;
use picket_policy::Level;
use serde_json::Value;

use super::job::Order;
use super::registry::Registry;
use super::zone::Attached;
use super::{ExtensionError, Extensions, JobError, Origin};
use crate::resources::SourceInfo;

#[derive(Clone)]
pub struct Command {
    /// What the user types after the slash: `review:1` and `review:2` when two are called `review`.
    pub name: String,
    pub description: Option<String>,
    pub source: SourceInfo,
    pub origin: Origin,
    pub(super) registered_as: String,
    pub completes: bool,
    pub(super) extension: usize,
    pub(super) zone: Arc<Attached>,
}

#[derive(Clone, Debug)]
pub struct Flag {
    pub name: String,
    pub description: Option<String>,
    pub kind: FlagKind,
    pub origin: Origin,
    pub(super) has_handler: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("unknown option --{0}. `pi --help` lists the options, with those of your extensions")]
    Unknown(String),
    #[error("the option --{0} needs a value")]
    NeedsValue(String),
}

impl Extensions {
    pub fn commands(&self) -> Vec<Command> {
        let registered =
            self.in_order(Registry::commands).into_iter().map(|(zone, extension, (name, description, completes))| {
                let (source, origin) = (zone.files[extension].source.clone(), zone.origins[extension].clone());
                Command { registered_as: name.clone(), name, description, source, origin, completes, extension, zone }
            });
        let mut commands: Vec<_> = registered.collect();
        let is_restricted = |command: &Command| command.origin.level != Level::Trusted;
        let reserved: HashSet<_> = commands.iter().filter(|c| !is_restricted(c)).map(|c| c.name.clone()).collect();
        let resources = self.conversation().map(|it| it.offered_resources());
        let is_resource = |name: &str| {
            name.starts_with("skill:")
                || resources.iter().flat_map(|all| &all.prompts).any(|prompt| prompt.name == name)
        };
        commands.retain(|c| !is_restricted(c) || !(reserved.contains(&c.name) || is_resource(&c.name)));

        // Numbered names go to the trusted zones first, so a restricted command cannot take `review:1` from them.
        let mut order: Vec<usize> = (0..commands.len()).collect();
        order.sort_by_key(|&index| is_restricted(&commands[index]));
        let mut taken = HashSet::new();
        for index in order {
            let name = &commands[index].registered_as;
            let is_shared = commands.iter().filter(|other| other.registered_as == *name).count() > 1;
            let numbered = (1..).map(|number| format!("{name}:{number}"));
            let mut candidates = (!is_shared).then(|| name.clone()).into_iter().chain(numbered);
            commands[index].name = candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default();
        }
        commands
    }

    pub fn command(&self, name: &str) -> Option<Command> {
        self.commands().into_iter().find(|command| command.name == name)
    }

    /// Runs a command to its end. What it throws is reported.
    pub(crate) async fn run_command(&self, command: &Command, arguments: &str) {
        let name = command.registered_as.clone();
        let job = Job::Command { extension: command.extension, name, arguments: arguments.to_owned() };
        match command.zone.run::<Value>(Order::new(job)).await {
            // A command that reloads may well end its own zone.
            Ok(_) | Err(JobError::Removed { .. }) => {}
            Err(error) => self.report(ExtensionError {
                extension_path: format!("command:{}", command.name),
                event: "command".into(),
                error: error.to_string(),
            }),
        }
    }

    /// Pi's `AutocompleteItem`s (`value`, `label`, `description`) for a command's argument.
    pub async fn complete(&self, command: &Command, prefix: &str) -> Vec<Value> {
        if !command.completes {
            return Vec::new();
        }
        let job =
            Job::Complete { extension: command.extension, name: command.registered_as.clone(), prefix: prefix.into() };
        command.zone.run::<Option<_>>(Order::new(job).timed()).await.ok().flatten().unwrap_or_default()
    }

    /// Where two extensions register one flag, the more trusted tier's counts.
    pub fn flags(&self) -> Vec<Flag> {
        let mut seen = HashSet::new();
        let mut all: Vec<_> = self.in_order(Registry::flags).into_iter().map(|(.., flag)| flag).collect();
        all.sort_by_key(|flag| std::cmp::Reverse(flag.origin.zone.tier));
        all.into_iter().filter(|flag| seen.insert(flag.name.clone())).collect()
    }

    /// Takes the options that the command line's parser did not know, each with its value if it had one.
    pub fn set_flags(&self, given: impl IntoIterator<Item = (String, Option<String>)>) -> Result<(), FlagError> {
        let flags = self.flags();
        for (name, value) in given {
            let Some(flag) = flags.iter().find(|flag| flag.name == name) else { return Err(FlagError::Unknown(name)) };
            let value = match (flag.kind, value) {
                (FlagKind::Boolean, _) | (FlagKind::Either, None) => Value::Bool(true),
                (FlagKind::String | FlagKind::Either, Some(value)) => Value::String(value),
                (FlagKind::String, None) => return Err(FlagError::NeedsValue(name)),
            };
            self.0.flag_values.lock().insert(name, value);
        }
        Ok(())
    }

    /// The values that a zone may see. A restricted one sees only those of flags that are its alone.
    pub(super) fn flag_values_for(&self, zone: &Attached) -> Value {
        let values = self.0.flag_values.lock().clone();
        if values.is_empty() {
            return Value::Object(serde_json::Map::new());
        }
        let flags = if zone.level == Level::Trusted { zone.flags() } else { self.flags() };
        let is_own = |name: &str| flags.iter().any(|flag| flag.name == name && flag.origin.zone == zone.zone);
        values.into_iter().filter(|(name, _)| is_own(name)).collect()
    }

    pub(super) async fn run_flag_handlers(&self) {
        if self.0.flag_handlers_ran.swap(true, Ordering::Relaxed) {
            return;
        }
        for zone in self.zones() {
            let is_due = |flag: &Flag| flag.has_handler && self.0.flag_values.lock().contains_key(&flag.name);
            if zone.flags().iter().any(is_due)
                && let Err(error) = zone.run::<Value>(Order::new(Job::Flags).timed()).await
            {
                zone.report(None, "flag", error);
            }
        }
    }
}
