//! Decision and image models. They do not chat: each takes one task, and gives one result.

mod decisions;
mod images;
mod labels;
mod system_one;

use std::time::Duration;

use futures::TryStreamExt;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::errors;
use super::exchange::backoff;
use crate::json::{Extra, Lenient};
use crate::transport::USER_AGENT;
use crate::{Content, Endpoint, Failure, Headers, ImageContent, Model, ModelKind, Options, Usage};

/// Nothing comes until the result is whole, and an image can take minutes.
pub const PATIENCE: Duration = Duration::from_secs(600);
const MOST_RETRIES: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Api {
    SystemOne,
    WorkersAi,
    Decisions,
    Labels,
    Images,
    ChatImages,
}

const APIS: [(Api, &str, ModelKind); 6] = [
    (Api::SystemOne, "typesafe-system-one", ModelKind::Classifier),
    (Api::WorkersAi, "cloudflare-workers-ai-system-one", ModelKind::Classifier),
    (Api::Decisions, "openai-decisions", ModelKind::Classifier),
    (Api::Labels, "llama-cpp-classify", ModelKind::Classifier),
    (Api::Images, "openrouter-images", ModelKind::Image),
    (Api::ChatImages, "openrouter-chat-images", ModelKind::Image),
];

/// The kind of model that a built-in API is for.
pub fn kind_of(api: &str) -> Option<ModelKind> {
    APIS.into_iter().find_map(|(_, name, kind)| (name == api).then_some(kind))
}

/// The arguments of Pi's `classify` or `generateImages`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Task {
    Classifier { context: Case, options: TaskOptions },
    Image { context: Motif, options: TaskOptions },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskOptions {
    temperature: Option<f64>,
    aspect_ratio: Option<String>,
    size: Option<String>,
    timeout_ms: Option<f64>,
    max_retries: Option<u32>,
}

/// What a decision model is asked.
#[derive(Deserialize)]
pub struct Case {
    state: Value,
    #[serde(default)]
    images: Vec<ImageContent>,
    questions: IndexMap<String, Question>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Question {
    Choice {
        instructions: String,
        criteria: IndexMap<String, String>,
    },
    /// The levels, lowest first.
    Score {
        instructions: String,
        criteria: Vec<String>,
    },
    /// The criteria are under `true` and `false`.
    Bool {
        instructions: String,
        #[serde(default)]
        criteria: IndexMap<String, String>,
    },
}

/// What an image model is given.
#[derive(Deserialize)]
pub struct Motif {
    input: Vec<Content>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Decision {
    Choice { choice: String, probabilities: IndexMap<String, f64>, confidence: f64 },
    Score { score: f64, confidence: f64 },
    Bool { probability: f64 },
}

/// Pi's `ClassifierResult` or `AssistantImages`, less what says which model it is from and how it ended.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Product {
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    answers: IndexMap<String, Decision>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    output: Vec<Content>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_id: Option<String>,
    /// Set even when the task fails, if the provider has charged for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Task {
    pub fn kind(&self) -> ModelKind {
        match self {
            Self::Classifier { .. } => ModelKind::Classifier,
            Self::Image { .. } => ModelKind::Image,
        }
    }

    /// Fills in `product` as far as the provider's answer allows.
    pub async fn perform(&self, model: &Model, endpoint: &Endpoint, product: &mut Product) -> Result<(), Failure> {
        let (Self::Classifier { options, .. } | Self::Image { options, .. }) = self;
        // A provider may charge for an image that was given up on, and no budget would see that.
        let is_image = self.kind() == ModelKind::Image;
        let retries = if is_image { 0 } else { options.max_retries.unwrap_or(2) };
        let patience =
            options.timeout_ms.filter(|ms| *ms >= 1.0 && !is_image).map(|ms| Duration::from_millis(ms as u64));
        let line = Line { model, endpoint, retries: retries.min(MOST_RETRIES), patience: patience.unwrap_or(PATIENCE) };
        let api = APIS.into_iter().find_map(|(api, name, _)| (name == model.api).then_some(api));
        match (self, api) {
            (Self::Classifier { context, .. }, _) if !context.images.is_empty() && !model.sees_images() => {
                Err(Failure::fatal(format!("{} takes no images", model.reference())))
            }
            (Self::Classifier { context, .. }, Some(api @ (Api::SystemOne | Api::WorkersAi))) => {
                system_one::classify(&line, context, api == Api::WorkersAi, product).await
            }
            (Self::Classifier { context, .. }, Some(Api::Decisions)) => {
                decisions::classify(&line, context, product).await
            }
            (Self::Classifier { context, .. }, Some(Api::Labels)) => {
                labels::classify(&line, context, options.temperature.unwrap_or(1.0), product).await
            }
            (Self::Image { context, .. }, Some(Api::Images)) => {
                images::generate(&line, context, options, product).await
            }
            (Self::Image { context, .. }, Some(Api::ChatImages)) => {
                images::chat(&line, context, options, product).await
            }
            _ => {
                let known: Vec<_> = APIS.iter().filter(|it| it.2 == self.kind()).map(|it| it.1).collect();
                Err(Failure::fatal(format!(
                    "{} uses the API `{}`, which Picket does not speak. Set `api` to one of {}",
                    model.reference(),
                    model.api,
                    known.join(", ")
                )))
            }
        }
    }
}

/// The way to one model.
struct Line<'a> {
    model: &'a Model,
    endpoint: &'a Endpoint,
    retries: u32,
    patience: Duration,
}

