//! `pi profile sign`: nothing is signed that would stop the members who take it.

use std::path::PathBuf;

use picket_agent::host_files::HostFiles;
use picket_agent::settings::SettingsFile;
use picket_agent::tools::BUILT_IN;
use picket_models::Variables;
use picket_models::registry::{self, ModelsFile, Refreshed};
use picket_policy::{Place, Policy};
use picket_run::{Options, Run};
use picket_trust::files;
use picket_trust::paths::Paths;
use picket_trust::profile::{Draft, MANIFEST, Manifest, PACKAGE_LOCK, SIGNATURE, Signer, trust_signers};
use serde_json::json;

use crate::commands::signing::KeyFlag;
use crate::console::Console;
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    dir: PathBuf,
    #[command(flatten)]
    key: KeyFlag,
    /// The revision [default: one more than the folder's manifest has]
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    /// From the next revision on, only the keys in this file may sign. May be repeated
    #[arg(long, value_name = "PUBKEY_FILE")]
    hand_over: Vec<PathBuf>,
    /// Do not load the profile's extensions first
    #[arg(long)]
    no_load: bool,
}

pub async fn run(args: Args, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let (key, heirs) = (args.key.open(paths)?, super::read_signers(&args.hand_over)?);
    let read = || Draft::read(&args.dir, &key, args.revision);
    let draft = read()?;
    let warnings = check(&draft, paths).map_err(|problem| draft.unfit(format!("{problem:#}")))?;

    let run = Run::new(paths, Options { ephemeral: true, ..Options::default() }, Console::asking().front());
    let scratch = tempfile::tempdir()?;
    let tried = async {
        let locked = run.lock_packages(&draft, scratch.path()).await?;
        // With the lock that has just been written.
        let draft = read()?;
        if !args.no_load {
            run.rehearse(&draft, scratch.path()).await?;
        }
        anyhow::Ok((draft, locked))
    };
    let (draft, locked) = run.closing_after(Box::pin(tried)).await?;

    let Manifest { name, revision, files, .. } = draft.sign(&key, &heirs)?;
    let (signer, heirs) = (key.signer().fingerprint(), Vec::from_iter(heirs.iter().map(Signer::fingerprint)));
    let report = json!({
        "name": name,
        "revision": revision,
        "files": files.len(),
        "signer": signer,
        "handed_over_to": heirs,
        "locked": locked,
        "warnings": warnings,
    });
    format.report(&report, || {
        warnings.iter().for_each(output::warning);
        locked.iter().for_each(|source| output::line(format!("Locked {source} in {PACKAGE_LOCK}.")));
        output::line(format!("Signed {name}, revision {revision}, with {signer}."));
        if !heirs.is_empty() {
            output::line(format!("Later revisions must be signed by {}.", heirs.join(" or ")));
        }
        output::line(format!("Share the folder with its {MANIFEST} and {SIGNATURE}."));
    })
}

/// Reads the files as a member's run does. Gives the warnings.
fn check(draft: &Draft, paths: &Paths) -> anyhow::Result<Vec<String>> {
    SettingsFile::read(&HostFiles::default(), &draft.folder().join("settings.json"))?;
    let text = files::read_text(&draft.folder().join("models.json"))?.unwrap_or_default();
    let models = ModelsFile::parse(text).map_err(|cause| anyhow::anyhow!("models.json is not valid: {cause}"))?;
    let (_, problems) = registry::providers(&models, &Refreshed::default(), |_| Variables::default());
    anyhow::ensure!(problems.is_empty(), "in models.json, {}", problems.join("; "));
    let policy = Policy::merge(std::slice::from_ref(&draft.policy), Place::outside_projects(&paths.home));
    trust_signers(&policy)?;
    Ok(policy.dead_rules(&BUILT_IN))
}
