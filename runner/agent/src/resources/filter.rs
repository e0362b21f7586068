//! Pi's filters on resource lists: `glob` includes, `!glob` excludes, `+path` and `-path` decide for one exact path.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use crate::host_files::normalize;

/// A later variant beats an earlier one, wherever each stands in the list.
enum Rule {
    Include(Option<GlobMatcher>),
    Exclude(Option<GlobMatcher>),
    Force(PathBuf),
    Forbid(PathBuf),
}

pub(super) struct Filter {
    base: PathBuf,
    rules: Vec<Rule>,
}

/// Whether an entry only changes which of the others count.
pub(super) fn is_override(entry: &str) -> bool {
    entry.starts_with(['!', '+', '-'])
}

pub(super) fn is_glob(entry: &str) -> bool {
    entry.contains(['*', '?'])
}

/// `None` for a glob that does not parse, which matches nothing.
pub(super) fn glob(pattern: &str) -> Option<GlobMatcher> {
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
    Some(glob.ok()?.compile_matcher())
}

impl Filter {
    pub fn new(base: &Path, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let rule = |pattern: &str| match pattern.split_at_checked(1) {
            Some(("!", pattern)) => Rule::Exclude(glob(pattern)),
            Some(("+", path)) => Rule::Force(normalize(&base.join(path))),
            Some(("-", path)) => Rule::Forbid(normalize(&base.join(path))),
            _ => Rule::Include(glob(pattern)),
        };
        Self { base: base.to_owned(), rules: patterns.into_iter().map(|pattern| rule(pattern.as_ref())).collect() }
    }

    /// With no including glob, whatever is not excluded passes.
    pub fn passes(&self, file: &Path) -> bool {
        self.verdict(file).unwrap_or_else(|| !self.rules.iter().any(|rule| matches!(rule, Rule::Include(_))))
    }

    /// `None` when no rule names the file.
    pub fn verdict(&self, file: &Path) -> Option<bool> {
        // A skill also goes by its folder.
        let paths = || file.ancestors().take(if file.ends_with("SKILL.md") { 2 } else { 1 });
        let matches = |glob: &Option<GlobMatcher>| {
            let names = paths()
                .flat_map(|path| [Some(path), path.strip_prefix(&self.base).ok(), path.file_name().map(Path::new)]);
            names.flatten().any(|name| glob.as_ref().is_some_and(|glob| glob.is_match(name)))
        };
        let verdicts = self.rules.iter().filter_map(|rule| match rule {
            Rule::Include(glob) => matches(glob).then_some((0, true)),
            Rule::Exclude(glob) => matches(glob).then_some((1, false)),
            Rule::Force(exact) => paths().any(|path| path == exact).then_some((2, true)),
            Rule::Forbid(exact) => paths().any(|path| path == exact).then_some((3, false)),
        });
        verdicts.max().map(|(_, passes)| passes)
    }
}
