//! `pi policy allow`: adds grants to the user's policy, if they would take effect there.

use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use picket_policy::{
    Addresses, Decision, Endpoint, ExtraMount, Grant, Host, HostPattern, Invalid, Method, NetworkRule, PathPattern,
    Policy, Published, Remedy, SystemPackage, Verdict, WorkspacePattern, ZoneName,
};
use picket_run::registry::Registry;
use picket_trust::approval::{save_grants, user_policy_path};
use picket_trust::paths::Paths;
use serde_json::json;
use url::Url;

use super::InForce;
use crate::arguments::Usage;
use crate::output::{self, Format};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// A host, HOST:PORT, *.DOMAIN or a URL
    #[arg(value_name = "HOST", group = "what", value_parser = host)]
    hosts: Vec<HostPattern>,
    /// Only this method
    #[arg(long, requires = "hosts")]
    method: Vec<Method>,
    /// Only paths like this one
    #[arg(long, requires = "hosts", value_name = "GLOB")]
    path: Vec<PathPattern>,
    /// A private address or range to which the name may resolve
    #[arg(long, value_name = "RANGE")]
    address: Vec<Addresses>,
    /// The hosts that your own npm, pip, cargo or go is set up to use
    #[arg(long, group = "what", value_name = "CLIENT")]
    registry: Vec<Registry>,
    /// Make this port of the sandbox's localhost the host's
    #[arg(long, group = "what", value_name = "PORT")]
    forward: Vec<NonZeroU16>,
    /// Stop asking about this tool
    #[arg(long, group = "what", value_name = "NAME")]
    tool: Vec<String>,
    /// Add a model to models.allow
    #[arg(long, group = "what", value_name = "PROVIDER/MODEL")]
    model: Vec<String>,
    /// Add an extension to extensions.allow
    #[arg(long, group = "what", value_name = "SOURCE")]
    extension: Vec<String>,
    /// Let the sandbox read a .env file or a private key that is hidden by default
    #[arg(long, group = "what", value_name = "PATTERN")]
    show: Vec<WorkspacePattern>,
    /// Lead this port of the host's localhost to the tools zone
    #[arg(long, group = "what", value_name = "PORT[:ZONE_PORT]")]
    publish: Vec<Published>,
    /// Mount a host path, read-only unless it ends in ":rw"
    #[arg(long, group = "what", value_name = "PATH[:rw]")]
    mount: Vec<String>,
    /// Add a system package to the image
    #[arg(long, group = "what", value_name = "NAME")]
    package: Vec<SystemPackage>,
    /// The hosts are for this zone alone
    #[arg(long, value_name = "NAME")]
    zone: Option<ZoneName>,
    /// For this project alone
    #[arg(long)]
    project: bool,
}

pub fn host(text: &str) -> Result<HostPattern, Invalid> {
    let pattern = match Url::parse(text).ok().filter(|_| text.contains("://")) {
        Some(url) => HostPattern::from(&Endpoint::from_url(&url)?),
        None => text.parse()?,
    };
    pattern.check_grantable().map(|()| pattern)
}

pub async fn run(args: Args, paths: &Paths, format: Format) -> anyhow::Result<()> {
    let here = InForce::here(paths)?;
    let project = args.project.then(|| here.workspace.root.root());

    let mut grants = args.grants(paths, here.workspace.root.root()).await?;
    for grant in &grants {
        check(&here.policy, grant)?;
    }
    // A mount that is refused would stop every run.
    if grants.iter().any(|grant| matches!(grant, Grant::Mount(_))) {
        here.workspace.view(here.policy.clone().with_session_grants(&grants, &paths.home).into(), paths)?;
    }
    // A list that is not set allows everything, and a first entry would narrow it.
    let is_moot = |grant: &mut Grant| {
        !matches!(grant, Grant::Host(_) | Grant::ZoneHost(..) | Grant::Forward(_))
            && verdict(&here.policy, grant).is_some_and(|now| now.is_allowed())
    };
    let moot: Vec<_> = grants.extract_if(.., is_moot).map(|grant| grant.to_string()).collect();
    if !grants.is_empty() {
        save_grants(paths, &grants, project)?;
    }

    let (path, added) = (user_policy_path(paths), grants.iter().map(Grant::to_string).collect::<Vec<_>>());
    format.report(&json!({ "path": path, "added": added, "alreadyAllowed": moot }), || {
        moot.iter().for_each(|grant| output::line(format!("Already allowed: {grant}")));
        if !added.is_empty() {
            output::line(format!("Allowed {} in {}.", added.join(", "), path.display()));
            output::line("A session that is under way takes it with /reload.");
        }
    })
}

