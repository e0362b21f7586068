//! Git's configuration, read without running git: what it names, and whether it is harmless.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use gix_config::file::includes::{self, conditional};
use gix_config::file::{Metadata, init};
use gix_config::path::interpolate;
use gix_config::{File, Source};

/// Keys by their section, in which `*` stands for a subsection.
pub(super) type Keys = &'static [(&'static str, &'static [&'static str])];

/// What describes one repository. None names a program.
const OF_A_REPOSITORY: Keys = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks"]),
    ("core", &["precomposeunicode", "sparsecheckout", "sparsecheckoutcone", "worktree", "untrackedcache"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "partialclone", "relativeworktrees"]),
    ("remote.*", &["url", "pushurl", "fetch", "push", "mirror", "tagopt", "promisor", "partialclonefilter"]),
    ("remote.*", &["prune", "followremotehead", "gh-resolved"]),
    ("branch.*", &["remote", "pushremote", "merge", "rebase", "description", "vscode-merge-base", "gh-merge-base"]),
    ("submodule", &["active"]),
    ("submodule.*", &["url", "active", "branch", "ignore"]),
    ("commit", &["gpgsign"]),
    ("index", &["sparse"]),
    ("lfs", &["repositoryformatversion"]),
    ("lfs.*", &["locksverify", "access"]),
    ("tag", &["gpgsign"]),
];

