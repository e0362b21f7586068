//! One method for each family of Pi's events. Each costs next to nothing while no zone subscribes.
//!
//! A guest applies Pi's rules among its own handlers. These methods apply them from zone to zone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use picket_image::messages::extension::Job;
use picket_models::{CustomMessage, Headers, Message, SystemMessage};
use picket_trust::files::decode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::dispatch::Chain;
use super::events::ResultFields;
use super::job::Run;
use super::{
    Before, Blocked, Boundary, CallName, DiscoveredFile, Extensions, Hook, Input, JobError, Operations, ResourceKind,
    RunSetup, Trigger, TrustAnswer, UserBash,
};
use crate::resources::PromptOptions;
use crate::tools::{BashResult, ToolResult};

impl Extensions {
    /// Sends an event that handlers only watch. `fields` are those of Pi's event, with or without `type`.
    pub(crate) async fn emit(&self, hook: Hook, fields: &(impl Serialize + Sync)) {
        if let Some(mut chain) = Chain::start(self, hook, || fields) {
            chain.watch().await;
        }
        if hook == Hook::SessionStart {
            self.run_flag_handlers().await;
        }
    }

    /// Asks the user zone, and no other, whether to trust a project. `reason` is `startup`, `reload` or `resume`.
    pub async fn project_trust(&self, cwd: &Path, reason: &str) -> Option<TrustAnswer> {
        #[derive(Deserialize)]
        struct Answer {
            trusted: bool,
            remember: bool,
            extension: usize,
        }
        let fields = || json!({ "cwd": cwd.to_string_lossy(), "reason": reason });
        let mut chain = Chain::start(self, Hook::ProjectTrust, fields)?;
        let (zone, Answer { trusted, remember, extension }) = chain.next_result().await?;
        Some(TrustAnswer { trusted, remember, by: zone.origins.get(extension)?.clone() })
    }

    /// `reason` is `startup` or `reload`.
    pub(crate) async fn discover_resources(&self, cwd: &Path, reason: &str) -> Vec<DiscoveredFile> {
        #[derive(Deserialize)]
        struct File {
            kind: ResourceKind,
            path: PathBuf,
            base64: String,
            extension: usize,
        }
        let fields = || json!({ "cwd": cwd.to_string_lossy(), "reason": reason });
        let mut found = Vec::new();
        let Some(mut chain) = Chain::start(self, Hook::ResourcesDiscover, fields) else { return found };
        while let Some((zone, files)) = chain.next_result::<Vec<File>>().await {
            found.extend(files.into_iter().filter_map(|File { kind, path, base64, extension }| {
                let text = decode(&BASE64_STANDARD.decode(base64).ok()?);
                Some(DiscoveredFile { kind, path, text, by: zone.origins.get(extension)?.clone() })
            }));
        }
        found
    }

    /// The input as handlers left it, or `None` when one has dealt with it.
    pub(crate) async fn input(
        &self,
        input: Input,
        source: impl Serialize + Send + Sync,
        streaming_behavior: Option<impl Serialize + Send + Sync>,
    ) -> Option<Input> {
        let Some(mut chain) = Chain::start(self, Hook::Input, || &input) else { return Some(input) };
        chain.set("source", &source);
        if let Some(behavior) = &streaming_behavior {
            chain.set("streamingBehavior", behavior);
        }
        match chain.next_result::<Value>().await {
            Some(_handled) => None,
            None => Some(chain.changed().unwrap_or(input)),
        }
    }

    pub(crate) async fn before_agent_start(&self, trigger: Trigger<'_>, mut options: PromptOptions) -> RunSetup {
        let mut messages = Vec::new();
        let Some(mut chain) = Chain::start(self, Hook::BeforeAgentStart, || trigger) else {
            return RunSetup { messages, options };
        };
        let mut prompt = options.build_text().unwrap_or_default();
        loop {
            chain.set("systemPromptOptions", &options);
            chain.set("systemPrompt", &prompt);
            let Some(step) = chain.step().await else { return RunSetup { messages, options } };
            messages.extend(chain.result::<Vec<CustomMessage>>(step).into_iter().flat_map(|(_, added)| added));
            if let Some(changed) = chain.changed_field::<PromptOptions>("systemPromptOptions") {
                match changed.build_text() {
                    Ok(text) => (options, prompt) = (changed, text),
                    Err(error) => chain.report(error),
                }
            }
        }
    }

    /// `context`, whose handlers see no system messages, and then `context_with_system`.
    pub(crate) async fn context(&self, mut messages: Vec<Arc<Message>>) -> Vec<Arc<Message>> {
        let visible = || json!({ "messages": messages.iter().filter(|m| !is_system(m)).collect::<Vec<_>>() });
        if let Some(mut chain) = Chain::start(self, Hook::Context, visible) {
            chain.watch().await;
            if let Some(changed) = chain.changed_field("messages") {
                messages = with_system_messages(&messages, changed);
            }
        }
        if let Some(mut chain) = Chain::start(self, Hook::ContextWithSystem, || json!({ "messages": messages })) {
            chain.watch().await;
            messages = chain.changed_field("messages").unwrap_or(messages);
        }
        messages
    }

    pub(crate) async fn provider_headers(&self, headers: &mut Headers) {
        let Some(mut chain) = Chain::start(self, Hook::BeforeProviderHeaders, || json!({ "headers": headers })) else {
            return;
        };
        chain.watch().await;
        if let Some(changed) = chain.changed_field::<indexmap::IndexMap<String, Option<String>>>("headers") {
            *headers = changed.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        }
    }

    pub(crate) async fn provider_payload(&self, payload: Value) -> Value {
        let Some(mut chain) = Chain::start(self, Hook::BeforeProviderRequest, || json!({ "payload": payload })) else {
            return payload;
        };
        chain.watch().await;
        chain.changed_field("payload").unwrap_or(payload)
    }

