//! The build context: the recipe, and what npm and pip need to reach their registries the way the host does.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use picket_image::embedded::Bundle;
use picket_trust::files::{self, FileError};
use picket_trust::paths::Paths;
use url::Url;

use crate::docker::address::variable;
use crate::egress;

/// The keys of an npmrc that say where packages come from. The rest describe the host.
const NPM_KEYS: [&str; 9] =
    ["registry", "proxy", "https-proxy", "noproxy", "strict-ssl", "_auth", "_authToken", "username", "_password"];
const SYSTEM_NPMRC: [&str; 3] = ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"];

pub(super) fn archive(recipe: &Bundle, paths: &Paths) -> Result<Vec<u8>, FileError> {
    let settings = npm_settings(paths)?;
    let authorities = authorities(&settings)?;
    let travels = |key: &str| key.rsplit(':').next().is_some_and(|key| NPM_KEYS.contains(&key));
    let npmrc: String = settings.iter().filter(|(key, _)| travels(key)).map(|(k, v)| format!("{k}={v}\n")).collect();
    let files = recipe.files.iter().map(|(name, bytes)| (name.as_ref(), bytes.as_ref()));
    let pip = pip_settings(paths)?;
    let host = [("host/ca.crt", &authorities), ("host/npmrc", &npmrc), ("host/pip.conf", &pip)];
    let host = host.map(|(name, text)| (name, text.as_bytes()));
    pack(files.chain(host)).map_err(FileError::writing(Path::new("the build context")))
}

pub(super) fn of_one_file(dockerfile: &str) -> Result<Vec<u8>, FileError> {
    pack([("Dockerfile", dockerfile.as_bytes())].into_iter())
        .map_err(FileError::writing(Path::new("the build context")))
}

fn pack<'a>(files: impl Iterator<Item = (&'a str, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, bytes)?;
    }
    archive.into_inner()
}

/// The host's `registry` and `@scope:registry` settings, without any password in them.
pub fn npm_registries(paths: &Paths) -> Result<BTreeMap<String, Url>, FileError> {
    let is_registry = |key: &str| key == "registry" || (key.starts_with('@') && key.ends_with(":registry"));
    let registries = npm_settings(paths)?.into_iter().filter(|(key, _)| is_registry(key)).map(|(key, value)| {
        let mut url = Url::parse(value.trim_matches(['"', '\''])).map_err(|error| {
            FileError::reading(Path::new("npm's settings"))(io::Error::other(format!("{key} is no URL ({error})")))
        })?;
        let _ = (url.set_username(""), url.set_password(None));
        Ok((key, url))
    });
    registries.collect()
}

/// The host's npm settings, the weakest first. A project's `.npmrc` is never read.
fn npm_settings(paths: &Paths) -> Result<Vec<(String, String)>, FileError> {
    let from_env = |key: &str| {
        let name = format!("npm_config_{key}");
        variable(&name).or_else(|| variable(&name.to_uppercase()))
    };
    let users = from_env("userconfig").map_or_else(|| paths.home.join(".npmrc"), PathBuf::from);
    let mut settings = Vec::new();
    for file in SYSTEM_NPMRC.into_iter().map(PathBuf::from).chain([users]) {
        let text = files::read_text(&file)?.unwrap_or_default();
        let pairs = text.lines().filter(|line| !line.starts_with([';', '#'])).filter_map(|line| line.split_once('='));
        settings.extend(pairs.map(|(key, value)| (key.trim().to_owned(), expand(value.trim()))));
    }
    settings.extend(from_env("registry").map(|value| ("registry".to_owned(), value)));
    Ok(settings)
}

/// A `pip.conf` that names the host's index, if it has one of its own.
fn pip_settings(paths: &Paths) -> Result<String, FileError> {
    let mut index = None;
    for file in
        [PathBuf::from("/etc/pip.conf"), paths.home.join(".pip/pip.conf"), paths.home.join(".config/pip/pip.conf")]
    {
        let text = files::read_text(&file)?.unwrap_or_default();
        let mut pairs = text.lines().filter_map(|line| line.split_once('='));
        let named = pairs.rfind(|(key, _)| matches!(key.trim(), "index-url" | "index_url"));
        index = named.map(|(_, url)| url.trim().to_owned()).or(index);
    }
    Ok(variable("PIP_INDEX_URL").or(index).map(|url| format!("[global]\nindex-url = {url}\n")).unwrap_or_default())
}

/// Replaces each `${NAME}` with the host's variable, as npm would.
fn expand(value: &str) -> String {
    let mut parts = value.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| match part.split_once('}') {
        Some((name, rest)) => text + &variable(name).unwrap_or_default() + rest,
        None => text + "${" + part,
    })
}

/// The certificate authorities that the host and its npm trust, in PEM.
fn authorities(npm_settings: &[(String, String)]) -> Result<String, FileError> {
    let mut pem: String = rustls_native_certs::load_native_certs().certs.iter().map(egress::pem).collect();
    let cafile = npm_settings.iter().rfind(|(key, _)| key == "cafile").map(|(_, file)| file.clone());
    for file in cafile.into_iter().chain(variable("NODE_EXTRA_CA_CERTS")) {
        pem += &files::read_text(Path::new(&file))?.unwrap_or_default();
        pem.push('\n');
    }
    Ok(pem)
}
