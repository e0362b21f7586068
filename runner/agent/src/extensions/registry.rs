//! What the extensions of one zone have registered.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use picket_image::messages::extension::{Grant, Registration};
use picket_policy::{Level, ZoneId};
use picket_trust::audit::Event;
use serde::Serialize;
use serde_json::Value;

use super::calls::CallError;
use super::namespaces::{Namespaces, Pending};
use super::tool::ZoneTool;
use super::zone::Attached;
use super::{Extensions, Flag, Hook, grants};
use crate::resources::{CODEMODE, TOOL_SEARCH};
use crate::tools::BUILT_IN;

/// A command's name, its description, and whether it completes.
type Offered = (String, Option<String>, bool);

/// The most tools, commands or flags that one extension may have.
const MOST: usize = 2000;

#[derive(Default)]
pub(super) struct Registry {
    extensions: Vec<Registered>,
    /// Refusals that name no extension.
    refused: IndexSet<String>,
}

#[derive(Default)]
struct Registered {
    hooks: BTreeSet<Hook>,
    tools: IndexMap<String, Arc<ZoneTool>>,
    commands: IndexMap<String, (Option<String>, bool)>,
    flags: IndexMap<String, Flag>,
    namespaces: Namespaces,
    refused: IndexSet<String>,
    error: Option<String>,
}

/// One extension, for `pi trust inspect --probe`. All its text comes from the zone.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub zone: ZoneId,
    pub path: PathBuf,
    pub tools: Vec<String>,
    pub commands: Vec<String>,
    pub flags: Vec<String>,
    pub events: Vec<Hook>,
    /// The calls and the connections that it was refused.
    pub refused: Vec<String>,
    /// Why it did not load.
    pub error: Option<String>,
}

/// The names that a zone cannot register without [`Grant::Replace`].
#[derive(Default)]
pub(super) struct Taken {
    pub tools: Vec<String>,
    pub commands: Vec<String>,
}

impl Registry {
    pub fn for_extensions(count: usize) -> Self {
        Self { extensions: (0..count).map(|_| Registered::default()).collect(), ..Self::default() }
    }

    pub fn handles(&self, hook: Hook) -> bool {
        self.extensions.iter().any(|extension| extension.hooks.contains(&hook))
    }

    pub fn handlers_of(&self, hook: Hook) -> Vec<(usize, ())> {
        self.each(|extension| extension.hooks.contains(&hook).then_some(()))
    }

    pub fn tools(&self) -> Vec<(usize, Arc<ZoneTool>)> {
        self.each(|extension| extension.tools.values().cloned())
    }

    pub fn pending(&self) -> Vec<(usize, Pending)> {
        self.each(|extension| extension.namespaces.pending())
    }

    pub fn flags(&self) -> Vec<(usize, Flag)> {
        self.each(|extension| extension.flags.values().cloned())
    }

    pub fn commands(&self) -> Vec<(usize, Offered)> {
        self.each(|extension| {
            extension.commands.iter().map(|(name, (text, completes))| (name.clone(), text.clone(), *completes))
        })
    }

    fn each<'a, I: IntoIterator>(&'a self, items: impl Fn(&'a Registered) -> I) -> Vec<(usize, I::Item)> {
        let all = self.extensions.iter().enumerate();
        all.flat_map(|(index, extension)| items(extension).into_iter().map(move |item| (index, item))).collect()
    }

    pub fn has_gate(&self, extension: usize) -> bool {
        self.extensions.get(extension).is_some_and(|extension| extension.hooks.iter().any(|hook| hook.is_gate()))
    }

    pub fn discard(&mut self, extension: usize, error: &str) {
        if let Some(failed) = self.extensions.get_mut(extension) {
            let refused = std::mem::take(&mut failed.refused);
            *failed = Registered { refused, error: Some(error.to_owned()), ..Registered::default() };
        }
    }

    pub fn note_refusal(&mut self, extension: Option<usize>, call: &str) {
        let extension = extension.and_then(|index| self.extensions.get_mut(index));
        extension.map_or(&mut self.refused, |extension| &mut extension.refused).insert(call.to_owned());
    }

    pub fn tool_names(&self) -> Vec<String> {
        self.extensions.iter().flat_map(|extension| extension.tools.keys().cloned()).collect()
    }
}

