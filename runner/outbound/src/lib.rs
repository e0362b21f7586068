//! What the model client and the zones' proxy both need to reach the outside: which of the host's proxies to use,
//! how to keep a secret out of a response, and why a connection failed.
//!
//! This crate knows no policy, and opens no connection.

mod proxies;
mod scrub;

pub use proxies::Proxies;
pub use scrub::Scrubber;

/// The innermost error's text. HTTP clients wrap it in several that say little.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
