//! `firstrun`: the first launch after boot, and then the later ones.
//!
//! Nothing may use up the first run, so there is no survey, discovery, staging or warming.

mod state_dir;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use super::halt::Halt;
use super::lifecycle::Experiment;
use super::placement::nodes;
use super::plan::design::Design;
use super::trial::tracer_check::TracerCheck;
use crate::config::settings::Settings;
use crate::experiment::fingerprint;
use crate::host::{deadline, node_name, state};
use crate::journal::FORMAT;
use crate::journal::plan::{Plan, RunKind, System};
use crate::journal::run::{Ending, Entry, Run};
use crate::journal::surroundings::Surroundings;
use crate::model::boot::{self, Boot, BootNode, OWN_ROUND, Sample};
use crate::model::node_state::NodeState;
use crate::model::text::{OsText, counted, shell_line};
use crate::model::trial::{Observations, Trial};
use crate::protocol::node_task::node_state;
pub use state_dir::StateDir;

/// With this many, one failure falls on the first launch by chance in one boot of 8.
pub const FEWEST_LATER: u32 = 7;
const STATE_DEADLINE: Duration = Duration::from_secs(30);
const HOOK_DEADLINE: Duration = Duration::from_secs(5);
/// The cells of a `firstrun`.
const FIRST: usize = 0;
const LATER: usize = 1;

/// What a `firstrun`'s journal in `dir` starts with.
pub fn plan(design: &Design, dir: &Path) -> Plan {
    let plan = design.plan(dir);
    Plan { kind: Some(RunKind::FirstRun), cells: plan.cells.iter().flat_map(boot::cells).collect(), ..plan }
}

/// Records this node's state as a boot hook does, and says whether that is new.
pub fn record(gathering: &StateDir) -> Result<(NodeState, bool)> {
    let state = deadline::within(HOOK_DEADLINE, state::read).context("a device's files in /sys gave no answer")?;
    Ok((state.clone(), gathering.record(state)?))
}

/// What a state directory holds, as a run that launched nothing itself.
pub fn so_far(gathering: &StateDir) -> Result<Run> {
    let gathered = gathering.read(None, None)?;
    ensure!(!gathered.samples.is_empty(), "the state directory holds no launch yet. Run firstrun with it after a boot");
    let mut run = Run::new(Plan {
        id: String::new(),
        kind: Some(RunKind::FirstRun),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        cwd: OsText::default(),
        dir: OsText::default(),
        settings: Settings::default(),
        cells: Vec::new(),
        software: Vec::new(),
        system: System::default(),
        surroundings: Surroundings::default(),
    });
    let samples = gathered.samples.into_iter().map(|sample| Entry::Gathered(Box::new(sample)));
    let rest = gathered.warning.map(Entry::Warning).into_iter().chain([Entry::Ended(Ending::Complete)]);
    samples.chain(rest).for_each(|entry| run.add(entry));
    Ok(run)
}

/// Makes the opening launch between two readings of the nodes' state, and then `later` more.
pub(crate) fn launch_all(experiment: &mut Experiment, later: u32, gathering: Option<&StateDir>) -> Result<()> {
    let Experiment { cx, scratch, runner, .. } = experiment;
    let user = cx.user;
    let setup = cx.design.setups.first().cloned().context("the run has no cell")?;
    cx.user.tell(&format!(
        "Launching {} on {} through {}: once, and then {later} more times.",
        command(cx),
        counted(setup.shape.ranks, "rank"),
        cx.stack(0)?.launcher
    ));
    fingerprint::take(cx, 0, scratch.path(), Vec::new())?;
    scratch.copy_built_in_programs(cx)?;
    scratch.generate_storm(cx)?;
    // A launch that the run's end cuts short is no trial, and a first one that hangs must count.
    let share = cx.design.site.time_left() / 3;
    if cx.design.settings.launch.timeout.is_none() && share < cx.design.deadline(&setup, None) {
        runner.set_timeout(share);
    }
    let nodes = states(cx)?.into_iter().map(|before| BootNode { before, ..BootNode::default() }).collect();
    let nodes = if let Some(gathering) = gathering { gathering.claim(nodes)? } else { nodes };
    let mut boot = Boot { command: command(cx), nodes };
    cx.store.append(Entry::Boot(Box::new(boot.clone())))?;

    cx.user.doing("the first launch");
    let opening = experiment.trial(&setup, if boot.is_fresh() { FIRST } else { LATER }, OWN_ROUND);
    if let (Err(error), Some(gathering)) = (&opening, gathering) {
        // A launch that was cut short has used up the first run all the same.
        if !error.is::<Halt>() {
            gathering.release(boot.nodes.clone())?;
        }
    }
    let mut tracer_check = TracerCheck::default();
    if let Some(passed) = opening?.filter(|trial| !trial.outcome.is_failure()) {
        tracer_check.clear(&setup, true);
        experiment.runner.note_first_launch(0, Duration::try_from_secs_f64(passed.wall_s).unwrap_or_default());
    }
    save(&experiment.cx, &boot, gathering)?;

    read_states_after(&mut experiment.cx, &mut boot)?;
    let launched = (1..=later).try_for_each(|done| {
        user.advance(done as usize, later as usize + 1);
        user.doing("later launches");
        tracer_check.trial(experiment, &setup, LATER, OWN_ROUND)
    });
    save(&experiment.cx, &boot, gathering).and(launched)
}

