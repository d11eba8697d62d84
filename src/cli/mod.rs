//! The command line: one file a command, which parses, calls and prints.

mod clean;
mod doctor;
mod exit;
mod explain;
mod firstrun;
mod help;
mod local;
mod manual;
mod narrow;
mod output;
mod report;
mod restore;
mod run;
mod stacks;
mod stage;
mod storm;
mod terminal;
mod tips;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::agent;
use crate::experiment::plan::built_in_program::installed_abis;
use crate::experiment::watch::output as watched_output;
use crate::protocol::sample_request;
use exit::Exit;

const EXAMPLES: &str = "\
Examples:
  launchprobe run --at $HOME --at $SCRATCH -- python app.py
      Does the failure depend on where the program is installed?
  launchprobe stacks --job 123456
      Why does this job hang?
  launchprobe explain slurm-123.out
      What went wrong in a job that has ended?
  launchprobe doctor --wrap 'apptainer exec app.sif'
      What will break in this container?";

/// Finds why an MPI or PyTorch job fails, hangs or crawls at start-up.
#[derive(Parser)]
#[command(name = "launchprobe", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find what a start-up failure depends on
    Run(Box<run::Args>),
    /// Run a job once, unchanged, and say where its ranks are if it hangs
    Watch(watch::Args),
    /// Say where the ranks of a running job are, and which of them the others wait for
    Stacks(stacks::Args),
    Stage(Box<stage::Args>),
    /// Check, inside launched ranks, what MPI is about to need
    Doctor(Box<doctor::Args>),
    /// Compare the first launch after boot with later ones
    Firstrun(Box<firstrun::Args>),
    /// Shrink a failure to its smallest trigger, or find the smallest cure
    Narrow(Box<narrow::Args>),
    Explain(explain::Args),
    /// Render, compare or pack stored runs
    Report(report::Args),
    Restore(restore::Args),
    Clean(clean::Args),
    Storm(storm::Args),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Write the man pages
    Manual(manual::Manual),
    #[command(hide = true)]
    Local(local::Args),
}

impl Command {
    fn execute(self) -> Result<Exit> {
        match self {
            Self::Run(args) => run::execute(*args),
            Self::Watch(args) => watch::execute(args),
            Self::Stacks(args) => stacks::execute(args),
            Self::Doctor(args) => doctor::execute(*args),
            Self::Firstrun(args) => firstrun::execute(*args),
            Self::Stage(args) => stage::execute(*args),
            Self::Restore(args) => restore::execute(args),
            Self::Clean(args) => clean::execute(args),
            Self::Narrow(args) => narrow::execute(*args),
            Self::Report(args) => report::execute(args),
            Self::Storm(args) => storm::execute(args),
            Self::Completions(args) => manual::completions(args, &command()),
            Self::Manual(args) => manual::manual(args, &command()),
            Self::Local(args) => local::execute(args),
            Self::Explain(args) => explain::execute(args),
        }
    }
}

fn command() -> clap::Command {
    help::common_first(Cli::command())
}

fn parse() -> Cli {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    command().try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)).unwrap_or_else(|error| match error
        .kind()
    {
        ErrorKind::DisplayVersion => {
            let abis = installed_abis(&std::env::current_exe().unwrap_or_default());
            let text = format!("{error}commit: {}\nMPI ABIs of the built-in program: {abis}\n", env!("COMMIT"));
            std::process::exit(output::print(&text).map_or(Exit::Unmeasured, |()| Exit::Clean) as i32)
        }
        _ => tips::add(error, &command(), &args).exit(),
    })
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let result = match (args.next(), args.next()) {
        // There is an agent for every rank, so it does without the parser's time and memory.
        (Some(command), Some(order)) if command == crate::protocol::order::COMMAND => {
            agent::main(&order).map(|never| match never {})
        }
        (Some(command), Some(root)) if command == agent::CHECK_COPY => {
            agent::check_copy(root.as_ref()).map(|()| Exit::Clean)
        }
        (Some(command), Some(request)) if command == sample_request::COMMAND => stacks::sample(&request),
        (Some(command), None) if command == watched_output::RELAY => {
            watched_output::relay();
            Ok(Exit::Clean)
        }
        _ => parse().command.execute(),
    };
    let exit = result.unwrap_or_else(|error| {
        output::error(&error);
        Exit::Unmeasured
    });
    ExitCode::from(exit as u8)
}
