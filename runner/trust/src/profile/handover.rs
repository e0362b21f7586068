//! A change of signers. Each is signed by the key that it replaces and stays in the profile, so that a member who has
//! missed some revisions can follow.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::manifest::malformed;
use super::{Namespace, ProfileError, Refusal, Signer, SigningKey};
use crate::files::{Beneath, TEXT_LIMIT};
use crate::tree::Tree;

pub const HANDOVERS: &str = "handovers.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Handovers {
    /// Oldest first.
    handovers: Vec<Handover>,
}

#[derive(Serialize, Deserialize)]
struct Handover {
    name: String,
    /// The last revision that the earlier signers may sign.
    revision: u64,
    signers: Vec<String>,
    signature: String,
}

impl Handover {
    fn message(&self) -> String {
        serde_json::json!([self.name, self.revision, self.signers]).to_string()
    }
}

impl Handovers {
    pub fn read(source: &Beneath, tree: &Tree) -> Result<Self, Refusal> {
        let bytes = tree.read(source, Path::new(HANDOVERS), TEXT_LIMIT)?;
        bytes.map_or(Ok(Self::default()), |bytes| serde_json::from_slice(&bytes).map_err(|it| malformed(HANDOVERS, it)))
    }

    /// In place of any that this revision had.
    pub fn add(&mut self, name: &str, revision: u64, to: &[Signer], key: &SigningKey) -> Result<(), ProfileError> {
        let signers = to.iter().cloned().map(String::from).collect();
        let mut handover = Handover { name: name.to_owned(), revision, signers, signature: String::new() };
        handover.signature = key.sign(Namespace::Handover, handover.message().as_bytes())?;
        self.handovers.retain(|earlier| earlier.revision != revision);
        self.handovers.push(handover);
        Ok(())
    }

    /// Who may sign the revision after `through`, if `signers` may sign the one after `from`.
    pub fn follow(&self, name: &str, mut signers: Vec<Signer>, mut from: u64, through: u64) -> Vec<Signer> {
        for handover in self.handovers.iter().filter(|it| it.name == name && it.revision <= through) {
            let (message, signature) = (handover.message(), handover.signature.as_bytes());
            if handover.revision > from
                && Signer::of(&signers, Namespace::Handover, message.as_bytes(), signature).is_ok()
            {
                signers = handover.signers.iter().filter_map(|line| line.clone().try_into().ok()).collect();
                from = handover.revision;
            }
        }
        signers
    }

    /// Those whom the last hand-over before `revision` names.
    pub fn heirs(&self, name: &str, revision: u64) -> Option<Vec<Signer>> {
        let last = self.handovers.iter().rfind(|it| it.name == name && it.revision < revision)?;
        Some(last.signers.iter().filter_map(|line| line.clone().try_into().ok()).collect())
    }
}
