//! `pi update --models`: newer models, limits and prices from Pi's catalogue service.
//!
//! The service is not trusted with where keys go. A model is taken only at an address that the built-in catalogue gives
//! its provider, and with the built-in headers.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{CATALOGUE, Provider, built_in};
use crate::wire::Api;
use crate::{Direct, Failure, Model, ModelKind, llama};

pub const CATALOGUE_SERVICE: &str = "https://pi.dev";
const AT_ONCE: usize = 8;

/// What was fetched, as it is stored.
#[derive(Default, Serialize, Deserialize)]
pub struct Refreshed {
    /// The digest of the built-in catalogue that this is newer than.
    over: String,
    /// By provider, one model on each line, so that only those in use are parsed.
    providers: BTreeMap<String, Arc<str>>,
}

impl Refreshed {
    /// Nothing, if another release has brought a catalogue of its own since.
    pub fn unless_outdated(self) -> Self {
        if self.over == digest() { self } else { Self::default() }
    }

    /// With the models that llama.cpp's router has listed.
    pub fn with_router(mut self, listing: &llama::Listing) -> Self {
        let lines: Vec<_> = listing.models.iter().map(Value::to_string).collect();
        self.providers.insert(llama::PROVIDER.to_owned(), lines.join("\n").into());
        self
    }

    pub(super) fn lines(&self, provider: &str) -> Arc<str> {
        self.providers.get(provider).cloned().unwrap_or_default()
    }

    /// Gives each provider's number of models. One that fails keeps what it had.
    pub async fn fetch(&mut self, direct: &Direct, service: &str) -> Vec<(String, Result<usize, Failure>)> {
        self.over = digest();
        let ask = async |provider: Provider| (provider.id.clone(), models_of(direct, service, provider).await);
        let answers: Vec<_> = stream::iter(built_in()).map(ask).buffered(AT_ONCE).collect().await;
        let mut keep = |id: &str, models: Vec<String>| {
            self.providers.insert(id.to_owned(), models.join("\n").into());
            models.len()
        };
        answers.into_iter().map(|(id, models)| (id.clone(), models.map(|models| keep(&id, models)))).collect()
    }
}

fn digest() -> String {
    hex::encode(Sha256::digest(CATALOGUE))
}

async fn models_of(direct: &Direct, service: &str, provider: Provider) -> Result<Vec<String>, Failure> {
    let url = format!("{}/api/models/providers/{}?types=chat", service.trim_end_matches('/'), provider.id);
    let request = http::Request::get(url).header("accept", "application/json").body(Vec::new());
    let response = direct.fetch(request.map_err(|error| Failure::fatal(format!("{service}: {error}")))?).await?;
    let unreadable = || Failure::fatal(format!("{service} sent no list of models"));
    let mut body: Value = match response.status().as_u16() {
        200 => serde_json::from_slice(response.body()).map_err(|_| unreadable())?,
        404 | 501 => return Ok(Vec::new()),
        status => return Err(Failure::transient(format!("{service} answered {status}"))),
    };
    let entries = match body.get_mut("models").map(Value::take).unwrap_or(body) {
        Value::Array(entries) => entries,
        Value::Object(by_id) => by_id.into_values().collect(),
        _ => return Err(unreadable()),
    };
    let known = provider.listed();
    let models = entries.into_iter().filter(|entry| entry.get("type").is_none_or(|kind| kind == "chat"));
    let models = models.filter_map(|entry| {
        let mut model: Model = serde_json::from_value(entry).ok()?;
        let neighbour =
            known.iter().find(|known| known.kind() == ModelKind::Chat && known.base_url == model.base_url)?;
        model.extra.shift_remove("headers");
        model.extra.extend(neighbour.extra.get("headers").map(|headers| ("headers".to_owned(), headers.clone())));
        let is_usable = !model.id.is_empty() && model.context_window > 0 && model.max_tokens > 0;
        serde_json::to_string(&model).ok().filter(|_| is_usable && Api::of(&model).is_ok())
    });
    Ok(models.collect())
}
