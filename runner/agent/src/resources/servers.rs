//! The MCP servers that the team's, the user's and the project's `mcp.json` add up to.

use std::path::Path;

use picket_mcp::config::{Definition, FILE, File, is_same_name};
use picket_policy::{Level, Tier};
use picket_trust::project::Resources as Project;

use super::Loader;
use super::discovery::Whose;
use super::mounts::{Mounts, ReadOnly};

#[derive(Clone, Debug, Default)]
pub struct ServerList {
    /// Each with what its zone must mount to start it.
    pub servers: Vec<(Definition, Vec<ReadOnly>)>,
    pub activates_codemode: bool,
    pub problems: Vec<String>,
}

impl Loader<'_> {
    /// Whether one of Pi's built-in extensions is on. The last setting that names it counts.
    pub fn has_built_in(&self, name: &str) -> bool {
        let (name, settings) = (format!("builtin:{name}"), self.settings);
        let entries = [settings.team_resources(), settings.user_resources(), settings.project_resources()];
        let last =
            entries.iter().flat_map(|it| &it.extensions).rfind(|it| it.trim_start_matches(['+', '-', '!']) == name);
        self.flags.extensions.contains(&name)
            || (!self.flags.no_extensions && last.is_none_or(|it| !it.starts_with(['-', '!'])))
    }

    /// `None` when the built-in MCP is off.
    pub fn servers(&self, project: Option<&Project>) -> Option<ServerList> {
        if self.flags.no_mcp || !self.has_built_in("mcp") {
            return None;
        }
        let (mut list, mut mounts) =
            (ServerList { activates_codemode: true, ..ServerList::default() }, Mounts::new(self));
        for whose in [self.team.map(Whose::Team), Some(Whose::User), project.map(Whose::Project)].into_iter().flatten()
        {
            let file = self.server_file(whose);
            let is_restricted = matches!(whose, Whose::Project(project) if project.level() != Level::Trusted);
            list.problems.extend(file.problems);
            list.activates_codemode =
                file.auto_enable_codemode.filter(|_| !is_restricted).unwrap_or(list.activates_codemode);
            for server in file.servers {
                let skipped = format!("{}: the MCP server {} is skipped", server.source.display(), server.name);
                let verdict = self.policy.extension(&format!("mcp:{}", server.name));
                let known = list.servers.iter().position(|(known, _)| is_same_name(&known.name, &server.name));
                match known {
                    Some(index) if is_restricted || list.servers[index].0.tier == Tier::Team => {
                        list.problems
                            .push(format!("{skipped}: the {} tier has one of that name", list.servers[index].0.tier));
                    }
                    Some(index) if server.config.is_override() => {
                        list.servers[index].0.config.take_override(server.config)
                    }
                    None if server.config.is_override() => {
                        list.problems.push(format!("{skipped}: it has no `command` or `url`"))
                    }
                    _ if self.is_bound(whose) && !verdict.is_allowed() => list.problems.push(verdict.to_string()),
                    _ => {
                        known.map(|index| list.servers.remove(index));
                        self.mount_server(&server, whose, &mut mounts);
                        list.servers.push((server, mounts.take()));
                    }
                }
            }
        }
        Some(list)
    }

    fn server_file(&self, whose: Whose) -> File {
        let (tier, path) = match whose {
            Whose::Team(profile) => (Tier::Team, profile.join(FILE)),
            Whose::Project(project) => (Tier::Project, project.project().join(".pi").join(FILE)),
            Whose::User | Whose::Flags => (Tier::User, self.paths.agent.join(FILE)),
        };
        let text = match whose {
            Whose::Project(project) => project.snapshot().folder().read_text(&project.dir().join(".pi").join(FILE)),
            _ => self.files.read_text(&path),
        };
        match text {
            Ok(text) => File::parse(&path, tier, &text.unwrap_or_default()),
            Err(error) => File { problems: vec![error.to_string()], ..File::default() },
        }
    }

    /// The program and the scripts that the user's own entry names by their whole paths, or from its folder. Data is not mounted.
    fn mount_server(&self, Definition { config, .. }: &Definition, whose: Whose, mounts: &mut Mounts) {
        let is_script = |path: &Path| {
            picket_trust::imports::is_script(path)
                || path.extension().is_some_and(|it| ["py", "sh", "jar"].map(Into::into).contains(&it.to_owned()))
        };
        let scripts = config.args.iter().filter(|argument| is_script(Path::new(argument)));
        let folder =
            config.args.iter().skip_while(|argument| *argument != "--directory").nth(1).or(config.cwd.as_ref());
        let folder = folder.map(|written| self.paths.expand(written)).unwrap_or_default();
        let named = config.command.iter().chain(scripts).map(|written| folder.join(self.paths.expand(written)));
        let named = named.chain(["pyproject.toml", "package.json"].map(|name| folder.join(name)));
        named
            .filter(|path| matches!(whose, Whose::User) && path.is_absolute())
            .for_each(|path| mounts.add_program(&path));
    }
}
