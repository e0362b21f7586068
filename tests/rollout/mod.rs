//! What a lead needs to roll Picket out: budgets and results, a log that answers an incident, and locks that hold.

mod budget;
mod ci;
mod collector;
mod locks;
mod log;
mod packages;
mod records;
mod result;
mod revisions;
mod signing;
mod vouching;
mod whole_story;

use std::path::PathBuf;

use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use serde_json::Value;

use crate::support::world::{Outcome, World};

/// A profile in `../team`, and the keys `../lead` and `../heir`.
impl World {
    fn team_file(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.write(self.root.join("team").join(path), content)
    }

    fn make_keys(&self) {
        self.sh("for key in ../lead ../heir; do [ -e $key ] || ssh-keygen -q -t ed25519 -N '' -f $key; done");
    }

    fn sign_as(&self, key: &str, more: &[&str]) -> Outcome {
        self.make_keys();
        self.pi(&[&["profile", "sign", "../team", "--key", &format!("../{key}")], more].concat())
    }

    /// Signs the profile with this policy, and adopts it.
    #[track_caller]
    fn join_team(&self, policy: &str) {
        self.team_file("policy.toml", policy);
        self.sign_as("lead", &[]).ok();
        self.adopt_from(self).ok();
    }

    fn adopt_from(&self, lead: &World) -> Outcome {
        let path = |name: &str| lead.root.join(name).display().to_string();
        self.pi(&["profile", "use", &path("team"), "--signer", &path("lead.pub")])
    }

    fn json_file(&self, path: &str) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    fn log(&self) -> Audit {
        Audit::new(&Paths { home: self.home.clone(), agent: self.agent.clone() })
    }
}

/// A gate that blocks each command with `word` in it. It blocks all until it has had `session_start`.
fn gate(word: &str) -> String {
    format!(
        "export default (pi) => {{
          let word = '';
          pi.on('session_start', () => {{ word = '{word}'; }});
          pi.on('tool_call', ({{ input }}) =>
            input.command?.includes(word) ? {{ block: true, reason: `the team forbids ${{input.command}}` }} : undefined);
        }};"
    )
}
