//! The one way to a model: which there are, whether policy allows them, their keys, and their answers.
//!
//! `keys` decides which key may go where. `zones` and the files below it serve extensions, which never see a key.

mod account;
mod auth_file;
mod keys;
mod ledger;
mod llama;
mod login;
mod machine;
mod state;
mod tasks;
mod variables;
mod zones;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
pub use picket_models::login::LoginUi;
use picket_models::registry::{self, ConfigError, Provider, Refreshed};
pub use picket_models::registry::{Choice, ResolveError, Scope};
use picket_models::{
    CacheRetention, Completion, Direct, Endpoint, Failure, FailureKind, Model, Request, Step, Usage, wire,
};
use picket_policy::{Policy, Table};
use picket_trust::audit::Audit;
use picket_trust::files::FileError;
use picket_trust::keyring::{Keyring, KeyringError};
use picket_trust::live::Live;
use picket_trust::network::ZoneNetwork;
use picket_trust::paths::Paths;
use picket_trust::stored;

pub use keys::KeySource;
pub(crate) use ledger::billed_as;
use ledger::{Charge, Tab};
pub use ledger::{Ledger, Spent, Used};
pub use login::{Imported, LoginError, ProviderStatus};
use state::State;
pub(crate) use zones::{Reason, Routing};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} is not valid: {cause}", path.display())]
    Invalid { path: PathBuf, cause: ConfigError },
    #[error(transparent)]
    Keyring(#[from] KeyringError),
}

pub struct Setup {
    pub paths: Paths,
    pub workspace: PathBuf,
    /// The folder whose extensions the project zone runs.
    pub project: PathBuf,
    /// The team profile's `models.json`.
    pub team_models: Live<Option<PathBuf>>,
    pub policy: Live<Policy>,
    pub audit: Audit,
    pub network: Option<Arc<dyn ZoneNetwork>>,
    pub ledger: Ledger,
}

impl Setup {
    /// For a command that starts no zone.
    pub fn without_zones(paths: &Paths, policy: Arc<Policy>) -> Self {
        let folder = std::env::current_dir().unwrap_or_else(|_| paths.home.clone());
        let (paths, audit, policy) = (paths.clone(), Audit::new(paths), Live::new(policy));
        Self {
            paths,
            workspace: folder.clone(),
            project: folder,
            team_models: Live::default(),
            policy,
            audit,
            network: None,
            ledger: Ledger::default(),
        }
    }

    fn router_listing(&self) -> PathBuf {
        self.paths.state().join("llama.json")
    }

    fn refreshed_catalogue(&self) -> PathBuf {
        self.paths.state().join("catalogue.json")
    }
}

#[derive(Clone, Debug)]
pub enum Change {
    /// A provider or a key came or went.
    Providers,
    /// A zone made a model call of its own. `kind` says what in it did.
    Used { kind: &'static str, model: Arc<Model>, usage: Usage },
}

type Watcher = Arc<dyn Fn(Change) + Send + Sync>;

#[derive(Clone)]
pub struct Inference(Arc<Shared>);

struct Shared {
    setup: Setup,
    keyring: Keyring,
    direct: Arc<Direct>,
    state: Mutex<Arc<State>>,
    watcher: Mutex<Option<Watcher>>,
    zones: zones::Zones,
    /// The warnings that have been handed out.
    said: Mutex<HashSet<String>>,
}

impl Inference {
    /// Reads the files. It opens no keyring and runs no command.
    pub fn load(setup: Setup) -> Result<Self, LoadError> {
        let keyring = Keyring::new(&setup.paths);
        let state = Mutex::new(Arc::new(State::new(state::Files::read(&setup, &keyring)?)));
        let (direct, watcher, zones, said) = Default::default();
        Ok(Self(Arc::new(Shared { setup, keyring, direct, state, watcher, zones, said })))
    }

    /// Reads the files again. After an error, what was read before stays.
    pub fn reload(&self) -> Result<(), LoadError> {
        let files = state::Files::read(&self.0.setup, &self.0.keyring)?;
        self.change(|state| state.files = Arc::new(files));
        Ok(())
    }

    /// What was passed over in the files. Each warning is given once.
    pub fn new_warnings(&self) -> Vec<String> {
        let (state, mut said) = (self.state(), self.0.said.lock());
        let warnings = state.files.warnings.iter().cloned().chain(state.ignored_registrations());
        warnings.filter(|warning| said.insert(warning.clone())).collect()
    }

