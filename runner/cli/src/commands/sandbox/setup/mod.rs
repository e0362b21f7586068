//! `pi sandbox setup`: proposes what a project's language needs in the sandbox.
//!
//! A project's files say only which language it is, which of the user's toolchains it wants, and its image. All else
//! comes from the user's own programs, asked outside the project.

mod toolchains;

use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use picket_policy::{Endpoint, Grant, HostPattern, NetworkRule, Policy, Remedy};
use picket_run::Place;
use picket_sandbox::homes::tools_home;
use picket_sandbox::{Engine, ImageSpec, SandboxError};
use picket_trust::approval::{save_grants, user_policy_path};
use picket_trust::audit::Audit;
use picket_trust::files::Beneath;
use picket_trust::paths::Paths;
use picket_trust::project::Trust;
use picket_trust::user::{Question, Topic, User};
use serde_json::{Value, json};
use url::{Host, Url};

use self::toolchains::Language;
use crate::commands::policy::allow::check;
use crate::console::{Console, build_with_progress};
use crate::input::current_folder;
use crate::output::{self, Format};

/// Heads each file that is written into the zone's home. One without it is left alone.
const HEADER: &str = "# Written by `pi sandbox setup`.\n";

const DEVCONTAINERS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

#[derive(Default)]
struct Proposal {
    grants: Vec<Grant>,
    /// Clients' configuration, by its path in the zone's home.
    files: Vec<(&'static str, String)>,
    notes: Vec<String>,
}

/// What a project lacks. Making one changes no policy.
pub struct Setup {
    proposal: Proposal,
    /// With the proposal's grants.
    policy: Policy,
    root: PathBuf,
    home: Beneath,
    paths: Paths,
}

pub async fn run(yes: bool, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let setup = Setup::of(&current_folder()?, paths).await?;
    setup.notes().iter().for_each(output::note);
    let (console, is_empty) = (Console::asking(), setup.is_empty());
    let asks = !is_empty && !yes && console.is_present();
    let is_taken = !is_empty && (yes || setup.is_wanted_by(&console).await);
    if is_taken {
        if let Some((engine, image)) = setup.missing_image().await? {
            build_with_progress(&engine, paths, &image).await.context("nothing was changed")?;
        }
        setup.save()?;
    }
    let grants: Vec<_> = setup.proposal.grants.iter().map(Grant::to_string).collect();
    let files: Vec<_> = setup.proposal.files.iter().map(|(path, _)| path).collect();
    format.report(&json!({ "grants": grants, "files": files, "taken": is_taken }), || {
        let end = match (is_empty, is_taken) {
            (true, _) => "There is nothing to add for this project.",
            (_, true) => "Done. A session that is under way takes it with /reload.",
            (_, false) => "Nothing was changed. To take it: pi sandbox setup --yes",
        };
        output::line(format!("{}{end}", if asks { String::new() } else { setup.change() }));
    })
}

impl Setup {
    /// Whether there is a project to propose anything for. Unlike [`Self::of`], this runs no program.
    pub fn applies_to(root: &Path, cwd: &Path) -> bool {
        Language::ALL.iter().any(|language| language.project(root, cwd).is_some())
            || DEVCONTAINERS.iter().any(|name| root.join(name).is_file())
    }

    pub async fn of(cwd: &Path, paths: &Paths) -> anyhow::Result<Self> {
        let trust = Trust::new(paths, &Audit::new(paths));
        let place = Place::find(cwd, paths, &trust)?;
        place.workspace.check(paths)?;
        let (root, mut policy) = (place.workspace.root.root().to_owned(), place.stored_policy(&trust)?.0);
        let mut proposal = propose(&place, paths).await?;
        proposal.keep_what_works(&place, &mut policy, paths);
        let home = Beneath::open(&tools_home(paths, &root)?)?;
        let is_ours = |path: &str, text: &str| match home.read_text(Path::new(path)) {
            Ok(Some(present)) => present.starts_with(HEADER) && present != format!("{HEADER}{text}"),
            absent => absent.is_ok(),
        };
        proposal.files.retain(|(path, text)| is_ours(path, text));
        Ok(Self { proposal, policy, root, home, paths: paths.clone() })
    }

    pub fn is_empty(&self) -> bool {
        self.proposal.grants.is_empty() && self.proposal.files.is_empty()
    }

    /// What could not be proposed, and why.
    pub fn notes(&self) -> &[String] {
        &self.proposal.notes
    }

    pub async fn is_wanted_by(&self, user: &dyn User) -> bool {
        let question = Question {
            topic: Topic::Sandbox,
            asker: None,
            title: "Set the sandbox up like this?".to_owned(),
            detail: self.change(),
            choices: vec!["No".to_owned(), "Yes".to_owned()],
            safe_choice: 0,
        };
        user.choose(question).await == Some(1)
    }

    /// To be built before [`Self::save`]: a policy that names an image which cannot be built would stop every run.
    pub async fn missing_image(&self) -> Result<Option<(Engine, ImageSpec)>, SandboxError> {
        if !self.proposal.grants.iter().any(|grant| matches!(grant, Grant::Package(_) | Grant::Image(_))) {
            return Ok(None);
        }
        let sandbox = &self.policy.sandbox;
        let (engine, image) = (Engine::connect(&self.paths, sandbox).await?, ImageSpec::of(sandbox));
        let is_missing = matches!(engine.image(&image).await, Err(SandboxError::ImageMissing { .. }));
        Ok(is_missing.then_some((engine, image)))
    }

