//! The credentials that a machine has for a cloud, in place of an API key. They are used only when a variable or an
//! entry in `auth.json` asks for them, so nothing here goes looking for a metadata service by itself.

mod anthropic;
pub(crate) mod aws;
pub(crate) mod azure;
mod google;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use secrecy::SecretString;
use tokio::sync::Mutex;
use tokio::time::{Duration, timeout};

pub use aws::Signer;
pub use azure::is_entra_token;

use crate::wire::Api;
use crate::{Credentials, Direct, Failure, FailureKind, Model, Variables};

/// Time for a helper program that asks for a password, and for the exchanges after it.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Aws,
    Google,
    Azure,
    /// Its identity federation.
    Anthropic,
}

pub(crate) struct Token {
    value: SecretString,
    obtained: SystemTime,
    life: Duration,
}

impl Token {
    /// The value of the `known` token while that is fresh. Otherwise a new one takes its place.
    async fn current(
        known: &mut Option<Self>,
        obtain: impl Future<Output = Result<Self, Failure>>,
    ) -> Result<SecretString, Failure> {
        let token = match known.take().filter(Self::is_fresh) {
            Some(token) => token,
            None => obtain.await?,
        };
        Ok(known.insert(token).value.clone())
    }

    /// A token is renewed five minutes before it expires, or halfway through a short life.
    fn is_fresh(&self) -> bool {
        self.obtained.elapsed().is_ok_and(|age| age + Duration::from_secs(300).min(self.life / 2) < self.life)
    }
}

/// What only the host knows how to do safely.
#[async_trait]
pub trait Machine: Send + Sync {
    fn home(&self) -> &Path;

    /// Refuses a file that a zone could have written: such a file names programs to run, and where to send tokens.
    fn vouch_for(&self, file: &Path) -> Result<(), Failure>;

    /// What a command prints.
    async fn run(&self, command: &str) -> Result<SecretString, Failure>;
}

/// One provider's standing with its cloud.
pub struct Account<'a> {
    pub variables: &'a Variables,
    /// Whether `auth.json` has an entry with no key, which asks for whatever identity the machine has.
    pub is_chosen: bool,
}

impl Cloud {
    /// A provider that the user has added gets these only when chosen, since its address may be anybody's.
    pub fn of(model: &Model, account: &Account) -> Option<Self> {
        let (cloud, usual) = match Api::named(&model.api)? {
            Api::BedrockConverse => (Self::Aws, "amazon-bedrock"),
            Api::GoogleVertex => (Self::Google, "google-vertex"),
            _ if azure::serves(model) => (Self::Azure, "azure"),
            Api::AnthropicMessages if model.provider == "anthropic" => (Self::Anthropic, "anthropic"),
            _ => return None,
        };
        (account.is_chosen || model.provider == usual).then_some(cloud)
    }

    /// The cloud of a built-in provider.
    pub fn named(provider: &str) -> Option<Self> {
        match provider {
            "amazon-bedrock" => Some(Self::Aws),
            "google-vertex" => Some(Self::Google),
            "azure" => Some(Self::Azure),
            "anthropic" => Some(Self::Anthropic),
            _ => None,
        }
    }

    /// Whether there are credentials to try. Nothing is sent or run.
    pub fn is_set_up(self, account: &Account, home: &Path) -> bool {
        match self {
            Self::Aws => aws::is_set_up(account),
            Self::Google => google::is_set_up(account, home),
            Self::Azure => azure::is_set_up(account.variables),
            Self::Anthropic => anthropic::is_set_up(account.variables),
        }
    }

    /// What would set it up, where that is a usual way in.
    pub fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::Anthropic => return None,
            Self::Aws => "For your AWS credentials, set AWS_PROFILE.",
            Self::Google => {
                "For your Google Cloud credentials, run `gcloud auth application-default login`, and set \
                 GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION."
            }
            Self::Azure => {
                "For Entra ID, set AZURE_TENANT_ID, AZURE_CLIENT_ID, and AZURE_CLIENT_SECRET or \
                 AZURE_FEDERATED_TOKEN_FILE."
            }
        })
    }
}

/// The credentials obtained so far, by provider. They are kept in memory alone, and renewed before they expire.
#[derive(Default)]
pub struct Identities {
    aws: Mutex<HashMap<String, Option<aws_credential_types::Credentials>>>,
    google: Mutex<HashMap<String, Option<google_cloud_auth::credentials::Credentials>>>,
    azure: Mutex<HashMap<String, Option<Token>>>,
    /// By address, since the token is good only where it was obtained.
    anthropic: Mutex<HashMap<String, Option<Token>>>,
}

impl Identities {
    pub async fn credentials(
        &self,
        cloud: Cloud,
        model: &Model,
        variables: &Variables,
        direct: &Arc<Direct>,
        machine: &dyn Machine,
    ) -> Result<Credentials, Failure> {
        let id = model.provider.clone();
        let obtain = async {
            match cloud {
                Cloud::Aws => {
                    aws::credentials(self.aws.lock().await.entry(id).or_default(), model, variables, direct, machine)
                        .await
                }
                Cloud::Google => {
                    google::credentials(self.google.lock().await.entry(id).or_default(), variables, machine).await
                }
                Cloud::Anthropic => {
                    let mut known = self.anthropic.lock().await;
                    let known = known.entry(model.base_url.clone()).or_default();
                    anthropic::credentials(known, model, variables, direct, machine).await
                }
                Cloud::Azure => {
                    azure::credentials(self.azure.lock().await.entry(id).or_default(), variables, direct, machine).await
                }
            }
        };
        let late = |_| Failure::transient(format!("The cloud credentials for {} did not come in time", model.provider));
        timeout(PATIENCE, obtain).await.map_err(late)?
    }
}

fn unusable(whose: &str, cause: impl std::fmt::Display, advice: &str) -> Failure {
    Failure::new(FailureKind::Auth, format!("Your {whose} credentials cannot be used: {cause}. {advice}"))
}

fn bearer(token: SecretString) -> Credentials {
    Credentials { key: Some(token), token_header: Some("authorization"), ..Credentials::default() }
}
