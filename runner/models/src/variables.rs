//! The environment as one provider sees it.

use std::collections::BTreeMap;
use std::{env, fmt};

/// The `env` of the provider's entry in `auth.json`, laid over the process's own.
#[derive(Clone, Default)]
pub struct Variables {
    own: BTreeMap<String, String>,
    /// These count as unset.
    ignored: &'static [&'static str],
}

/// The variables that move a provider. The last names an account, and is needed where nothing else gives an address.
const ADDRESSES: [&str; 4] =
    ["LLAMA_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AZURE_OPENAI_BASE_URL", "AZURE_OPENAI_RESOURCE_NAME"];

impl Variables {
    pub fn new(own: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { own: own.into_iter().collect(), ignored: &[] }
    }

    /// Less those that would send the provider's requests to an address of the user's choice.
    #[must_use]
    pub fn without_addresses(self, has_base_url: bool) -> Self {
        Self { ignored: if has_base_url { &ADDRESSES } else { &ADDRESSES[..3] }, ..self }
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.own(name).map(str::to_owned).or_else(|| env::var(name).ok());
        value.filter(|value| !value.trim().is_empty() && !self.ignored.contains(&name))
    }

    /// What `auth.json` alone says.
    pub fn own(&self, name: &str) -> Option<&str> {
        self.own.get(name).map(String::as_str).filter(|value| !value.trim().is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }
}

/// Any value may be a secret.
impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.own.keys()).finish()
    }
}
