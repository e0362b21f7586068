//! Anthropic's workload identity federation: a token from the machine's identity provider buys a short-lived one.

use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{Machine, Token, bearer, unusable};
use crate::json::{Lenient, object};
use crate::transport::is_loopback;
use crate::{Credentials, Direct, Failure, Model, Variables};

const RULE: &str = "ANTHROPIC_FEDERATION_RULE_ID";
const ORGANIZATION: &str = "ANTHROPIC_ORGANIZATION_ID";
const TOKEN_FILE: &str = "ANTHROPIC_IDENTITY_TOKEN_FILE";
const OAUTH_BETA: &str = "oauth-2025-04-20";
const FEDERATION_BETA: &str = "oidc-federation-2026-04-01";

pub(super) fn is_set_up(variables: &Variables) -> bool {
    [RULE, ORGANIZATION, TOKEN_FILE].iter().all(|name| variables.has(name))
}

pub(super) async fn credentials(
    known: &mut Option<Token>,
    model: &Model,
    variables: &Variables,
    direct: &Direct,
    machine: &dyn Machine,
) -> Result<Credentials, Failure> {
    let token = Token::current(known, obtain(model, variables, direct, machine)).await?;
    Ok(Credentials { beta: Some(OAUTH_BETA), ..bearer(token) })
}

async fn obtain(
    model: &Model,
    variables: &Variables,
    direct: &Direct,
    machine: &dyn Machine,
) -> Result<Token, Failure> {
    let advice = format!("Check {RULE}, {ORGANIZATION}, ANTHROPIC_WORKSPACE_ID and the token in {TOKEN_FILE}");
    let failed = |cause: String| unusable("Anthropic federation", cause, &advice);
    if !model.url().is_ok_and(|url| url.scheme() == "https" || is_loopback(&url)) {
        return Err(unusable("Anthropic federation", "the address is not https", "Correct the provider's `baseUrl`"));
    }
    // It is read for each exchange, because the platform replaces it.
    let file = variables.get(TOKEN_FILE).unwrap_or_default();
    machine.vouch_for(Path::new(&file))?;
    let assertion = std::fs::read_to_string(&file).map_err(|error| failed(format!("{file}: {error}")))?;
    let body = object! {
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "assertion": assertion.trim(),
        "federation_rule_id": variables.get(RULE),
        "organization_id": variables.get(ORGANIZATION),
        "service_account_id": variables.get("ANTHROPIC_SERVICE_ACCOUNT_ID"),
        "workspace_id": variables.get("ANTHROPIC_WORKSPACE_ID"),
    };
    let request = http::Request::post(format!("{}/v1/oauth/token", model.base_url.trim_end_matches('/')))
        .header("content-type", "application/json")
        .header("anthropic-beta", format!("{OAUTH_BETA},{FEDERATION_BETA}"))
        .body(body.to_string().into_bytes());
    let obtained = SystemTime::now();
    let response = direct.fetch(request.map_err(|error| failed(error.to_string()))?).await?;
    // A refusal's text is not quoted, since it may repeat the identity token.
    let (answer, status) = (serde_json::from_slice::<Value>(response.body()).unwrap_or_default(), response.status());
    match answer["access_token"].as_str().filter(|_| status.is_success()) {
        Some(token) => {
            Ok(Token { value: token.into(), obtained, life: Duration::from_secs(answer["expires_in"].count()) })
        }
        None if status.is_server_error() => {
            Err(Failure::transient(format!("Anthropic's token service answered {status}")))
        }
        None => Err(failed(format!("the exchange was answered with {status} and no token"))),
    }
}
