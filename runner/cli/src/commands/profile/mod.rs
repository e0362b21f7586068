//! `pi profile`: signing a team's setup, and adopting it.

mod sign;

use std::path::PathBuf;
use std::process::ExitCode;

use picket_run::layers::system_layer;
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use picket_trust::profile::{Adoption, Profiles, Signer, Source};
use serde_json::json;

use super::signing::programs;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Try a folder's profile, then write a manifest of its files and an SSH signature over that
    Sign(sign::Args),
    /// Pin the signers, and put a verified copy of a profile in force
    Use {
        /// A folder, or a git URL with an optional #branch
        #[arg(value_name = "DIR|URL")]
        source: String,
        /// A file of OpenSSH public keys, one a line. May be repeated
        #[arg(long, value_name = "PUBKEY_FILE", required = true)]
        signer: Vec<PathBuf>,
    },
    /// Verify the profile in use, and describe it (the default)
    Status,
    /// Take the newest revision, and show what changed
    Update,
    /// Stop using the profile
    Remove,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let Args { action, format } = args;
    let profiles = || anyhow::Ok(Profiles::new(paths, system_layer()?.as_ref()));
    let audit = Audit::new(paths);
    match action.unwrap_or(Action::Status) {
        Action::Sign(args) => sign::run(args, paths, format).await?,
        Action::Use { source, signer } => {
            let signers = read_signers(&signer)?;
            adopted(&profiles()?.adopt(Source::parse(&source)?, signers, &programs(paths)?, &audit).await?, format)?;
        }
        Action::Status => return status(&profiles()?, format),
        Action::Update => adopted(&profiles()?.update(&programs(paths)?, &audit).await?, format)?,
        Action::Remove => {
            let removed = profiles()?.remove(&audit)?;
            let text = if removed { "Removed the team profile." } else { "No team profile is in use." };
            format.report(&json!({ "removed": removed }), || output::line(text))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read_signers(files: &[PathBuf]) -> anyhow::Result<Vec<Signer>> {
    Ok(files.iter().map(|path| Signer::read(path)).collect::<Result<Vec<_>, _>>()?.concat())
}

fn adopted(adoption: &Adoption, format: Format) -> anyhow::Result<()> {
    let Adoption { profile, changes, diff, previous_revision } = adoption;
    let (name, revision, signer) = (&profile.manifest.name, profile.manifest.revision, profile.signer.fingerprint());
    let report = json!({
        "name": name,
        "revision": revision,
        "previous_revision": previous_revision,
        "signer": signer,
        "changes": changes,
        "diff": diff,
    });
    format.report(&report, || {
        match previous_revision {
            None => changes.iter().for_each(|change| output::line(change.to_string())),
            Some(_) if changes.is_empty() => output::line("No file has changed."),
            Some(_) => output::line(diff),
        }
        output::line(format!("The team profile {name} is in force: revision {revision}, signed by {signer}."));
    })
}

fn status(profiles: &Profiles, format: Format) -> anyhow::Result<ExitCode> {
    let (pin, active) = (profiles.pin()?, profiles.active());
    let profile = active.as_ref().ok().and_then(Option::as_ref);
    let manifest = profile.map(|profile| &profile.manifest);
    let signers: Vec<_> = pin.iter().flat_map(|pin| pin.next_signers()).map(Signer::fingerprint).collect();
    let notices = profiles.notices()?;
    let report = json!({
        "in_use": pin.is_some(),
        "verified": profile.is_some(),
        "required": profiles.is_required(),
        "problem": active.as_ref().err().map(ToString::to_string),
        "name": pin.as_ref().map(|pin| &pin.name),
        "revision": pin.as_ref().map(|pin| pin.revision),
        "source": pin.as_ref().map(|pin| pin.source.to_string()),
        "digest": pin.as_ref().map(|pin| &pin.digest),
        "signers": signers,
        "signed_by": profile.map(|profile| profile.signer.fingerprint()),
        "expires": manifest.and_then(|manifest| manifest.expires),
        "min_version": manifest.and_then(|manifest| manifest.min_version.as_ref()),
        "update": manifest.and_then(|manifest| manifest.update),
        "notices": notices,
        "copy": profile.map(|profile| profile.root()),
    });
    format.report(&report, || {
        let Some(pin) = &pin else { return output::line("No team profile is in use.") };
        let fields = [
            ("Profile", Some(format!("{}, revision {}", pin.name, pin.revision))),
            ("From", Some(pin.source.to_string())),
            ("Pinned", Some(signers.join(", "))),
            ("Verified", profile.map(|profile| format!("signed by {}", profile.signer.fingerprint()))),
            ("Expires", manifest.and_then(|manifest| manifest.expires).map(|day| day.to_string())),
            ("Updates", manifest.and_then(|manifest| manifest.update).map(|every| format!("by itself, every {every}"))),
            ("Needs", manifest.and_then(|manifest| manifest.min_version.as_ref()).map(|v| format!("Picket {v}"))),
            ("Required", profiles.is_required().then(|| "by the system's policy".to_owned())),
            ("Copy", profile.map(|profile| profile.root().display().to_string())),
        ];
        for (label, value) in fields {
            value.inspect(|value| output::line(format!("{label:9} {value}")));
        }
        notices.iter().for_each(output::warning);
    })?;
    active?;
    Ok(ExitCode::SUCCESS)
}
