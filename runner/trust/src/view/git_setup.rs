//! What zones get of the user's own git setup, so that git gives the result that it gives on the host.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use picket_policy::{Endpoint, HostPattern, Policy};

use super::git_config::{Entry, GitConfig, HABITS, own_folder};
use super::redaction::without_logins;
use super::{Trees, View, ever_writable};
use crate::files::{self, FileError};
use crate::git::Repository;
use crate::paths::Paths;

const LFS: [(&str, &str); 3] =
    [("clean", "git-lfs clean -- %f"), ("smudge", "git-lfs smudge -- %f"), ("process", "git-lfs filter-process")];

/// The user's files that git reads in every repository.
#[derive(Clone, Copy)]
pub enum GlobalFile {
    Ignore,
    Attributes,
}

impl GlobalFile {
    pub const ALL: [Self; 2] = [Self::Ignore, Self::Attributes];

    /// Where zones have it.
    pub fn in_zone(self) -> &'static str {
        match self {
            Self::Ignore => "/opt/picket/guest/git/ignore",
            Self::Attributes => "/opt/picket/guest/git/attributes",
        }
    }

    /// Its key in `core`, and its name when that is not set.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Ignore => ("excludesfile", "ignore"),
            Self::Attributes => ("attributesfile", "attributes"),
        }
    }
}

fn entry(section: &str, subsection: Option<&str>, name: &str, value: &str) -> Entry {
    let subsection = subsection.map(str::to_owned);
    Entry { section: section.to_owned(), subsection, name: name.to_owned(), value: Some(value.into()) }
}

impl View {
    /// `None` when there is none, or when a zone could have made the path lead to another file.
    pub fn global_git_file(&self, which: GlobalFile, paths: &Paths) -> Result<Option<Vec<u8>>, FileError> {
        let (key, usual) = which.names();
        let named = self.git().paths(&format!("core.{key}")).pop();
        let path = named.map_or_else(|| own_folder(&paths.home).join(usual), |named| paths.expand(named));
        if path.is_relative() || !path.exists() {
            return Ok(None);
        }
        let (exposed, mut is_users) = (ever_writable(paths)?, true);
        let holder = |path: &Path| exposed.iter().find(|folder| path.starts_with(folder));
        let real =
            files::follow_links(&path, |here| fs::read_link(here).ok().inspect(|_| is_users &= holder(here).is_none()));
        match real.filter(|real| is_users && real.is_file()) {
            Some(real) if self.concealment(&real)?.is_some() => Ok(None),
            Some(real) => match holder(&real) {
                Some(folder) => Trees(vec![files::Beneath::open(folder)?]).read(&real),
                None => files::read(&real, files::TEXT_LIMIT),
            },
            None => Ok(None),
        }
    }

    /// A zone's system-wide configuration, so that a repository's own still wins.
    pub fn git_config_for(&self, policy: &Policy, with_secrets: bool) -> String {
        let is_carried = |it: &&Entry| match (it.section.as_str(), it.name.as_str(), &it.subsection) {
            ("alias", ..) => !it.text().starts_with('!'),
            ("url", "insteadof" | "pushinsteadof", Some(url)) => url.starts_with("http") && without_logins(url) == *url,
            _ => it.is_among(HABITS),
        };
        let mut entries = vec![entry("safe", None, "directory", "*")];
        entries.extend(GlobalFile::ALL.map(|file| entry("core", None, file.names().0, file.in_zone())));
        entries.extend(self.git().0.iter().filter(is_carried).cloned());
        // With no driver of that name, git would merge as text. One that fails leaves a conflict.
        let drivers = self.git().0.iter().filter(|it| it.is_among(&[("merge.*", &["driver"])]));
        entries.extend(drivers.map(|it| {
            entry("merge", it.subsection.as_deref(), "driver", if it.text() == "true" { "true" } else { "false" })
        }));

        let local = self.local_git_config();
        let has = |filter: &str, name: &str| {
            self.git().0.iter().chain(&local.0).any(|it| it.key() == ("filter", Some(filter), name))
        };
        for filter in self.git_filters() {
            // A filter that is required must have both directions, and on the host a missing one changes nothing.
            let unused = ["clean", "smudge"].into_iter().filter(|name| !has(&filter, name) && !has(&filter, "process"));
            entries.extend(unused.map(|name| entry("filter", Some(&filter), name, "cat")));
            entries.extend(
                LFS.iter().filter(|_| filter == "lfs").map(|(name, it)| entry("filter", Some("lfs"), name, it)),
            );
        }
        let secrets = policy
            .secrets
            .iter()
            .filter(|(_, secret)| with_secrets && secret.value.header.eq_ignore_ascii_case("authorization"));
        for (name, secret) in secrets {
            entries.extend(secret.value.hosts.iter().flat_map(|host| login(name.as_str(), host, &local)));
        }
        GitConfig(entries).to_string()
    }

