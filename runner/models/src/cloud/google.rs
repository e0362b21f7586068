//! Google Cloud's Application Default Credentials: a user's, a service account's, or a workload's identity, through
//! `google-cloud-auth`.

use std::path::{Path, PathBuf};

use google_cloud_auth::credentials::service_account::AccessSpecifier;
use google_cloud_auth::credentials::{
    CacheableResource, Credentials as Identity, external_account, external_account_authorized_user, impersonated, mds,
    service_account, user_account,
};
use picket_outbound::root_cause;
use serde_json::Value;

use super::{Account, Machine, unusable};
use crate::json::Lenient;
use crate::transport::install_cryptography;
use crate::{Credentials, Failure, Variables};

const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];

pub(super) fn is_set_up(account: &Account, home: &Path) -> bool {
    let variables = account.variables;
    variables.has("GOOGLE_CLOUD_LOCATION")
        && (account.is_chosen || variables.has("GCE_METADATA_HOST") || file(variables, home).is_some())
}

fn file(variables: &Variables, home: &Path) -> Option<PathBuf> {
    let gcloud = variables.get("CLOUDSDK_CONFIG").map_or_else(|| home.join(".config/gcloud"), PathBuf::from);
    let usual = || Some(gcloud.join("application_default_credentials.json")).filter(|file| file.exists());
    variables.get("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from).or_else(usual)
}

pub(super) async fn credentials(
    known: &mut Option<Identity>,
    variables: &Variables,
    machine: &dyn Machine,
) -> Result<Credentials, Failure> {
    // An identity renews its own token. One that has failed is dropped, so that a new login is picked up.
    let identity = known.take().map_or_else(|| identity(variables, machine), Ok)?;
    let headers = identity.headers(http::Extensions::new()).await.map_err(|error| failed(root_cause(&error)))?;
    let CacheableResource::New { data: headers, .. } = headers else { return Err(failed("no token came")) };
    *known = Some(identity);
    // Beside the token there may be the project that is billed.
    let headers = headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())));
    Ok(Credentials { headers: headers.collect(), ..Credentials::default() })
}

fn identity(variables: &Variables, machine: &dyn Machine) -> Result<Identity, Failure> {
    install_cryptography();
    let Some(file) = file(variables, machine.home()) else {
        return mds::Builder::default().with_scopes(SCOPES).build().map_err(failed);
    };
    machine.vouch_for(&file)?;
    let bytes = std::fs::read(&file).map_err(|error| failed(format!("{}: {error}", file.display())))?;
    // A parser's message could quote a key.
    let malformed = || failed(format!("{} holds no credentials of a known kind", file.display()));
    let json: Value = serde_json::from_slice(&bytes).map_err(|_| malformed())?;
    let built = match json["type"].text().to_owned().as_str() {
        "authorized_user" => user_account::Builder::new(json).build(),
        "service_account" => {
            service_account::Builder::new(json).with_access_specifier(AccessSpecifier::from_scopes(SCOPES)).build()
        }
        "impersonated_service_account" => impersonated::Builder::new(json).with_scopes(SCOPES).build(),
        "external_account" => external_account::Builder::new(json).with_scopes(SCOPES).build(),
        "external_account_authorized_user" => external_account_authorized_user::Builder::new(json).build(),
        _ => return Err(malformed()),
    };
    built.map_err(|_| malformed())
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    unusable(
        "Google Cloud",
        cause,
        "Run `gcloud auth application-default login`, or check GOOGLE_APPLICATION_CREDENTIALS",
    )
}
