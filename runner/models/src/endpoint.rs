//! The one place where a key meets a request.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::wire::{Api, Route};
use crate::{Failure, Headers, HttpRequest, Model, Transport};

const LINE_LIMIT: usize = 16 << 20;
const BODY_LIMIT: usize = 128 << 20;
/// Anything shorter is a dummy, such as `ollama`, and hiding it would garble ordinary words.
const SHORTEST_SECRET: usize = 8;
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
    pub lines: BoxStream<'static, Result<String, Failure>>,
}

impl Endpoint {
    /// Posts `body` to the inference route of `model`. No other route can be reached through an endpoint.
    pub async fn post(&self, model: &Model, route: Route, headers: &Headers, body: Value) -> Result<Answer, Failure> {
        named_models(&body).chain([model.id.as_str()]).try_for_each(|id| (self.check)(id))?;
        let request = HttpRequest {
            url: route.url(model)?,
            headers: self.headers(route.api, headers)?,
            body: serde_json::to_vec(&body).map_err(|error| Failure::fatal(error.to_string()))?.into(),
        };
        drop(body);
        let response = self.transport.post(request).await?;

        let scrubber = Scrubber::new(&self.credentials);
        let headers = response
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.to_string(), scrubber.scrub(value.to_str().ok()?.to_owned()))));
        let headers = headers.filter(|(name, _)| name != "set-cookie").collect();
        let provider = model.provider.clone();
        let mut read = 0;
        let lines = FramedRead::new(StreamReader::new(response.body), LinesCodec::new_with_max_length(LINE_LIMIT))
            .map_err(move |error| {
                Failure::transient(format!("The stream from {provider} broke off: {error}. Try again"))
            })
            .map(move |line| {
                let line = line?;
                read += line.len() + 1;
                if read > BODY_LIMIT {
                    return Err(Failure::fatal(format!("The answer is over the limit of {} MiB", BODY_LIMIT >> 20)));
                }
                Ok(scrubber.scrub(line))
            });
        Ok(Answer { status: response.status, headers, lines: lines.boxed() })
    }

    fn headers(&self, api: Api, public: &Headers) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        for (name, value) in public {
            set(&mut headers, name, value)?;
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(key) = &self.credentials.key {
            let key = key.expose_secret();
            if let Some(name) = api.key_header() {
                set(&mut headers, name, key)?;
            }
            if self.credentials.bearer || api.key_header().is_none() {
                set(&mut headers, AUTHORIZATION.as_str(), &format!("Bearer {key}"))?;
            }
        }
        for (name, value) in &self.credentials.headers {
            set(&mut headers, name, value.expose_secret())?;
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

struct Scrubber(Vec<SecretString>);

impl Scrubber {
    fn new(credentials: &Credentials) -> Self {
        let secret_name = |name: &str| ["auth", "key", "token", "secret", "cookie"].iter().any(|it| name.contains(it));
        let headers = credentials.headers.iter().filter(|(name, _)| secret_name(&name.to_lowercase()));
        // Of `Bearer x`, it is x alone that a server would echo.
        let secrets = headers
            .map(|(_, value)| value)
            .chain(&credentials.key)
            .flat_map(|it| it.expose_secret().rsplit(' ').next());
        Self(secrets.filter(|secret| secret.len() >= SHORTEST_SECRET).map(SecretString::from).collect())
    }

    fn scrub(&self, text: String) -> String {
        let secrets = self.0.iter().map(ExposeSecret::expose_secret);
        secrets.fold(text, |text, secret| if text.contains(secret) { text.replace(secret, "[key]") } else { text })
    }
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