    pub fn save(&self) -> anyhow::Result<()> {
        save_grants(&self.paths, &self.proposal.grants, Some(&self.root))?;
        self.proposal.files.iter().try_for_each(|(path, text)| {
            write_into(&self.home, Path::new(path), text)
                .with_context(|| format!("cannot write ~/{path} in the tools zone"))?;
            Ok(picket_sandbox::homes::note_given(self.home.root(), Path::new(path))?)
        })
    }

    fn change(&self) -> String {
        self.proposal.describe(&user_policy_path(&self.paths))
    }
}

async fn propose(place: &Place, paths: &Paths) -> anyhow::Result<Proposal> {
    let (workspace, mut proposal) = (&place.workspace, Proposal::default());
    let (root, view) = (workspace.root.root(), place.narrow_view()?);
    let image = devcontainer_image(&workspace.root)?;
    for language in Language::ALL {
        let Some(folder) = language.project(root, &workspace.cwd) else { continue };
        if image.is_none() {
            proposal.grants.extend(language.toolchain(&workspace.root, folder, paths).await);
        }
        if let Some(own) =
            language.own_folder().map(|name| folder.join(name)).filter(|own| !view.private_folders().contains(own))
        {
            proposal.grants.push(Grant::Private(picket_policy::WorkspacePattern::literal(view.relative(&own))?));
        }
        let Some(registry) = language.registry() else {
            proposal.notes.push(format!(
                "{language:?}: name your repository's host with `pi policy allow`, or when a session asks."
            ));
            continue;
        };
        match tokio::try_join!(registry.urls(paths, root), registry.configuration(paths, root)) {
            Ok((urls, files)) => {
                proposal.files.extend(files);
                for url in urls {
                    proposal.grants.push(way_to(&url).await?);
                }
            }
            Err(error) => proposal.notes.push(format!("{language:?}: {error:#}")),
        }
    }
    proposal.grants.extend(image.map(Grant::Image));
    Ok(proposal)
}

/// One that is built from a Dockerfile is not proposed: that would run the project's code with the network.
fn devcontainer_image(workspace: &Beneath) -> anyhow::Result<Option<String>> {
    for name in DEVCONTAINERS {
        let Some(mut text) = workspace.read_text(Path::new(name))? else { continue };
        json_strip_comments::strip(&mut text)?;
        let config: Value = serde_json::from_str(&text).with_context(|| format!("{name} is not JSON"))?;
        let is_name =
            |image: &&str| image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./:@_-".contains(&byte));
        return Ok(config["image"].as_str().filter(|image| !image.is_empty()).filter(is_name).map(str::to_owned));
    }
    Ok(None)
}

/// A registry of the user's may be on their own machine, or at an address of their company's.
async fn way_to(url: &Url) -> anyhow::Result<Grant> {
    let endpoint = Endpoint::from_url(url)?;
    let addresses: Vec<IpAddr> = match url.host() {
        Some(Host::Domain("localhost") | Host::Ipv4(std::net::Ipv4Addr::LOCALHOST)) => {
            return Ok(Grant::Forward(endpoint.port));
        }
        Some(Host::Domain(name)) => {
            tokio::net::lookup_host((name, endpoint.port)).await.into_iter().flatten().map(|it| it.ip()).collect()
        }
        _ => Vec::new(),
    };
    let is_private = |address: &&IpAddr| match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    };
    let private: Vec<_> =
        addresses.iter().filter(is_private).map(|it| it.to_string().parse()).collect::<Result<_, _>>()?;
    let addresses = Some(private).filter(|private| !private.is_empty());
    Ok(Grant::Host(NetworkRule { host: HostPattern::from(&endpoint), methods: None, paths: None, addresses }))
}

impl Proposal {
    /// Leaves out what policy has already, and says why a lock or a denial keeps something out. `policy` gains the rest.
    fn keep_what_works(&mut self, place: &Place, policy: &mut Policy, paths: &Paths) {
        let values = |policy: &Policy| {
            policy.entries().into_iter().map(|it| (it.key, it.value)).collect::<std::collections::BTreeSet<_>>()
        };
        for grant in std::mem::take(&mut self.grants) {
            let with = policy.clone().with_session_grants(std::slice::from_ref(&grant), &paths.home);
            let is_locked = matches!(policy.remedy(grant.clone()), Remedy::Locked(_));
            if !is_locked && values(&with) == values(policy) {
                continue;
            }
            match check(policy, &grant).and_then(|()| Ok(place.workspace.view(Arc::new(with.clone()), paths)?)) {
                Ok(_) => {
                    *policy = with;
                    self.grants.push(grant);
                }
                Err(error) => self.notes.push(format!("Left out {grant}: {error:#}")),
            }
        }
    }

    fn describe(&self, policy: &Path) -> String {
        let lead = (!self.grants.is_empty()).then(|| format!("For this project, in {}:\n", policy.display()));
        let grants = self.grants.iter().map(|grant| format!("  + {grant}\n"));
        let file = |(path, text): &(&str, String)| {
            format!(
                "In the tools zone's ~/{path}:\n{}",
                text.lines().map(|line| format!("  + {line}\n")).collect::<String>()
            )
        };
        lead.into_iter().chain(grants).chain(self.files.iter().map(file)).collect()
    }
}

/// The home is a zone's, so no link in it is followed out of it, and nothing that is there is opened.
fn write_into(home: &Beneath, path: &Path, text: &str) -> std::io::Result<()> {
    home.dir().create_dir_all(Path::new(".").join(path.parent().unwrap_or(path)))?;
    home.dir().remove_file(path).ok();
    let mut file = home.dir().open_with(path, cap_std::fs::OpenOptions::new().write(true).create_new(true))?;
    write!(file, "{HEADER}{text}")
}
