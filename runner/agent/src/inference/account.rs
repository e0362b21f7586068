//! Logins that the host makes itself. Their tokens are in the keyring, bound to the provider's origin.

use std::fs::File;

use picket_models::login::{FlowError, Grant, LoginUi, Tokens};
use picket_models::{Failure, FailureKind};
use picket_trust::keyring::{Credential, Item, KeyringError};
use picket_trust::stored;

use super::keys::unusable;
use super::state::State;
use super::{Inference, KeySource, LoginError};

impl Inference {
    pub(super) async fn login_on_host(&self, provider: &str, ui: &dyn LoginUi) -> Result<(), LoginError> {
        let state = self.state();
        let login = state.files.provider(provider).map(|it| it.login()).filter(|login| login.is_offered());
        let login = login.ok_or_else(|| LoginError::NoLogin(provider.to_owned()))?;
        let origin = state.origin(provider).ok_or_else(|| LoginError::NoProvider(provider.to_owned()))?;
        self.0.keyring.check().await?;
        let granted = login.run(&self.0.direct, ui).await;
        match granted.map_err(|cause| LoginError::Account { provider: provider.to_owned(), cause })? {
            Grant::Key(key) => self.login(provider, key).await,
            Grant::Tokens(tokens) => {
                let _alone = self.lock_accounts().await?;
                let credential = Credential { value: tokens.encode(), origin: Some(origin) };
                self.0.keyring.set(&Item::account_of(provider), &credential).await?;
                // A stored key would be tried first.
                self.0.keyring.remove(&Item::provider_key(provider)).await?;
                Ok(self.reload()?)
            }
        }
    }

    /// Says whether there was a login.
    pub(super) async fn end_account(&self, provider: &str) -> Result<bool, KeyringError> {
        let item = Item::account_of(provider);
        if !self.0.keyring.has(&item)? {
            return Ok(false);
        }
        let _alone = self.lock_accounts().await?;
        self.0.keyring.remove(&item).await
    }

    /// A token that is good for a request.
    pub(super) async fn access_token(&self, state: &State, provider: &str) -> Result<Option<Credential>, Failure> {
        let slot = (provider.to_owned(), KeySource::Account);
        let usable = |stored: &Credential| {
            let tokens = Tokens::decode(&stored.value)?;
            Some((tokens.is_due(), Credential { value: tokens.access(), origin: stored.origin.clone() }))
        };
        if let Some((false, token)) = state.files.fetched.lock().get(&slot).and_then(usable) {
            return Ok(Some(token));
        }
        // In a task of its own, so that an aborted request cannot lose the new refresh token.
        let (inference, id) = (self.clone(), provider.to_owned());
        let stored = tokio::spawn(async move { inference.stored_or_refreshed(&id).await }).await;
        let Some(stored) = stored.map_err(|error| Failure::fatal(error.to_string()))?? else { return Ok(None) };
        let token = usable(&stored).map(|(_, token)| token);
        state.files.fetched.lock().insert(slot, stored);
        Ok(token)
    }

    /// A refresh token may be good only once, so it is read under the lock: another process may just have spent it.
    async fn stored_or_refreshed(&self, provider: &str) -> Result<Option<Credential>, Failure> {
        let (item, subject) = (Item::account_of(provider), format!("The login to {provider}"));
        let keyring = |error: KeyringError| unusable(&subject, error);
        let _alone = self.lock_accounts().await.map_err(keyring)?;
        let Some(stored) = self.0.keyring.get(&item).await.map_err(keyring)? else { return Ok(None) };
        let tokens = Tokens::decode(&stored.value)
            .ok_or_else(|| keyring(KeyringError::Damaged { item: item.clone().into() }))?;
        if !tokens.is_due() {
            return Ok(Some(stored));
        }
        let fresh = tokens.refreshed(&self.0.direct).await.map_err(|error| match error {
            FlowError::Network(failure) => failure,
            other => {
                Failure::new(FailureKind::Auth, format!("{subject} has ended: {other}. Run `pi auth login {provider}`"))
            }
        })?;
        let fresh = Credential { value: fresh.encode(), ..stored };
        self.0.keyring.set(&item, &fresh).await.map_err(keyring)?;
        Ok(Some(fresh))
    }

    async fn lock_accounts(&self) -> Result<File, KeyringError> {
        let path = self.0.setup.paths.state().join("accounts");
        let locked = tokio::task::spawn_blocking(move || stored::lock(&path)).await;
        Ok(locked.map_err(|_| KeyringError::Silent)?.map_err(stored::StoredError::from)?)
    }
}
