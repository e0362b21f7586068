//! Which models there are: the built-in catalogue, with what was fetched since and `models.json` laid over it.

mod address;
mod choose;
mod config;
mod provider;
mod refresh;

use std::sync::Arc;

pub use choose::{Choice, ResolveError, Scope, resolve, scope};
pub use config::{ConfigError, ModelsFile, ProviderConfig};
pub use provider::Provider;
pub use refresh::{CATALOGUE_SERVICE, Refreshed};

use crate::{Variables, llama};

/// Written by `scripts/catalogue.ts`. Only a provider's first line is parsed before its models are wanted.
const CATALOGUE: &str = include_str!("../../data/catalogue.jsonl");

/// The providers of Pi's that Picket refuses, with the reason and the way to their models that works.
const REFUSED: [(&str, &str); 4] = [
    ("github-copilot", "it would have to pose as VS Code. Use a key of the model's own provider, or `openrouter`"),
    ("openai-codex", "it would have to sign in with another product's client id. Use `openai` with an API key"),
    ("google-ai-ultra", "it would have to sign in with another product's client id. Use `google` or `google-vertex`"),
    ("radius", "that is Pi's own service. Use a key of the model's own provider, or `openrouter`"),
];

/// Why Picket refuses one of Pi's providers, and what to use instead.
pub fn why_refused(provider: &str) -> Option<String> {
    let (id, why) = REFUSED.into_iter().find(|(id, _)| id.eq_ignore_ascii_case(provider))?;
    Some(format!("Picket does not offer the provider {id}: {why}"))
}

/// The built-in providers in the order of preference, then those that `file` adds, and what was wrong with its entries.
pub fn providers(
    file: &ModelsFile,
    refreshed: &Refreshed,
    variables: impl Fn(&str) -> Variables,
) -> (Vec<Arc<Provider>>, Vec<String>) {
    let router = Provider::router(llama::address(file, &variables(llama::PROVIDER)));
    let mut providers: Vec<_> = built_in().chain([router]).collect();
    for id in file.providers.keys() {
        if providers.iter().all(|known| known.id != *id) {
            providers.push(Provider::empty(id));
        }
    }
    let mut warnings = Vec::new();
    let providers = providers.into_iter().map(|provider| {
        let (id, mut problems) = (provider.id.clone(), Vec::new());
        let mut provider = provider.settled(variables(&id), refreshed.lines(&id));
        match (file.broken.get(&id), file.providers.get(&id)) {
            // The entry may have named a gateway, which the provider's models must not go around.
            (Some(problem), _) => {
                warnings.push(format!("the provider {id} is left out: {problem}"));
                provider = Provider::empty(&id);
            }
            (None, Some(config)) => provider = provider.configured(config, &mut problems),
            (None, None) => {}
        }
        let advice = why_refused(&id).map(|why| format!(". {why}")).unwrap_or_default();
        warnings.extend(problems.iter().map(|problem| format!("a model is left out: {problem}{advice}")));
        Arc::new(provider)
    });
    (providers.collect(), warnings)
}

fn built_in() -> impl Iterator<Item = Provider> {
    CATALOGUE.split("\n\n").filter_map(Provider::built_in)
}