/// Adds the other samples of a state directory to the run: this node's, or all.
pub(crate) fn gather(cx: &mut Context, gathering: &StateDir, this_node_only: bool) -> Result<()> {
    let gathered = gathering.read(this_node_only.then(node_name).as_deref(), Some(&cx.design.site.run_id))?;
    gathered.warning.into_iter().try_for_each(|warning| cx.store.warn(warning))?;
    gathered.samples.into_iter().try_for_each(|sample| cx.store.append(Entry::Gathered(Box::new(outline(sample)))))
}

fn command(cx: &Context) -> String {
    match (&cx.design.settings.program, cx.design.setups.first()) {
        (program, Some(setup)) if program.is_built_in() => format!("the built-in program ({})", setup.workload),
        (program, _) => shell_line(program.argv.iter().map(|word| cx.design.secrets.mask_word(word))),
    }
}

/// Each node's state. It takes a launch only where nodes are remote, and
/// that one calls no MPI.
fn states(cx: &mut Context) -> Result<Vec<NodeState>> {
    cx.user.doing("reading the nodes' state");
    let replies = cx.nodes(0, &cx.design.largest())?.query(node_state(), STATE_DEADLINE);
    cx.check_halt()?;
    let replies = replies?;
    if let Some(problems) = nodes::problems(&replies) {
        cx.warn(format!("The state of some nodes is unknown: {problems}."))?;
    }
    Ok(replies.into_iter().filter_map(|(_, reply)| reply.ok()).collect())
}

fn read_states_after(cx: &mut Context, boot: &mut Boot) -> Result<()> {
    let mut after: HashMap<String, NodeState> = match states(cx) {
        Ok(states) => states.into_iter().map(|state| (state.host.clone(), state)).collect(),
        Err(error) if error.is::<Halt>() => return Err(error),
        Err(error) => return cx.warn(format!("The nodes' state after the first launch is unknown: {error:#}.")),
    };
    boot.nodes.iter_mut().for_each(|node| node.after = after.remove(&node.before.host));
    cx.store.append(Entry::Boot(Box::new(boot.clone())))
}

fn save(cx: &Context, boot: &Boot, gathering: Option<&StateDir>) -> Result<()> {
    let run = &cx.store.run;
    let trials = run.trials.iter().map(brief).collect();
    let sample = Sample { format: FORMAT, boot: boot.clone(), cells: run.plan.cells.clone(), trials };
    gathering.map_or(Ok(()), |gathering| gathering.save(&cx.design.site.run_id, sample))
}

/// A trial without its ranks and its output, which stay in its own run's directory.
fn brief(trial: &Trial) -> Trial {
    let Observations { summary, phases, first_failure, peers, causes, errors, .. } = trial.seen.clone();
    Trial {
        seen: Observations { summary, phases, first_failure, peers, causes, errors, ..Observations::default() },
        ..*trial
    }
}

/// A sample without its nodes' states, which stay in the state directory.
fn outline(mut sample: Sample) -> Sample {
    for node in &mut sample.boot.nodes {
        let NodeState { host, boot_id, uptime_s, .. } = std::mem::take(&mut node.before);
        let before = NodeState { host, boot_id, uptime_s, ..NodeState::default() };
        *node = BootNode { before, used_up: node.used_up, ..BootNode::default() };
    }
    sample
}
