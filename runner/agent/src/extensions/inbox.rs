//! The one door through which a zone's messages reach the agent.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use parking_lot::Mutex;
use picket_image::link::{Inbox, Responder};
use picket_image::messages::extension::ZoneCall;
use picket_policy::Level;

use super::Mode;
use super::calls::{CallError, Caller};
use super::grants;
use super::mirror::Depth;
use super::prompts::OpenPrompt;
use super::zone::Attached;

pub(super) struct ZoneInbox {
    zone: Weak<Attached>,
    /// Set while a component of the zone's waits for the user. It goes when the link does.
    component: Mutex<Option<OpenPrompt>>,
}

impl ZoneInbox {
    pub fn new(zone: &Arc<Attached>) -> Self {
        Self { zone: Arc::downgrade(zone), component: Mutex::default() }
    }

    fn caller(&self) -> Option<Caller> {
        let zone = self.zone.upgrade()?;
        Some(Caller { extensions: zone.owner()?, peer: zone.peer()?, zone })
    }
}

impl Inbox for ZoneInbox {
    type Message = ZoneCall;

    fn receive(&self, call: ZoneCall, responder: Responder) {
        let Some(caller) = self.caller() else { return responder.fail(CallError::Stale) };
        let (name, grant) = grants::for_call(&call);
        if let Err(refusal) = grants::check(caller.zone.level, grant) {
            caller.zone.refuse(None, name, &refusal);
            return responder.fail(format!("{name} is refused: {refusal}"));
        }

        if caller.zone.level != Level::Trusted {
            let bytes = grants::bytes_kept(&call);
            if bytes > 0
                && caller.zone.bytes_kept.fetch_add(bytes, Ordering::Relaxed) + bytes > grants::RESTRICTED_BYTES
            {
                return responder.fail(CallError::TooMuch(grants::RESTRICTED_BYTES >> 20));
            }
        }

        let setup = &caller.extensions.0.setup;
        match call {
            ZoneCall::Models(call) => {
                setup.inference.receive(caller.peer.zone, call, responder, || caller.peer.pause_deadlines())
            }
            ZoneCall::Ui(call) => {
                setup.ui.component(&caller.peer, call);
                responder.reply(());
            }
            ZoneCall::Prompting { open } => {
                let is_shown = open && setup.ui.mode() == Mode::Tui;
                *self.component.lock() = is_shown.then(|| OpenPrompt::new(&caller, "custom", None));
                responder.reply(());
            }
            call => start(async move {
                let depth = Depth::after(&call);
                let result = caller.carry_out(call, responder.cancelled()).await;
                if let Some(depth) = depth {
                    caller.zone.update_mirror(depth);
                }
                responder.respond(result);
            }),
        }
    }
}

/// Runs a future up to its first wait here and now, and the rest in a task. Calls thus take effect in the order sent,
/// as those of one JavaScript program do.
pub(crate) fn start(future: impl Future<Output = ()> + Send + 'static) {
    let mut future = future.boxed();
    if tokio::task::unconstrained(&mut future).now_or_never().is_none() {
        tokio::spawn(future);
    }
}
