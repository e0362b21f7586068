//! `/output`: the user reads a file in which the tools zone has kept an output. Gates and policy see a `read`.

use async_trait::async_trait;
use picket_policy::ZoneId;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Agent, AgentError, Result};
use crate::admission::{Asker, Attempt, Blocked, Gates};
use crate::events::CallRef;
use crate::extensions::Bench;

struct Readers<'a>(&'a Agent, &'a CallRef, &'a CancellationToken);

#[async_trait]
impl Gates for Readers<'_> {
    async fn judge(&self, input: &mut Value, _: Option<ZoneId>) -> Result<(), Blocked> {
        let Self(agent, call, cancel) = self;
        agent.gates().tool_call(call, input, Bench::default(), cancel).await
    }
}

impl Agent {
    /// `path` is a tool's word or a stored session's, so it may name any file of the zone.
    pub async fn full_output(&self, path: &str) -> Result<Vec<u8>> {
        self.activity().wait_until(|now| !now.replacing).await;
        self.ready_zones().await?;
        let (id, cancel) = (format!("output-{:08x}", fastrand::u32(..)), self.activity().shell_token());
        let call = CallRef { tool_call_id: id.clone(), tool_name: "read".to_owned(), parent_tool_call_id: None };
        let attempt = Attempt { zone: ZoneId::TOOLS, tool: &call.tool_name, id: &id, input: json!({ "path": path }) };
        let gates = Readers(self, &call, &cancel);
        let mut permit = self.admit_call(Asker::Output, attempt, &gates, &cancel).await.map_err(AgentError::Refused)?;
        let receipt = permit.receipt();
        let output = self.parts().toolbox.full_output(permit).await;
        match &output {
            Ok(_) => receipt.returned(false, &[], None),
            Err(error) => receipt.failed(error),
        }
        Ok(output?)
    }
}
