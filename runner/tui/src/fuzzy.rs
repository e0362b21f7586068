//! Fuzzy matching for pickers and completion.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};

/// The indices of the candidates that match, best first. An empty query keeps them all, in order.
pub fn rank<T: AsRef<str>>(query: &str, candidates: impl IntoIterator<Item = T>) -> Vec<usize> {
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
    let mut buffer = Vec::new();
    let score = |(index, candidate): (usize, T)| {
        let text = candidate.as_ref();
        let score = pattern.score(Utf32Str::new(text, &mut buffer), &mut matcher)?;
        Some((std::cmp::Reverse(score), !query.is_empty() && text != query, index))
    };
    let mut scored: Vec<_> = candidates.into_iter().enumerate().filter_map(score).collect();
    scored.sort_unstable();
    scored.into_iter().map(|(.., index)| index).collect()
}
