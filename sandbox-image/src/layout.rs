//! Where things are inside a zone.

/// The zone's private home, and its `$HOME`.
pub const HOME: &str = "/picket/home";
/// The zone's private Deno and jiti caches.
pub const CACHE: &str = "/picket/cache";
/// The guest program, mounted read-only.
pub const GUEST: &str = "/opt/picket/guest";
/// The init of a container on an engine that is far: see `recipe/keeper.c`.
pub const KEEPER: &str = "/opt/picket/bin/keeper";
/// There, the folder whose file `beat` changes for as long as the host is heard from.
pub const LEASE: &str = "/picket/lease";
/// The run's volume, which the courier alone has whole.
pub const STORE: &str = "/picket/store";
/// Where the courier listens, so that a zone can show that it cannot connect.
pub const COURIER_PORT: u16 = 4711;