    /// What the user's git does on the host and cannot do in a zone, in words.
    pub fn git_habits_left_out(&self) -> Vec<&'static str> {
        let last = |section, name| self.git().0.iter().rfind(|it| it.key() == (section, None, name));
        let signs = last("commit", "gpgsign")
            .is_some_and(|it| !["false", "no", "off", "0"].contains(&it.text().to_lowercase().as_str()));
        let habits = [
            (signs, "Commits that are made in the sandbox are not signed, since your key stays on the host."),
            (
                last("core", "hookspath").is_some(),
                "The hooks of your global core.hooksPath do not run in the sandbox. A repository's own hooks do.",
            ),
        ];
        habits.into_iter().filter(|(has, _)| *has && self.repository().is_some()).map(|(_, text)| text).collect()
    }

    /// The filters that the host's git has. Zones must require each, or git would pass over one that they lack.
    pub fn git_filters(&self) -> BTreeSet<String> {
        let local = self.local_git_config();
        let runs = |it: &&Entry| it.is_among(&[("filter.*", &["clean", "smudge", "process"])]) && !it.text().is_empty();
        self.git().0.iter().chain(&local.0).filter(runs).filter_map(|it| it.subsection.clone()).collect()
    }

    pub fn repository(&self) -> Option<Repository> {
        Repository::at(&self.extent().all, self.root().root())
    }

    fn local_git_config(&self) -> GitConfig {
        let file: Option<PathBuf> = self.repository().map(|repository| repository.common.join("config"));
        file.and_then(|file| GitConfig::parse(&self.extent().all.read(&file).ok()??)).unwrap_or_default()
    }
}

/// Makes git send the placeholder of the secret `name` to `host`, and go there by HTTPS where a remote says SSH.
fn login(name: &str, host: &HostPattern, local: &GitConfig) -> Vec<Entry> {
    let user = if host.to_string().contains("bitbucket") { "x-token-auth" } else { "x-access-token" };
    let helper = format!("!f() {{ echo username={user}; echo \"password=${name}\"; }}; f");
    let mut entries: Vec<_> = ["https", "http"]
        .map(|scheme| entry("credential", Some(&format!("{scheme}://{host}")), "helper", &helper))
        .into();
    let port = host.endpoint().map_or(443, |endpoint| endpoint.port);
    let own =
        host.endpoint().into_iter().flat_map(|it| [format!("git@{}:", it.host), format!("ssh://git@{}/", it.host)]);
    let remotes =
        local.0.iter().filter(|it| matches!(it.name.as_str(), "url" | "pushurl")).map(|it| it.text().into_owned());
    let starts: BTreeSet<_> = own.chain(remotes).filter_map(|url| ssh_start(&url)).collect();
    for (start, named) in starts {
        if let Some(endpoint) = Endpoint::parse(&named, port).ok().filter(|it| host.grants_access_to(it)) {
            let authority = if port == 443 { endpoint.host.to_string() } else { endpoint.to_string() };
            entries.push(entry("url", Some(&format!("https://{authority}/")), "insteadof", &start));
        }
    }
    entries
}

/// What comes before the path of an address for SSH, and the host that it names.
fn ssh_start(url: &str) -> Option<(String, String)> {
    let (start, authority) = match url.strip_prefix("ssh://") {
        Some(rest) => rest.split_once('/').map(|(authority, _)| (format!("ssh://{authority}/"), authority))?,
        None if url.contains("://") => return None,
        None => url.split_once(':').map(|(authority, _)| (format!("{authority}:"), authority))?,
    };
    let host = authority.rsplit('@').next()?.split(':').next()?;
    (without_logins(&start) == start).then(|| (start.clone(), host.to_owned()))
}
