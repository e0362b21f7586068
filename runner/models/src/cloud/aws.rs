//! AWS: keys, profiles, SSO, assumed roles, web identity and a container's or an instance's role, through `aws-config`.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials as Keys;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_runtime::env_config::section::{EnvConfigSections, Profile};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest as SdkRequest, HttpResponse as SdkResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use http::{HeaderName, HeaderValue};
use picket_outbound::root_cause;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::{Account, Machine, unusable};
use crate::{Credentials, Direct, Failure, HttpRequest, Model, Variables};

const USUAL_REGION: &str = "us-east-1";
/// Keys are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(300);
const SOURCES: [&str; 5] = [
    "AWS_PROFILE",
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];
const FILES: [&str; 4] = [
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

/// Signs requests to Bedrock with Signature Version 4.
#[derive(Clone, Debug)]
pub struct Signer {
    keys: Keys,
    region: String,
}

impl Signer {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.keys.session_token().into_iter().chain([self.keys.secret_access_key()])
    }

    pub(crate) fn sign(&self, request: &mut HttpRequest) -> Result<(), Failure> {
        self.try_sign(request).map_err(|error| Failure::fatal(format!("The request cannot be signed for AWS: {error}")))
    }

    fn try_sign(&self, request: &mut HttpRequest) -> Result<(), Box<dyn std::error::Error>> {
        let identity = self.keys.clone().into();
        let params = SigningParams::builder().identity(&identity).region(&self.region).name("bedrock");
        let params = params.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
        // Proxies may change the other headers.
        let signed =
            request.headers.iter().filter(|(name, _)| *name == "content-type" || name.as_str().starts_with("x-amz"));
        let signed = signed.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable = SignableRequest::new("POST", request.url.as_str(), signed, SignableBody::Bytes(&request.body))?;
        let (instructions, _) = sign(signable, &params.into())?.into_parts();
        for (name, value) in instructions.headers() {
            request.headers.insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
        }
        Ok(())
    }
}

pub(super) fn is_set_up(account: &Account) -> bool {
    account.is_chosen || SOURCES.iter().any(|name| account.variables.has(name))
}

/// The region that the variables or their profile name.
pub(crate) fn region(variables: &Variables) -> Option<String> {
    variables.get("AWS_REGION").or_else(|| variables.get("AWS_DEFAULT_REGION")).or_else(|| {
        let profile = variables.get("AWS_PROFILE")?;
        // It only reads two small files, so it never has to wait for the runtime.
        let profiles = futures::executor::block_on(tokio::task::unconstrained(profiles(variables)))?;
        Some(profiles.get_profile(&profile)?.get("region")?.to_owned())
    })
}

pub(super) async fn credentials(
    known: &mut Option<Keys>,
    model: &Model,
    variables: &Variables,
    direct: &Arc<Direct>,
    machine: &dyn Machine,
) -> Result<Credentials, Failure> {
    let in_address = model.url().ok().and_then(|url| {
        let mut labels = url.host_str()?.split('.');
        labels.find(|label| label.starts_with("bedrock-runtime"))?;
        labels.next().map(str::to_owned)
    });
    let region = in_address.or_else(|| region(variables)).unwrap_or_else(|| USUAL_REGION.into());
    // Keys with no expiry are read each time, because other tools replace them in their file.
    let is_fresh = |keys: &Keys| keys.expiry().is_some_and(|expiry| expiry > SystemTime::now() + MARGIN);
    let keys = match known.take().filter(is_fresh) {
        Some(keys) => keys,
        None => obtain(&region, variables, direct, machine).await?,
    };
    Ok(Credentials { signer: Some(Signer { keys: known.insert(keys).clone(), region }), ..Credentials::default() })
}

