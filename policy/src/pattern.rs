//! Globs over names, workspace paths and URL paths.

use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;

use crate::Invalid;
use crate::value::written_as_text;

written_as_text!(NamePattern, WorkspacePattern, PathPattern);

fn compile(text: &str, star_stops_at_slash: bool) -> Result<GlobMatcher, Invalid> {
    let invalid = || Invalid::new(text, "is not a pattern. Check its [ ] and { }, and keep it under 1024 bytes");
    // globset panics on a pattern whose compiled form is too large or too deep, so such a pattern never reaches it.
    if text.is_empty() || text.len() >= 1024 || text.matches('{').count() > 16 {
        return Err(invalid());
    }
    let glob = GlobBuilder::new(text).literal_separator(star_stops_at_slash).build().map_err(|_| invalid())?;
    Ok(glob.compile_matcher())
}

/// A glob over the names of tools, models or extensions. `*` matches any text, slashes too.
#[derive(Clone, Debug)]
pub struct NamePattern(GlobMatcher);

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    pub(crate) fn with_home(self, home: &Path) -> Self {
        let expanded = self.0.glob().glob().strip_prefix("~/").and_then(|rest| {
            let home = globset::escape(home.to_str()?.trim_end_matches('/'));
            format!("{home}/{rest}").parse().ok()
        });
        expanded.unwrap_or(self)
    }
}

impl FromStr for NamePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        compile(text, false).map(Self)
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}

/// A glob over workspace paths. `*` stays within a name and `**` crosses folders. As in `.gitignore`, one with a slash
/// starts at the root, and one without matches a name in any folder.
#[derive(Clone, Debug)]
pub struct WorkspacePattern {
    text: String,
    glob: GlobMatcher,
    in_any_folder: bool,
}

impl WorkspacePattern {
    /// The pattern that names exactly this path.
    pub fn literal(relative: &Path) -> Result<Self, Invalid> {
        format!("./{}", crate::grant::literal(&relative.to_string_lossy())).parse()
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The path that it names without a wildcard. For a name in any folder, the one at the root.
    pub fn outright(&self) -> Option<&Path> {
        let name = self.glob.glob().glob().trim_start_matches("**/");
        (!name.contains(['*', '?', '[', '{', '\\'])).then(|| Path::new(name))
    }

    /// Whether the pattern names `relative` itself.
    pub fn matches(&self, relative: &Path) -> bool {
        match relative.file_name() {
            Some(name) if self.in_any_folder => self.glob.is_match(name),
            _ => self.glob.is_match(relative),
        }
    }

    /// Whether the pattern names `relative` or a folder that holds it.
    pub fn covers(&self, relative: &Path) -> bool {
        relative.ancestors().any(|path| !path.as_os_str().is_empty() && self.matches(path))
    }

    pub(crate) fn rooted(self) -> Self {
        Self { in_any_folder: false, ..self }
    }

    /// The same pattern counted from `folder`. `None` when it matches there anyway.
    pub(crate) fn within(&self, folder: &Path) -> Option<Self> {
        let prefix = crate::grant::literal(folder.to_str().filter(|folder| !folder.is_empty())?);
        format!("{prefix}/{}", self.glob.glob()).parse().ok().filter(|_| !self.in_any_folder)
    }
}

impl serde::Serialize for WorkspacePattern {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl FromStr for WorkspacePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let outside = || Invalid::new(text, "is not inside the workspace. Give a path from its root, like \".env\"");
        let mut names = Vec::new();
        for component in Path::new(text).components() {
            match component {
                Component::Normal(name) => names.push(name.to_string_lossy()),
                Component::CurDir => {}
                _ => return Err(outside()),
            }
        }
        if names.first().is_none_or(|first| first == "~") {
            return Err(outside());
        }
        let (glob, in_any_folder) = (names.join("/"), !text.trim_end_matches('/').contains('/'));
        let text = if names.len() == 1 && !in_any_folder { format!("./{glob}") } else { glob.clone() };
        Ok(Self { text, glob: compile(&glob, true)?, in_any_folder })
    }
}

impl fmt::Display for WorkspacePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A glob over a URL's decoded path. `*` stays within a segment and `**` crosses them.
#[derive(Clone, Debug)]
pub struct PathPattern(GlobMatcher);

impl PathPattern {
    /// `None` when servers could read the path in more than one way.
    pub(crate) fn matches(&self, path: &RequestPath) -> Option<bool> {
        path.decoded.as_ref().map(|decoded| self.0.is_match(decoded))
    }

    /// Like [`Self::matches`], but also for the spellings that many servers take for the same path.
    pub(crate) fn may_match(&self, path: &RequestPath) -> bool {
        path.decoded.as_ref().is_none_or(|decoded| {
            let bare = decoded.split('/').map(without_parameters).collect::<Vec<_>>().join("/");
            // A segment that was only a parameter leaves two slashes, which count as one.
            let merged: String = bare.split('/').filter(|name| !name.is_empty()).flat_map(|name| ["/", name]).collect();
            let bare = bare.trim_end_matches('/');
            [decoded, bare, &format!("{bare}/"), &merged, &format!("{merged}/")]
                .iter()
                .any(|spelling| self.0.is_match(spelling))
        })
    }
}

impl FromStr for PathPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.starts_with('/') {
            return Err(Invalid::new(text, "is not a URL's path. Start it with /, like \"/team/**\""));
        }
        compile(&percent_decode_str(text).decode_utf8_lossy(), true).map(Self)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}

/// A request's path, normalised once: what is matched and what is sent both come from here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPath {
    sent: String,
    /// `None` when a dot segment hides behind an encoded slash or a parameter.
    decoded: Option<String>,
}

impl RequestPath {
    /// `path` is a URL's path, without its query.
    pub fn new(path: &str) -> Self {
        let mut segments = Vec::new();
        let mut ends_in_dots = false;
        for segment in path.strip_prefix('/').unwrap_or(path).split('/') {
            let decoded = percent_decode_str(segment).decode_utf8_lossy();
            ends_in_dots = decoded == "." || decoded == "..";
            if decoded == ".." {
                segments.pop();
            } else if !ends_in_dots {
                segments.push(segment);
            }
        }
        segments.extend(ends_in_dots.then_some(""));
        let sent = format!("/{}", segments.join("/"));

        let decoded = percent_decode_str(&sent).decode_utf8_lossy();
        let names: Vec<_> = decoded.split(['/', '\\']).filter(|name| !name.is_empty()).collect();
        let is_ambiguous = decoded.contains(char::is_control)
            || names.iter().any(|name| matches!(without_parameters(name), "." | ".."));
        let slash = if decoded.ends_with('/') && !names.is_empty() { "/" } else { "" };
        let decoded = (!is_ambiguous).then(|| format!("/{}{slash}", names.join("/")));
        Self { sent, decoded }
    }

    /// The path to send: dot segments resolved, escapes such as npm's `%2F` kept.
    pub fn as_str(&self) -> &str {
        &self.sent
    }
}

fn without_parameters(segment: &str) -> &str {
    segment.split_once(';').map_or(segment, |(name, _)| name)
}
