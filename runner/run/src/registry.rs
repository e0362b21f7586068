//! The registries that the user's own package clients are set up to use. Picket knows no registry by name.
//!
//! The clients are asked in the root folder, so that no project's configuration has a say.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use picket_trust::files;
use picket_trust::paths::Paths;
use picket_trust::value::host_path;
use serde_json::Value;
use tokio::process::Command;
use url::Url;

/// Prints the indexes that `pip install` would use. The default index keeps its files on a second host.
const PIP_INDEXES: &str = r#"
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
options, _ = create_command("install").parse_args([])
indexes = [options.index_url, *options.extra_index_urls]
print(*indexes, *options.find_links, sep="\n")
if any(index.rstrip("/") == PyPI.simple_url for index in indexes):
    print("https://" + PyPI.file_storage_domain)
"#;

const ADVICE: &str = "Name the registry's host instead: pi policy allow HOST";

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("the client's configuration names no registry. {0}")]
    None(&'static str),
    #[error("cannot run {program} on the host: {cause}. {ADVICE}")]
    Start { program: String, cause: std::io::Error },
    #[error("{program} did not tell its registries ({status}). {ADVICE}")]
    Failed { program: String, status: std::process::ExitStatus },
    #[error("npm's configuration is not JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{} is not TOML. Correct it", .0.display())]
    Toml(PathBuf),
    #[error(transparent)]
    File(#[from] files::FileError),
}

type Result<T> = std::result::Result<T, RegistryError>;

#[derive(Clone, Copy, Debug)]
pub enum Registry {
    Npm,
    Pip,
    Cargo,
    Go,
}

impl std::str::FromStr for Registry {
    type Err = &'static str;

    fn from_str(name: &str) -> std::result::Result<Self, &'static str> {
        let all = [("npm", Self::Npm), ("pip", Self::Pip), ("cargo", Self::Cargo), ("go", Self::Go)];
        all.into_iter().find(|(own, _)| *own == name).map(|(_, it)| it).ok_or("the clients are npm, pip, cargo and go")
    }
}

impl Registry {
    /// At least one URL. For npm, the first is the registry of packages whose scope has none of its own.
    pub async fn urls(self, paths: &Paths, workspace: &Path) -> Result<Vec<Url>> {
        let path = host_path(paths, workspace);
        let (found, advice) = match self {
            Self::Npm => (
                npm(&path).await?.into_iter().map(|(_, url)| url).collect(),
                "Set one with `npm config set registry URL`",
            ),
            Self::Pip => (
                ask(&path, "python3", &["-E", "-c", PIP_INDEXES]).await?.lines().map(str::to_owned).collect(),
                "Set one with `pip config set global.index-url URL`",
            ),
            Self::Cargo => (cargo(paths)?, "Run `cargo fetch` once on the host, in a project of your own"),
            Self::Go => (go(&path).await?, "Set one with `go env -w GOPROXY=URL`"),
        };
        let urls = found.iter().filter_map(|text| Url::parse(text.trim_start_matches("sparse+")).ok());
        let urls: Vec<_> = urls.filter(|url| matches!(url.scheme(), "http" | "https")).collect();
        if urls.is_empty() { Err(RegistryError::None(advice)) } else { Ok(urls) }
    }

    /// The files, from a home folder, that lead the zone's clients to the same registries. They hold no credential.
    pub async fn configuration(self, paths: &Paths, workspace: &Path) -> Result<Vec<(&'static str, String)>> {
        let path = host_path(paths, workspace);
        let first = async || {
            Result::Ok(
                self.urls(paths, workspace).await?.first().and_then(|url| public(url.as_str())).unwrap_or_default(),
            )
        };
        let files = match self {
            Self::Npm => {
                let lines =
                    npm(&path).await?.into_iter().filter_map(|(key, url)| Some(format!("{key}={}\n", public(&url)?)));
                let url = first().await?;
                let plain = Url::parse(&url).ok().filter(|url| url.scheme() == "http");
                let plain =
                    plain.map(|url| format!("unsafeHttpWhitelist: [{:?}]\n", url.host_str().unwrap_or_default()));
                vec![
                    (".npmrc", lines.collect()),
                    (".yarnrc.yml", format!("npmRegistryServer: {url:?}\n{}", plain.unwrap_or_default())),
                ]
            }
            Self::Pip => {
                let url = first().await?;
                vec![
                    (".config/pip/pip.conf", format!("[global]\nindex-url = {url}\n")),
                    (".config/uv/uv.toml", format!("[[index]]\nurl = {url:?}\ndefault = true\n")),
                ]
            }
            Self::Cargo => vec![(".cargo/config.toml", cargo_sources(&cargo_config(paths)?.1))],
            Self::Go => vec![(".config/go/env", format!("GOPROXY={}\n", first().await?))],
        };
        Ok(files.into_iter().filter(|(_, text)| !text.is_empty()).collect())
    }
}

