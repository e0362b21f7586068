//! `/llama`: the models of llama.cpp's router.

use std::time::Duration;

use anyhow::{Context, ensure};
use picket_agent::Agent;
use picket_models::llama::{Entry, PROVIDER, Router, USUAL_ADDRESS, hub};
use picket_tui::{Interface, Row};

const POLL: Duration = Duration::from_millis(300);

/// Asks for the router's address and its key. Says whether the user gave them.
pub(super) async fn connect(ui: &Interface, agent: &Agent) -> anyhow::Result<bool> {
    let inference = agent.parts().inference.clone();
    let known = inference.llama_router().await.ok().flatten().map(|router| router.base_url);
    let usual = known.as_deref().map_or(USUAL_ADDRESS, |known| known.trim_end_matches("/v1"));
    let question = format!("The router's address. Leave it empty for {usual}.");
    let Some(address) = ui.ask_text(PROVIDER, &question, "").await else { return Ok(false) };
    let question = "Its API key, which is kept in the keyring. Leave it empty if there is none.";
    let Some(key) = ui.ask_secret(PROVIDER, question).await else { return Ok(false) };
    inference.set_llama_address(Some(address.trim()).filter(|it| !it.is_empty()).unwrap_or(usual))?;
    if !key.trim().is_empty() {
        inference.login(PROVIDER, key.into()).await?;
    }
    take_up(agent).await?;
    ui.say(format!("Connected to {PROVIDER}"));
    Ok(true)
}

pub(super) async fn manage(ui: &Interface, agent: &Agent) -> anyhow::Result<()> {
    let inference = agent.parts().inference.clone();
    if inference.llama_router().await?.is_none() && !connect(ui, agent).await? {
        return Ok(());
    }
    let router = inference.llama_router().await?.context("models.json lists the models of llama.cpp itself")?;
    let mut entries = router.entries().await?;
    entries.sort_by(|a, b| (!a.is_loaded(), &a.id).cmp(&(!b.is_loaded(), &b.id)));
    let rows = entries.iter().map(|entry| Row::new(&entry.id, entry.state()));
    let rows = rows.chain([Row::new("Download a model", "from Hugging Face")]).collect();
    let outcome = match ui.pick("llama.cpp models", rows, 0).await.map(|index| entries.get(index)) {
        None => Ok(None),
        Some(None) => download(ui, &router).await,
        Some(Some(entry)) if entry.is_loaded() || entry.is_busy() => unload(ui, &router, &entry.id).await,
        Some(Some(entry)) => load(ui, &router, &entry.id, &entries).await,
    };
    take_up(agent).await?;
    outcome?.into_iter().for_each(|done| ui.say(done));
    Ok(())
}

/// Lists the router's models afresh, and takes one if the session has no other.
async fn take_up(agent: &Agent) -> anyhow::Result<()> {
    let inference = agent.parts().inference.clone();
    inference.discover_llama_models().await?;
    if agent.selection().model().is_none_or(|model| !inference.is_available(&model))
        && let Some(model) = inference.default_model(Some(PROVIDER), None)
    {
        agent.selection().set_model(model).await?;
    }
    Ok(())
}

async fn load(ui: &Interface, router: &Router, id: &str, entries: &[Entry]) -> anyhow::Result<Option<String>> {
    let loaded: Vec<_> = entries.iter().filter(|entry| entry.is_loaded()).map(|entry| entry.id.as_str()).collect();
    if !loaded.is_empty() {
        let text = format!("These are loaded, perhaps for another client:\n{}", loaded.join("\n"));
        match ui.menu("Load", &text, &["Keep them loaded", "Unload them first"]).await {
            None => return Ok(None),
            Some(0) => {}
            Some(_) => {
                for other in loaded {
                    router.unload(other).await?;
                }
            }
        }
    }
    router.load(id).await?;
    let Some(entry) = follow(ui, router, id, "Loading", Entry::is_busy).await? else { return Ok(None) };
    ensure!(entry.is_some_and(|entry| entry.is_loaded()), "{id} did not load. The router's own output says why");
    Ok(Some(format!("Loaded {id}. Choose it with /model")))
}

