//! A run of the agent: picks the mode, opens the session's folder, and hands the agent to the mode.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use clap::{Arg, ArgAction, CommandFactory};
use picket_agent::extensions::{ExtensionUi, FlagKind};
use picket_run::{Front, Run};
use picket_trust::audit::Audit;
use picket_trust::paths::Paths;
use picket_trust::user::User;
use picket_tui::text::Clean;

use crate::arguments::{Mode, RunFlags, Usage};
use crate::command_line::Cli;
use crate::commands::list_models;
use crate::console::Console;
use crate::ending::End;
use crate::input::{current_folder, on_terminal};
use crate::invocation::{Invocation, sessions};
use crate::modes::{Stream, interactive, print, rpc};
use crate::output;

pub async fn launch(flags: RunFlags, paths: &Paths) -> anyhow::Result<ExitCode> {
    if flags.wants_help {
        return help(flags, paths).await;
    }
    if let Some(search) = flags.model.list_models.clone() {
        return list_models::run(&search, flags, paths).await;
    }
    if let Some(session) = &flags.session.export {
        return export(session, &flags, paths);
    }
    let interactive = !flags.print && on_terminal();
    match flags.mode {
        Mode::Rpc => {
            let front = rpc::Front::start();
            let invocation = Invocation::new(paths, flags, headless(&front));
            let open = async {
                if invocation.flags.words.iter().any(|word| word.starts_with('@')) {
                    bail!(Usage("--mode rpc takes no @file arguments. Send files with the prompt command".to_owned()))
                }
                Ok(invocation.open(invocation.chosen_session()?).await?.0)
            };
            unattended(&invocation, &front.stream, open, |agent| front.run(agent)).await
        }
        Mode::Text if interactive => interactive::run(flags, paths).await,
        Mode::Text | Mode::Json => {
            let format = if flags.mode == Mode::Json { print::Format::Json } else { print::Format::Text };
            let front = print::Front::new(format);
            let invocation = Invocation::new(paths, flags, headless(&front));
            let open = async {
                let piped = tokio::task::spawn_blocking(print::piped_input).await??;
                let (agent, site) = invocation.open(invocation.chosen_session()?).await?;
                Ok((agent, invocation.prompts(&site, piped).await?))
            };
            unattended(&invocation, &front.stream, open, |(agent, prompts)| front.run(agent, prompts)).await
        }
    }
}

/// A mode without a screen. A signal or a spent budget ends it, from before `open` on.
async fn unattended<T, Serving: Future<Output = anyhow::Result<End>>>(
    invocation: &Invocation,
    stream: &Arc<Stream>,
    open: impl Future<Output = anyhow::Result<T>>,
    serve: impl FnOnce(T) -> Serving,
) -> anyhow::Result<ExitCode> {
    let mode = async {
        if invocation.flags.session.resume {
            bail!(Usage("--resume picks a session on a terminal. Use --continue or --session here".to_owned()));
        }
        let _on_budget = stream.watch(&invocation.ending).context("cannot watch for signals")?;
        let opened = tokio::select! {
            opened = open => opened?,
            end = stream.stopped() => return Ok(end),
        };
        let served = Box::pin(serve(opened)).await;
        stream.end().or_else(|| invocation.run.ledger.spent().map(End::Spent)).map_or(served, Ok)
    };
    invocation.conclude(mode).await
}

/// A missing image is offered on the terminal, if there is one.
fn headless(mode: &Arc<impl User + ExtensionUi + 'static>) -> Front {
    Front { user: mode.clone(), ui: mode.clone(), ..Console::asking().front() }
}

fn export(name: &str, flags: &RunFlags, paths: &Paths) -> anyhow::Result<ExitCode> {
    if flags.words.len() > 1 {
        bail!(Usage("--export takes a session and at most one file to write".to_owned()));
    }
    let cwd = current_folder()?;
    let store = sessions(&flags.session, paths, &cwd)?;
    let session = store.view(&store.find(name, &cwd)?, &cwd)?;
    session.repairs().iter().for_each(output::warning);
    let page = picket_tui::export::write(&session, &Audit::new(paths), flags.words.first().map(AsRef::as_ref))?;
    output::line(format!("Exported to {}", page.display()));
    Ok(ExitCode::SUCCESS)
}

/// Picket's own help, and the flags of the extensions that may load without a question.
async fn help(flags: RunFlags, paths: &Paths) -> anyhow::Result<ExitCode> {
    let run = Run::new(paths, flags.options(), Console::never_asking().front());
    let registered = run.closing_after(async {
        let site = run.open_extensions(&current_folder()?).await?;
        anyhow::Ok(site.map(|site| site.parts.extensions.flags()).unwrap_or_default())
    });
    let registered = registered.await;
    let mut definition = Cli::command();
    for flag in registered.iter().flatten() {
        let name = Clean::line(&flag.name).into_string();
        let is_taken = name == "help" || definition.get_arguments().any(|known| known.get_long() == Some(&name));
        if !is_taken && !name.is_empty() && !name.starts_with('-') {
            let action = if matches!(flag.kind, FlagKind::Boolean) { ArgAction::SetTrue } else { ArgAction::Set };
            let help = Clean::line(flag.description.as_deref().unwrap_or_default()).into_string();
            let argument = Arg::new(format!("extension {name}")).long(name).action(action).value_name("VALUE");
            definition = definition.arg(argument.help(help).help_heading("Extensions"));
        }
    }
    output::line(definition.render_help().to_string().trim_end());
    if let Err(error) = registered {
        output::note(format!("\nExtensions' options are not listed: {error:#}"));
    }
    Ok(ExitCode::SUCCESS)
}
