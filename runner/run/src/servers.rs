//! Seats the plan's MCP servers, and decides what each gets of the host's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use picket_agent::inference::Inference;
use picket_image::files;
use picket_image::layout::{CACHE, HOME};
use picket_mcp::config::{Definition, FILE};
use picket_mcp::{COPY_MARK, Launch, McpError, Seat, Steward, without_credentials};
use picket_policy::{Endpoint, HostPattern, Level, Policy, SecretSource, Table, Tier, ZoneId};
use picket_sandbox::egress::{Egress, placeholder};
use picket_trust::keyring::Keyring;
use picket_trust::live::Live;
use picket_trust::paths::Paths;
use picket_trust::user::Topic;
use picket_trust::value::{self, ValueError};
use secrecy::SecretString;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::plan::Plan;
use crate::reconcile::Change;
use crate::registry::{Registry, public};
use crate::site::Purpose;

struct HostSteward {
    zone: ZoneId,
    level: Level,
    /// Whether the user's variables, commands and sign-ins are for this server at all.
    is_own: bool,
    policy: Live<Policy>,
    inference: Inference,
    egress: Egress,
    paths: Paths,
    workspace: PathBuf,
}

impl Change<'_> {
    /// Comes after the extensions have loaded, since one that has `/mcp` takes the place of all this.
    pub(crate) async fn seat_servers(&self, plan: &Plan) {
        let (parts, is_agent) = (&self.site.parts, self.site.purpose == Purpose::Agent);
        let adapter = parts.extensions.command("mcp").filter(|_| is_agent).map(|command| command.origin);
        let list =
            plan.servers.as_ref().filter(|_| adapter.is_none() && (is_agent || self.site.purpose == Purpose::Servers));
        let seats = list.map(|list| list.servers.iter().filter_map(|(server, _)| self.seat(plan, server)).collect());
        parts.mcp.configure(seats, list.is_some_and(|list| list.activates_codemode));
        list.iter().flat_map(|list| &list.problems).for_each(|problem| parts.mcp.tell(problem.clone()));
        if let Some(adapter) =
            adapter.filter(|adapter| adapter.zone.tier == Tier::User && !self.setting.options.resources.no_mcp)
        {
            self.copy_for(adapter.zone, &adapter.name()).await;
        }
    }

    fn seat(&self, plan: &Plan, server: &Definition) -> Option<(Definition, Seat)> {
        let zone = *plan.zones.iter().find(|(_, zone)| zone.servers.contains(&server.name))?.0;
        let (slot, site, paths) = (self.applied.zones.get(&zone)?, self.site, &self.setting.paths);
        let (level, is_ephemeral) = (slot.grants.level, self.setting.options.ephemeral);
        let steward = HostSteward {
            zone,
            level,
            is_own: zone.tier > Tier::Project && !is_ephemeral,
            policy: site.policy.clone(),
            inference: site.parts.inference.clone(),
            egress: site.egress.clone(),
            paths: paths.clone(),
            workspace: plan.view().root().root().to_owned(),
        };
        let seat = Seat {
            zone,
            level,
            handle: slot.zone.clone(),
            network: Arc::new(site.egress.clone()),
            steward: Arc::new(steward),
            keyring: (level == Level::Trusted && !is_ephemeral).then(|| Keyring::new(paths)),
            cwd: plan.cwd().to_owned(),
        };
        Some((server.clone(), seat))
    }

    /// Puts the user's servers where an adapter looks for them, unless the user has put a file of their own there.
    async fn copy_for(&self, zone: ZoneId, adapter: &str) -> Option<()> {
        let (own, copy) = (self.setting.paths.agent.join(FILE), format!("{HOME}/.pi/agent/{FILE}"));
        let link = self.site.parts.extensions.peers().into_iter().find(|peer| peer.zone == zone)?.link;
        let present = tokio::time::timeout(COPY_TIME, files::read(&link, &copy, 1 << 20)).await.ok()?.ok();
        let text = picket_trust::files::read_text(&own).ok()?;
        let present = present.map(|bytes| picket_trust::files::decode(&bytes).parse::<Value>().unwrap_or_default());
        if present.as_ref().map_or(text.is_none(), |present| present.get(COPY_MARK).is_none()) {
            return None;
        }
        let (mut content, left_out) = without_credentials(&text.unwrap_or_default());
        let policy = self.site.policy.get();
        content["mcpServers"].as_object_mut()?.retain(|name, _| policy.extension(&format!("mcp:{name}")).is_allowed());
        // The adapter saves its own choices in the copy. They stay until the user's file changes.
        content[COPY_MARK] = hex::encode(Sha256::digest(content.to_string())).into();
        if !left_out.is_empty() {
            let into = if zone.is_main() { String::new() } else { format!(" --zone {zone}") };
            let text = format!(
                "{adapter} does not get these MCP servers, whose entries may hold a credential: {}. To give it the \
                 whole file: pi sandbox import --force {}{into}",
                left_out.join(", "),
                own.display()
            );
            self.setting.front.user.warn(Topic::General, text);
        }
        present.is_none_or(|present| present[COPY_MARK] != content[COPY_MARK]).then_some(())?;
        tokio::time::timeout(COPY_TIME, files::write(&link, &copy, format!("{content:#}\n").as_bytes()))
            .await
            .ok()?
            .ok()
    }
}

const COPY_TIME: std::time::Duration = std::time::Duration::from_secs(10);

impl HostSteward {
    /// Why the server may have none of the host's own values, if that is so.
    fn bar(&self, policy: &Policy) -> Option<String> {
        let mut locks =
            [Table::Secrets, Table::Sandbox].into_iter().filter_map(|it| Some((it, policy.locks.get(&it)?)));
        match locks.next().filter(|_| self.zone.tier != Tier::Team) {
            _ if !self.is_own => {
                Some("a project's server, or one of an ephemeral run, gets no value of the host's".to_owned())
            }
            lock => lock.map(|(table, lock)| format!("`{table}` is locked by the {lock}")),
        }
    }

