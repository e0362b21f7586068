//! The calls with which a command moves to another session. Each answers whether a handler cancelled it.

use std::path::Path;

use futures::FutureExt;
use serde_json::{Value, from_value};

use super::calls::{CallError, Caller};
use crate::agent::ForkPosition;

impl Caller {
    pub async fn new_session(&self, parent: Option<String>, setup: Option<u32>) -> Result<bool, CallError> {
        if let Some(parent) = &parent {
            self.require_own_session(parent)?;
        }
        let setup = setup.map(|callback| {
            let (zone, ran) = (self.zone.clone(), self.call_back(callback));
            ran.map(move |ran| drop(ran.inspect_err(|error| zone.report(None, "newSession", error)))).boxed()
        });
        Ok(self.agent()?.new_session(parent, setup).await?.cancelled)
    }

    pub fn seed(&self, entry: Value) -> Result<(), CallError> {
        let id = entry["id"].as_str().map(str::to_owned);
        Ok(self.agent()?.append_entry(id.as_deref(), from_value(entry)?)?)
    }

    pub async fn fork(&self, entry_id: &str, position: Option<String>) -> Result<bool, CallError> {
        let position = position.map_or(Ok(ForkPosition::Before), |position| from_value(position.into()))?;
        Ok(self.agent()?.fork(entry_id, position).await?.cancelled)
    }

    pub async fn switch_session(&self, path: &str) -> Result<bool, CallError> {
        self.require_own_session(path)?;
        Ok(self.agent()?.switch_session(Path::new(path)).await?.cancelled)
    }

    /// The answer is the same for a file that is missing and for one that is another's, so it tells nothing of the host.
    fn require_own_session(&self, path: &str) -> Result<(), CallError> {
        let agent = self.agent()?;
        let session = agent.session();
        let named = Path::new(path);
        if session.file() == Some(named) || session.store().holds(named, &self.extensions.0.setup.workspace) {
            return Ok(());
        }
        Err(CallError::ForeignSession(path.to_owned()))
    }
}
