//! `pi sandbox shell`: the tools zone, for the user.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use picket_image::files::Stat;
use picket_image::link::Link;
use picket_image::process::{Command, spawn_with_errors};
use picket_run::RunError;
use picket_sandbox::{Container, Sandbox};
use picket_trust::paths::Paths;
use picket_tui::text::Clean;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::terminal;
use crate::arguments::{RunFlags, SandboxFlags};
use crate::console::Console;
use crate::ending::End;
use crate::input::current_folder;
use crate::invocation::Invocation;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sandbox: SandboxFlags,
    /// The program to run, and its arguments
    #[arg(trailing_var_arg = true, default_value = "bash")]
    command: Vec<String>,
}

pub async fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let flags = RunFlags { sandbox: args.sandbox, ..RunFlags::default() };
    let invocation = Invocation::new(paths, flags, Console::asking().front());
    let session = async {
        let line = shlex::try_join(args.command.iter().map(String::as_str))?;
        invocation.ending.start(&current_folder()?)?;
        let (site, container, receipt) = invocation.run.open_shell(&current_folder()?, &line).await?;
        let sandbox = site.sandbox().ok_or(RunError::Over)?;
        let code = converse(&sandbox, &container, args.command, site.parts.cwd.display().to_string()).await?;
        receipt.exited(Some(code));
        Ok(End::Exit(u8::try_from(code).unwrap_or(1)))
    };
    invocation.conclude(session).await
}

async fn converse(sandbox: &Sandbox, container: &Container, command: Vec<String>, cwd: String) -> anyhow::Result<i64> {
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return on_pipes(&container.link, command, cwd).await;
    }
    // Once the guest has answered, its proxy relay listens too.
    container.link.call(Stat { path: cwd.clone() }).await?;
    let opened = sandbox.backend().terminal(&container.name, command, cwd).await?;
    Ok(terminal::converse(opened).await?.unwrap_or(1))
}

async fn on_pipes(link: &Link, mut command: Vec<String>, cwd: String) -> anyhow::Result<i64> {
    let args = command.split_off(1);
    let command = Command { program: command.concat(), args, cwd, stdin: true, ..Command::default() };
    let (process, errors) = spawn_with_errors(link, command);
    let (printed, mut input) = tokio::io::split(process.io);
    tokio::spawn(async move {
        // The program may end without reading its input.
        tokio::io::copy(&mut tokio::io::stdin(), &mut input).await.ok();
        input.shutdown().await
    });
    tokio::try_join!(show(printed, io::stdout()), show(errors, io::stderr()))?;
    Ok(process.exit.await?.code.into())
}

async fn show(mut printed: impl AsyncRead + Unpin, mut to: impl Write + IsTerminal) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = printed.read(&mut buffer).await? {
        match to.is_terminal() {
            true => write!(to, "{}", Clean::styled(&String::from_utf8_lossy(&buffer[..count])))?,
            false => to.write_all(&buffer[..count])?,
        }
        to.flush()?;
    }
    Ok(())
}
