//! `/login` and `/logout`.

use std::sync::Arc;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use picket_agent::Agent;
use picket_agent::inference::{KeySource, LoginError, LoginUi, ProviderStatus};
use picket_models::llama::PROVIDER as LLAMA;
use picket_models::registry::why_refused;
use picket_trust::keyring::Keyring;
use picket_trust::paths::Paths;
use picket_tui::{Interface, Row};

use crate::commands::auth::without_keyring;

/// The provider that `name` names, or the one that the user picks.
async fn choose(
    name: &str,
    title: &str,
    mut providers: Vec<ProviderStatus>,
    ui: &Interface,
) -> anyhow::Result<Option<ProviderStatus>> {
    let index = if name.is_empty() {
        let row = |provider: &ProviderStatus| {
            let key = provider.source.map(|source| format!(" · has a key from {source}")).unwrap_or_default();
            Row::new(&provider.id, format!("{}{key}", provider.name))
        };
        ui.pick(title, providers.iter().map(row).collect(), 0).await
    } else {
        Some(
            providers
                .iter()
                .position(|provider| provider.id == name)
                .ok_or_else(|| LoginError::NoProvider(name.to_owned()))?,
        )
    };
    Ok(index.map(|index| providers.swap_remove(index)))
}

pub(super) async fn log_in(name: &str, ui: &Interface, agent: &Agent, paths: &Paths) -> anyhow::Result<()> {
    let inference = agent.parts().inference.clone();
    let mut providers = inference.providers();
    providers.retain(|provider| provider.oauth || provider.origin.is_some() || provider.id == LLAMA);
    if let Some(why) = why_refused(name).filter(|_| providers.iter().all(|provider| provider.id != name)) {
        bail!(why);
    }
    let Some(provider) = choose(name, "Log in", providers, ui).await? else { return Ok(()) };
    if provider.id == LLAMA {
        return super::llama::connect(ui, agent).await.map(drop);
    }
    if let Err(error) = Keyring::new(paths).check().await {
        return Err(without_keyring(error, Some(provider)));
    }
    let id = &provider.id;
    let by_key = match (provider.oauth, &provider.origin) {
        (true, Some(_)) => {
            ui.menu("Log in", id, &["With an account", "With an API key"]).await.map(|choice| choice == 1)
        }
        (oauth, _) => Some(!oauth),
    };
    match (by_key, &provider.origin) {
        (None, _) => return Ok(()),
        (Some(true), Some(origin)) => {
            let text = format!("Paste the API key for {id}.\nIt is kept in the keyring, and sent only to {origin}.");
            let Some(key) = ui.ask_secret("Log in", &text).await else { return Ok(()) };
            inference.login(id, key.into()).await?;
        }
        _ => {
            inference
                .login_oauth(id, Arc::new(Flow { ui: ui.clone(), provider: id.clone(), in_zone: provider.in_zone }))
                .await?
        }
    }
    ui.say(format!("Logged in to {id}"));
    agent.selection().refresh_model();
    if agent.selection().model().is_none_or(|model| !inference.is_available(&model))
        && let Some(model) = inference.default_model(Some(id), None)
    {
        agent.selection().set_model(model).await?;
    }
    Ok(())
}

pub(super) async fn log_out(name: &str, ui: &Interface, agent: &Agent) -> anyhow::Result<()> {
    let inference = agent.parts().inference.clone();
    let mut providers = inference.providers();
    providers.retain(|provider| {
        !name.is_empty() || matches!(provider.source, Some(KeySource::Keyring | KeySource::Account | KeySource::Login))
    });
    ensure!(!providers.is_empty(), "the keyring has no provider's key");
    let Some(ProviderStatus { id, .. }) = choose(name, "Log out", providers, ui).await? else { return Ok(()) };
    ensure!(inference.logout(&id).await?, "the keyring has nothing for {id}");
    ui.say(format!("Removed {id} from the keyring"));
    Ok(())
}

/// An account login. In an extension's, what the user types goes to that extension, and each question says so.
pub(super) struct Flow {
    pub ui: Interface,
    pub provider: String,
    pub in_zone: bool,
}

#[async_trait]
impl LoginUi for Flow {
    fn tell(&self, text: String) {
        self.ui.say(format!("{}: {text}", self.provider));
    }

    async fn ask(&self, text: String, mut choices: Vec<String>) -> Option<String> {
        let text = match self.in_zone {
            true => format!("The extension of {} asks, and gets your answer:\n\n{text}", self.provider),
            false => text,
        };
        if choices.is_empty() {
            return self.ui.ask_text("Log in", &text, "").await;
        }
        let index = self.ui.menu("Log in", &text, &choices.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        Some(choices.swap_remove(index))
    }
}
