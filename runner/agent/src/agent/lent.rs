//! The built-in tools and the shell, when an extension uses them.

use std::path::Path;

use async_trait::async_trait;
use picket_policy::ZoneId;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::admission::{Asker, Attempt, BASH, Blocked, Gates, Permit, Refused};
use crate::events::CallRef;
use crate::extensions::Bench;
use crate::host_files::normalize;
use crate::tools::{OnUpdate, ToolCall, ToolError, ToolResult};

#[derive(Debug, thiserror::Error)]
pub(super) enum LentError {
    #[error("{0} is not a built-in tool")]
    NoSuchTool(String),
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error(transparent)]
    Tool(#[from] ToolError),
}

pub(super) struct Lent<'a> {
    pub agent: &'a Agent,
    pub zone: ZoneId,
    pub cwd: &'a Path,
    pub cancel: CancellationToken,
}

struct Judges<'a>(&'a Lent<'a>, CallRef);

#[async_trait]
impl Gates for Judges<'_> {
    async fn judge(&self, input: &mut Value, wrapper: Option<ZoneId>) -> Result<(), Blocked> {
        let Self(lent, call) = self;
        lent.agent.gates().tool_call(call, input, Bench { caller: Some(lent.zone), wrapper }, &lent.cancel).await
    }
}

impl Lent<'_> {
    pub async fn tool(
        &self,
        name: &str,
        id: String,
        input: Value,
        on_update: OnUpdate,
    ) -> Result<ToolResult, LentError> {
        let tool = self.agent.parts().toolbox.tool(name).ok_or_else(|| LentError::NoSuchTool(name.to_owned()))?;
        let mut permit = self.admit(name, &id, input).await?;
        let receipt = permit.receipt();
        let call = ToolCall { id, permit, cancel: self.cancel.clone(), on_update, context: self.agent.call_context() };
        let outcome = tool.execute(call).await;
        match &outcome {
            Ok(result) => receipt.returned(result.is_error, &result.content, result.structured_content.as_ref()),
            Err(error) => receipt.failed(error),
        }
        Ok(outcome?)
    }

    /// Pi's shell operations. To the gates, policy and the log it is a `bash` call.
    pub async fn shell(&self, command: String, on_chunk: impl FnMut(&str) + Send) -> Result<Option<i32>, LentError> {
        let mut permit = match self.admit(BASH, "", json!({ "command": command })).await {
            Err(Refused::Aborted) => return Ok(None),
            permit => permit?,
        };
        let receipt = permit.receipt();
        let code = self.agent.parts().toolbox.run_shell(permit, &self.cancel, on_chunk).await?.exit_code;
        receipt.exited(code.map(i64::from));
        Ok(code)
    }

    async fn admit(&self, tool: &str, id: &str, mut input: Value) -> Result<Permit, Refused> {
        self.spell_out_folder(tool, &mut input);
        let call = CallRef { tool_call_id: id.to_owned(), tool_name: tool.to_owned(), parent_tool_call_id: None };
        let attempt = Attempt { zone: ZoneId::TOOLS, tool, id, input };
        self.agent.admit_call(Asker::Zone(self.zone), attempt, &Judges(self, call), &self.cancel).await
    }

    /// Gates take a call to be in the session's folder, so another one is written into the input.
    fn spell_out_folder(&self, tool: &str, input: &mut Value) {
        let parts = self.agent.parts();
        let folder = normalize(&parts.cwd.join(self.cwd));
        let Some(fields) = input.as_object_mut().filter(|_| folder != parts.cwd) else { return };
        if tool != BASH {
            let path = fields.get("path").and_then(Value::as_str).unwrap_or(".");
            fields.insert("path".to_owned(), parts.toolbox.in_folder(&folder).locate(path).into());
        } else if let Some(Value::String(command)) = fields.get_mut("command") {
            let folder = folder.to_string_lossy().replace('\'', r"'\''");
            command.insert_str(0, &format!("cd '{folder}' || exit\n"));
        }
    }
}
