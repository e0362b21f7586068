//! The way to llama.cpp's router, and keeping its list of models.

use std::time::Duration;

use picket_models::llama::{ADDRESS_VARIABLE, PROVIDER, Router};
use picket_models::{Failure, Model};
use picket_trust::stored;
use tokio::time::timeout;

use super::Inference;
use super::auth_file::AuthFile;

/// How long a start waits for the router.
const PATIENCE: Duration = Duration::from_secs(5);

impl Inference {
    /// `None` when no router is set up.
    pub async fn llama_router(&self) -> Result<Option<Router>, Failure> {
        let state = self.state();
        let Some(listing) = &state.files.listing else { return Ok(None) };
        let credentials = self.credentials(&state, &at(&listing.base_url)?).await?.1;
        Ok(Some(Router { base_url: listing.base_url.clone(), credentials, direct: self.0.direct.clone() }))
    }

    /// Keeps the router's address where Pi does, in `auth.json`.
    pub fn set_llama_address(&self, address: &str) -> Result<(), Failure> {
        if let Some(lock) = &self.state().files.lock {
            return Err(Failure::fatal(format!(
                "`models` is locked by the {lock}, so only the team can name a router"
            )));
        }
        at(address)?;
        let saved = AuthFile::replace(&self.0.setup.paths, PROVIDER, ADDRESS_VARIABLE, address);
        saved.and_then(|()| self.reload()).map_err(|error| Failure::fatal(error.to_string()))
    }

    /// Asks the router for its models, if one is set up. After a failure, those that it listed before stay.
    pub async fn discover_llama_models(&self) -> Result<(), Failure> {
        let state = self.state();
        let Some(earlier) = &state.files.listing else { return Ok(()) };
        let failed = |cause: &dyn std::fmt::Display| {
            Failure::fatal(format!("The models of {PROVIDER} cannot be listed: {cause}"))
        };
        let Some(router) = self.llama_router().await.map_err(|failure| failed(&failure))? else { return Ok(()) };
        let listing = timeout(PATIENCE, router.listing(earlier)).await.map_err(|_| failed(&"it does not answer"))?;
        let listing = listing.map_err(|failure| failed(&failure))?;
        if listing != *earlier {
            let path = self.0.setup.router_listing();
            stored::lock(&path).and_then(|_alone| stored::save(&path, &listing)).map_err(|error| failed(&error))?;
            self.reload().map_err(|error| failed(&error))?;
        }
        Ok(())
    }
}

/// A model at the router's address, for the key that any of them would get.
fn at(base_url: &str) -> Result<Model, Failure> {
    let model = Model { provider: PROVIDER.into(), id: "*".into(), base_url: base_url.into(), ..Model::default() };
    model.url().map_err(|error| Failure::fatal(error.to_string()))?;
    Ok(model)
}
