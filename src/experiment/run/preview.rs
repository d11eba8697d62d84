//! What a design will do, said before it is done.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use crate::analysis::NodeSearch;
use crate::analysis::controls::MOST_COPY_TRIALS;
use crate::experiment::placement::nodes::Nodes;
use crate::experiment::plan::design::Design;
use crate::experiment::plan::setup::Setup;
use crate::experiment::plan::sizes;
use crate::experiment::plan::sizes::one_a_node;
use crate::experiment::trial::tracer_check;
use crate::launch;
use crate::model::factor::Cell;
use crate::model::text::{OsText, counted, shell_line, shell_word};
use crate::protocol::order::COMMAND;

/// Above this many nodes, the user is asked before the time is spent.
const NODES_WITHOUT_ASKING: u32 = 64;
/// A guess at a launch and the preparation of its caches, before any has been measured.
const SECONDS_A_LAUNCH: f64 = 60.0;

/// One cell's launch.
#[derive(Debug, serde::Serialize)]
pub struct Preview {
    /// Its levels.
    pub factors: Cell,
    /// The launcher's command line, as it is executed for the program in place.
    pub command: String,
    /// What the agent's argument makes each rank run. From a copy, the paths lie in that copy.
    pub rank: String,
}

/// The fewest and the most launches of the program: discovery and trials.
pub fn launches(design: &Design) -> (usize, usize) {
    let (fewest, most) = design.settings.rounds.bounds();
    let discovery = if design.skips_discovery { 0 } else { design.stacks.len() };
    let with = |rounds: u32| (discovery + rounds as usize * design.setups.len()).min(cap(design));
    (with(fewest), with(most))
}

/// The most launches beside those: controls, and launches that must be made again. A plan of one launch gets none.
pub(crate) fn spare_launches(design: &Design) -> usize {
    let (_, most) = launches(design);
    let kinds: HashSet<_> =
        design.setups.iter().map(|setup| (setup.stack, &setup.env.text, &setup.wrap.text)).collect();
    let for_tracer = kinds.len() * (tracer_check::TRACED.len() + 1);
    let for_copies = if design.locations.is_empty() { 0 } else { 2 * MOST_COPY_TRIALS as usize };
    let for_nodes = NodeSearch::most_jobs(design.largest().hosts.len());
    let spare = if most > 1 { for_tracer + for_copies + for_nodes + design.stacks.len() } else { 0 };
    spare.min(cap(design) - most)
}

fn cap(design: &Design) -> usize {
    design.settings.rounds.max_launches.map_or(usize::MAX, |cap| cap as usize)
}

/// The launcher, the MPI library and the number of launches.
pub fn announcement(design: &Design) -> Vec<String> {
    let mut lines = Vec::new();
    for software in design.stacks.iter().map(|stack| stack.describe()) {
        let of = if software.variant.is_empty() { String::new() } else { format!(" of {}", software.variant) };
        lines.push(format!("Launcher{of}: {}", software.launcher));
        lines.extend(software.mpi.map(|mpi| format!("MPI{of}: {mpi}")));
    }
    let (fewest, most) = launches(design);
    let more = if most > fewest { format!(", or up to {most} while failures are unexplained") } else { String::new() };
    lines.push(format!("Plan: {}, {}{more}.", counted(design.setups.len(), "set-up"), counted(fewest, "launch")));
    if let spare @ 1.. = spare_launches(design) {
        lines.push(format!("Up to {spare} more may check a result, or repeat a launch. --max-launches sets a limit."));
    }
    let largest = design.largest();
    if let Some(hint) = sizes::allocation_line(&design.site, &design.settings.launch, &largest) {
        lines.push(format!("This is not an allocation. To run on compute nodes, get one first: {hint}"));
    }
    let program = &design.settings.program;
    if !program.is_built_in() && !program.has_fresh_workdir() {
        lines.push("If your program writes files, it will rewrite its outputs in every launch.".into());
    }
    lines
}

/// The allocation time that the run is likely to take, if it is large enough to ask about.
pub fn cost(design: &Design) -> Option<String> {
    (design.largest().nodes() > NODES_WITHOUT_ASKING).then(|| node_hours(design))
}

/// How the steps around the trials are launched, where they need launching.
pub fn helper(design: &Design) -> Option<String> {
    let (stack, shape) = (design.stacks.first()?, design.largest());
    let agent = [design.site.exe.clone().into(), COMMAND.into(), "ORDER".into()];
    let line = || stack.launcher.command(&one_a_node(&shape), launch::LaunchPurpose::Helper, &agent).to_string();
    Nodes { site: &design.site, stack, shape: &shape }.are_remote().then(line)
}

fn node_hours(design: &Design) -> String {
    let allocated = design.site.allocation.as_ref().map_or(0, |allocation| allocation.hosts.len());
    let nodes = allocated.max(design.largest().nodes() as usize);
    let each = design
        .settings
        .launch
        .timeout
        .map_or(SECONDS_A_LAUNCH, |timeout| timeout.0.as_secs_f64().min(SECONDS_A_LAUNCH));
    let hours =
        |launches: usize| (launches as f64 * each).min(design.site.time_left().as_secs_f64()) * nodes as f64 / 3600.0;
    let (fewest, most) = launches(design);
    format!(
        "At a guessed {each:.0} s a launch, this holds {} for about {:.0} node-hours, and {:.0} at most. --budget sets a limit.",
        counted(nodes, "node"),
        hours(fewest).ceil(),
        hours(most + spare_launches(design)).ceil()
    )
}

/// Every cell's launch.
pub fn cells(design: &Design) -> Result<Vec<Preview>> {
    let preview = |setup: &Setup| {
        let stack = &design.stacks[setup.stack];
        let installed = design.installed_argv(stack, Path::new("RUN"));
        let program = design.program(setup, &installed, None, &design.workdir());
        let rank = with_variables(
            &design.secrets.mask_all(setup.env.pairs.clone())?,
            &design.secrets.mask_all(program.words().cloned().collect::<Vec<_>>())?,
        );
        let mut line = design.step(stack, setup, program, design.deadline(setup, None)).command_line(0)?;
        line.env = design.secrets.mask_all(line.env)?;
        Ok(Preview { factors: design.cell(setup), command: line.to_string(), rank })
    };
    design.setups.iter().map(preview).collect()
}

fn with_variables(pairs: &[(String, String)], argv: &[OsText]) -> String {
    let assignments: String = pairs.iter().map(|(name, value)| format!("{name}={} ", shell_word(value))).collect();
    assignments + &shell_line(argv)
}
