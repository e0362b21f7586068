//! Where a package comes from, as settings and the command line write it.

use picket_policy::{Policy, Verdict};
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Remote(Remote),
    /// A file or folder, used where it is.
    Local(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remote {
    /// `version` is an exact one, a range or a tag.
    Npm { name: String, version: Option<String> },
    /// `folder` is the host and the repository's path: where Pi keeps the clone.
    Git { url: Url, folder: String, reference: Option<String> },
}

#[derive(Debug, thiserror::Error)]
#[error("\"{0}\" is not a package source. Write npm:NAME[@VERSION], git:HOST/OWNER/REPO[@REF], a URL or a path")]
pub struct BadSource(String);

impl Source {
    pub fn parse(text: &str) -> Result<Self, BadSource> {
        let text = text.trim();
        let is_url = ["http://", "https://", "ssh://", "git://"].iter().any(|scheme| text.starts_with(scheme));
        let remote = match text.split_once(':') {
            _ if is_url => git(text),
            Some(("npm", spec)) => npm(spec.trim()),
            Some(("git", place)) => git(place.trim()),
            _ if text.is_empty() => None,
            _ => return Ok(Self::Local(text.to_owned())),
        };
        remote.map(Self::Remote).ok_or_else(|| BadSource(text.to_owned()))
    }
}

impl Remote {
    /// What two versions of one package have in common.
    pub fn identity(&self) -> String {
        match self {
            Self::Npm { name, .. } => format!("npm:{name}"),
            Self::Git { folder, .. } => format!("git:{folder}"),
        }
    }

    /// Why `extensions.allow` denies the package, which is written as `spec`.
    pub fn denial(&self, spec: &str, policy: &Policy) -> Option<Verdict> {
        Some(policy.extension(spec)).filter(|it| !it.is_allowed() && !policy.extension(&self.identity()).is_allowed())
    }

    pub(super) fn at(self, release: String) -> Self {
        match self {
            Self::Npm { name, .. } => Self::Npm { name, version: Some(release) },
            Self::Git { url, folder, .. } => Self::Git { url, folder, reference: Some(release) },
        }
    }
}

fn npm(spec: &str) -> Option<Remote> {
    let at = spec.char_indices().skip(1).find(|(_, letter)| *letter == '@').map(|(at, _)| at);
    let (name, version) = at.map_or((spec, None), |at| (&spec[..at], Some(&spec[at + 1..])));
    let valid = match name.strip_prefix('@') {
        Some(scoped) => scoped.split_once('/').is_some_and(|(scope, name)| is_plain(scope) && is_plain(name)),
        None => is_plain(name) && !name.starts_with('.'),
    };
    // npm would also take a URL, a path or an alias as the version, and install something else under this name.
    let from_registry = version.is_none_or(|version| !version.contains([':', '/']) && !version.starts_with('.'));
    let version = version.filter(|version| !version.is_empty()).map(str::to_owned);
    (valid && from_registry).then(|| Remote::Npm { name: name.to_owned(), version })
}

fn git(place: &str) -> Option<Remote> {
    if place.split('/').any(|part| part == "..") {
        return None;
    }
    let mut url = match place.strip_prefix("git@") {
        Some(scp) => Url::parse(&format!("ssh://git@{}", scp.replacen(':', "/", 1))),
        None if place.contains("://") => Url::parse(place),
        None => Url::parse(&format!("https://{place}")),
    }
    .ok()?;
    let whole = url.path().trim_matches('/').to_owned();
    let (path, reference) = whole.split_once('@').map_or((&*whole, url.fragment()), |(path, name)| (path, Some(name)));
    let reference = reference.map(str::to_owned);
    let folder = format!("{}/{}", url.host_str()?, path.strip_suffix(".git").unwrap_or(path));
    url.set_path(path);
    url.set_fragment(None);
    let valid = ["http", "https", "ssh", "git"].contains(&url.scheme())
        && folder.split('/').count() >= 3
        && folder.split('/').all(is_plain)
        && reference.as_ref().is_none_or(|name| !name.is_empty() && !name.starts_with(['-', '+']));
    valid.then_some(Remote::Git { url, folder, reference })
}

/// Safe as one name in a path, and as an argument.
fn is_plain(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && !name.starts_with('-')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.~".contains(letter))
}
