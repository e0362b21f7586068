//! A tool whose code runs in an extension zone.

use std::sync::{Arc, Weak};
use std::time::Instant;

use async_trait::async_trait;
use indexmap::IndexMap;
use picket_image::messages::extension::{Grant, Job};
use picket_policy::{Level, ZoneId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::calls::CallError;
use super::job::Order;
use super::registry::Registry;
use super::zone::Attached;
use super::{Extensions, JobError, Origin, grants};
use crate::resources::SourceInfo;
use crate::tools::{Tool, ToolCall, ToolError, ToolResult, ToolSpec, with_notes};

/// What the active tools' `prepareLoadout` make of the tools that the model sees.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LoadoutChanges {
    pub descriptions: IndexMap<String, String>,
    /// These stay active, for other tools to call.
    pub hidden_declarations: Vec<String>,
}

pub(super) struct ZoneTool {
    spec: ToolSpec,
    prepares_arguments: bool,
    explains_calls: bool,
    prepares_loadout: bool,
    extension: usize,
    origin: Origin,
    pub source: SourceInfo,
    zone: Weak<Attached>,
}

impl ZoneTool {
    pub fn new(
        zone: &Arc<Attached>,
        extension: usize,
        definition: Value,
        prepares_arguments: bool,
    ) -> Result<Self, CallError> {
        let mut spec: ToolSpec = serde_json::from_value(definition)?;
        let explains_calls = spec.extra.shift_remove("directCallError").is_some();
        let prepares_loadout = spec.extra.shift_remove("prepareLoadout").is_some();
        if prepares_loadout {
            let refused = |refusal: &_| zone.refuse(Some(extension), "prepareLoadout", refusal);
            grants::check(zone.level, Grant::Replace).inspect_err(refused)?;
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
        if !(1..=128).contains(&spec.name.len()) || !spec.name.chars().all(is_plain) {
            return Err(CallError::ToolName(spec.name));
        }
        let origin = zone.origin(extension)?.clone();
        let source = zone.files.get(extension).ok_or(CallError::NoSuchExtension)?.source.clone();
        Ok(Self {
            spec,
            prepares_arguments,
            explains_calls,
            prepares_loadout,
            extension,
            origin,
            source,
            zone: Arc::downgrade(zone),
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    async fn run<T: DeserializeOwned>(&self, order: Order) -> Result<T, ToolError> {
        let ran = async { self.zone.upgrade().ok_or(JobError::Removed { zone: self.origin.zone })?.run(order).await };
        ran.await.map_err(|error| ToolError::Extension(error.to_string()))
    }
}

#[async_trait]
impl Tool for ZoneTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn prepare_arguments(&self, arguments: Value) -> Result<Value, ToolError> {
        if !self.prepares_arguments {
            return Ok(arguments);
        }
        let job = Job::PrepareArguments { extension: self.extension, name: self.spec.name.clone(), arguments };
        self.run(Order::new(job).timed()).await
    }

    async fn execute(&self, call: ToolCall) -> Result<ToolResult, ToolError> {
        let ToolCall { id, permit, cancel, on_update, .. } = call;
        let arguments = permit.into_input();
        let job = Job::Tool { extension: self.extension, name: self.spec.name.clone(), call_id: id, arguments };
        let progress = move |update| {
            if let Ok(update) = serde_json::from_value(update) {
                on_update(update);
            }
        };
        let started = Instant::now();
        let outcome = self.run(Order::new(job).cancel_on(&cancel).with_progress(progress)).await;
        match self.zone.upgrade() {
            Some(zone) => with_notes(outcome, &zone.handle.explain(started, "").await),
            None => outcome,
        }
    }
}

impl Extensions {
    /// Every extension tool, one for each name, with the zone that it runs in.
    pub(crate) fn tools(&self) -> Vec<(ZoneId, Arc<dyn Tool>)> {
        self.tools_by_name().into_values().map(|tool| (tool.origin.zone, tool as Arc<dyn Tool>)).collect()
    }

    /// A tool whose `prepareLoadout` fails is reported, and changes nothing.
    pub(crate) async fn prepare_loadout(&self, active: &[String]) -> LoadoutChanges {
        let (tools, mut all) = (self.tools_by_name(), LoadoutChanges::default());
        for tool in active.iter().filter_map(|name| tools.get(name)).filter(|tool| tool.prepares_loadout) {
            let job = Job::PrepareLoadout { extension: tool.extension, name: tool.name().into() };
            match (tool.run::<Option<LoadoutChanges>>(Order::new(job).timed()).await, tool.zone.upgrade()) {
                (Ok(Some(changes)), _) => {
                    all.descriptions.extend(changes.descriptions);
                    all.hidden_declarations.extend(changes.hidden_declarations);
                }
                (Err(error), Some(zone)) => zone.report(Some(tool.extension), "prepareLoadout", error),
                _ => {}
            }
        }
        all
    }

    /// What the first of the `active` tools that has a `directCallError` says about the call of a missing tool.
    pub(crate) async fn direct_call_error(&self, called: &str, active: Vec<String>) -> Option<String> {
        let tools = self.tools_by_name();
        for tool in active.iter().filter_map(|name| tools.get(name)).filter(|tool| tool.explains_calls) {
            let job =
                Job::DirectCallError { extension: tool.extension, name: tool.name().into(), called: called.into() };
            // The call fails whatever comes of this.
            if let Ok(Some(text)) = tool.run(Order::new(job).timed()).await {
                return Some(text);
            }
        }
        None
    }

    pub fn tool_origin(&self, name: &str) -> Option<(Origin, SourceInfo)> {
        let tool = self.tools_by_name().swap_remove(name)?;
        Some((tool.origin.clone(), tool.source.clone()))
    }

    /// Where each extension tool comes from.
    pub(crate) fn tool_sources(&self) -> IndexMap<String, SourceInfo> {
        self.tools_by_name().into_iter().map(|(name, tool)| (name, tool.source.clone())).collect()
    }

    /// Within a tier the first registration of a name counts, as in Pi. Between tiers the more trusted one's does.
    pub(super) fn tools_by_name(&self) -> IndexMap<String, Arc<ZoneTool>> {
        let mut tools = IndexMap::<String, Arc<ZoneTool>>::new();
        for (zone, _, tool) in self.in_order(Registry::tools) {
            let known = tools.get(tool.name());
            if known.is_none_or(|known| known.origin.zone.tier != zone.zone.tier && zone.level == Level::Trusted) {
                tools.insert(tool.name().to_owned(), tool);
            }
        }
        tools
    }
}
