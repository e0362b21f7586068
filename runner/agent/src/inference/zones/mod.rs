//! What extension zones have to do with models. The grant for models is checked before any call arrives here.

mod calls;
mod hooks;
mod jobs;
mod routers;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use picket_image::link::{Link, Responder};
use picket_image::messages::models::{Catalogue, ListedProvider, ModelsCall, ProviderRegistration};
use picket_models::Model;
use picket_models::registry::{ConfigError, Provider, ProviderConfig};
use picket_models::wire::Api;
use picket_policy::ZoneId;
use picket_trust::keyring::{Credential, Item, KeyringError};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub(super) use routers::Router;
pub(crate) use routers::{Reason, Routing};

use super::Inference;
use super::state::{Files, State};

/// How many providers a zone may register, and how many models each may have.
const PROVIDER_LIMIT: usize = 128;
const MODEL_LIMIT: usize = 4096;
/// How many model calls of their own all zones together may have running.
const CALL_LIMIT: usize = 64;

#[derive(Debug, thiserror::Error)]
enum ZoneError {
    #[error("the provider {provider} is not valid: {cause}")]
    Invalid { provider: String, cause: ConfigError },
    #[error("a provider's name is 1 to 128 characters with no spaces, slashes or control characters")]
    BadName,
    #[error("a zone may register {PROVIDER_LIMIT} providers with {MODEL_LIMIT} models each")]
    TooMany,
    #[error("{0} is a real model, so a virtual one cannot have its name")]
    Taken(String),
    #[error("this zone has no login for {0}")]
    NoLogin(String),
    #[error(transparent)]
    Keyring(#[from] KeyringError),
}

pub(super) struct Zones {
    peers: Mutex<HashMap<ZoneId, Peer>>,
    jobs: jobs::Jobs,
    calls: Semaphore,
}

impl Default for Zones {
    fn default() -> Self {
        Self { peers: Mutex::default(), jobs: jobs::Jobs::default(), calls: Semaphore::new(CALL_LIMIT) }
    }
}

/// One life of an extension zone.
#[derive(Clone)]
pub(super) struct Peer {
    pub zone: ZoneId,
    pub link: Link,
}

/// A provider that an extension has added or changed.
pub(super) struct Registration {
    pub id: String,
    pub peer: Peer,
    /// Where the keyring has this zone's tokens for the provider.
    pub tokens: Item,
    pub has_key: bool,
    pub has_login: bool,
    config: ProviderConfig,
    own_apis: Vec<String>,
}

impl Registration {
    pub fn apply(&self, files: &Files) -> Result<Provider, ConfigError> {
        match files.provider(&self.id) {
            Some(configured) => configured.registered(&self.config),
            None => Provider::empty(&self.id).registered(&self.config),
        }
    }

    /// An API that the host does not speak may still be one that Pi's library does.
    pub fn streams(&self, model: &Model) -> bool {
        self.own_apis.contains(&model.api) || Api::of(model).is_err()
    }

    /// Whether the extension brings the code for a decision or image model.
    pub fn implements(&self, model: &Model) -> bool {
        self.own_apis.contains(&model.api)
    }
}

impl Inference {
    /// The zone's factories are about to run.
    pub(crate) fn attached(&self, zone: ZoneId, link: &Link) {
        let peer = Peer { zone, link: link.clone() };
        self.0.zones.peers.lock().insert(peer.zone, peer.clone());
        if !self.forget(peer.zone) {
            let state = self.0.state.lock();
            peer.link.notify(self.catalogue(&state));
        }
    }

    /// The zone was removed. One that has only died keeps its providers until it is back, so that requests which it
    /// had sent to a gateway fail, and do not go around it.
    pub(crate) fn detached(&self, zone: ZoneId) {
        self.0.zones.peers.lock().remove(&zone);
        self.forget(zone);
    }

    /// Takes a zone's call. Registrations and reports take effect at once, in the order sent.
    ///
    /// What `pause` gives is kept for as long as the zone waits for a model.
    pub(crate) fn receive<P: Send + 'static>(
        &self,
        zone: ZoneId,
        call: ModelsCall,
        responder: Responder,
        pause: impl FnOnce() -> P,
    ) {
        let (inference, peer) = (self.clone(), Peer { zone, link: responder.link().clone() });
        match call {
            ModelsCall::Register { provider, registration } => {
                responder.respond(self.register(peer, provider, registration))
            }
            ModelsCall::Unregister { provider } => {
                self.change(|state| state.registrations.retain(|it| it.peer.zone != peer.zone || it.id != provider));
                responder.reply(());
            }
            ModelsCall::RegisterVirtual { model } => responder.respond(self.register_router(peer, model)),
            ModelsCall::UnregisterVirtual { provider, model } => {
                self.change(|state| state.routers.retain(|it| it.peer.zone != zone || !it.model.is(&provider, &model)));
                responder.reply(());
            }
            ModelsCall::Refresh => responder.respond(self.reload()),
            ModelsCall::Report { job, report } => self.0.zones.jobs.deliver(&peer, job, report, responder),
            ModelsCall::Tokens { provider } => {
                tokio::spawn(async move { responder.respond(inference.tokens(&peer, &provider).await) });
            }
            ModelsCall::SaveTokens { provider, tokens } => {
                tokio::spawn(
                    async move { responder.respond(inference.replace_tokens(&peer, &provider, &tokens).await) },
                );
            }
            ModelsCall::Complete { id, provider, model, messages, options, hooks } => {
                let waiting = pause();
                let call = calls::Call { inference, peer, id, cancel: responder.cancelled() };
                tokio::spawn(async move {
                    responder.respond(call.complete(&provider, &model, messages, options, hooks).await);
                    drop(waiting);
                });
            }
            ModelsCall::Task { provider, model, task } => {
                let (waiting, cancel) = (pause(), responder.cancelled());
                tokio::spawn(async move {
                    responder.reply(inference.perform(zone, &provider, &model, task, &cancel).await);
                    drop(waiting);
                });
            }
            ModelsCall::Relay { id, request } => {
                let waiting = pause();
                let call = calls::Call { inference, peer, id, cancel: responder.cancelled() };
                tokio::spawn(async move {
                    responder.respond(call.relay(request).await);
                    drop(waiting);
                });
            }
        }
    }

