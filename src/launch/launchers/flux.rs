//! `flux run`.

use std::ffi::OsString;
use std::path::Path;

use super::{Description, Ending, RankVariables};
use crate::host::ask::ask;
use crate::launch::line::{LaunchPurpose, LineRequest};
use crate::launch::schedulers::allocation::Scheduler;
use crate::model::environment::Environment;
use crate::model::hostlist;
use crate::model::launcher::LauncherKind;

pub(crate) const RANKS: RankVariables = ["FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID", ""];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Flux,
    label: "flux",
    names: &["flux"],
    version_signs: &[],
    families: &[],
    scheduler: Some(Scheduler::Flux),
    rank_variables: &[RANKS],
    size_and_parents: ("FLUX_JOB_SIZE", &["flux-shell"]),
    arguments,
    env_syntax: ("flux run {}", "--env={name}={value}"),
    refusals: &[("", " type=alloc severity=0"), ("flux-run: ERROR:", ""), ("flux run: error:", "")],
    node_refusals: &[],
    queues_silently: true,
    ending: Ending::FluxJob,
};

const FOR_TRIALS: &[&str] =
    &["-g*", "--gpus-per-task", "--gpus-per-node", "--tasks-per-node", "-c*", "--cores-per-task"];
/// Flux refuses these beside `--tasks-per-node`.
const PER_TASK: &[&str] = &["-g*", "--gpus-per-task", "-c*", "--cores-per-task"];

fn arguments(request: &LineRequest) -> Vec<OsString> {
    let (shape, is_trial) = (request.shape, request.step == LaunchPurpose::Trial);
    // With --verbose it prints the job's id.
    let mut options = vec!["run".into(), "--verbose".into(), format!("--nodes={}", shape.nodes())];
    // Either way the job has whole nodes. With --ntasks alone, a rank would get one core and no GPU.
    if is_trial && request.has(PER_TASK) || !shape.ranks.is_multiple_of(shape.per_node) {
        options.extend([format!("--ntasks={}", shape.ranks), "--exclusive".into()]);
    } else {
        options.push(format!("--tasks-per-node={}", shape.per_node));
    }
    if !shape.hosts.is_empty() {
        options.push(format!("--requires=host:{}", hostlist::fold(&shape.hosts)));
    }
    // By default Flux kills a job 30 s after its first task exits, which would hide a hang at the end. Its
    // exit-on-error would drop the last half second of output, with the failed rank's records.
    options.extend(["-o", "exit-timeout=none"].map(Into::into));
    options.extend(request.user_args(FOR_TRIALS));
    request.before_command(options)
}

/// The id in the line that `flux run --verbose` prints first.
pub(crate) fn job_id_in(line: &str) -> Option<&str> {
    line.strip_prefix("jobid: ").filter(|id| !id.is_empty() && id.chars().all(char::is_alphanumeric))
}

/// Takes a job off the queue, or has its tasks sent SIGTERM. Says whether that was done.
pub(crate) fn cancel_job(flux: &Path, id: &str, env: &Environment) -> bool {
    ask(flux, &["cancel", id], env).is_some()
}
