//! The one place where a key meets a request.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use picket_outbound::Scrubber;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use crate::cloud::{self, Signer};
use crate::secrets::Scrubbers;
use crate::wire::{Route, frames};
use crate::{Failure, Headers, HttpRequest, Model, Transport, Variables};

const BODY_LIMIT: usize = 128 << 20;
/// Headers that decide where a request goes, where it ends, or how its answer reads. Nobody else may set them.
const RESERVED: [&str; 7] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "accept-encoding",
    "x-http-method-override",
];

#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub key: Option<SecretString>,
    /// Configured headers. Any of them may be a secret.
    pub headers: Vec<(String, SecretString)>,
    /// Whether the key also goes in `Authorization`, whatever the API's own header is.
    pub bearer: bool,
    /// Set when the key is a bearer token for this header, and goes in no other.
    pub token_header: Option<&'static str>,
    /// What Anthropic wants in `anthropic-beta` beside this kind of key.
    pub beta: Option<&'static str>,
    /// What signs the request in place of a key.
    pub signer: Option<Signer>,
    /// The user's own, which name Azure's deployments.
    pub variables: Variables,
}

/// Refuses a request that names a model, by its id, that may not be used.
pub type ModelCheck = Arc<dyn Fn(&str) -> Result<(), Failure> + Send + Sync>;

/// What it takes to reach one provider.
#[derive(Clone)]
pub struct Endpoint {
    pub transport: Arc<dyn Transport>,
    pub credentials: Credentials,
    /// Asked about the final body, since a hook or a zone may have put other models into it.
    pub check: ModelCheck,
}

/// A provider's answer, with the key taken out wherever it is echoed.
pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: BoxStream<'static, Result<Bytes, Failure>>,
    /// For an error that comes in the middle of an answer.
    pub(crate) errors: Scrubber,
}

impl Endpoint {
    /// Posts `body` to the inference route of `model`. No other crate can choose another route.
    pub async fn post(
        &self,
        model: &Model,
        route: Route,
        headers: &Headers,
        mut body: Value,
    ) -> Result<Answer, Failure> {
        self.check_models(model, &body)?;
        let mut url = route.url(model)?;
        cloud::azure::address_deployment(model, &self.credentials.variables, &mut url, &mut body);
        self.send(model, url, self.credentials.headers(route.api.key_header(), headers)?, body).await
    }

    /// Posts `body` to `route` beneath the address of a decision or image model.
    pub(crate) async fn post_task(
        &self,
        model: &Model,
        route: &'static str,
        headers: &Headers,
        body: Value,
    ) -> Result<Answer, Failure> {
        self.check_models(model, &body)?;
        let mut url = model.url().map_err(|error| Failure::fatal(error.to_string()))?;
        url.set_path(&format!("{}/{route}", url.path().trim_end_matches('/')));
        self.send(model, url, self.credentials.headers(None, headers)?, body).await
    }

    fn check_models(&self, model: &Model, body: &Value) -> Result<(), Failure> {
        named_models(body).chain([model.id.as_str()]).try_for_each(|id| (self.check)(id))
    }

    async fn send(&self, model: &Model, url: Url, headers: HeaderMap, body: Value) -> Result<Answer, Failure> {
        let mut request = HttpRequest {
            url,
            headers,
            body: serde_json::to_vec(&body).map_err(|error| Failure::fatal(error.to_string()))?.into(),
        };
        drop(body);
        if let Some(signer) = &self.credentials.signer {
            signer.sign(&mut request)?;
        }
        let response = self.transport.post(request).await?;

        let Scrubbers { answers, errors } = Scrubbers::new(&self.credentials);
        let headers = response.headers.iter().filter(|(name, _)| *name != "set-cookie");
        let headers = headers.filter_map(|(name, value)| {
            Some((name.to_string(), String::from_utf8(errors.whole(value.as_bytes())).ok()?))
        });
        let headers: Headers = headers.collect();
        let (provider, mut read) = (model.provider.clone(), 0);
        let body = response.body.map(move |part| {
            let part = part.map_err(|error| {
                Failure::transient(format!("The stream from {provider} broke off: {error}. Try again"))
            })?;
            read += part.len();
            if read > BODY_LIMIT {
                return Err(Failure::fatal(format!("The answer is over the limit of {} MiB", BODY_LIMIT >> 20)));
            }
            Ok(part)
        });
        // Frames have checksums, so they are opened before anything in them is replaced.
        let is_framed = headers.get("content-type").is_some_and(|kind| kind.starts_with(frames::CONTENT_TYPE));
        let body = if is_framed { frames::as_events(body).boxed() } else { body.boxed() };
        let scrubber = if (200..300).contains(&response.status) { answers } else { errors.clone() };
        Ok(Answer { status: response.status, headers, body: scrubbed(body, scrubber), errors })
    }
}

