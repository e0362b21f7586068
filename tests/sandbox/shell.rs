//! `pi sandbox shell` and `pi doctor`.

use std::io::{Read, Write};

use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::support::engine;
use crate::support::world::{PI, World, assert_contains, assert_lacks};

#[test]
fn the_shell_runs_commands_in_the_tools_zone() {
    let world = World::new();
    let outside = world.write(world.root.join("outside"), "canary");
    let script = format!("echo $PICKET_ZONE > made; echo kept > ~/mark; cat {}; exit 5", outside.display());
    world.pi_with_input(&["sandbox", "shell"], script).exits(5).says("No such file").never_says("canary");
    assert_eq!(world.read("made"), "tools\n");
    assert_eq!(world.pi(&["sandbox", "shell", "sh", "-c", "cat ~/mark"]).ok().stdout, "kept\n");
    world.pi(&["sandbox", "shell", "--ephemeral", "sh", "-c", "cat ~/mark"]).fails("No such file");
    assert_eq!(world.pi(&["sandbox", "shell", "echo", "x", "-na", "-nc"]).ok().stdout, "x -na -nc\n");
    assert_eq!(world.pi(&["sandbox", "shell", "-na", "echo", "x", "-na"]).ok().stdout, "x -na\n");
    let errors = world.pi(&["sandbox", "shell", "sh", "-c", "seq 200000 >&2"]).ok().stderr;
    assert!(errors.lines().eq((1..=200_000).map(|line| line.to_string())), "{} bytes of errors", errors.len());
    world.pi(&["sandbox", "shell", "no-such-program"]).exits(127).says("no-such-program: No such file");

    let tools = "git --version && rg --version && curl --version && make --version && npm --version && node -p 6*7 && \
                 python3 -m venv /tmp/venv && echo 'int main(){}' | cc -x c - -o /tmp/program && /tmp/program";
    world.pi(&["sandbox", "shell", "sh", "-c", tools]).ok().says("\n42\n");
    engine::assert_none_left(&world);
}

#[test]
fn an_interactive_shell_draws_but_cannot_reach_past_the_screen() {
    let world = World::new();
    let pty = native_pty_system().openpty(PtySize { rows: 31, cols: 91, ..PtySize::default() }).unwrap();
    let mut command = CommandBuilder::new(PI);
    command.args(["sandbox", "shell"]);
    command.cwd(&world.project);
    command.env_clear();
    world.env.iter().for_each(|(name, value)| command.env(name, value));
    let mut pi = pty.slave.spawn_command(command).unwrap();
    drop(pty.slave);

    let keys = r#"until [ "$(stty size)" = "31 91" ]; do sleep 0.1; done; printf '\e]52;c;eA==\a\e[6n\e[1;31mred\e[2K'; exit 4"#;
    let mut keyboard = pty.master.take_writer().unwrap();
    writeln!(keyboard, "{keys}").unwrap();
    let mut screen = Vec::new();
    // The end of a pseudo-terminal is an error on Linux.
    pty.master.try_clone_reader().unwrap().read_to_end(&mut screen).ok();
    let screen = String::from_utf8_lossy(&screen);
    assert_eq!(pi.wait().unwrap().exit_code(), 4, "{screen}");
    assert_contains(&screen, "\x1b[1;31mred\x1b[2K");
    assert_lacks(&screen, "\x1b]");
    assert_lacks(&screen, "\x1b[6n");
}

#[test]
fn doctor_names_each_thing_that_is_wrong() {
    let mut world = World::new();
    world.pi(&["doctor"]).ok().says("ok       network").says("warning  keyring").says("warning  models");

    world.write_agent("policy.toml", "version = 1\n[sandbox]\nmemroy = '1GiB'\n");
    world.write_agent("settings.json", "{\n  broken");
    world.set_env("DOCKER_HOST", format!("unix://{}/absent.sock", world.root.display()));
    let outcome = world.pi(&["doctor"]).exits(1).says("FAILED   policy").says("memroy").says("FAILED   settings");
    outcome.says("FAILED   engine").says("FAILED   isolation").never_says("ok       network");
}
