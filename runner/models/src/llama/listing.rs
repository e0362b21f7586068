//! From the router's entries to models.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use super::{Entry, Router};
use crate::json::{Lenient, merge};
use crate::{Failure, Model};

const MOST_MODELS: usize = 1000;
const EFFORTS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

/// The models that a router could serve when it was last asked, as it is stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub base_url: String,
    /// In the catalogue's form. None has an address of its own.
    pub(crate) models: Vec<Value>,
}

impl Router {
    /// Loads nothing. So a model that is not loaded keeps what `earlier` knew of its thinking and its window.
    pub async fn listing(&self, earlier: &Listing) -> Result<Listing, Failure> {
        let mut entries = self.entries().await?;
        let loads_on_demand = entries.iter().any(|entry| entry.state() == "unloaded")
            && self.ask(Method::GET, "props", None).await.is_ok_and(|props| props["models_autoload"] == true);
        entries.retain(|entry| entry.is_loaded() || loads_on_demand && matches!(entry.state(), "unloaded" | "loading"));
        entries.sort_by(|a, b| (!a.is_loaded(), &a.id).cmp(&(!b.is_loaded(), &b.id)));
        let mut models = Vec::new();
        for entry in entries.iter().take(MOST_MODELS) {
            let known = earlier.models.iter().find(|model| model["id"] == entry.id && model.get("type").is_none());
            let window = window(entry, known);
            let input =
                if has(entry, "input_modalities", "image") { json!(["text", "image"]) } else { json!(["text"]) };
            let decides = has(entry, "output_modalities", "decisions");
            if !decides || has(entry, "output_modalities", "text") {
                let mut model = match known.filter(|_| !entry.is_loaded()) {
                    Some(known) => known.clone(),
                    None => self.thinking(entry).await?,
                };
                let compat = json!({"supportsStore": false, "supportsDeveloperRole": false,
                    "supportsReasoningEffort": false, "supportsStrictMode": false, "maxTokensField": "max_tokens"});
                let fields = json!({"id": entry.id, "name": entry.id, "input": input, "contextWindow": window,
                    "maxTokens": window, "compat": compat});
                merge(&mut model, &fields);
                models.push(model);
            }
            models.push(json!({
                "type": "classifier", "id": entry.id, "name": entry.id, "contextWindow": window,
                "api": if decides { "typesafe-system-one" } else { "llama-cpp-classify" },
                "input": if decides { input } else { json!(["text"]) },
                "compat": {"imageInput": "images", "sendImageOptInHeader": false},
            }));
        }
        Ok(Listing { base_url: self.base_url.clone(), models })
    }

    /// The fields that say how a model thinks, which its chat template decides.
    async fn thinking(&self, entry: &Entry) -> Result<Value, Failure> {
        if !entry.is_loaded() {
            return Ok(json!({}));
        }
        let route = format!("props?model={}&autoload=false", byte_serialize(entry.id.as_bytes()).collect::<String>());
        let props = self.ask(Method::GET, &route, None).await?;
        let levels = props["chat_template_caps"]["reasoning_effort_levels"].items();
        let offers = |level: &str| levels.iter().any(|it| it == level);
        let only =
            |is_offered: &dyn Fn(&str) -> bool| Value::from_iter(EFFORTS.map(|it| (it, is_offered(it).then_some(it))));
        if EFFORTS.into_iter().any(offers) {
            let mut map = only(&offers);
            if offers("none") {
                map["off"] = "none".into();
            }
            let arguments = json!({"enable_thinking": {"$var": "thinking.enabled"}, "reasoning_effort": {"$var": "thinking.effort"}});
            let compat = json!({"thinkingFormat": "chat-template", "chatTemplateKwargs": arguments});
            return Ok(json!({"reasoning": true, "thinkingLevelMap": map, "compat": compat}));
        }
        Ok(if props["chat_template"].text().contains("enable_thinking") {
            let compat = json!({"thinkingFormat": "qwen-chat-template"});
            json!({"reasoning": true, "thinkingLevelMap": only(&|level| level == "medium"), "compat": compat})
        } else {
            json!({})
        })
    }
}

fn has(entry: &Entry, list: &str, modality: &str) -> bool {
    entry.architecture[list].items().iter().any(|it| it == modality)
}

/// What it runs with, else what it will be started with, else what it ran with, else what it was trained for.
fn window(entry: &Entry, known: Option<&Value>) -> u64 {
    let arguments = entry.status.as_ref().map(|status| status["args"].items()).unwrap_or_default();
    let flagged = arguments.windows(2).find(|pair| ["--ctx-size", "-c", "-ctx"].contains(&pair[0].text()));
    let sizes = [
        entry.meta["n_ctx"].counted(),
        flagged.and_then(|pair| pair[1].text().parse().ok()),
        known.and_then(|model| model["contextWindow"].counted()),
        entry.meta["n_ctx_train"].counted(),
        entry.context_length,
    ];
    sizes.into_iter().flatten().find(|size| *size > 0).unwrap_or_else(|| Model::default().context_window)
}