/// The URL without a user, a password or a query.
pub(crate) fn public(text: &str) -> Option<String> {
    let (kind, rest) = text.strip_prefix("sparse+").map_or(("", text), |rest| ("sparse+", rest));
    let url = Url::parse(rest).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(format!("{kind}{}{}", url.origin().ascii_serialization(), url.path()))
}

/// Runs one of the user's programs.
pub async fn ask(path: &OsStr, program: &str, args: &[&str]) -> Result<String> {
    let output =
        Command::new(program).args(args).env("PATH", path).current_dir("/").stdin(Stdio::null()).output().await;
    let output = output.map_err(|cause| RegistryError::Start { program: program.to_owned(), cause })?;
    if !output.status.success() {
        return Err(RegistryError::Failed { program: program.to_owned(), status: output.status });
    }
    Ok(files::decode(&output.stdout))
}

/// The checksum database is asked directly unless the proxy serves it.
async fn go(path: &OsStr) -> Result<Vec<String>> {
    let listed = ask(path, "go", &["env", "GOPROXY", "GOSUMDB"]).await?;
    let (proxies, sums) = listed.split_once('\n').unwrap_or((&listed, ""));
    let sums =
        sums.split(['+', ' ', '\n']).next().filter(|name| name.contains('.')).map(|name| format!("https://{name}"));
    Ok(proxies.split([',', '|']).map(str::to_owned).chain(sums).collect())
}

/// Each with its key.
async fn npm(path: &OsStr) -> Result<Vec<(String, String)>> {
    let listed = ask(path, "npm", &["config", "list", "--json", "--no-update-notifier"]).await?;
    let config: serde_json::Map<String, Value> = serde_json::from_str(&listed)?;
    let scoped = config.iter().filter(|(key, _)| key.starts_with('@') && key.ends_with(":registry"));
    let registries = config.get_key_value("registry").into_iter().chain(scoped);
    Ok(registries.filter_map(|(key, url)| Some((key.clone(), url.as_str()?.to_owned()))).collect())
}

/// Cargo cannot print its configuration, so its files are read: what is configured, and what it has cached of each
/// index, which names the host for downloads.
fn cargo(paths: &Paths) -> Result<Vec<String>> {
    let (home, config) = cargo_config(paths)?;
    let values = |table: &str, key: &'static str| {
        let entries = config.get(table).and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::values);
        entries.filter_map(move |entry| Some(entry.get(key)?.as_str()?.to_owned()))
    };
    let mut urls: Vec<_> = values("source", "registry").chain(values("registries", "index")).collect();
    let is_index = |name: &str| name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX");
    let variables = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_index));
    urls.extend(variables.filter_map(|(_, url)| url.into_string().ok()));

    // With a mirror in place of the default, an older cache must not open the default again.
    let is_mirrored = values("source", "replace-with").next().is_some();
    let configured: Vec<_> = urls.iter().filter_map(|url| Some(Url::parse(url).ok()?.host_str()?.to_owned())).collect();
    for cache in fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten() {
        let folder = cache.file_name().to_string_lossy().into_owned();
        let host = folder.rsplit_once('-').map_or(folder.as_str(), |(host, _hash)| host);
        let is_configured = configured.iter().any(|configured| configured == host);
        let Some(text) = files::read_text(&cache.path().join("config.json"))? else { continue };
        if is_configured || !is_mirrored {
            urls.extend((!is_configured).then(|| format!("https://{host}")));
            let index: Value = serde_json::from_str(&text).unwrap_or_default();
            urls.extend(index["dl"].as_str().map(str::to_owned));
        }
    }
    Ok(urls)
}

/// With Cargo's home.
fn cargo_config(paths: &Paths) -> Result<(PathBuf, toml::Table)> {
    let home = env::var_os("CARGO_HOME").map_or_else(|| paths.home.join(".cargo"), PathBuf::from);
    let mut config = toml::Table::new();
    for path in [home.join("config.toml"), home.join("config")] {
        if let Some(text) = files::read_text(&path)? {
            // The parser's message would quote a line, which may hold a token.
            config = text.parse().map_err(|_| RegistryError::Toml(path))?;
        }
    }
    Ok((home, config))
}

/// The part of Cargo's configuration that names mirrors and registries.
fn cargo_sources(config: &toml::Table) -> String {
    let mut text = String::new();
    for table in ["source", "registries"] {
        for (name, entry) in config.get(table).and_then(toml::Value::as_table).into_iter().flatten() {
            let value = |key| entry.get(key).and_then(toml::Value::as_str);
            let urls = ["registry", "index"].map(|key| Some((key, public(value(key)?)?)));
            let kept = urls.into_iter().chain([value("replace-with").map(|name| ("replace-with", name.to_owned()))]);
            let lines: String = kept.flatten().map(|(key, value)| format!("{key} = {value:?}\n")).collect();
            text.extend((!lines.is_empty()).then(|| format!("[{table}.{name:?}]\n{lines}")));
        }
    }
    text
}
