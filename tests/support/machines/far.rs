//! An engine that cannot see the test's files, behind a real sshd and its own TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use super::engine::{OwnEngine, dockerd, podman};
use super::relay::Relay;
use super::{Authority, authority, issue, script};
use crate::support::world::World;

pub struct FarMachine {
    pub engine: OwnEngine,
    pub authority: Authority,
}

impl FarMachine {
    pub fn docker(world: &mut World) -> Self {
        let authority = authority("the engine's");
        let engine = OwnEngine::start(world, "docker", |store, run| {
            let [certificate, key] = issue(&authority);
            let mut engine = dockerd(store, run);
            for (flag, pem) in [("tlscacert", authority.pem()), ("tlscert", certificate), ("tlskey", key)] {
                fs::write(format!("{run}/{flag}"), pem).unwrap();
                engine.arg(format!("--{flag}={run}/{flag}"));
            }
            engine.args(["--tlsverify", "--host", "tcp://127.0.0.1:2376"]);
            machine(store, run, &engine)
        });
        Self { engine, authority }
    }

    pub fn podman(world: &mut World) -> Self {
        let engine = OwnEngine::start(world, "podman", |store, run| machine(store, run, &podman(store, run)));
        Self { engine, authority: authority("nobody's") }
    }

    /// Gives the world's user a key and an `ssh` that reads their configuration, and returns the engine's address.
    pub fn over_ssh(&self, world: &mut World) -> (Relay, String) {
        let (relay, run) = (Relay::to(self.engine.run().join("ssh")), self.engine.run().display());
        world.sh(&format!(
            "mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id; cat ~/.ssh/id.pub >> {run}/authorized
             echo \"[127.0.0.1]:{} $(cat {run}/host-key.pub)\" > ~/.ssh/known",
            relay.port
        ));
        let folder = world.home.join(".ssh").display().to_string();
        let config =
            format!("Host build-1\nHostName 127.0.0.1\nIdentityFile {folder}/id\nUserKnownHostsFile {folder}/known\n");
        world.write(format!("{folder}/config"), config);
        // ssh finds the home folder through the password file, not through HOME.
        program(world, &world.root.join("bin"), "ssh", &format!("exec /usr/bin/ssh -F {folder}/config \"$@\""));
        let address = format!("ssh://root@build-1:{}{run}/socket", relay.port);
        (relay, address)
    }

    /// Gives the world's user a certificate, and returns the engine's address.
    pub fn over_tls(&self, world: &mut World) -> (Relay, String) {
        let (relay, folder) = (Relay::to(self.engine.run().join("tls")), world.home.join("certificates"));
        give_certificates(world, &folder, &self.authority, &self.authority);
        world.set_env("DOCKER_TLS_VERIFY", "1");
        world.set_env("DOCKER_CERT_PATH", folder);
        let address = format!("tcp://localhost:{}", relay.port);
        world.set_env("DOCKER_HOST", &address);
        (relay, address)
    }
}

pub fn give_certificates(world: &World, folder: &Path, trusting: &Authority, signed_by: &Authority) {
    let [certificate, key] = issue(signed_by);
    for (name, pem) in [("ca.pem", trusting.pem()), ("cert.pem", certificate), ("key.pem", key)] {
        world.write(folder.join(name), pem);
    }
}

/// Writes a shell script into `folder`, and puts that first on the world's `PATH`.
pub fn program(world: &mut World, folder: &Path, name: &str, text: &str) {
    fs::set_permissions(
        world.write(folder.join(name), format!("#!/bin/sh\n{text}\n")),
        PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let path = world.env.iter().rfind(|(name, _)| name == "PATH").unwrap().1.to_string_lossy().into_owned();
    world.set_env("PATH", format!("{}:{path}", folder.display()));
}

fn machine(store: &str, run: &str, engine: &Command) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "bash"]).arg(script("far.sh")).args([store, run]);
    command.arg(engine.get_program()).args(engine.get_args());
    command.envs(engine.get_envs().map(|(name, value)| (name, value.unwrap())));
    command
}
