//! The launches beside a run's rounds, which test whether its findings name the right thing.

use anyhow::{Context, Result};

use crate::analysis::controls::{blamed_locations, copy_control, copy_doubt};
use crate::analysis::{self, NodeSearch, covers};
use crate::experiment::copy_control;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::placement::discovery;
use crate::experiment::plan::sizes;
use crate::experiment::trial::runner::TrialOptions;
use crate::journal::launches::Purpose;
use crate::journal::run::Entry;
use crate::model::hostlist::short_name;
use crate::model::shape::Shape;

/// Tests the nodes, once a run, if one of them could explain the failures. Says whether one is known to.
pub(super) fn check_nodes(experiment: &mut Experiment, is_last: bool) -> Result<bool> {
    let (run, design) = (&experiment.cx.store.run, &experiment.cx.design);
    if let Some(control) = &run.node_control {
        return Ok(control.node.is_some());
    }
    let (hosts, is_whole) = (design.largest().hosts, design.site.lost.is_empty() && run.retired.is_empty());
    let search = (hosts.len() > 1 && is_whole).then(|| NodeSearch::called_for(&run.plan.cells, &run.trials, is_last));
    let Some(mut search) = search.flatten() else { return Ok(false) };
    let mut setup = design.setups.get(search.cell).context("the run has no such cell")?.clone();
    experiment.cx.user.doing("checking whether one node is at fault");
    while let Some(job) = search.next_job() {
        let is_in_job = |host: &&String| job.iter().any(|node| short_name(node) == short_name(host));
        let (hosts, per_node): (Vec<String>, _) =
            (hosts.iter().filter(is_in_job).cloned().collect(), setup.shape.per_node);
        // A resumed run may have other nodes than its first trials had.
        if hosts.len() != job.len() {
            return Ok(false);
        }
        setup.shape = Shape { ranks: per_node.saturating_mul(hosts.len() as u32), per_node, hosts };
        let Some(trial) = experiment.measure_with(&setup, &TrialOptions::control(Purpose::NodeControl))? else { break };
        search.record(&job, trial.outcome.is_failure());
    }
    let control = search.result();
    let is_named = control.node.is_some();
    experiment.cx.store.append(Entry::NodeControl(Box::new(control))).map(|()| is_named)
}

/// Tells each location that is about to be blamed from the copy there.
pub(super) fn check_copies(experiment: &mut Experiment) -> Result<()> {
    let run = &experiment.cx.store.run;
    let mut analysis = analysis::analyse(&run.plan.cells, &run.trials);
    analysis.apply_controls(run);
    for failure in analysis.failures() {
        let (run, blamed) = (&experiment.cx.store.run, blamed_locations(failure));
        let failed = run.trials.iter().filter(|trial| trial.outcome.is_failure());
        let cell = failed.map(|trial| trial.cell).find(|&cell| covers(&failure.when, &run.plan.cells[cell]));
        let setup = cell.and_then(|cell| experiment.cx.design.setups.get(cell)).cloned();
        let is_new = copy_control(run, &blamed).is_none();
        let doubt = copy_doubt(run, blamed, failure.tally, failure.elsewhere).filter(|_| is_new);
        if let Some((mut setup, doubt)) = setup.zip(doubt) {
            // The failure may need one of the nodes.
            if failure.node.is_some() {
                setup.shape = experiment.cx.design.largest();
            }
            copy_control::run(experiment, &setup, &doubt)?;
        }
    }
    Ok(())
}

/// Repeats a discovery launch that alone has failed. If it fails again, its tracer is the cause, and not its being first.
pub(super) fn check_discovery(experiment: &mut Experiment) -> Result<()> {
    for stack in 0..experiment.cx.design.stacks.len() {
        let (run, design) = (&experiment.cx.store.run, &experiment.cx.design);
        let mut own = run.discoveries.iter().filter(|discovery| discovery.variant == design.stacks[stack].name);
        let failed_once = own.next().is_some_and(|first| first.launch.outcome.is_failure()) && own.next().is_none();
        if failed_once && run.trials.iter().all(|trial| !trial.outcome.is_failure()) {
            let shape = sizes::for_discovery(&design.shapes).context("the run has no size")?;
            discovery::launch_traced(experiment, stack, shape)?;
        }
    }
    Ok(())
}
