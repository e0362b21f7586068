//! llama.cpp's router: the models that it has, and loading, unloading and downloading them.

pub mod hub;
mod listing;

use std::sync::Arc;

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

pub use listing::Listing;

use crate::json::Lenient;
use crate::registry::ModelsFile;
use crate::secrets::Scrubbers;
use crate::{Credentials, Direct, Failure, Headers, Variables};

pub const PROVIDER: &str = "llama.cpp";
pub const ADDRESS_VARIABLE: &str = "LLAMA_BASE_URL";
pub const USUAL_ADDRESS: &str = "http://127.0.0.1:9931";

/// The `baseUrl` of the router's models. `None` when there is no router, or `models.json` lists the models itself.
pub fn address(file: &ModelsFile, variables: &Variables) -> Option<String> {
    let named = || Some(format!("{}/v1", root(variables.get(ADDRESS_VARIABLE)?.trim())));
    match file.providers.get(PROVIDER).filter(|config| config.base_url.is_some()) {
        Some(config) => config.base_url.clone().filter(|_| config.models.is_none()),
        None => named(),
    }
}

pub(crate) fn root(base_url: &str) -> &str {
    base_url.trim_end_matches('/').trim_end_matches("/v1")
}

/// One of the router's models.
#[derive(Deserialize)]
pub struct Entry {
    pub id: String,
    /// A server with a single model gives none.
    status: Option<Value>,
    #[serde(default)]
    meta: Value,
    #[serde(default)]
    architecture: Value,
    context_length: Option<u64>,
}

impl Entry {
    /// The router's word, such as `loaded`, `sleeping`, `loading`, `downloading` or `unloaded`; or `failed`.
    pub fn state(&self) -> &str {
        match &self.status {
            None => "loaded",
            Some(status) if status["failed"] == true && status["value"] == "unloaded" => "failed",
            Some(status) => status["value"].text(),
        }
    }

    pub fn is_loaded(&self) -> bool {
        matches!(self.state(), "loaded" | "sleeping")
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.state(), "loading" | "downloading")
    }

    /// How much of a download has arrived, in percent.
    pub fn progress(&self) -> Option<u64> {
        let files = self.status.as_ref()?["progress"].as_object()?;
        let sum = |name: &str| files.values().map(|file| file[name].count()).fold(0, u64::saturating_add);
        sum("done").saturating_mul(100).checked_div(sum("total"))
    }
}

pub struct Router {
    /// What `credentials` are bound to.
    pub base_url: String,
    pub credentials: Credentials,
    pub direct: Arc<Direct>,
}

impl Router {
    pub async fn entries(&self) -> Result<Vec<Entry>, Failure> {
        let mut answer = self.ask(Method::GET, "models", None).await?;
        serde_json::from_value(answer.get_mut("data").map(Value::take).unwrap_or_default())
            .map_err(|_| Failure::fatal(format!("{} sent no list of models", root(&self.base_url))))
    }

    /// Returns once the router has begun, as the next two do.
    pub async fn load(&self, id: &str) -> Result<(), Failure> {
        self.ask(Method::POST, "models/load", Some(id)).await.map(drop)
    }

    /// Also ends a load or a download.
    pub async fn unload(&self, id: &str) -> Result<(), Failure> {
        self.ask(Method::POST, "models/unload", Some(id)).await.map(drop)
    }

    /// The router fetches `OWNER/REPOSITORY[:QUANTISATION]` from Hugging Face by itself.
    pub async fn download(&self, name: &str) -> Result<(), Failure> {
        self.ask(Method::POST, "models", Some(name)).await.map(drop)
    }

    /// Has the router look for new files.
    pub async fn rescan(&self) -> Result<(), Failure> {
        self.ask(Method::GET, "models?reload=1", None).await.map(drop)
    }

    async fn ask(&self, method: Method, route: &str, model: Option<&str>) -> Result<Value, Failure> {
        let body = model.map(|id| json!({"model": id}).to_string()).unwrap_or_default();
        let request = http::Request::builder().method(method).uri(format!("{}/{route}", root(&self.base_url)));
        let mut request =
            request.body(body.into_bytes()).map_err(|error| Failure::fatal(format!("Bad address: {error}")))?;
        *request.headers_mut() = self.credentials.headers(None, &Headers::new())?;
        let response = self.direct.fetch(request).await?;
        let (status, scrubbers) = (response.status().as_u16(), Scrubbers::new(&self.credentials));
        let read = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).unwrap_or_default();
        if response.status().is_success() {
            return Ok(read(scrubbers.answers.whole(response.body())));
        }
        let reason: String =
            read(scrubbers.errors.whole(response.body()))["error"]["message"].text().chars().take(500).collect();
        let advice = if status == 401 { ". Store its key with `pi auth login llama.cpp`" } else { "" };
        Err(Failure::fatal(format!("{status} from {PROVIDER}: {reason}{advice}")))
    }
}
