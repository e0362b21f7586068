//! A git config without its credentials, for zones, and the way back for their changes.

use std::borrow::Cow;

use gix_config::file::Metadata;

use super::git_config::{Entry, GitConfig};

/// A key whose name holds one of these is left out.
const SECRET_WORDS: [&str; 8] = ["extraheader", "token", "pass", "secret", "apikey", "api-key", "oauth", "cookie"];

/// The config to show in place of `bytes`. `None` when they hold no credential.
pub fn redacted(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let Some(config) = GitConfig::parse(bytes) else {
        // Git cannot read it either, but a zone's `cat` could.
        let is_suspect =
            without_logins(&text) != text || SECRET_WORDS.iter().any(|word| text.to_lowercase().contains(word));
        return is_suspect.then(String::new);
    };
    let in_comment =
        |line: &str| line.trim_start().starts_with(['#', ';']) && line.to_lowercase().contains("authorization:");
    if !config.0.iter().any(is_secret) && without_logins(&text) == text && !text.lines().any(in_comment) {
        return None;
    }
    Some(GitConfig(config.0.iter().filter(|entry| !is_secret(entry)).map(cleaned).collect()).to_string())
}

fn is_secret(entry: &Entry) -> bool {
    let is_inline_helper = entry.section == "credential" && entry.text().contains("password");
    is_inline_helper || SECRET_WORDS.iter().any(|word| entry.name.contains(word))
}

fn cleaned(entry: &Entry) -> Entry {
    Entry {
        subsection: entry.subsection.as_deref().map(|name| without_logins(name).into_owned()),
        value: entry.value.as_ref().map(|_| without_logins(&entry.text()).into_owned().into_bytes()),
        ..entry.clone()
    }
}

/// The host's config `real` with the changes that a zone made to its copy. Comments and the other keys stay as written.
pub fn with_changes(real: &[u8], changed_copy: &[u8]) -> Option<Vec<u8>> {
    let (config, new) = (GitConfig::parse(real)?, GitConfig::parse(changed_copy)?);
    let shown: Vec<_> = config.0.iter().filter(|entry| !is_secret(entry)).collect();
    let old: Vec<_> = shown.iter().map(|entry| cleaned(entry)).collect();
    let is_changed = |entry: &Entry| {
        let has_key = |other: &&Entry| other.key() == entry.key();
        !old.iter().filter(has_key).eq(new.0.iter().filter(has_key))
    };
    let mut file = gix_config::File::from_bytes_no_includes(real, Metadata::api(), Default::default()).ok()?;
    for entry in shown.iter().filter(|entry| is_changed(&cleaned(entry))) {
        for id in file.section_ids().collect::<Vec<_>>() {
            let mut section = file.section_mut_by_id(id)?;
            let subsection = section.header().subsection_name().map(ToString::to_string);
            if section.header().name().eq_ignore_ascii_case(entry.section.as_bytes()) && subsection == entry.subsection
            {
                while section.remove(&entry.name).is_some() {}
            }
        }
    }
    // A login follows its URL, as into a renamed remote, and never goes to another.
    let with_login = |entry: &Entry| {
        let same = shown
            .iter()
            .zip(&old)
            .find(|(_, old)| (&old.section, &old.name, &old.value) == (&entry.section, &entry.name, &entry.value));
        Entry { value: same.map_or(&entry.value, |(real, _)| &real.value).clone(), ..entry.clone() }
    };
    let added = GitConfig(new.0.iter().filter(|entry| is_changed(entry)).map(with_login).collect());
    Some([file.to_bstring().trim_ascii_end(), b"\n", added.to_string().as_bytes()].concat())
}

/// Whether git would send a credential of this config to whatever address a remote has.
pub fn has_unbound_credential(config: &GitConfig) -> bool {
    config.0.iter().any(|entry| entry.subsection.is_none() && is_secret(entry))
}

/// Takes the login out of each URL. Over HTTP the user's name may be the token, so it goes too.
pub(super) fn without_logins(text: &str) -> Cow<'_, str> {
    if !text.contains('@') {
        return text.into();
    }
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_ssh = clean.ends_with("ssh");
        let authority = piece.split(|c: char| c == '/' || c == '"' || c.is_whitespace()).next().unwrap_or_default();
        clean.push_str("://");
        match authority.rsplit_once('@') {
            Some((login, _)) if !is_ssh || login.contains(':') => clean.push_str(&piece[login.len() + 1..]),
            _ => clean.push_str(piece),
        }
    }
    clean.into()
}
