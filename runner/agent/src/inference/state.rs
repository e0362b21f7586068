//! What is known about providers at one moment. A request keeps the state that it began with.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use picket_models::cloud::Identities;
use picket_models::registry::{self, ModelsFile, Provider, Refreshed};
use picket_models::{Model, llama};
use picket_policy::{Source, Table, Tier};
use picket_trust::keyring::{Credential, Keyring, Listed};
use picket_trust::{files, stored};

use super::auth_file::AuthFile;
use super::zones::{Registration, Router};
use super::{KeySource, LoadError, Setup};

/// All that the user and the team have configured.
pub(super) struct Files {
    /// Before any extension's changes. Keys are bound to the addresses here.
    pub providers: Vec<Arc<Provider>>,
    pub auth: AuthFile,
    pub keyring: Vec<Listed>,
    /// Keys that are slow to get, by provider.
    pub fetched: Mutex<HashMap<(String, KeySource), Credential>>,
    pub identities: Identities,
    /// What llama.cpp's router last listed. `None` when no router is set up.
    pub listing: Option<llama::Listing>,
    /// What was passed over in the files.
    pub warnings: Vec<String>,
    pub home: PathBuf,
    /// The lock on `models`. Under it, only the catalogue and the team say what a model's name stands for.
    pub lock: Option<Source>,
}

impl Files {
    pub fn read(setup: &Setup, keyring: &Keyring) -> Result<Self, LoadError> {
        let read = |path: &PathBuf| {
            let parse =
                |text| ModelsFile::parse(text).map_err(|cause| LoadError::Invalid { path: path.clone(), cause });
            files::read_text(path)?.map_or_else(|| Ok(ModelsFile::default()), parse)
        };
        let mut merged = Option::as_ref(&setup.team_models.get()).map(read).transpose()?.unwrap_or_default();
        let (mut own, lock) =
            (read(&setup.paths.agent.join("models.json"))?, setup.policy.get().locks.get(&Table::Models).cloned());
        let (auth, refreshed) = (AuthFile::read(&setup.paths)?, stored::load(&setup.refreshed_catalogue()));
        let mut warnings = Vec::from_iter(refreshed.as_ref().err().map(ToString::to_string));
        if let Some(lock) = &lock {
            warnings.extend(own.keep_only_keys().iter().map(|id| {
                format!("In your models.json, all of {id} but its apiKey is ignored: `models` is locked by the {lock}")
            }));
        }
        merged.extend(own);
        let refreshed = refreshed.ok().flatten().map(Refreshed::unless_outdated).unwrap_or_default();
        let variables = |id: &str| match &lock {
            Some(_) => {
                auth.variables(id).without_addresses(merged.providers.get(id).is_some_and(|it| it.base_url.is_some()))
            }
            None => auth.variables(id),
        };
        let listing = llama::address(&merged, &variables(llama::PROVIDER)).map(|base_url| {
            // It is only a copy, so a damaged one is passed over.
            let mut listing =
                stored::load::<llama::Listing>(&setup.router_listing()).ok().flatten().unwrap_or_default();
            if listing.base_url != base_url {
                listing = llama::Listing::default();
                listing.base_url = base_url;
            }
            listing
        });
        let refreshed = listing.iter().fold(refreshed, Refreshed::with_router);
        let (providers, problems) = registry::providers(&merged, &refreshed, variables);
        warnings.extend(problems.iter().map(|problem| format!("In models.json, {problem}")));
        let (fetched, identities, home) = (Mutex::default(), Identities::default(), setup.paths.home.clone());
        Ok(Self { providers, auth, keyring: keyring.list()?, fetched, identities, listing, warnings, home, lock })
    }

    pub fn provider(&self, id: &str) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.id == id)
    }
}

#[derive(Clone)]
pub(super) struct State {
    pub files: Arc<Files>,
    /// `--api-key`, and the provider that it is for.
    pub given: Option<(String, Credential)>,
    pub registrations: Vec<Arc<Registration>>,
    pub routers: Vec<Arc<Router>>,
    /// The configured providers with the registrations applied.
    pub providers: Vec<Arc<Provider>>,
}

impl State {
    pub fn new(files: Files) -> Self {
        Self {
            providers: files.providers.clone(),
            files: Arc::new(files),
            given: None,
            registrations: Vec::new(),
            routers: Vec::new(),
        }
    }

    pub fn compose(&mut self) {
        let mut providers = self.files.providers.clone();
        for registration in &self.registrations {
            let wins = self.registration(&registration.id).is_some_and(|winner| Arc::ptr_eq(winner, registration));
            // It was valid when it was made. If `models.json` has changed under it since, it is left out.
            let Some(Ok(provider)) = wins.then(|| registration.apply(&self.files).map(Arc::new)) else { continue };
            match providers.iter_mut().find(|known| known.id == provider.id) {
                Some(known) => *known = provider,
                None => providers.push(provider),
            }
        }
        // The most trusted zone's comes last, and so stays.
        self.routers.sort_by_key(|router| router.peer.zone);
        for Router { model, .. } in self.routers.iter().map(Arc::as_ref) {
            match providers.iter_mut().find(|known| known.id == model.provider) {
                Some(known) if known.model(&model.id).is_some_and(|known| !known.is_virtual()) => {}
                Some(known) => *known = Arc::new(known.adding(model.clone())),
                None => providers.push(Arc::new(Provider::empty(&model.provider).adding(model.clone()))),
            }
        }
        self.providers = providers;
    }

    pub fn provider(&self, id: &str) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.id == id)
    }

    /// When several zones register one provider, the most trusted has it.
    pub fn registration(&self, provider: &str) -> Option<&Arc<Registration>> {
        let counts = |it: &&Arc<Registration>| self.files.lock.is_none() || it.peer.zone.tier == Tier::Team;
        self.registrations.iter().filter(|it| it.id == provider).filter(counts).max_by_key(|it| it.peer.zone)
    }

    /// A warning for each provider that an extension registered in vain.
    pub fn ignored_registrations(&self) -> impl Iterator<Item = String> {
        self.registrations.iter().filter(|it| it.peer.zone.tier != Tier::Team).filter_map(|it| {
            let (id, zone, lock) = (&it.id, it.peer.zone, self.files.lock.as_ref()?);
            Some(format!("The {zone} zone's provider {id} is ignored: `models` is locked by the {lock}"))
        })
    }

    pub fn router(&self, model: &Model) -> Option<&Arc<Router>> {
        self.routers.iter().rfind(|router| router.model.is(&model.provider, &model.id))
    }

    /// The registration whose zone streams `model`, if the host does not.
    pub fn streamer(&self, model: &Model) -> Option<&Arc<Registration>> {
        self.registration(&model.provider).filter(|registration| registration.streams(model))
    }
}
