//! From what the user typed, in `--model` or `--models`, to models.

use std::cmp::Reverse;
use std::sync::Arc;

use globset::GlobBuilder;

use super::Provider;
use crate::{Model, ThinkingLevel};

#[derive(Clone, Debug)]
pub struct Choice {
    pub model: Arc<Model>,
    /// From a `:level` after the name.
    pub thinking: Option<ThinkingLevel>,
    pub warning: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub models: Vec<Choice>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("there is no provider `{0}`. `pi auth list --all` shows the providers, and models.json adds one")]
    NoProvider(String),
    #[error("{0}")]
    Refused(String),
    #[error("no model matches `{0}`. `pi --list-models` shows the models")]
    NoModel(String),
    #[error("`{pattern}` could be {}. Name one of them in full", candidates.join(" or "))]
    Ambiguous { pattern: String, candidates: Vec<String> },
}

impl ResolveError {
    pub fn no_provider(id: &str) -> Self {
        super::why_refused(id).map_or_else(|| Self::NoProvider(id.to_owned()), Self::Refused)
    }
}

/// Finds the model for `--model`: exactly if possible, else by a part of its id or name, and among the providers that
/// are `usable` before the others. An unknown id of a named provider is taken as it is, with a warning.
pub fn resolve(
    providers: &[Arc<Provider>],
    usable: impl Fn(&Provider) -> bool,
    provider: Option<&str>,
    pattern: &str,
) -> Result<Choice, ResolveError> {
    let by_id = |id: &str| providers.iter().find(|provider| provider.id.eq_ignore_ascii_case(id.trim()));
    let fixed = provider.map(|id| by_id(id).ok_or_else(|| ResolveError::no_provider(id))).transpose()?;
    let pattern = pattern.trim();
    let prefixed =
        pattern.split_once('/').and_then(|(id, _)| by_id(id)).filter(|it| fixed.is_none_or(|fixed| fixed.id == it.id));
    let pool = fixed.map_or(providers, std::slice::from_ref);
    let models = |only_usable: bool| {
        pool.iter()
            .filter(|provider| !only_usable || usable(provider))
            .flat_map(|provider| provider.models())
            .collect::<Vec<_>>()
    };
    let search = |text: &str| {
        let named = prefixed.zip(text.split_once('/')).and_then(|(provider, (_, rest))| {
            let models = Vec::from_iter(provider.models());
            Some((usable(provider), *exact(&models, rest).first().or(fuzzy(&models, rest).first())?))
        });
        // `openai/gpt-5` is also an id at OpenRouter, which serves it when OpenAI has no key.
        let named =
            |must_be_usable: bool| Vec::from_iter(named.filter(|(is, _)| *is || !must_be_usable).map(|(_, it)| it));
        let attempts: [&dyn Fn() -> _; 6] = [
            &|| named(true),
            &|| exact(&models(true), text),
            &|| named(false),
            &|| exact(&models(false), text),
            &|| fuzzy(&models(true), text),
            &|| fuzzy(&models(false), text),
        ];
        attempts.into_iter().map(|attempt| attempt()).find(|found| !found.is_empty())
    };

    let (name, thinking) = split_level(pattern);
    // An id may itself end like a level, and then it wins.
    let is_id =
        thinking.is_some() && models(true).iter().any(|model| model.id == pattern || model.reference() == pattern);
    let (name, thinking) = if is_id { (pattern, None) } else { (name, thinking) };
    match search(name).as_deref() {
        Some([model]) => Ok(Choice { model: Arc::clone(model), thinking, warning: None }),
        Some(several) => Err(ResolveError::Ambiguous {
            pattern: pattern.to_owned(),
            candidates: several.iter().map(|model| model.reference()).collect(),
        }),
        None => {
            let id = prefixed.and(name.split_once('/')).map_or(name, |(_, id)| id);
            let model = fixed.or(prefixed).filter(|_| !id.is_empty()).and_then(|provider| provider.unlisted_model(id));
            let refused = || super::why_refused(provider.or(pattern.split('/').next())?).map(ResolveError::Refused);
            let model = model.ok_or_else(|| refused().unwrap_or_else(|| ResolveError::NoModel(pattern.to_owned())))?;
            let warning = format!("{} does not list `{id}`, so its limits and prices are guesses", model.provider);
            Ok(Choice { model, thinking, warning: Some(warning) })
        }
    }
}

/// The models for `--models`, in the order of the patterns. A pattern is a name as for `--model`, or a glob.
pub fn scope(models: &[Arc<Model>], patterns: &[String]) -> Scope {
    let models = Vec::from_iter(models);
    let mut scope = Scope::default();
    for pattern in patterns.iter().map(|pattern| pattern.trim()).filter(|pattern| !pattern.is_empty()) {
        let (name, thinking) = if exact(&models, pattern).is_empty() { split_level(pattern) } else { (pattern, None) };
        let mut found =
            Vec::from_iter(models.iter().copied().filter(|model| model.reference().eq_ignore_ascii_case(name)));
        if found.is_empty() {
            found = exact(&models, name);
        }
        if found.is_empty() {
            found = if name.contains(['*', '?', '[']) { glob(&models, name) } else { fuzzy(&models, name) };
        }
        if found.is_empty() {
            scope.warnings.push(format!("No model with a key matches `{pattern}`"));
        }
        found.retain(|model| scope.models.iter().all(|chosen| !chosen.model.is(&model.provider, &model.id)));
        scope.models.extend(found.into_iter().map(|model| Choice { model: model.clone(), thinking, warning: None }));
    }
    scope
}

fn split_level(pattern: &str) -> (&str, Option<ThinkingLevel>) {
    let split = pattern.rsplit_once(':').and_then(|(name, level)| Some((name, Some(level.parse().ok()?))));
    split.unwrap_or((pattern, None))
}

fn exact<'a>(models: &[&'a Arc<Model>], id: &str) -> Vec<&'a Arc<Model>> {
    models.iter().copied().filter(|model| model.id.eq_ignore_ascii_case(id.trim())).collect()
}

/// The best match, from each provider that has it: by rank, an alias before a dated id, then the last by id.
fn fuzzy<'a>(models: &[&'a Arc<Model>], text: &str) -> Vec<&'a Arc<Model>> {
    let text = text.trim().to_lowercase();
    let matches = |model: &&Arc<Model>| {
        let in_provider = text.split_once('/').filter(|(provider, _)| model.provider.eq_ignore_ascii_case(provider));
        let part = in_provider.map_or(text.as_str(), |(_, rest)| rest);
        !part.is_empty() && [&model.id, &model.name].iter().any(|it| it.to_lowercase().contains(part))
    };
    let mut found = Vec::from_iter(models.iter().copied().filter(matches));
    let best = found.iter().copied().max_by_key(|model| {
        let dated = model.id.rsplit('-').next().is_some_and(|end| end.len() == 8 && end.parse::<u32>().is_ok());
        (Reverse(model.rank()), !dated, model.id.to_lowercase())
    });
    found.retain(|model| best.is_some_and(|best| best.id == model.id));
    found
}

fn glob<'a>(models: &[&'a Arc<Model>], pattern: &str) -> Vec<&'a Arc<Model>> {
    let Ok(glob) = GlobBuilder::new(pattern).case_insensitive(true).build() else { return Vec::new() };
    let glob = glob.compile_matcher();
    models.iter().copied().filter(|model| glob.is_match(model.reference()) || glob.is_match(&model.id)).collect()
}
