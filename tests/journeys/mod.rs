//! A day's work: git, the user's toolchain, servers and grants, with no step outside the agent.

mod beside;
mod git;
mod grants;
mod projects;
mod toolchains;

use crate::support::installed;
use crate::support::model::{ModelServer, Reply};
use crate::support::terminal::Terminal;
use crate::support::world::{World, eventually};

/// A world whose host has the tests' Node.
fn world_with_node() -> World {
    let mut world = World::new();
    world.set_env("PATH", format!("{}:{}", installed::tool("node/bin").display(), std::env::var("PATH").unwrap()));
    world
}

/// A session in a terminal whose model runs each prompt as a bash command.
struct Desk {
    terminal: Terminal,
    model: ModelServer,
    calls: usize,
}

impl Desk {
    fn start(world: &World, args: &[&str]) -> Self {
        let model = ModelServer::with(|seen| match seen.ends_with_tool_result {
            true => Reply::text(format!("Answer {}.", seen.tool_results.len())),
            false => Reply::bash(seen.last_user_text()),
        });
        world.write_agent("models.json", model.models_json());
        Self { terminal: Terminal::ready(world, args), model, calls: 0 }
    }

    fn begin(&mut self, command: &str) -> &mut Terminal {
        self.calls += 1;
        self.terminal.paste(command).submit("")
    }

    #[track_caller]
    fn result(&mut self) -> String {
        self.terminal.wait_for(&format!("Answer {}.", self.calls));
        eventually("the agent is idle", || !self.terminal.text().contains("Working"));
        self.model.tool_results().pop().unwrap().text
    }

    #[track_caller]
    fn bash(&mut self, command: &str) -> String {
        self.begin(command);
        self.result()
    }
}

fn free_port() -> u16 {
    // Below the ports that the kernel hands out, which are never offered.
    (0..100)
        .map(|_| fastrand::u16(20000..30000))
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
