//! Who hears the agent's events.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::events::Event;

type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

#[derive(Default)]
pub(super) struct Listeners(Mutex<Arc<Vec<Listener>>>);

/// Keeps a listener subscribed.
#[must_use = "the listener is removed when this is dropped"]
pub struct Subscription {
    listeners: Weak<Listeners>,
    listener: Listener,
}

impl Listeners {
    pub fn add(self: &Arc<Self>, listener: Listener) -> Subscription {
        Arc::make_mut(&mut self.0.lock()).push(Arc::clone(&listener));
        Subscription { listeners: Arc::downgrade(self), listener }
    }

    pub fn call(&self, event: &Event) {
        let listeners = Arc::clone(&self.0.lock());
        listeners.iter().for_each(|listener| listener(event));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(listeners) = self.listeners.upgrade() {
            Arc::make_mut(&mut listeners.0.lock()).retain(|other| !Arc::ptr_eq(other, &self.listener));
        }
    }
}