impl Args {
    async fn grants(self, paths: &Paths, workspace: &Path) -> anyhow::Result<Vec<Grant>> {
        fn listed<T: Clone>(list: &[T]) -> Option<Vec<T>> {
            (!list.is_empty()).then(|| list.to_vec())
        }
        let (methods, paths_allowed, addresses) = (listed(&self.method), listed(&self.path), listed(&self.address));
        let rule = |host| NetworkRule {
            host,
            methods: methods.clone(),
            paths: paths_allowed.clone(),
            addresses: addresses.clone(),
        };
        let mut hosts = self.hosts;
        for registry in self.registry {
            for url in registry.urls(paths, workspace).await? {
                let host = HostPattern::from(&Endpoint::from_url(&url)?);
                if !hosts.contains(&host) {
                    hosts.push(host);
                }
            }
        }
        ensure!(self.zone.is_none() || !hosts.is_empty(), Usage("--zone goes with a host or --registry".to_owned()));
        let grant = |rule| match self.zone.clone() {
            Some(zone) => Grant::ZoneHost(zone, rule),
            None => Grant::Host(rule),
        };
        let mut grants: Vec<_> = hosts.into_iter().map(rule).map(grant).collect();
        grants.extend(self.forward.into_iter().map(|port| Grant::Forward(port.get())));
        grants.extend(self.tool.into_iter().map(Grant::Tool));
        grants.extend(self.model.into_iter().map(Grant::Model));
        grants.extend(self.extension.into_iter().map(Grant::Extension));
        grants.extend(self.show.into_iter().map(Grant::Show));
        grants.extend(self.publish.into_iter().map(Grant::Publish));
        grants.extend(self.package.into_iter().map(Grant::Package));
        for mount in self.mount.iter().map(|named| ExtraMount::split(named)) {
            let path = paths.expand(&mount.path);
            let path = path.canonicalize().with_context(|| format!("cannot mount {}", path.display()))?;
            grants.push(Grant::Mount(ExtraMount { path, ..mount }));
        }
        Ok(grants)
    }
}

/// Refuses a grant that a lock or a denial would make void.
pub fn check(policy: &Policy, grant: &Grant) -> anyhow::Result<()> {
    match (verdict(policy, grant), policy.remedy(grant.clone())) {
        (Some(verdict), _)
            if verdict.decision == Decision::Deny && !matches!(verdict.remedy, Some(Remedy::Grant(_))) =>
        {
            bail!("{verdict} Nothing was changed")
        }
        (_, locked @ Remedy::Locked(_)) => bail!("cannot allow {grant}. {locked} Nothing was changed"),
        _ => Ok(()),
    }
}

/// What policy says today about the subject of a grant. `None` for a wildcard.
fn verdict(policy: &Policy, grant: &Grant) -> Option<Verdict> {
    Some(match grant {
        Grant::Host(rule) | Grant::ZoneHost(_, rule) => policy.connection(&rule.host.endpoint()?),
        Grant::Forward(port) => policy.connection(&Endpoint { host: Host::loopback(), port: *port }),
        Grant::Tool(name) => policy.tool(name),
        Grant::Model(name) => {
            let (provider, id) = name.split_once('/').unwrap_or((name, ""));
            policy.model(provider, id)
        }
        Grant::Extension(source) => policy.extension(source),
        _ => return None,
    })
}