    /// Fetches and stores each built-in provider's models from `service`. Gives their numbers.
    pub async fn refresh_catalogue(&self, service: &str) -> Result<Vec<(String, Result<usize, Failure>)>, LoadError> {
        let path = self.0.setup.refreshed_catalogue();
        // It is only a copy, so a damaged one is written anew.
        let mut refreshed = stored::load(&path).ok().flatten().map(Refreshed::unless_outdated).unwrap_or_default();
        let counts = refreshed.fetch(&self.0.direct, service).await;
        let _alone = stored::lock(&path)?;
        stored::save(&path, &refreshed)?;
        Ok(counts)
    }

    /// Sets the one function that hears of changes.
    pub(crate) fn watch(&self, watcher: impl Fn(Change) + Send + Sync + 'static) {
        *self.0.watcher.lock() = Some(Arc::new(watcher));
    }

    /// The models that have a key and that policy allows.
    pub fn available(&self) -> Vec<Arc<Model>> {
        let state = self.state();
        state.providers.iter().flat_map(|provider| self.available_of(&state, provider)).cloned().collect()
    }

    pub fn find(&self, provider: &str, id: &str) -> Option<Arc<Model>> {
        self.state().provider(provider)?.model(id).cloned()
    }

    pub fn is_available(&self, model: &Model) -> bool {
        self.check(model).is_ok()
    }

    /// Whether policy allows `model` and a key for it is configured. The key itself is not fetched.
    pub fn check(&self, model: &Model) -> Result<(), Failure> {
        self.allow(&model.provider, &model.id)?;
        let state = self.state();
        state.key_source(model).map(drop).ok_or_else(|| state.no_key(model))
    }

    /// `--model`, within `--provider` if that is given.
    pub fn resolve(&self, provider: Option<&str>, pattern: &str) -> Result<Choice, ResolveError> {
        let state = self.state();
        let usable = |provider: &Provider| self.available_of(&state, provider).next().is_some();
        registry::resolve(&state.providers, usable, provider, pattern)
    }

    /// `--model` beside `--api-key`. The user's own providers come first, so that an extension cannot draw the key to
    /// itself with a model of a like name.
    pub fn resolve_for_key(&self, provider: Option<&str>, pattern: &str) -> Result<Choice, ResolveError> {
        let state = self.state();
        let own = registry::resolve(&state.files.providers, |it| it.config.is_some(), provider, pattern);
        match own {
            Ok(choice) => Ok(Choice {
                model: self.find(&choice.model.provider, &choice.model.id).unwrap_or(choice.model),
                ..choice
            }),
            Err(ambiguous @ ResolveError::Ambiguous { .. }) => Err(ambiguous),
            Err(_) => self.resolve(provider, pattern),
        }
    }

    /// `--models`.
    pub fn scope(&self, patterns: &[String]) -> Scope {
        if patterns.is_empty() { Scope::default() } else { registry::scope(&self.available(), patterns) }
    }

    /// The named model if it is available; else the usual one of the named provider, or of the first that has a key.
    pub fn default_model(&self, provider: Option<&str>, id: Option<&str>) -> Option<Arc<Model>> {
        let state = self.state();
        let named = || state.providers.iter().filter(|it| provider.is_none_or(|name| it.id.eq_ignore_ascii_case(name)));
        let chosen =
            id.and_then(|id| named().flat_map(|it| self.available_of(&state, it)).find(|model| model.id == id));
        let usual = || {
            named().chain(&state.providers).find_map(|provider| {
                let first = self.available_of(&state, provider).next()?;
                provider.default_model().filter(|model| self.is_available(model)).or(Some(first))
            })
        };
        chosen.or_else(usual).cloned()
    }

    /// A provider's usual model, key or no key.
    pub fn usual_model(&self, provider: &str) -> Result<Arc<Model>, ResolveError> {
        let model = self.state().provider(provider).and_then(|provider| provider.any_model().cloned());
        model.ok_or_else(|| ResolveError::no_provider(provider))
    }

    /// Why no model is available, for the user.
    pub fn no_model(&self) -> Failure {
        let state = self.state();
        let intended = state.providers.iter().filter(|provider| state.is_intended(&provider.id));
        intended.filter_map(|provider| self.check(provider.default_model()?).err()).next().unwrap_or_else(|| {
            let advice = "Run `pi auth login PROVIDER`, set a variable such as ANTHROPIC_API_KEY, or add a provider \
                          to models.json";
            Failure::new(FailureKind::Auth, format!("No model has an API key. {advice}"))
        })
    }

