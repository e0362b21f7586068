//! What a provider says when it fails, as a [`Failure`].

use std::time::Duration;

use futures::StreamExt;
use serde_json::Value;
use tokio::time::timeout;

use crate::json::Lenient;
use crate::{Answer, Failure, FailureKind, Model};

/// How much of an error is read, and how much of it is quoted.
const READ_BYTES: usize = 64 << 10;
const QUOTE_CHARS: usize = 2000;

/// The error in an event or a body, wherever its API puts it.
pub(super) fn find(event: &Value) -> Option<&Value> {
    let nested = [&event["error"], &event["response"]["error"], &event[0]["error"], &event["choices"][0]["error"]];
    let says_something =
        |error: &&Value| error.as_object().is_some_and(|fields| !fields.is_empty()) || !error.text().is_empty();
    nested
        .into_iter()
        .find(says_something)
        .or((event["type"] == "error" || event["object"] == "error").then_some(event))
}

/// An error that came after the request was accepted.
pub(super) fn reported(model: &Model, error: &Value) -> Failure {
    let status = ["code", "status", "status_code", "statusCode"].iter().find_map(|name| {
        let number = error[name].counted().or_else(|| error[name].text().trim().parse().ok())?;
        u16::try_from(number).ok().filter(|status| (400..600).contains(status))
    });
    let text = describe(error);
    Failure::new(FailureKind::of(status, &text), format!("{} failed in mid-answer: {text}", model.provider))
}

pub(super) fn rubbish(model: &Model, text: &str) -> Failure {
    let (provider, api) = (&model.provider, &model.api);
    let text: String = text.trim().chars().take(200).collect();
    Failure::transient(format!("{provider} sent something that is not {api}: {text:?}. Check its `baseUrl` and `api`"))
}

pub(super) async fn refusal(model: &Model, mut answer: Answer, patience: Duration) -> Failure {
    let mut body = Vec::new();
    while body.len() < READ_BYTES
        && let Ok(Some(Ok(part))) = timeout(patience, answer.body.next()).await
    {
        body.extend(part);
    }
    let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
    let (provider, status) = (&model.provider, answer.status);
    let text = match describe(find(&body).unwrap_or(&body)) {
        text if !text.is_empty() => text,
        _ if status == 400 && (provider == "cerebras" || model.base_url.contains("cerebras.ai")) => {
            "no reason given, which there means that the prompt is too long".to_owned()
        }
        _ => "no reason given".to_owned(),
    };
    let advice = match status {
        300..=399 => ". Picket follows no redirect with a key: set `baseUrl` to the new address".to_owned(),
        401 => format!(". Check the key with `pi auth list`, or store another with `pi auth login {provider}`"),
        404 => ". Check the model's id and the provider's `baseUrl`".to_owned(),
        _ => String::new(),
    };
    let message = format!("{status} from {provider}: {text}{advice}");
    Failure { kind: FailureKind::of(Some(status), &text), message, retry_after: answer.retry_after() }
}

/// Whether [`refusal`] made this of a request that the provider found malformed.
pub(super) fn is_bad_request(failure: &Failure) -> bool {
    failure.kind == FailureKind::Fatal && failure.message.starts_with("400 ")
}

fn describe(error: &Value) -> String {
    let message = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), str::to_owned);
    let code = ["code", "status", "type"].iter().find_map(|name| error[name].as_str()).map(|code| format!("({code})"));
    // OpenRouter passes on what the model's own provider said.
    let parts = [message.trim(), code.as_deref().unwrap_or_default(), error["metadata"]["raw"].text()];
    parts.join(" ").trim().chars().take(QUOTE_CHARS).collect()
}