async fn obtain(
    region: &str,
    variables: &Variables,
    direct: &Arc<Direct>,
    machine: &dyn Machine,
) -> Result<Keys, Failure> {
    let pair = variables.get("AWS_ACCESS_KEY_ID").zip(variables.get("AWS_SECRET_ACCESS_KEY"));
    if let Some((id, secret)) = pair.filter(|_| variables.own("AWS_PROFILE").is_none()) {
        // A token belongs to the keys that it came with.
        let token = match variables.own("AWS_ACCESS_KEY_ID") {
            Some(_) => variables.own("AWS_SESSION_TOKEN").map(str::to_owned),
            None => variables.get("AWS_SESSION_TOKEN"),
        };
        return Ok(Keys::new(id, secret, token, None, "variables"));
    }
    let named = FILES.iter().flat_map(|name| variables.get(name).into_iter().chain(std::env::var(name).ok()));
    named.filter(|file| !file.is_empty()).try_for_each(|file| machine.vouch_for(Path::new(&file)))?;

    let profile = variables.get("AWS_PROFILE");
    let connector = SharedHttpConnector::new(Connector(direct.clone()));
    let client = http_client_fn(move |_, _| connector.clone());
    let profiles = profiles(variables).await;
    let chain = profiles.as_ref().and_then(|all| process_chain(all, profile.as_deref().unwrap_or("default")));
    if let Some((command, roles)) = chain {
        let mut keys = from_process(command, machine).await?;
        for role in roles.into_iter().rev() {
            keys = assume(role, keys, region, client.clone()).await?;
        }
        return Ok(keys);
    }
    let config = ProviderConfig::without_region()
        .with_region(Some(Region::new(region.to_owned())))
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_http_client(client);
    let keys = match &profile {
        Some(name) => {
            let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_files(files(variables));
            provider.profile_name(name).build().provide_credentials().await
        }
        None => {
            let chain = DefaultCredentialsChain::builder().configure(config).region(Region::new(region.to_owned()));
            chain.build().await.provide_credentials().await
        }
    };
    keys.map_err(|error| unusable("AWS", root_cause(&error), "Check AWS_PROFILE, or run `aws sso login`"))
}

/// The `credential_process` that the profile's keys come from, and the profiles whose roles lie between the two.
fn process_chain<'a>(all: &'a EnvConfigSections, name: &str) -> Option<(&'a str, Vec<&'a Profile>)> {
    let (mut profile, mut roles) = (all.get_profile(name)?, Vec::<&Profile>::new());
    // As in AWS's own tools, a source's fixed keys come before anything else that it says.
    while roles.is_empty() || profile.get("aws_access_key_id").is_none() {
        let source = profile.get("source_profile").filter(|_| profile.get("role_arn").is_some());
        let is_new = roles.iter().all(|role| role.name() != profile.name());
        let Some(source) = source.filter(|_| is_new) else { return Some((profile.get("credential_process")?, roles)) };
        roles.push(profile);
        profile = all.get_profile(source)?;
    }
    None
}

async fn assume(profile: &Profile, keys: Keys, region: &str, client: SharedHttpClient) -> Result<Keys, Failure> {
    let config = aws_config::defaults(BehaviorVersion::latest()).region(Region::new(region.to_owned()));
    let config = config.http_client(client).credentials_provider(keys).load().await;
    let mut role = AssumeRoleProvider::builder(profile.get("role_arn").unwrap_or_default()).configure(&config);
    if let Some(id) = profile.get("external_id") {
        role = role.external_id(id);
    }
    if let Some(name) = profile.get("role_session_name") {
        role = role.session_name(name);
    }
    let keys = role.build().await.provide_credentials().await;
    keys.map_err(|error| unusable("AWS", root_cause(&error), "Check the profile's `role_arn`"))
}

/// The library would run the command in the workspace, and find programs there, so the host runs it instead.
async fn from_process(command: &str, machine: &dyn Machine) -> Result<Keys, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Printed {
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        expiration: Option<jiff::Timestamp>,
    }
    let advice = "Check the profile's `credential_process`";
    let printed = machine.run(command).await.map_err(|failure| unusable("AWS", failure, advice))?;
    let Printed { access_key_id, secret_access_key, session_token, expiration } =
        serde_json::from_str(printed.expose_secret())
            .map_err(|_| unusable("AWS", "its command printed no keys", advice))?;
    let expiry =
        expiration.map(|at| SystemTime::UNIX_EPOCH + Duration::from_secs(at.as_second().try_into().unwrap_or(0)));
    Ok(Keys::new(access_key_id, secret_access_key, session_token, expiry, "credential_process"))
}

fn files(variables: &Variables) -> EnvConfigFiles {
    let files = match variables.own("AWS_CONFIG_FILE") {
        Some(path) => EnvConfigFiles::builder().with_file(EnvConfigFileKind::Config, path),
        None => EnvConfigFiles::builder().include_default_config_file(true),
    };
    match variables.own("AWS_SHARED_CREDENTIALS_FILE") {
        Some(path) => files.with_file(EnvConfigFileKind::Credentials, path).build(),
        None => files.include_default_credentials_file(true).build(),
    }
}

/// `None` when the files cannot be parsed. The library says why when it is asked for keys.
async fn profiles(variables: &Variables) -> Option<EnvConfigSections> {
    aws_config::profile::load(&Default::default(), &Default::default(), &files(variables), None).await.ok()
}

/// Gives the library the host's proxy and certificate authorities.
struct Connector(Arc<Direct>);

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: SdkRequest) -> HttpConnectorFuture {
        let direct = self.0.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let response = direct.fetch(request.map(|body| body.bytes().unwrap_or_default().to_vec())).await;
            let response = response.map_err(|failure| ConnectorError::io(failure.into()))?;
            SdkResponse::try_from(response.map(SdkBody::from))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}
