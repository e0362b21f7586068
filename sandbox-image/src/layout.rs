//! Where things are inside a zone.

/// The zone's private home, and its `$HOME`.
pub const HOME: &str = "/picket/home";
/// The zone's private Deno and jiti caches.
pub const CACHE: &str = "/picket/cache";
/// The guest program, mounted read-only.
pub const GUEST: &str = "/opt/picket/guest";
