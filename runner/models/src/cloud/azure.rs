//! Azure OpenAI: its deployments, and Entra ID tokens for a service principal or a workload's identity.

use std::path::Path;
use std::time::SystemTime;

use oauth2::basic::BasicClient;
use oauth2::{AuthType, ClientId, Scope, TokenResponse, TokenUrl};
use serde_json::Value;
use url::Url;

use super::{Machine, Token, bearer, unusable};
use crate::login::{Through, describe};
use crate::wire::Api;
use crate::{Credentials, Direct, Failure, Model, Variables};

const AUTHORITY: &str = "https://login.microsoftonline.com";
const SCOPE: &str = "https://cognitiveservices.azure.com/.default";
const ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(crate) fn serves(model: &Model) -> bool {
    model.provider == "azure" || Api::named(&model.api) == Some(Api::AzureResponses)
}

/// Whether a key for Azure is really a token, such as `az account get-access-token` prints.
pub fn is_entra_token(model: &Model, key: &str) -> bool {
    serves(model) && key.starts_with("eyJ") && key.split('.').count() == 3
}

/// Puts the deployment's name in place of the model's. Policy has judged the model by then.
pub(crate) fn address_deployment(model: &Model, variables: &Variables, url: &mut Url, body: &mut Value) {
    if !serves(model) {
        return;
    }
    if Api::named(&model.api) == Some(Api::AzureResponses) && url.query().is_none() {
        let version = variables.get("AZURE_OPENAI_API_VERSION");
        url.query_pairs_mut().append_pair("api-version", version.as_deref().unwrap_or("v1"));
    }
    let names = variables.get("AZURE_OPENAI_DEPLOYMENT_NAME_MAP").unwrap_or_default();
    let mut pairs = names.split(',').filter_map(|pair| pair.split_once('='));
    if let Some(named) = body.get_mut("model")
        && let Some((_, deployment)) = pairs.rfind(|(id, _)| *named == id.trim())
    {
        *named = deployment.trim().into();
    }
}

pub(super) fn is_set_up(variables: &Variables) -> bool {
    let has = |name| variables.has(name);
    has("AZURE_TENANT_ID")
        && has("AZURE_CLIENT_ID")
        && (has("AZURE_CLIENT_SECRET") || has("AZURE_FEDERATED_TOKEN_FILE"))
}

pub(super) async fn credentials(
    known: &mut Option<Token>,
    variables: &Variables,
    direct: &Direct,
    machine: &dyn Machine,
) -> Result<Credentials, Failure> {
    Token::current(known, obtain(variables, direct, machine)).await.map(bearer)
}

async fn obtain(variables: &Variables, direct: &Direct, machine: &dyn Machine) -> Result<Token, Failure> {
    let failed = |cause: String| unusable("Entra ID", cause, "Check AZURE_TENANT_ID, AZURE_CLIENT_ID and their secret");
    let get = |name| variables.get(name).unwrap_or_default();
    let authority = variables.get("AZURE_AUTHORITY_HOST").unwrap_or_else(|| AUTHORITY.into());
    let url =
        TokenUrl::new(format!("{}/{}/oauth2/v2.0/token", authority.trim_end_matches('/'), get("AZURE_TENANT_ID")));
    let client = BasicClient::new(ClientId::new(get("AZURE_CLIENT_ID")))
        .set_auth_type(AuthType::RequestBody)
        .set_token_uri(url.map_err(|error| failed(format!("AZURE_AUTHORITY_HOST: {error}")))?);
    let request = client.exchange_client_credentials().add_scope(Scope::new(SCOPE.into()));
    let request = match variables.get("AZURE_CLIENT_SECRET") {
        Some(secret) => request.add_extra_param("client_secret", secret),
        None => {
            let file = get("AZURE_FEDERATED_TOKEN_FILE");
            machine.vouch_for(Path::new(&file))?;
            let assertion = std::fs::read_to_string(&file).map_err(|error| failed(format!("{file}: {error}")))?;
            let request = request.add_extra_param("client_assertion_type", ASSERTION);
            request.add_extra_param("client_assertion", assertion.trim().to_owned())
        }
    };
    let obtained = SystemTime::now();
    let answer = request.request_async(&Through(direct)).await.map_err(|error| failed(describe(error)))?;
    Ok(Token {
        value: answer.access_token().secret().as_str().into(),
        obtained,
        life: answer.expires_in().unwrap_or_default(),
    })
}