impl Credentials {
    /// `key_header` is the API's own header for a bare key.
    pub(crate) fn headers(&self, key_header: Option<&str>, public: &Headers) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        for (name, value) in public {
            set(&mut headers, name, value)?;
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(key) = &self.key {
            let key = key.expose_secret();
            let Credentials { bearer, token_header, .. } = *self;
            let bare = key_header.filter(|_| token_header.is_none());
            if let Some(name) = bare {
                set(&mut headers, name, key)?;
            }
            if bearer || bare.is_none() {
                set(&mut headers, token_header.unwrap_or(AUTHORIZATION.as_str()), &format!("Bearer {key}"))?;
            }
        }
        for (name, value) in &self.headers {
            set(&mut headers, name, value.expose_secret())?;
        }
        if let Some(beta) = self.beta {
            let others = headers.get("anthropic-beta").and_then(|others| others.to_str().ok());
            let all = others.map_or_else(|| beta.to_owned(), |others| format!("{others},{beta}"));
            set(&mut headers, "anthropic-beta", &all)?;
        }
        Ok(headers)
    }
}

fn set(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), Failure> {
    let bad_name = |_| Failure::fatal(format!("{name:?} is not a header's name. Correct the provider's `headers`"));
    let name = HeaderName::try_from(name).map_err(bad_name)?;
    let bad_value = |_| {
        Failure::fatal(format!(
            "The key or value for the `{name}` header has a line break or a control character. Store it again"
        ))
    };
    let value = HeaderValue::from_bytes(value.as_bytes()).map_err(bad_value)?;
    if !RESERVED.contains(&name.as_str()) {
        headers.insert(name, value);
    }
    Ok(())
}

/// The model, and the fallbacks that OpenRouter, Anthropic and Vercel's gateway take. Some servers ignore case in keys.
pub fn named_models(body: &Value) -> impl Iterator<Item = &str> {
    let fields = body.as_object().into_iter().flatten();
    let naming =
        fields.filter(|(name, _)| ["model", "models", "fallbacks"].iter().any(|it| name.eq_ignore_ascii_case(it)));
    naming
        .map(|(_, value)| value)
        .chain(body.pointer("/providerOptions/gateway/models"))
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
        .map(|entry| entry.get("model").unwrap_or(entry).as_str().unwrap_or_default())
}

fn scrubbed(
    body: impl Stream<Item = Result<Bytes, Failure>> + Send + 'static,
    mut scrubber: Scrubber,
) -> BoxStream<'static, Result<Bytes, Failure>> {
    let parts = body.map_ok(Some).chain(stream::iter([Ok(None)]));
    let clean = parts.map_ok(move |part| match part {
        Some(part) => scrubber.push(part),
        None => scrubber.finish(),
    });
    clean.boxed()
}

impl Answer {
    /// The wait that the provider asks for.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let seconds = |text: &String, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
        self.headers.get("retry-after-ms").and_then(|text| seconds(text, 1e-3)).or_else(|| {
            let text = self.headers.get("retry-after")?;
            let until =
                || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
            seconds(text, 1.0).or_else(until)
        })
    }
}