    pub(super) fn publish(&self, state: &State) {
        let links: Vec<_> = self.0.zones.peers.lock().values().map(|peer| peer.link.clone()).collect();
        links.iter().for_each(|link| link.notify(self.catalogue(state)));
    }

    fn catalogue(&self, state: &State) -> Catalogue {
        let providers = state.providers.iter().map(|provider| {
            let available: Vec<_> = self.available_of(state, provider).collect();
            let others = self.listed(state, provider, Provider::task_models);
            let callable = others.iter().position(|(_, is_available)| *is_available);
            let first =
                available.first().copied().or_else(|| callable.and_then(|index| provider.task_models().get(index)));
            let source = first.and_then(|model| state.key_source(model));
            ListedProvider {
                id: provider.id.clone(),
                name: provider.name.clone(),
                source: source.and_then(|source| json!(source).as_str().map(str::to_owned)),
                models: state
                    .is_intended(&provider.id)
                    .then(|| provider.models().iter().map(|model| json!(model)).collect()),
                available: available.iter().map(|model| model.id.clone()).collect(),
                others,
            }
        });
        Catalogue { providers: providers.collect() }
    }

    /// Drops the zone's providers, and says whether it had any.
    fn forget(&self, zone: ZoneId) -> bool {
        let state = self.state();
        let had_any = state.registrations.iter().any(|registration| registration.peer.zone == zone)
            || state.routers.iter().any(|router| router.peer.zone == zone);
        if had_any {
            self.change(|state| {
                state.registrations.retain(|registration| registration.peer.zone != zone);
                state.routers.retain(|router| router.peer.zone != zone);
            });
        }
        had_any
    }

    fn register(&self, peer: Peer, id: String, sent: ProviderRegistration) -> Result<(), ZoneError> {
        check_name(&id)?;
        let invalid = |cause| ZoneError::Invalid { provider: id.clone(), cause };
        let config: ProviderConfig = serde_json::from_value(sent.config).map_err(|error| invalid(error.into()))?;
        let (state, zone) = (self.state(), peer.zone);
        let others = state.registrations.iter().filter(|it| it.peer.zone == zone && it.id != id).count();
        if others >= PROVIDER_LIMIT || config.models.as_ref().is_some_and(|models| models.len() > MODEL_LIMIT) {
            return Err(ZoneError::TooMany);
        }
        let registration = Registration {
            id: id.clone(),
            tokens: Item::tokens(&id, zone, &self.0.setup.project),
            peer,
            has_key: sent.has_key,
            has_login: sent.has_login,
            config,
            own_apis: sent.own_apis,
        };
        for model in registration.apply(&state.files).map_err(invalid)?.models() {
            if !registration.streams(model) {
                model.url().map_err(|error| invalid(error.into()))?;
            }
        }
        self.change(|state| {
            state.registrations.retain(|it| it.peer.zone != zone || it.id != id);
            state.registrations.push(Arc::new(registration));
        });
        Ok(())
    }

    async fn tokens(&self, peer: &Peer, provider: &str) -> Result<Option<Value>, ZoneError> {
        let stored = self.0.keyring.get(&Item::tokens(provider, peer.zone, &self.0.setup.project)).await?;
        Ok(stored.and_then(|stored| serde_json::from_str(stored.value.expose_secret()).ok()))
    }

    /// Only a login that the user began makes an entry. A zone can do no more than keep it fresh.
    async fn replace_tokens(&self, peer: &Peer, provider: &str, tokens: &Value) -> Result<(), ZoneError> {
        let item = Item::tokens(provider, peer.zone, &self.0.setup.project);
        if !self.0.keyring.has(&item)? {
            return Err(ZoneError::NoLogin(provider.to_owned()));
        }
        Ok(self.0.keyring.set(&item, &Credential { value: tokens.to_string().into(), origin: None }).await?)
    }
}

fn check_name(provider: &str) -> Result<(), ZoneError> {
    let is_odd = |c: char| c == '/' || c.is_whitespace() || c.is_control();
    if (1..=128).contains(&provider.len()) && !provider.contains(is_odd) { Ok(()) } else { Err(ZoneError::BadName) }
}