    /// The message that handlers put in this one's place, if any. It has the same role.
    pub(crate) async fn message_end(&self, message: &Message) -> Option<Message> {
        let mut chain = Chain::start(self, Hook::MessageEnd, || json!({ "message": message }))?;
        chain.watch().await;
        let changed: Message = chain.changed_field("message")?;
        if changed.role() != message.role() {
            chain.report("a message_end handler must keep the message's role");
            return None;
        }
        Some(changed)
    }

    /// Lets the gates see a call, least trusted zone first. They may change `input`.
    pub(crate) async fn tool_call(
        &self,
        call: CallName<'_>,
        input: &mut Value,
        cancel: &CancellationToken,
    ) -> Result<(), Blocked> {
        let Some(mut chain) = Chain::start(self, Hook::ToolCall, || call) else { return Ok(()) };
        chain.set("input", &*input);
        chain.cancel_on(cancel);
        let verdict = match chain.gate().await {
            Ok(None) => Ok(()),
            Ok(Some((_, blocked))) => Err(blocked),
            Err(JobError::Thrown(error)) => Err(Blocked { reason: Some(error), terminate: false }),
            Err(error) => Err(Blocked { reason: Some(format!("The call is blocked: {error}")), terminate: false }),
        };
        if let Some(changed) = chain.changed_field("input") {
            *input = changed;
        }
        verdict
    }

    /// Lets handlers change a result, `is_error` included.
    pub(crate) async fn tool_result(&self, call: CallName<'_>, input: &Value, result: &mut ToolResult) {
        let Some(mut chain) = Chain::start(self, Hook::ToolResult, || call) else { return };
        chain.set("input", input);
        chain.extend(&*result);
        chain.set("isError", &result.is_error);
        chain.watch().await;
        if let Some(ResultFields { content, details, structured_content, usage, is_error }) = chain.changed() {
            *result = ToolResult { content, details, structured_content, usage, is_error, terminate: result.terminate };
        }
    }

    /// An error means that the line must not run.
    pub(crate) async fn user_bash(
        &self,
        command: &str,
        exclude_from_context: bool,
        cwd: &Path,
        cancel: &CancellationToken,
    ) -> Result<UserBash, JobError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Taken {
            Result(BashResult),
            Operations(u32),
        }
        let fields =
            || json!({ "command": command, "excludeFromContext": exclude_from_context, "cwd": cwd.to_string_lossy() });
        let Some(mut chain) = Chain::start(self, Hook::UserBash, fields) else { return Ok(UserBash::Unhandled) };
        chain.cancel_on(cancel);
        Ok(match chain.gate().await? {
            None => UserBash::Unhandled,
            Some((_, Taken::Result(result))) => UserBash::Done(result),
            Some((zone, Taken::Operations(id))) => UserBash::Operations(Operations { zone, id }),
        })
    }

    /// Runs a `!` line with a handler's operations, in that handler's zone. Gives the exit code.
    pub(crate) async fn run_operations(
        &self,
        operations: Operations,
        command: &str,
        cwd: &Path,
        on_chunk: impl Fn(&str) + Send + Sync + 'static,
        cancel: &CancellationToken,
    ) -> Result<Option<i32>, JobError> {
        let job = Job::Shell { operations: operations.id, command: command.into(), cwd: cwd.to_string_lossy().into() };
        let progress = move |chunk: Value| on_chunk(chunk.as_str().unwrap_or_default());
        operations.zone.run(Run::new(job).cancel_on(cancel).with_progress(progress)).await
    }

    /// One of the four `session_before_*` events. `T` is the shape of Pi's result for it, less `cancel`.
    pub(crate) async fn session_before<T: DeserializeOwned>(
        &self,
        hook: Hook,
        fields: &(impl Serialize + Sync),
        cancel: &CancellationToken,
    ) -> Before<T> {
        let Some(mut chain) = Chain::start(self, hook, || fields) else { return Before::Proceed(None) };
        chain.cancel_on(cancel);
        let mut last = None;
        while let Some((_, result)) = chain.next_result::<Value>().await {
            if result["cancel"] == true {
                return Before::Cancelled;
            }
            last = Some(result);
        }
        Before::Proceed(last.and_then(|result| chain.parse(result)))
    }

    /// `turn_end` or `agent_before_settle`. A zone works out the event's `context` from its mirror and `queued`.
    pub(crate) async fn boundary(
        &self,
        hook: Hook,
        fields: &(impl Serialize + Sync),
        queued: &[Arc<Message>],
    ) -> Boundary {
        let Some(mut chain) = Chain::start(self, hook, || fields) else { return Boundary::default() };
        chain.extend(&json!({ "entries": [], "continue": false, "pendingMessages": queued }));
        chain.watch().await;
        chain.changed().unwrap_or_default()
    }
}

fn is_system(message: &Message) -> bool {
    matches!(message, Message::System(_))
}

/// Puts the prompt and the tools back. While the conversation keeps its shape, each system message keeps its place,
/// and so does the provider's cache.
fn with_system_messages(before: &[Arc<Message>], changed: Vec<Arc<Message>>) -> Vec<Arc<Message>> {
    let roles = before.iter().filter(|message| !is_system(message)).map(|message| message.role());
    if roles.eq(changed.iter().map(|message| message.role())) {
        let mut changed = changed.into_iter();
        return before
            .iter()
            .filter_map(|old| if is_system(old) { Some(old.clone()) } else { changed.next() })
            .collect();
    }
    let head = SystemMessage::current(before.iter().map(Arc::as_ref));
    head.map(|head| Arc::new(Message::System(head))).into_iter().chain(changed).collect()
}
