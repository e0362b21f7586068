//! The servers of one folder: those of its `mcp.json` files, and those that extensions register.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use futures::future::join_all;
use parking_lot::Mutex;
use picket_policy::{Level, Tier, ZoneId};
use picket_trust::user::{Topic, User};

use crate::config::{Definition, is_same_name};
use crate::{McpError, Seat, Server, State};

const MOST_REGISTERED: usize = 64;

#[derive(Clone)]
pub struct Servers(Arc<Shared>);

type Watcher = Arc<dyn Fn() + Send + Sync>;

struct Shared {
    user: Arc<dyn User>,
    log: Option<PathBuf>,
    roll: Mutex<Roll>,
    watcher: Mutex<Option<Watcher>>,
    told: Mutex<HashSet<String>>,
}

#[derive(Default)]
struct Roll {
    /// `None` while the built-in MCP is off.
    configured: Option<Vec<(Definition, Seat)>>,
    registered: Vec<(Definition, Seat)>,
    running: Vec<Arc<Server>>,
    activates_codemode: bool,
}

impl Servers {
    /// `log` is the file for what the servers log.
    pub fn new(user: Arc<dyn User>, log: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared { user, log, roll: Mutex::default(), watcher: Mutex::default(), told: Mutex::default() }))
    }

    /// Calls `watcher` whenever the tools may have changed.
    pub fn watch(&self, watcher: impl Fn() + Send + Sync + 'static) {
        *self.0.watcher.lock() = Some(Arc::new(watcher));
    }

    /// Keeps the connections that are as `configured` says, and tries those that have failed again.
    pub fn configure(&self, configured: Option<Vec<(Definition, Seat)>>, activates_codemode: bool) {
        self.0.told.lock().clear();
        self.change(|roll| {
            (roll.configured, roll.activates_codemode) = (configured, activates_codemode);
            let has_failed = |server: &mut Arc<Server>| matches!(server.state(), State::Failed | State::NeedsAuth);
            roll.running.extract_if(.., has_failed).for_each(|server| server.close());
        });
    }

    /// Adds an extension's server, in place of its earlier one of that name. Another zone's name stays its own.
    pub fn register(&self, definition: Definition, seat: Seat) -> Result<(), McpError> {
        self.unregister(seat.zone, Some(&definition.name));
        self.change(|roll| {
            if roll.registered.len() >= MOST_REGISTERED {
                return Err(McpError::Withheld(format!(
                    "extensions can register at most {MOST_REGISTERED} MCP servers"
                )));
            }
            roll.registered.push((definition, seat));
            Ok(())
        })
    }

    /// With no name, all that the zone's extensions have registered.
    pub fn unregister(&self, zone: ZoneId, name: Option<&str>) {
        let is_meant = |(it, seat): &(Definition, Seat)| seat.zone == zone && name.is_none_or(|name| it.name == name);
        if self.0.roll.lock().registered.iter().any(is_meant) {
            self.change(|roll| roll.registered.retain(|entry| !is_meant(entry)));
        }
    }

    /// Ends the servers of every zone that `is_kept` turns down.
    pub fn keep_to(&self, is_kept: impl Fn(ZoneId) -> bool) {
        self.change(|roll| {
            let lists = roll.configured.iter_mut().chain([&mut roll.registered]);
            lists.for_each(|list| list.retain(|(_, seat)| is_kept(seat.zone)));
        });
    }

    pub fn is_on(&self) -> bool {
        self.0.roll.lock().configured.is_some()
    }

    /// Pi's `autoEnableCodemode`.
    pub fn activates_codemode(&self) -> bool {
        self.0.roll.lock().activates_codemode
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        self.0.roll.lock().running.clone()
    }

    pub fn enabled(&self) -> Vec<Arc<Server>> {
        self.all().into_iter().filter(|server| server.definition.config.is_enabled()).collect()
    }

    pub fn named(&self, name: &str) -> Result<Arc<Server>, McpError> {
        let is_it = |server: &Arc<Server>| is_same_name(server.name(), name.trim_start_matches(crate::PREFIX));
        self.all().into_iter().find(is_it).ok_or_else(|| McpError::Unknown(name.to_owned()))
    }

    /// Returns once none is connecting.
    pub async fn settled(&self) {
        join_all(self.all().iter().map(|server| server.settled())).await;
    }

    /// Warns once between reloads.
    pub fn tell(&self, text: String) {
        if self.0.told.lock().insert(text.clone()) {
            self.0.user.warn(Topic::General, text);
        }
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Roll) -> T) -> T {
        let (outcome, had_any) = {
            let roll = &mut *self.0.roll.lock();
            let had_any = !roll.running.is_empty();
            let outcome = edit(roll);
            self.follow(roll);
            (outcome, had_any)
        };
        if had_any {
            self.announce();
        }
        outcome
    }

    fn follow(&self, Roll { configured, registered, running, .. }: &mut Roll) {
        let mut earlier = std::mem::take(running);
        // A file's entry beats an extension's of that name, as in Pi, unless it is much less trusted.
        let mut all: Vec<_> = configured.iter().flat_map(|configured| configured.iter().chain(&*registered)).collect();
        all.sort_by_key(|(_, seat)| (seat.zone.tier != Tier::Team, seat.level != Level::Trusted));
        for (definition, seat) in all {
            if running.iter().any(|server| is_same_name(server.name(), &definition.name)) {
                continue;
            }
            let is_same = |it: &Arc<Server>| it.definition == *definition && Arc::ptr_eq(&it.seat.handle, &seat.handle);
            let start = || {
                let shared = Arc::downgrade(&self.0);
                Server::start(
                    definition.clone(),
                    seat.clone(),
                    self.0.log.clone(),
                    Arc::new(move |server| heard(&shared, server)),
                )
            };
            running.push(earlier.iter().position(is_same).map_or_else(start, |index| earlier.remove(index)));
        }
        earlier.iter().for_each(|server| server.close());
    }

    fn announce(&self) {
        let watcher = self.0.watcher.lock().clone();
        watcher.inspect(|watcher| watcher());
    }
}

fn heard(shared: &Weak<Shared>, server: &Server) {
    let Some(servers) = shared.upgrade().map(Servers) else { return };
    if let Some(error) = server.error() {
        servers.tell(format!("The MCP server {} is not connected: {error}", server.name()));
    }
    servers.announce();
}