impl Line<'_> {
    async fn post(&self, route: &'static str, mut headers: Headers, body: Value) -> Result<Value, Failure> {
        headers.insert("user-agent".into(), USER_AGENT.into());
        let options = Options { max_retry_delay: Some(Duration::from_secs(60)), ..Options::default() };
        let mut retries = 0;
        loop {
            let tried = timeout(self.patience, self.post_once(route, &headers, body.clone())).await;
            match tried.unwrap_or_else(|_| Err(Failure::stalled(self.model, self.patience))) {
                Err(failure) if retries < self.retries => {
                    sleep(backoff(&options, &failure, retries).ok_or(failure)?).await
                }
                outcome => return outcome,
            }
            retries += 1;
        }
    }

    async fn post_once(&self, route: &'static str, headers: &Headers, body: Value) -> Result<Value, Failure> {
        let answer = self.endpoint.post_task(self.model, route, headers, body).await?;
        if !(200..300).contains(&answer.status) {
            return Err(errors::refusal(self.model, answer, self.patience).await);
        }
        let parts: Vec<_> = answer.body.try_collect().await?;
        serde_json::from_slice(&parts.concat()).map_err(|_| self.unreadable("JSON"))
    }

    fn unreadable(&self, missing: &str) -> Failure {
        Failure::fatal(format!("The answer of {} has no {missing}", self.model.reference()))
    }

    /// The error that an answer with a good status may still hold.
    fn check(&self, answer: &Value) -> Result<(), Failure> {
        let error = errors::find(answer).or(answer["errors"].get(0));
        error.map_or(Ok(()), |error| Err(errors::reported(self.model, error)))
    }

    /// Reads the counts under the names of either of OpenAI's APIs, and OpenRouter's own price.
    fn note(&self, answer: &Value, product: &mut Product) {
        product.response_id = answer["id"].as_str().map(str::to_owned);
        let Some(counts) = answer.get("usage").filter(|counts| counts.is_object()) else { return };
        let either = |one: &str, other: &str| counts.get(one).unwrap_or(&counts[other]);
        let (all, details) =
            (either("input_tokens", "prompt_tokens").count(), either("input_tokens_details", "prompt_tokens_details"));
        let cache_read = details["cached_tokens"].count().min(all);
        let cache_write = details["cache_write_tokens"].count().min(all - cache_read);
        let drawn = counts["completion_tokens_details"]["image_tokens"].counted();
        let usage = Usage {
            input: all - cache_read - cache_write,
            output: either("output_tokens", "completion_tokens").count(),
            cache_read,
            cache_write,
            extra: Extra::from_iter(drawn.map(|tokens| ("imageOutput".to_owned(), tokens.into()))),
            ..Usage::default()
        };
        let usage = product.usage.insert(usage.priced(&self.model.cost));
        if let Some(cost) = counts["cost"].as_f64().filter(|cost| *cost >= 0.0) {
            let upstream = counts["cost_details"]["upstream_inference_cost"].as_f64();
            usage.cost.total = cost + upstream.filter(|_| counts["is_byok"] == true).unwrap_or(0.0);
            usage.cost.total_from_provider = Some(true);
        }
    }

    /// One decision for each question, of the question's type, from what `find` gives for its name.
    fn decisions(&self, case: &Case, find: impl Fn(&str) -> Value) -> Result<IndexMap<String, Decision>, Failure> {
        let decide = |(name, question): (&String, &Question)| match (question, serde_json::from_value(find(name))) {
            (Question::Choice { .. }, Ok(decision @ Decision::Choice { .. }))
            | (Question::Score { .. }, Ok(decision @ Decision::Score { .. }))
            | (Question::Bool { .. }, Ok(decision @ Decision::Bool { .. })) => Ok((name.clone(), decision)),
            _ => Err(self.unreadable(&format!("decision on `{name}`"))),
        };
        case.questions.iter().map(decide).collect()
    }
}
