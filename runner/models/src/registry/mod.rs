//! Which models there are: the built-in catalogue, with `models.json` laid over it.

mod choose;
mod config;
mod provider;

use std::sync::Arc;

pub use choose::{Choice, ResolveError, Scope, resolve, scope};
pub use config::{ConfigError, ModelsFile, ProviderConfig};
pub use provider::Provider;

/// Written by `scripts/catalogue.ts`. Only a provider's first line is parsed before its models are wanted.
const CATALOGUE: &str = include_str!("../../data/catalogue.jsonl");

/// The built-in providers in the order of preference, then those that `file` adds.
pub fn providers(file: &ModelsFile) -> Result<Vec<Arc<Provider>>, ConfigError> {
    let mut providers: Vec<_> = CATALOGUE.split("\n\n").filter_map(Provider::built_in).map(Arc::new).collect();
    for (id, config) in &file.providers {
        match providers.iter_mut().find(|provider| provider.id == *id) {
            Some(provider) => *provider = Arc::new(provider.configured(config)?),
            None => providers.push(Arc::new(Provider::empty(id).configured(config)?)),
        }
    }
    Ok(providers)
}