    /// One attempt at an answer. Every failure, from policy's refusal on, ends up in the completion.
    pub fn stream(&self, request: Request) -> Completion {
        self.stream_as(request, Charge::Turn)
    }

    /// [`Self::stream`], for a request that only keeps the provider's cache alive.
    pub(crate) fn keep_warm(&self, request: Request) -> Completion {
        self.stream_as(request, Charge::Upkeep)
    }

    fn stream_as(&self, request: Request, charge: Charge) -> Completion {
        let (inference, mut sent) = (self.clone(), request.clone());
        let steps = stream::once(async move {
            inference.check(&sent.model)?;
            let mut routed = None;
            if sent.model.is_virtual() {
                inference.route(&mut sent, Routing::DIRECT).await?;
                routed = Some(Ok(Step::Routed { model: sent.model.clone() }));
            }
            let state = inference.state();
            let own =
                state.files.provider(&sent.model.provider).and_then(|it| it.variables().own("PI_CACHE_RETENTION"));
            if own == Some("long") {
                sent.options.cache_retention.get_or_insert(CacheRetention::Long);
            }
            let mut tab = inference.open_tab(&state, &sent.model, charge)?;
            let steps = match state.streamer(&sent.model) {
                Some(registration) => {
                    inference.log_use(&sent.model, Some(format!("the {} zone", registration.peer.zone)))?;
                    inference.stream_in_zone(&state, registration, sent, tab.is_relayed.clone()).await?.left_stream()
                }
                None => {
                    let endpoint = inference.endpoint(&state, &mut sent.model).await?;
                    inference.log_use(&sent.model, sent.model.origin())?;
                    wire::stream(sent, endpoint).right_stream()
                }
            };
            Ok::<_, Failure>(stream::iter(routed).chain(steps.inspect_ok(move |step| tab.follow(step))))
        });
        Completion::new(&request, steps.try_flatten())
    }

    /// The last word before a request goes out.
    fn open_tab(&self, state: &State, model: &Model, charge: Charge) -> Result<Tab, Failure> {
        if state.files.lock.is_none() && self.0.setup.policy.get().locks.contains_key(&Table::Models) {
            return Err(Failure::fatal("`models` is now locked, and models.json has not been read since. Run /reload"));
        }
        self.ledger().open(model, charge)
    }

    /// What it takes to reach `model`. An extension's login may move the model to another address.
    async fn endpoint(&self, state: &State, model: &mut Arc<Model>) -> Result<Endpoint, Failure> {
        let (inference, provider) = (self.clone(), model.provider.clone());
        let (source, credentials) = self.credentials(state, model).await?;
        let endpoint = Endpoint {
            transport: self.0.direct.clone(),
            credentials,
            check: Arc::new(move |id| inference.allow(&provider, id)),
        };
        match state.registration(&model.provider) {
            Some(registration) => self.with_extension(state, registration, model, (source, endpoint)).await,
            None if state.configured(model).is_some() => Ok(endpoint),
            // Its address was an extension's choice, and there is no zone left whose policy could allow it.
            None => Err(Failure::fatal(format!("The provider of {} is gone. Choose another model", model.reference()))),
        }
    }

    fn allow(&self, provider: &str, id: &str) -> Result<(), Failure> {
        let verdict = self.0.setup.policy.get().model(provider, id);
        if verdict.is_allowed() { Ok(()) } else { Err(Failure::fatal(verdict.to_string())) }
    }

    /// A provider that nobody has set up is passed over without parsing its catalogue.
    fn available_of<'a>(&'a self, state: &'a State, provider: &'a Provider) -> impl Iterator<Item = &'a Arc<Model>> {
        let models = if state.is_intended(&provider.id) { provider.models() } else { &[] };
        models
            .iter()
            .filter(|model| state.key_source(model).is_some() && self.allow(&model.provider, &model.id).is_ok())
    }

    fn state(&self) -> Arc<State> {
        self.0.state.lock().clone()
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        {
            let mut slot = self.0.state.lock();
            let state = Arc::make_mut(&mut slot);
            edit(state);
            state.compose();
            // Still under the lock, so that zones hear of changes in order.
            self.publish(state);
        }
        self.tell(Change::Providers);
    }

    fn tell(&self, change: Change) {
        let watcher = self.0.watcher.lock().clone();
        if let Some(watcher) = watcher {
            watcher(change);
        }
    }
}
