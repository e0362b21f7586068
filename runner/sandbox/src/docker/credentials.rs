//! The user's login for an image's registry, from where `docker login` keeps it.

use std::io;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::auth::DockerCredentials;
use picket_trust::files;
use picket_trust::paths::Paths;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::address::config_folder;
use crate::engine::programs;

/// The key under which Docker keeps the login for images that name no registry.
const DEFAULT_KEY: &str = "https://index.docker.io/v1/";
const DEFAULT_NAMES: [&str; 2] = ["docker.io", "index.docker.io"];

pub(super) async fn of(image: &str, paths: &Paths) -> io::Result<Option<DockerCredentials>> {
    let text = files::read_text(&config_folder(paths).join("config.json")).map_err(io::Error::other)?;
    let config: Value = text.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default();
    let first = image.split_once('/').map(|(first, _)| first);
    let named = first.filter(|it| (it.contains(['.', ':']) || *it == "localhost") && !DEFAULT_NAMES.contains(it));
    let key = named.unwrap_or(DEFAULT_KEY);
    let login = match config["credHelpers"][key].as_str().or(config["credsStore"].as_str()).filter(|it| !it.is_empty())
    {
        Some(helper) => ask(helper, key, paths).await?,
        None => stored(&config["auths"], key),
    };
    Ok(login.map(|(user, secret)| {
        let login = DockerCredentials { serveraddress: Some(key.to_owned()), ..Default::default() };
        match user.as_str() {
            "<token>" => DockerCredentials { identitytoken: Some(secret), ..login },
            _ => DockerCredentials { username: Some(user), password: Some(secret), ..login },
        }
    }))
}

fn stored(logins: &Value, key: &str) -> Option<(String, String)> {
    let host = |key: &str| Some(key.rsplit("://").next()?.split('/').next()?.to_owned());
    let (_, login) = logins.as_object()?.iter().find(|(known, _)| host(known) == host(key))?;
    if let Some(token) = login["identitytoken"].as_str() {
        return Some(("<token>".to_owned(), token.to_owned()));
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(login["auth"].as_str()?).ok()?).ok()?;
    pair.split_once(':').map(|(user, secret)| (user.to_owned(), secret.to_owned()))
}

async fn ask(helper: &str, key: &str, paths: &Paths) -> io::Result<Option<(String, String)>> {
    let program = format!("docker-credential-{helper}");
    let mut command = Command::new(&program);
    command.arg("get").env("PATH", programs(paths)).current_dir("/").kill_on_drop(true);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut child = child.map_err(|cause| io::Error::other(format!("{program} does not start ({cause})")))?;
    child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?.write_all(key.as_bytes()).await?;
    // A helper fails for a registry that it has no login for, and a public image needs none.
    let answer: Value = serde_json::from_slice(&child.wait_with_output().await?.stdout).unwrap_or_default();
    let field = |name: &str| answer[name].as_str().map(str::to_owned);
    Ok(field("Username").zip(field("Secret")))
}
