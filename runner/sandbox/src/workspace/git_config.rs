//! Git's configuration, read without running git: what it names, whether it is harmless, and the user's identity.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_config::file::includes::{self, conditional};
use gix_config::file::{Metadata, init};
use gix_config::path::interpolate;
use gix_config::{File, Source};

/// What `git init`, `clone`, `switch`, `submodule` and everyday `git config` calls write. None names a program.
/// `*` stands for a subsection.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks"]),
    ("core", &["precomposeunicode", "autocrlf", "eol", "sparsecheckout", "sparsecheckoutcone", "worktree"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "partialclone", "relativeworktrees"]),
    ("remote.*", &["url", "pushurl", "fetch", "push", "mirror", "tagopt", "promisor", "partialclonefilter"]),
    ("branch.*", &["remote", "merge", "rebase", "description"]),
    ("submodule", &["active"]),
    ("submodule.*", &["url", "active"]),
    ("user", &["name", "email"]),
    ("commit", &["gpgsign"]),
    ("gc", &["auto"]),
    ("init", &["defaultbranch"]),
    ("lfs", &["repositoryformatversion"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
];

/// Keys and values in file order. A key is lower case, with `*` for its subsection.
#[derive(Default)]
pub(super) struct GitConfig(Vec<(String, Vec<u8>)>);

impl GitConfig {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        File::from_bytes_no_includes(bytes, Metadata::api(), init::Options::default()).ok().map(|file| Self::of(&file))
    }

    /// The user's own configuration, as it applies to the repository at `git_dir`.
    pub fn global(home: &Path, git_dir: &Path) -> Self {
        let base = env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
        let files = match env::var_os("GIT_CONFIG_GLOBAL") {
            Some(chosen) => vec![chosen.into()],
            None => vec![base.join("git/config"), home.join(".gitconfig")],
        };
        let includes = includes::Options::follow(
            interpolate::Context { home_dir: Some(home), ..Default::default() },
            conditional::Context { git_dir: Some(git_dir), branch_name: None },
        );
        let files = files.into_iter().filter(|file| file.is_file()).map(|file| Metadata::from(Source::User).at(file));
        let file = File::from_paths_metadata(files, init::Options { includes, ..Default::default() });
        file.ok().flatten().map(|file| Self::of(&file)).unwrap_or_default()
    }

    fn of(file: &File) -> Self {
        let mut entries = Vec::new();
        for section in file.sections() {
            let header = section.header();
            let subsection = if header.subsection_name().is_some() { ".*" } else { "" };
            for name in section.value_names() {
                let key = format!("{}{subsection}.{name}", header.name()).to_lowercase();
                let values = section.values(&name);
                if values.is_empty() {
                    entries.push((key.clone(), Vec::new()));
                }
                entries.extend(values.into_iter().map(|value| (key.clone(), value.into())));
            }
        }
        Self(entries)
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(move |(known, _)| known == key).map(|(_, value)| value.as_slice())
    }

    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        self.values(key).filter(|value| !value.is_empty()).map(|value| OsStr::from_bytes(value).into()).collect()
    }

    pub fn includes(&self) -> Vec<PathBuf> {
        [self.paths("include.path"), self.paths("includeif.*.path")].concat()
    }

    /// Whether no key can make git start a program.
    pub fn is_harmless(&self) -> bool {
        self.0.iter().all(|(key, value)| {
            let (section, name) = key.rsplit_once('.').unwrap_or_default();
            // `helper::address` runs a remote helper, and `ext::` any command.
            let scheme = value.split(|byte| matches!(byte, b'/' | b'[' | b'@')).next().unwrap_or_default();
            let names_helper =
                matches!(name, "url" | "pushurl" | "remote") && scheme.windows(2).any(|pair| pair == b"::");
            !names_helper && HARMLESS.iter().any(|(known, names)| *known == section && names.contains(&name))
        })
    }

    /// A system-wide configuration for zones, with nothing of the user's but their name and default branch.
    pub fn for_zones(&self) -> String {
        let mut text = String::from("[safe]\n\tdirectory = *\n");
        for (section, name) in [("user", "name"), ("user", "email"), ("init", "defaultbranch")] {
            if let Some(value) = self.values(&format!("{section}.{name}")).last() {
                let value =
                    String::from_utf8_lossy(value).replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                text.push_str(&format!("[{section}]\n\t{name} = \"{value}\"\n"));
            }
        }
        text
    }
}

/// The path in a `.git` pointer, a `gitdir` or a `commondir` file.
pub(super) fn pointer_target(content: &[u8]) -> PathBuf {
    let mut path = content.strip_prefix(b"gitdir: ").unwrap_or(content);
    // Git trims line ends alone, and stops at a NUL.
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
