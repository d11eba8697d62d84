//! `launchprobe run`: the experiment.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, Format};
use super::terminal::Terminal;
use crate::analysis::Verdict;
use crate::config::plan_file;
use crate::config::settings::Settings;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::plan::design::Design;
use crate::experiment::run::resume;
use crate::experiment::run::{preview, rounds};
use crate::experiment::store::Store;
use crate::journal::FORMAT;
use crate::journal::run::Ending;
use crate::model::environment::Environment;
use crate::report::{self, Summary};

const EXAMPLES: &str = "\
Examples:
  launchprobe run
      The built-in MPI program from each usual location, cold and warm
  launchprobe run --at cfs=$CFS/me --at scratch=$SCRATCH -N 32,77 -- python app.py
      Does a failure depend on the location, the number of nodes, or both?
  launchprobe run -n 4 --try 'UCX_TLS=tcp,self' --wrap 'apptainer exec app.sif' -- ./app
      Does it depend on a variable, or on the container?

Exit codes: 0 no failure, 1 a failure, 2 bad usage or something not tested, 130 interrupted.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The run's directory [default: a new one under launchprobe-runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What goes to standard output
    #[arg(long, default_value = "text")]
    format: Format,
    /// Print the full report, and not only what fits a screen
    #[arg(long)]
    details: bool,
    /// Take settings from a TOML file. Flags override it
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Go on with a run that was stopped, perhaps in another allocation
    #[arg(long, value_name = "RUN", conflicts_with_all = ["out", "plan"])]
    resume: Option<PathBuf>,
    /// Print the set-ups and their command lines, and launch nothing
    #[arg(long, conflicts_with = "resume")]
    dry_run: bool,
    /// Answer yes to every question
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    settings: Settings,
}

pub fn execute(args: Args) -> Result<Exit> {
    let (design, store) = match &args.resume {
        Some(dir) => resume::reopen(dir, &args.settings)?,
        None => {
            let plan = args.plan.as_deref().map(|plan| plan_file::read(plan, &Environment::current())).transpose()?;
            let settings = plan_file::overlay(&plan.unwrap_or_default(), &args.settings)?;
            if args.dry_run {
                return dry_run(&Design::for_dry_run(settings)?, args.format);
            }
            let design = Design::new(settings)?;
            design.check_nodes()?;
            let store = Store::create(args.out.as_deref(), |dir| design.plan(dir))?;
            (design, store)
        }
    };
    let run = {
        let terminal = Terminal::new(args.yes);
        let mut experiment = Experiment::new(design, store, &terminal);
        let result = rounds::run(&mut experiment);
        experiment.finish(result)?
    };
    let summary = Summary::of(&run);
    match args.format {
        Format::Text => output::print(&report::sections::run::text(&summary, args.details, output::width()))?,
        Format::Json => output::print_json(&summary)?,
    }
    Ok(match (&run.ending, summary.verdict) {
        (Some(Ending::Interrupted), _) => Exit::Interrupted,
        (_, Verdict::Finding) => Exit::Found,
        (_, Verdict::Inconclusive) if summary.saw_failure => Exit::Found,
        (_, Verdict::Inconclusive | Verdict::Unmeasured) => Exit::Unmeasured,
        (_, Verdict::Healthy) => Exit::Clean,
    })
}

fn dry_run(design: &Design, format: Format) -> Result<Exit> {
    let cells = preview::cells(design)?;
    let ((fewest, most), spare) = (preview::launches(design), preview::spare_launches(design));
    let (helper, mut lines) = (preview::helper(design), preview::announcement(design));
    lines.extend(preview::cost(design));
    match format {
        Format::Text => {
            output::print(&report::sections::preview::render(&lines, &cells, helper.as_deref(), output::width()))?
        }
        Format::Json => output::print_json(
            &json!({"format": FORMAT, "launches": fewest, "most_launches": most, "spare_launches": spare, "cells": cells, "helper": helper}),
        )?,
    }
    Ok(Exit::Clean)
}
