//! Reads Pi's command line, which has what clap lacks: short flags of several letters, and long ones that extensions add.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, CommandFactory, Parser};

use crate::arguments::RunFlags;
use crate::commands::Command;

/// Picket: a Pi-compatible coding agent whose extensions and tools run in containers
#[derive(Parser)]
#[command(name = "pi", version, disable_version_flag = true, disable_help_subcommand = true, args_override_self = true)]
#[command(override_usage = "pi [OPTIONS] [--] [@FILE]... [MESSAGE]...\n       pi <COMMAND>")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Use this folder in place of ~/.pi/agent
    #[arg(long, global = true, value_name = "DIR")]
    pub agent_dir: Option<PathBuf>,
    /// Print the version
    #[arg(short, long, action = ArgAction::Version)]
    version: Option<bool>,
    #[command(flatten)]
    pub run: RunFlags,
}

const LONG_FORMS: [(&str, &str); 8] = [
    ("-xt", "--exclude-tools"),
    ("-nbt", "--no-builtin-tools"),
    ("-nt", "--no-tools"),
    ("-ne", "--no-extensions"),
    ("-ns", "--no-skills"),
    ("-np", "--no-prompt-templates"),
    ("-nc", "--no-context-files"),
    ("-na", "--no-approve"),
];

impl Cli {
    /// Parses the process's arguments, or exits with the usage.
    pub fn from_env() -> Self {
        let given: Vec<OsString> = std::env::args_os().skip(1).collect();
        let definition = Self::command();
        match first_word(&given).and_then(|word| definition.find_subcommand(word)) {
            Some(_) => Self::of_command(given),
            None => Self::of_run(given, &definition),
        }
    }

    fn of_command(mut given: Vec<OsString>) -> Self {
        given.insert(0, "pi".into());
        // `-na` is ours only where clap refuses it. Elsewhere it belongs to the program of `pi sandbox shell`.
        Self::try_parse_from(&given).unwrap_or_else(|_| {
            if let Some(flag) = given.iter_mut().find(|argument| *argument == "-na") {
                *flag = "--no-approve".into();
            }
            Self::parse_from(given)
        })
    }

    fn of_run(given: Vec<OsString>, definition: &clap::Command) -> Self {
        let mut given = given.into_iter().peekable();
        let mut known: Vec<OsString> = vec!["pi".into()];
        let (mut words, mut extension_flags, mut wants_help) = (Vec::new(), Vec::new(), false);
        while let Some(argument) = given.next() {
            let text = argument.to_string_lossy();
            let text = LONG_FORMS.iter().find(|(short, _)| *short == text).map_or(&*text, |(_, long)| long);
            if text == "--" {
                words.extend(given.by_ref());
            } else if matches!(text, "-h" | "--help") {
                wants_help = true;
            } else if !text.starts_with('-') || text.starts_with("---") {
                // Front matter is no flag.
                words.push(argument);
            } else {
                let (flag, value) = text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value)));
                let is_value = |next: &OsString| !next.to_string_lossy().starts_with(['-', '@']);
                match (find_flag(definition, flag), flag.strip_prefix("--")) {
                    (None, Some(name)) => {
                        let next = || given.next_if(is_value).map(|next| next.to_string_lossy().into_owned());
                        extension_flags.push((name.to_owned(), value.map(str::to_owned).or_else(next)));
                    }
                    (Some(found), _)
                        if value.is_none() && found.get_action().takes_values() && !found.is_require_equals_set() =>
                    {
                        let optional = found.get_num_args().is_some_and(|range| range.min_values() == 0);
                        known.push(text.into());
                        known.extend(given.next_if(|next| !optional || is_value(next)));
                    }
                    _ => known.push(text.into()),
                }
            }
        }
        if !words.is_empty() {
            known.push("--".into());
            known.append(&mut words);
        }
        let mut cli = Self::parse_from(known);
        cli.run.extension_flags = extension_flags;
        cli.run.wants_help = wants_help;
        cli
    }
}

/// As in Pi, a command's name is a prompt anywhere but first. Only `--agent-dir` may come before it.
fn first_word(given: &[OsString]) -> Option<&OsString> {
    match given {
        [flag, _, rest @ ..] if flag == "--agent-dir" => first_word(rest),
        [flag, rest @ ..] if flag.to_string_lossy().starts_with("--agent-dir=") => first_word(rest),
        _ => given.first(),
    }
}

fn find_flag<'a>(definition: &'a clap::Command, flag: &str) -> Option<&'a clap::Arg> {
    definition.get_arguments().find(|known| match flag.strip_prefix("--") {
        Some(long) => known.get_long() == Some(long),
        None => known.get_short().is_some_and(|short| flag == format!("-{short}")),
    })
}