/// The user's habits: what changes git's results, and names no program, file or credential.
pub(super) const HABITS: Keys = &[
    ("add", &["ignoreerrors"]),
    ("advice", &["detachedhead", "addignoredfile", "skippedcherrypicks"]),
    ("am", &["keepcr", "threeway"]),
    ("apply", &["whitespace", "ignorewhitespace"]),
    ("author", &["name", "email"]),
    ("branch", &["autosetupmerge", "autosetuprebase", "sort"]),
    ("checkout", &["defaultremote", "guess"]),
    ("clean", &["requireforce"]),
    ("clone", &["defaultremotename"]),
    ("commit", &["cleanup", "status", "verbose"]),
    ("committer", &["name", "email"]),
    ("core", &["autocrlf", "eol", "safecrlf", "whitespace", "commentchar", "commentstring", "quotepath", "abbrev"]),
    ("core", &["checkroundtripencoding", "sharedrepository", "bigfilethreshold", "trustctime", "checkstat"]),
    ("diff", &["algorithm", "renames", "renamelimit", "context", "indentheuristic", "ignoresubmodules", "noprefix"]),
    ("diff", &["mnemonicprefix", "submodule", "relative", "interhunkcontext"]),
    ("fetch", &["prune", "prunetags", "recursesubmodules", "all", "fsckobjects"]),
    ("gc", &["auto", "reflogexpire", "reflogexpireunreachable", "pruneexpire"]),
    ("i18n", &["commitencoding", "logoutputencoding"]),
    ("init", &["defaultbranch", "defaultobjectformat", "defaultrefformat"]),
    ("lfs", &["fetchinclude", "fetchexclude", "locksverify", "allowincompletepush"]),
    (
        "merge",
        &["ff", "conflictstyle", "renames", "renamelimit", "renormalize", "directoryrenames", "log", "autostash"],
    ),
    ("notes", &["rewriteref", "mergestrategy"]),
    ("pull", &["rebase", "ff", "autostash"]),
    ("push", &["default", "autosetupremote", "followtags", "recursesubmodules", "useforceifincludes"]),
    (
        "rebase",
        &["autosquash", "autostash", "updaterefs", "forkpoint", "rebasemerges", "missingcommitscheck", "backend"],
    ),
    ("remote", &["pushdefault"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("stash", &["index", "showincludeuntracked"]),
    ("status", &["showuntrackedfiles", "renames", "submodulesummary"]),
    ("submodule", &["recurse"]),
    ("tag", &["sort"]),
    ("transfer", &["fsckobjects"]),
    ("user", &["name", "email", "useconfigonly"]),
    ("worktree", &["guessremote", "userelativepaths"]),
];

/// The keys whose value is a command line.
const PROGRAMS: Keys = &[
    ("core", &["fsmonitor", "editor", "pager", "sshcommand", "askpass", "gitproxy", "alternaterefscommand"]),
    ("filter.*", &["clean", "smudge", "process"]),
    ("diff", &["external"]),
    ("diff.*", &["command", "textconv"]),
    ("merge.*", &["driver"]),
    ("difftool.*", &["cmd", "path"]),
    ("mergetool.*", &["cmd", "path"]),
    ("credential", &["helper"]),
    ("credential.*", &["helper"]),
    ("gpg", &["program"]),
    ("gpg.*", &["program", "defaultkeycommand"]),
    ("hook.*", &["command"]),
    ("interactive", &["difffilter"]),
    ("lfs.*", &["path", "clean", "smudge"]),
    ("remote.*", &["uploadpack", "receivepack"]),
    ("sequence", &["editor"]),
    ("submodule.*", &["update"]),
    ("trailer.*", &["cmd", "command"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// In lower case, like `name`.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    /// `None` for a key that stands alone, which means true.
    pub value: Option<Vec<u8>>,
}

impl Entry {
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default())
    }

    /// The section, with `.*` for a subsection.
    fn family(&self) -> String {
        format!("{}{}", self.section, if self.subsection.is_some() { ".*" } else { "" })
    }

    /// The section, the subsection and the name.
    pub(super) fn key(&self) -> (&str, Option<&str>, &str) {
        (&self.section, self.subsection.as_deref(), &self.name)
    }

    pub(super) fn is_among(&self, keys: Keys) -> bool {
        let family = self.family();
        keys.iter().any(|(known, names)| *known == family && names.contains(&self.name.as_str()))
    }

    /// Whether it cannot make git start a program.
    pub fn is_harmless(&self) -> bool {
        // `helper::address` runs a remote helper, and `ext::` any command.
        let text = self.text();
        let scheme = text.split(['/', '[', '@']).next().unwrap_or_default();
        let is_address = matches!(self.name.as_str(), "url" | "pushurl" | "remote" | "pushremote" | "pushdefault");
        !(is_address && scheme.contains("::")) && (self.is_among(OF_A_REPOSITORY) || self.is_among(HABITS))
    }
}

/// The entries, in the order in which git reads those of one key.
#[derive(Clone, Debug, Default)]
pub struct GitConfig(pub Vec<Entry>);

impl fmt::Display for GitConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
        for entries in self.0.chunk_by(|a, b| (&a.section, &a.subsection) == (&b.section, &b.subsection)) {
            let subsection = entries[0].subsection.as_deref().map(|name| format!(" {}", quote(name)));
            writeln!(f, "[{}{}]", entries[0].section, subsection.unwrap_or_default())?;
            for entry in entries {
                let value = entry.value.as_ref().map(|_| format!(" = {}", quote(&entry.text())));
                writeln!(f, "\t{}{}", entry.name, value.unwrap_or_default())?;
            }
        }
        Ok(())
    }
}

