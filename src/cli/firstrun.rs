//! `launchprobe firstrun`: the first launch after boot, against later ones.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::exit::Exit;
use super::output::{self, Format};
use super::terminal::Terminal;
use crate::analysis::Verdict;
use crate::config::settings::{Compare, Launch, Program, Rounds, Settings};
use crate::config::values::{Assignments, Span, Words};
use crate::experiment::first_run::{self, FEWEST_LATER, StateDir};
use crate::experiment::lifecycle::Experiment;
use crate::experiment::plan::design::Design;
use crate::experiment::store::Store;
use crate::host::state;
use crate::journal::FORMAT;
use crate::journal::run::{Ending, Run};
use crate::report::{self, Summary};

const EXAMPLES: &str = "\
Examples:
  launchprobe firstrun --state $SCRATCH/boots -- ./app
      As the first MPI job after a reboot. The verdict covers every boot in the directory
  launchprobe firstrun --state $SCRATCH/boots --try 'FI_MLX_TLS=ud,sm,self' -- ./app
      After another reboot: does this spare the first launch?
  launchprobe firstrun --state /var/lib/launchprobe --record-only
      From a boot hook: records the node's state, and launches nothing
  launchprobe firstrun --state $SCRATCH/boots --summary
      The verdict so far

Exit codes: 0 no launch failed, 1 one did, 2 bad usage or nothing measured, 130 interrupted.
With --record-only or --summary, what was found does not change the exit code.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Gather boots and nodes in this directory, and judge them together
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Only record this node's state. Prints one line, and exits 0 even if that fails
    #[arg(long, requires = "state", conflicts_with_all = ["program", "summary", "env", "wrap", "out"])]
    record_only: bool,
    /// Launch nothing, and report what the state directory holds
    #[arg(long, requires = "state", conflicts_with_all = ["program", "env", "wrap", "out"])]
    summary: bool,
    /// For hooks: one line, about this node's boots, with the run's directory inside the state's
    #[arg(long, conflicts_with = "format")]
    brief: bool,
    /// Variables to set in every launch, such as a cure to test. Repeatable
    #[arg(long = "try", value_name = "'K=V K=V'")]
    env: Vec<Assignments>,
    /// A command before each rank's program. Several are nested, the first outermost
    #[arg(long, value_name = "'CMD ARGS'")]
    wrap: Vec<Words>,
    /// The built-in program's traffic [default: gather]
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Launches after the first. Fewer than 7 count as 7
    #[arg(long, value_name = "N", default_value_t = FEWEST_LATER, value_parser = clap::value_parser!(u32).range(..=100_000))]
    trials: u32,
    /// The deadline for all launches together, such as 5m [default: the allocation's end]
    #[arg(long, value_name = "TIME")]
    budget: Option<Span>,
    /// The run's directory [default: a new one under launchprobe-runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What goes to standard output
    #[arg(long, default_value = "text")]
    format: Format,
    /// Print the full report, and not only what fits a screen
    #[arg(long)]
    details: bool,
    /// Answer yes to every question
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    target: Program,
}

pub fn execute(args: Args) -> Result<Exit> {
    let gathering = args.state.as_deref().map(StateDir::at);
    let run = match &gathering {
        Some(gathering) if args.record_only => return record(gathering, args.format),
        Some(gathering) if args.summary => first_run::so_far(gathering)?,
        _ => launch(&args, gathering.as_ref())?,
    };
    let summary = Summary::of(&run);
    match args.format {
        _ if args.brief => output::print(&report::sections::first_run::line(&summary))?,
        Format::Text => output::print(&report::sections::run::text(&summary, args.details, output::width()))?,
        Format::Json => output::print_json(&summary)?,
    }
    // Other boots' failures are in the verdict, and are no reason to take this node out.
    let own = || run.trials.iter().filter(|trial| trial.round == crate::model::boot::OWN_ROUND);
    Ok(match &run.ending {
        _ if args.summary => {
            if summary.verdict == Verdict::Unmeasured {
                Exit::Unmeasured
            } else {
                Exit::Clean
            }
        }
        Some(Ending::Interrupted) => Exit::Interrupted,
        _ if own().any(|trial| trial.outcome.is_failure()) => Exit::Found,
        Some(Ending::Error(_)) => Exit::Unmeasured,
        _ if own().next().is_none() => Exit::Unmeasured,
        _ => Exit::Clean,
    })
}

fn launch(args: &Args, gathering: Option<&StateDir>) -> Result<Run> {
    let later = args.trials.max(FEWEST_LATER);
    let design = Design::for_first_run(Settings {
        compare: Compare {
            env: as_one(&args.env)?,
            wrap: as_one(&args.wrap)?,
            workload: args.workload.iter().cloned().collect(),
            ..Compare::default()
        },
        launch: args.launch.clone(),
        program: args.target.clone(),
        rounds: Rounds { trials: Some(later), budget: args.budget, ..Rounds::default() },
        ..Settings::default()
    })?;
    design.check_nodes()?;
    let out = args.out.clone().or(gathering.filter(|_| args.brief).map(|gathering| gathering.run_dir(&state::read())));
    let store = Store::create(out.as_deref(), |dir| first_run::plan(&design, dir))?;
    let terminal = if args.brief { Terminal::silent() } else { Terminal::new(args.yes) };
    let mut experiment = Experiment::new(design, store, &terminal);
    let launched = first_run::launch_all(&mut experiment, later, gathering);
    let gather = |gathering| first_run::gather(&mut experiment.cx, gathering, args.brief);
    let gathered = gathering.filter(|_| launched.is_ok()).map_or(Ok(()), gather);
    experiment.finish(launched.and(gathered))
}

/// Values that `run` would compare are applied together.
fn as_one<T: ToString + std::str::FromStr<Err = anyhow::Error>>(values: &[T]) -> Result<Vec<T>> {
    let text = values.iter().map(T::to_string).collect::<Vec<_>>().join(" ");
    values.first().map(|_| text.parse().context("cannot join the options")).into_iter().collect()
}

/// Never an error, since a health check would take the node out of service for it.
fn record(gathering: &StateDir, format: Format) -> Result<Exit> {
    let recorded = first_run::record(gathering);
    let printed = match (recorded, format) {
        (Ok((state, is_new)), Format::Text) => output::print(&report::sections::first_run::recorded(&state, is_new)),
        (Ok((state, _)), Format::Json) => output::print_json(&json!({"format": FORMAT, "state": state})),
        (Err(error), _) => Err(error),
    };
    printed.unwrap_or_else(|error| output::error(&error));
    Ok(Exit::Clean)
}