    fn variable(&self, name: &str) -> Result<String, McpError> {
        let (policy, zone) = (self.policy.get(), self.zone.table());
        let inside = if self.level == Level::Trusted { policy.inside(self.zone) } else { Policy::default() };
        if let Some(secret) = inside.secrets.keys().find(|secret| secret.as_str() == name) {
            return Ok(placeholder(secret));
        }
        let holds_it = |from: &SecretSource| matches!(from, SecretSource::Variable(own) if own.as_str() == name);
        let secret = policy.secrets.iter().find(|(own, secret)| own.as_str() == name || holds_it(&secret.value.from));
        let withheld = |why: String| Err(McpError::Withheld(why));
        match (secret, self.bar(&policy)) {
            (Some((secret, _)), _) => {
                withheld(format!("{name} is a secret. Write ${{{secret}}}, and add \"{zone}\" to its `zones`"))
            }
            _ if self.inference.is_key_variable(name) => {
                withheld(format!("{name} holds a provider's key, which stays on the host"))
            }
            (_, Some(bar)) if inside.sandbox.env.iter().all(|passed| passed.value.as_str() != name) => {
                withheld(format!("{bar}. Make {name} a secret whose `zones` has \"{zone}\""))
            }
            _ => Ok(std::env::var(name).map_err(|_| ValueError::Unset(name.to_owned()))?),
        }
    }

    /// Leads a package client to the user's registries, and lets it download from them.
    async fn ready_client(&self, registry: Registry, variables: &[&str], launch: &mut Launch) -> Option<()> {
        let urls = registry.urls(&self.paths, &self.workspace).await.ok()?;
        let endpoints: Vec<_> = urls.iter().filter_map(|url| Endpoint::from_url(url).ok()).collect();
        let first = public(urls.first()?.as_str())?;
        let direct = if endpoints.iter().any(|it| it.host.is_loopback()) { &["NO_PROXY", "no_proxy"][..] } else { &[] };
        let values =
            variables.iter().map(|name| (name, first.clone())).chain(direct.iter().map(|name| (name, String::new())));
        values.for_each(|(name, value)| _ = launch.env.entry((*name).to_owned()).or_insert(value));
        let hosts =
            if self.zone.tier > Tier::Project { endpoints.iter().map(HostPattern::from).collect() } else { Vec::new() };
        self.egress.allow_downloads(self.zone, hosts).await.ok()
    }
}

#[async_trait]
impl Steward for HostSteward {
    async fn resolve(&self, written: &str) -> Result<SecretString, McpError> {
        if let Some(command) = written.strip_prefix('!') {
            return match self.bar(&self.policy.get()) {
                Some(bar) => Err(McpError::Withheld(format!("{bar}, so its command is not run"))),
                None => Ok(value::run(command, &self.paths, &self.workspace).await?),
            };
        }
        value::variables(written).iter().try_for_each(|name| self.variable(name).map(drop))?;
        Ok(value::expand(written, |name| self.variable(name).ok())?)
    }

    async fn provider_key(&self, provider: &str, url: &url::Url) -> Result<SecretString, McpError> {
        if let Some(bar) = self.bar(&self.policy.get()) {
            return Err(McpError::Withheld(format!("{bar}, so its `auth` gets no key")));
        }
        let key = self.inference.key_at(provider, &url.origin().ascii_serialization()).await;
        key.map_err(|failure| McpError::Withheld(failure.message))
    }

    async fn prepare(&self, mut launch: Launch) -> Launch {
        for text in
            launch.args.iter_mut().chain([&mut launch.program, &mut launch.cwd]).filter(|it| it.starts_with("~/"))
        {
            *text = self.paths.expand(&*text).to_string_lossy().into_owned();
        }
        // The workspace is the server's folder, and a project must not put its own code in a user's server's place.
        let is_guarded = self.zone.tier > Tier::Project;
        if Path::new(&launch.program).ends_with("uv") {
            self.ready_client(Registry::Pip, &["UV_DEFAULT_INDEX"], &mut launch).await;
            launch.env.entry("UV_PROJECT_ENVIRONMENT".to_owned()).or_insert(format!("{CACHE}/venv"));
            launch.program = "uv".to_owned();
        }
        match Path::new(&launch.program.clone()).file_name().and_then(|name| name.to_str()) {
            Some("npx") => {
                self.ready_client(Registry::Npm, &["npm_config_registry"], &mut launch).await;
                let quiet = ["--yes", "--no-audit", "--no-fund", "--no-update-notifier"].map(str::to_owned);
                launch.args.splice(..0, quiet.into_iter().chain(is_guarded.then(|| format!("--prefix={CACHE}"))));
                launch.program = "npx".to_owned();
            }
            Some("uvx") => {
                self.ready_client(Registry::Pip, &["UV_DEFAULT_INDEX"], &mut launch).await;
                launch.program = "uvx".to_owned();
            }
            Some(name) if is_guarded && launch.cwd.is_empty() && takes_code_from_folder(name, &launch.args) => {
                launch.cwd = HOME.to_owned();
            }
            _ => {}
        }
        launch
    }
}

fn takes_code_from_folder(program: &str, args: &[String]) -> bool {
    let launchers =
        ["uv", "poetry", "pipenv", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "deno", "go", "cargo", "env"];
    launchers.contains(&program) || args.iter().any(|argument| ["-m", "-c", "-lc", "-e"].contains(&argument.as_str()))
}