impl GitConfig {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        File::from_bytes_no_includes(bytes, Metadata::api(), init::Options::default()).ok().map(|file| Self::of(&file))
    }

    /// The system's and the user's own configuration, as it applies to the repository at `git_dir`.
    pub fn global(home: &Path, git_dir: &Path) -> Self {
        let system = env::var_os("GIT_CONFIG_SYSTEM").map_or_else(|| "/etc/gitconfig".into(), PathBuf::from);
        let system = env::var_os("GIT_CONFIG_NOSYSTEM").is_none().then_some(system);
        let files = match env::var_os("GIT_CONFIG_GLOBAL") {
            Some(chosen) => vec![chosen.into()],
            None => vec![own_folder(home).join("config"), home.join(".gitconfig")],
        };
        let includes = includes::Options::follow(
            interpolate::Context { home_dir: Some(home), ..Default::default() },
            conditional::Context { git_dir: Some(git_dir), branch_name: None },
        );
        let files = system
            .into_iter()
            .chain(files)
            .filter(|file| file.is_file())
            .map(|file| Metadata::from(Source::User).at(file));
        let file = File::from_paths_metadata(files, init::Options { includes, ..Default::default() });
        file.ok().flatten().map(|file| Self::of(&file)).unwrap_or_default()
    }

    fn of(file: &File) -> Self {
        let mut entries = Vec::new();
        for section in file.sections() {
            let (header, mut seen) = (section.header(), Vec::new());
            for name in section.value_names() {
                let entry = |value| Entry {
                    section: header.name().to_string().to_lowercase(),
                    subsection: header.subsection_name().map(ToString::to_string),
                    name: name.to_lowercase(),
                    value,
                };
                if !seen.contains(&name.to_lowercase()) {
                    seen.push(name.to_lowercase());
                    let is_bare = section.value_implicit(&name) == Some(None);
                    let values = section.values(&name).into_iter().filter(|value| !is_bare || !value.is_empty());
                    entries.extend(values.map(|value| entry(Some(value.into()))).chain(is_bare.then(|| entry(None))));
                }
            }
        }
        Self(entries)
    }

    /// `key` is in lower case, with `*` for its subsection.
    fn values(&self, key: &str) -> impl Iterator<Item = &[u8]> {
        let matching = self.0.iter().filter(move |entry| key.rsplit_once('.') == Some((&entry.family(), &entry.name)));
        matching.map(|entry| entry.value.as_deref().unwrap_or_default())
    }

    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        self.values(key).filter(|value| !value.is_empty()).map(|value| OsStr::from_bytes(value).into()).collect()
    }

    pub fn includes(&self) -> Vec<PathBuf> {
        [self.paths("include.path"), self.paths("includeif.*.path")].concat()
    }

    /// Whether no key can make git start a program.
    pub fn is_harmless(&self) -> bool {
        self.0.iter().all(Entry::is_harmless)
    }

    /// The words of its command lines that may name a script, as paths from the work tree.
    pub fn scripts(&self) -> Vec<PathBuf> {
        let runs = |entry: &&Entry| {
            entry.is_among(PROGRAMS)
                || entry.section == "pager"
                || (entry.section == "alias" && entry.text().starts_with('!'))
        };
        let mut scripts = Vec::new();
        for line in self.0.iter().filter(runs).map(Entry::text) {
            let split =
                |word: &String| word.split(|c| " \t;&|()<>`=!".contains(c)).map(str::to_owned).collect::<Vec<_>>();
            let words = shlex::split(line.trim_start_matches('!')).unwrap_or_else(|| vec![line.to_string()]);
            for word in words.iter().flat_map(split).chain(words.iter().cloned()) {
                let is_path = word.contains(['/', '.']) && !word.starts_with(['-', '%']) && !word.contains("://");
                // What follows `$(git rev-parse --show-toplevel)` or a variable counts from the work tree too.
                let rest = word.split_once('/').filter(|(first, _)| first.is_empty() || first.starts_with('$'));
                scripts.extend(
                    rest.map(|(_, rest)| rest)
                        .into_iter()
                        .chain([word.as_str()])
                        .filter(|_| is_path)
                        .map(PathBuf::from),
                );
            }
        }
        scripts.sort();
        scripts.dedup();
        scripts
    }

    /// The entries that are not known to be harmless, and those that say where the programs that they name are found.
    pub fn sensitive(&self) -> Vec<&Entry> {
        let places = |entry: &Entry| entry.is_among(&[("core", &["worktree", "bare"])]);
        self.0.iter().filter(|entry| !entry.is_harmless() || places(entry)).collect()
    }
}

/// `~/.config/git`.
pub(super) fn own_folder(home: &Path) -> PathBuf {
    env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from).join("git")
}

/// The path in a `.git` pointer, a `gitdir` or a `commondir` file.
pub fn pointer_target(content: &[u8]) -> PathBuf {
    let mut path = content.strip_prefix(b"gitdir: ").unwrap_or(content);
    // Git trims line ends alone, and stops at a NUL.
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or_default()).into()
}