impl Attached {
    pub fn register(self: &Arc<Self>, extension: usize, item: Registration) -> Result<(), CallError> {
        let origin = self.origin(extension)?.clone();
        match item {
            Registration::Events { names } => {
                let hooks = names.into_iter().filter_map(|name| serde_json::from_value(Value::String(name)).ok());
                // A gate may restore its state when a session starts.
                let hooks =
                    hooks.filter(|hook: &Hook| !self.gates_only || hook.is_gate() || *hook == Hook::SessionStart);
                self.edit(extension, |registered| registered.hooks = hooks.collect())
            }
            _ if self.gates_only => Ok(()),
            Registration::Tool { definition, prepares_arguments } => {
                let tool = ZoneTool::new(self, extension, definition, prepares_arguments)?;
                let name = tool.name().to_owned();
                self.claim(extension, "registerTool", &name, |taken| taken.tools)?;
                // The tools of a load are audited and announced together, when it ends.
                let is_live = self.state.lock().staged.is_none();
                if is_live && !self.state.lock().registry.tool_names().contains(&name) {
                    self.audit(Event::ToolRegistered { zone: self.zone, tool: name.clone() })?;
                }
                self.edit(extension, |registered| drop(registered.tools.insert(name, Arc::new(tool))))?;
                if is_live {
                    self.tools_changed();
                }
                Ok(())
            }
            Registration::Pending { name, description } => {
                self.edit(extension, |it| it.namespaces.declare(name, description))
            }
            Registration::Settled { name, error } => self.edit(extension, |it| it.namespaces.settle(&name, error)),
            Registration::Command { name, description, completes } => {
                self.claim(extension, "registerCommand", &name, |taken| taken.commands)?;
                self.edit(extension, |registered| drop(registered.commands.insert(name, (description, completes))))
            }
            Registration::Flag { name, description, kind, has_handler } => {
                let flag = Flag { name: name.clone(), description, kind, origin, has_handler };
                self.edit(extension, |registered| drop(registered.flags.insert(name, flag)))
            }
        }
    }

    fn claim(&self, extension: usize, call: &str, name: &str, kind: fn(Taken) -> Vec<String>) -> Result<(), CallError> {
        let taken = self.owner().map(|owner| kind(owner.names_taken_from(self))).unwrap_or_default();
        if taken.iter().any(|taken| taken.eq_ignore_ascii_case(name)) {
            let refused = |refusal: &_| self.refuse(Some(extension), &format!("{call}({name})"), refusal);
            grants::check(self.level, Grant::Replace).inspect_err(refused)?;
        }
        Ok(())
    }

    fn edit(&self, extension: usize, change: impl FnOnce(&mut Registered)) -> Result<(), CallError> {
        let mut state = self.state.lock();
        let registered = state.current().extensions.get_mut(extension).ok_or(CallError::NoSuchExtension)?;
        if registered.tools.len().max(registered.commands.len()).max(registered.flags.len()) >= MOST {
            return Err(CallError::TooMany(MOST));
        }
        change(registered);
        Ok(())
    }

    pub fn loaded(&self) -> Vec<(ZoneId, PathBuf, bool)> {
        let registry = &self.state.lock().registry;
        let loaded = self.files.iter().zip(&registry.extensions).enumerate().filter(|(_, (_, it))| it.error.is_none());
        loaded.map(|(index, (file, _))| (self.zone, file.source.path.clone(), registry.has_gate(index))).collect()
    }

    pub fn flags(&self) -> Vec<Flag> {
        self.state.lock().registry.flags().into_iter().map(|(_, flag)| flag).collect()
    }

    pub fn summary(&self) -> Vec<Summary> {
        let state = self.state.lock();
        let describe = |(file, registered): (&super::ExtensionFile, &Registered)| Summary {
            zone: self.zone,
            path: file.source.path.clone(),
            tools: registered.tools.keys().cloned().collect(),
            commands: registered.commands.keys().cloned().collect(),
            flags: registered.flags.keys().cloned().collect(),
            events: registered.hooks.iter().copied().collect(),
            refused: registered.refused.union(&state.registry.refused).cloned().collect(),
            error: registered.error.clone(),
        };
        self.files.iter().zip(&state.registry.extensions).map(describe).collect()
    }
}

impl Extensions {
    /// What `items` finds in each zone, with its zone and its extension's index there. The tiers come in turn, the
    /// least trusted first, and each in Pi's order of loading whichever zones it is spread over.
    pub(super) fn in_order<T>(&self, items: impl Fn(&Registry) -> Vec<(usize, T)>) -> Vec<(Arc<Attached>, usize, T)> {
        let mut all = Vec::new();
        for zone in self.zones() {
            let found = items(&zone.state.lock().registry);
            all.extend(found.into_iter().map(|(index, item)| (zone.clone(), index, item)));
        }
        all.sort_by_key(|(zone, index, _)| {
            (zone.zone.tier, (!zone.gates_only).then(|| zone.files.get(*index).map(|file| file.position)))
        });
        all
    }

    /// Nothing is taken from a trusted zone.
    pub(super) fn names_taken_from(&self, zone: &Attached) -> Taken {
        if zone.level == Level::Trusted {
            return Taken::default();
        }
        let mut taken = Taken {
            tools: BUILT_IN.iter().chain(&[CODEMODE, TOOL_SEARCH]).map(|name| (*name).to_owned()).collect(),
            commands: vec!["mcp".to_owned()],
        };
        for other in self.zones().iter().filter(|other| other.zone != zone.zone) {
            taken.tools.extend(other.state.lock().registry.tool_names());
            taken.commands.extend(other.state.lock().registry.commands().into_iter().map(|(_, (name, ..))| name));
        }
        taken
    }
}
