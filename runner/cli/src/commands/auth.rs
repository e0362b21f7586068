//! `pi auth`: providers' keys, in the OS keyring.

use std::io::{self, BufRead, IsTerminal, Read};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use picket_agent::inference::{Inference, LoginError, LoginUi, ProviderStatus, ResolveError, Setup};
use picket_models::registry::why_refused;
use picket_models::{Model, llama};
use picket_run::Run;
use picket_run::layers::Layers;
use picket_trust::keyring::{Keyring, KeyringError};
use picket_trust::live::Live;
use picket_trust::paths::Paths;
use serde_json::json;

use crate::input;
use crate::input::current_folder;
use crate::output::{self, Format};

/// More than any key, and little enough to refuse at once.
const INPUT_LIMIT: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store a provider's key in the keyring. It is asked for, or read from standard input when that is piped
    Login {
        provider: String,
        /// Store a key even if the provider has an account login
        #[arg(long)]
        api_key: bool,
        /// Log in with an account even if standard input is piped
        #[arg(long, conflicts_with = "api_key")]
        account: bool,
    },
    /// Remove a provider's key and tokens from the keyring
    Logout { provider: String },
    /// Say whether a key is at hand: ready (exit code 0), not_ready (1) or invalid (2). Nothing is sent
    Check(Check),
    /// List the providers that have a key, and where it comes from. Keys are never shown
    List {
        /// List every provider
        #[arg(long)]
        all: bool,
    },
    /// Move the keys in Pi's auth.json to the keyring
    Import,
    #[command(hide = true, alias = "print-bearer-token")]
    PrintApiKey {
        #[arg(allow_hyphen_values = true)]
        _options: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Check {
    /// The provider; without one, that of the default model
    #[arg(value_name = "PROVIDER", conflicts_with = "provider")]
    name: Option<String>,
    /// The same as PROVIDER
    #[arg(long)]
    provider: Option<String>,
    /// Check the key that this model would get
    #[arg(long)]
    model: Option<String>,
}

impl Check {
    /// `None` when nothing is named and no model has a key.
    fn model(&self, inference: &Inference) -> Option<Result<Arc<Model>, ResolveError>> {
        match (self.name.as_deref().or(self.provider.as_deref()), &self.model) {
            (provider, Some(pattern)) => Some(inference.resolve(provider, pattern).map(|choice| choice.model)),
            (Some(provider), None) => Some(inference.usual_model(provider)),
            (None, None) => inference.default_model(None, None).map(Ok),
        }
    }
}

/// The providers that need no sandbox. It reads nothing of a project, so it works in any folder.
pub fn without_extensions(paths: &Paths) -> anyhow::Result<Inference> {
    let layers = Layers::read(paths)?;
    let policy = layers.merge(paths, &current_folder()?);
    let team_models = layers.profile.as_ref().map(|profile| profile.root().join("models.json"));
    Ok(Inference::load(Setup { team_models: Live::new(team_models), ..Setup::without_zones(paths, Arc::new(policy)) })?)
}

/// The providers with those of the folder's extensions. `None` when it has none, or they cannot be loaded.
pub(super) async fn with_extensions(run: &Run) -> anyhow::Result<Option<Inference>> {
    let site = run.open_extensions(&current_folder()?).await.unwrap_or_else(|error| {
        output::warning(format!("Extensions' providers are left out: {error:#}"));
        None
    });
    Ok(site.map(|site| site.parts.inference.clone()))
}

pub async fn run(Args { command, format }: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let inference = without_extensions(paths)?;
    inference.new_warnings().into_iter().for_each(output::warning);
    if matches!(&command, Command::Check(args) if args.name.as_deref().or(args.provider.as_deref()) == Some(llama::PROVIDER))
    {
        inference.discover_llama_models().await.err().into_iter().for_each(|failure| output::warning(failure.message));
    }
    let is_known = match &command {
        Command::Login { provider, .. } => status(&inference, provider).is_some(),
        Command::Check(args) => !matches!(args.model(&inference), Some(Err(_))),
        _ => true,
    };
    if is_known {
        return carry_out(command, &inference, paths, format).await;
    }
    // The provider may be an extension's. Only then is a sandbox worth starting.
    let run = Run::new(paths, Default::default(), crate::console::Console::asking().front());
    let work = async { carry_out(command, &with_extensions(&run).await?.unwrap_or(inference), paths, format).await };
    run.closing_after(work).await
}

async fn carry_out(command: Command, inference: &Inference, paths: &Paths, format: Format) -> anyhow::Result<ExitCode> {
    match command {
        Command::Login { provider, api_key, account } => login(inference, paths, &provider, api_key, account).await?,
        Command::Logout { provider } => logout(inference, &provider).await?,
        Command::Check(args) => return check(inference, args, format).await,
        Command::List { all } => list(inference, all, format)?,
        Command::Import => import(inference, format).await?,
        Command::PrintApiKey { .. } => {
            bail!("Picket never prints a key. `pi auth check` says whether there is one")
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn status(inference: &Inference, provider: &str) -> Option<ProviderStatus> {
    inference.providers().into_iter().find(|status| status.id == provider)
}

async fn login(
    inference: &Inference,
    paths: &Paths,
    provider: &str,
    api_key: bool,
    account: bool,
) -> anyhow::Result<()> {
    if let (None, Some(why)) = (status(inference, provider), why_refused(provider)) {
        bail!(why);
    }
    if let Err(error) = Keyring::new(paths).check().await {
        return Err(without_keyring(error, status(inference, provider)));
    }
    let unknown = || LoginError::NoProvider(provider.to_owned());
    let status = status(inference, provider).ok_or_else(unknown)?;
    if account || status.oauth && !api_key && (status.in_zone || io::stdin().is_terminal()) {
        inference.login_oauth(provider, Arc::new(Terminal)).await?;
        output::line(match status.origin.filter(|_| !status.in_zone) {
            Some(origin) => format!("Logged in to {provider}. The login is in the keyring, bound to {origin}."),
            None => format!("Logged in to {provider}. The tokens are in the keyring, for its extension's zone alone."),
        });
        return Ok(());
    }
    let Some(origin) = status.origin else {
        ensure!(
            provider != llama::PROVIDER,
            "{provider} has no address yet. Set {}, or run /llama in pi",
            llama::ADDRESS_VARIABLE
        );
        // Its address may only lack a variable.
        let reason = inference.usual_model(provider).ok().filter(|model| model.missing_variable().is_some());
        return Err(reason
            .and_then(|model| inference.check(&model).err())
            .map_or_else(|| unknown().into(), Into::into));
    };
    output::note(format!("The key for {provider} will be sent only to {origin}."));
    let key = input::hidden("API key: ", INPUT_LIMIT)?.ok_or(LoginError::NotAKey)?;
    inference.login(provider, key.into()).await?;
    output::line(format!("Stored the key for {provider} in the keyring, bound to {origin}."));
    Ok(())
}

pub fn without_keyring(error: KeyringError, provider: Option<ProviderStatus>) -> anyhow::Error {
    let variable =
        provider.and_then(|provider| provider.variable).map(|name| format!("set {name}, ")).unwrap_or_default();
    anyhow::anyhow!(
        "{error}.\nInstead, {variable}give `apiKey` in models.json as \"$VAR\" or \"!command\", or pass --api-key"
    )
}

async fn logout(inference: &Inference, provider: &str) -> anyhow::Result<()> {
    output::line(match inference.logout(provider).await? {
        true => format!("Removed {provider} from the keyring."),
        false => format!("The keyring has nothing for {provider}."),
    });
    if let Some(source) = status(inference, provider).and_then(|status| status.source) {
        output::note(format!("It still has a key from {source}."));
    }
    Ok(())
}

async fn check(inference: &Inference, args: Check, format: Format) -> anyhow::Result<ExitCode> {
    let (code, provider, source, reason) = match args.model(inference) {
        None => (1, None, None, Some(inference.no_model().message)),
        Some(Err(error)) => (2, args.name.or(args.provider), None, Some(error.to_string())),
        Some(Ok(model)) => match inference.verify(&model).await {
            Ok(source) => (0, Some(model.provider.clone()), Some(source), None),
            Err(failure) => (1, Some(model.provider.clone()), None, Some(failure.message)),
        },
    };
    let status = ["ready", "not_ready", "invalid"][usize::from(code)];
    format.report(&json!({"status": status, "provider": provider, "source": source, "reason": reason}), || {
        output::line(status);
        reason.iter().for_each(output::note);
    })?;
    Ok(code.into())
}

fn list(inference: &Inference, all: bool, format: Format) -> anyhow::Result<()> {
    let mut providers = [inference.providers(), inference.stored_only()].concat();
    providers.retain(|provider| all || provider.source.is_some() || provider.problem.is_some());
    format.report(&providers, || {
        if providers.is_empty() {
            return output::line(
                "No keys. `pi auth login PROVIDER` stores one, and `pi auth list --all` names the providers.",
            );
        }
        let cells = |provider: &ProviderStatus| {
            let source = provider.source.map_or_else(|| "none".to_owned(), |source| source.to_string());
            let [origin, variable] = [&provider.origin, &provider.variable].map(|it| it.clone().unwrap_or_default());
            [provider.id.clone(), source, origin, variable]
        };
        output::table(&["PROVIDER", "KEY FROM", "ORIGIN", "VARIABLE"], providers.iter().map(cells));
        providers.iter().filter_map(|provider| provider.problem.as_ref()).for_each(output::note);
    })
}

async fn import(inference: &Inference, format: Format) -> anyhow::Result<()> {
    let report = inference.import().await?;
    format.report(&report, || {
        if report.is_empty() {
            output::line("Pi's auth.json has nothing to move.");
        }
        for entry in &report {
            let outcome = if entry.moved { "moved to the keyring," } else { "left in auth.json:" };
            output::line(format!("{}: {outcome} {}", entry.provider, entry.detail));
        }
    })
}

/// An account login, on standard error and standard input.
pub(super) struct Terminal;

#[async_trait]
impl LoginUi for Terminal {
    fn tell(&self, text: String) {
        output::note(text);
    }

    async fn ask(&self, text: String, choices: Vec<String>) -> Option<String> {
        output::note(text);
        for (index, choice) in choices.iter().enumerate() {
            output::note(format!("  {}. {choice}", index + 1));
        }
        // On a thread of its own, because the runtime would wait at exit for a line that never comes.
        let (typed, line) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || typed.send(io::stdin().lock().take(INPUT_LIMIT).lines().next()));
        let line = line.await.ok()??.ok()?.trim().to_owned();
        let numbered = line.parse::<usize>().ok().and_then(|number| choices.get(number.checked_sub(1)?));
        Some(numbered.cloned().unwrap_or(line))
    }
}