async fn unload(ui: &Interface, router: &Router, id: &str) -> anyhow::Result<Option<String>> {
    if ui.menu("Unload", id, &["Unload it", "Leave it as it is"]).await != Some(0) {
        return Ok(None);
    }
    router.unload(id).await?;
    let ended = follow(ui, router, id, "Unloading", |entry| entry.is_loaded() || entry.is_busy()).await?;
    Ok(ended.map(|_| format!("Unloaded {id}")))
}

async fn download(ui: &Interface, router: &Router) -> anyhow::Result<Option<String>> {
    let Some(name) = choose_download(ui, router).await? else { return Ok(None) };
    router.download(&name).await?;
    if follow(ui, router, &name, "Downloading", Entry::is_busy).await?.is_none() {
        return Ok(None);
    }
    router.rescan().await?;
    let is_there = router.entries().await?.iter().any(|entry| entry.id.starts_with(&name) && entry.state() != "failed");
    ensure!(is_there, "{name} was not downloaded. The router's own output says why");
    Ok(Some(format!("Downloaded {name}")))
}

async fn choose_download(ui: &Interface, router: &Router) -> anyhow::Result<Option<String>> {
    let question = "Words to search Hugging Face for, or OWNER/REPOSITORY[:QUANTISATION].";
    let typed = ui.ask_text("Download", question, "").await.map(|typed| typed.trim().to_owned());
    let Some(mut name) = typed.filter(|typed| !typed.is_empty()) else { return Ok(None) };
    if !name.contains('/') {
        let mut found = hub::search(&router.direct, &name).await?;
        ensure!(!found.is_empty(), "Hugging Face has no GGUF model that matches {name}");
        let rows = found.iter().map(|(id, downloads)| Row::new(id, format!("{downloads} downloads")));
        let Some(index) = ui.pick("Repository", rows.collect(), 0).await else { return Ok(None) };
        name = found.swap_remove(index).0;
    }
    if name.contains(':') {
        return Ok(Some(name));
    }
    let hub::Repository { is_gated, quantisations } = hub::repository(&router.direct, &name).await?;
    if is_gated {
        ui.say(format!("{name} is gated: ask for access on its page, and start the router with HF_TOKEN"));
    }
    if quantisations.is_empty() {
        return Ok(Some(name));
    }
    let rows = quantisations.iter().map(|(it, bytes)| Row::new(it, format!("{:.1} GB", *bytes as f64 / 1e9)));
    let usual = quantisations.iter().position(|(it, _)| it == "Q4_K_M").unwrap_or(0);
    Ok(ui.pick("Quantisation", rows.collect(), usual).await.map(|index| format!("{name}:{}", quantisations[index].0)))
}

/// Waits while `goes_on`, and gives the model's entry then. `None` when the user stops waiting first.
async fn follow(
    ui: &Interface,
    router: &Router,
    id: &str,
    title: &str,
    goes_on: fn(&Entry) -> bool,
) -> anyhow::Result<Option<Option<Entry>>> {
    let progress = ui.progress(&format!("{title} {id}"));
    let watching = async {
        loop {
            tokio::time::sleep(POLL).await;
            match router.entries().await?.into_iter().find(|entry| entry.id == id) {
                Some(entry) if goes_on(&entry) => {
                    entry.progress().into_iter().for_each(|it| progress.line(&format!("{it}%")))
                }
                entry => return anyhow::Ok(Some(entry)),
            }
        }
    };
    let choices = ["Let it go on in the background", "Stop it"];
    tokio::select! {
        ended = watching => ended,
        choice = ui.menu(title, id, &choices) => {
            if choice == Some(1) {
                router.unload(id).await?;
            }
            Ok(None)
        }
    }
}
