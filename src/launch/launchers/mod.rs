//! One file for each launcher, and the table of them.

pub(super) mod flux;
pub(super) mod hydra;
pub(super) mod local;
pub(super) mod openmpi;
pub(super) mod pals;
pub(super) mod slurm_gpus;
pub(super) mod srun;
pub(super) mod template;
pub(super) mod torchrun;

use std::ffi::OsString;

use super::line::LineRequest;
use super::schedulers::allocation::Scheduler;
use crate::model::launcher::{LauncherKind, MpiFamily};

/// Where several fit, the earlier is preferred.
pub(super) const TABLE: [&Description; 8] = [
    &openmpi::LAUNCHER,
    &hydra::LAUNCHER,
    &srun::LAUNCHER,
    &pals::LAUNCHER,
    &flux::LAUNCHER,
    &torchrun::LAUNCHER,
    &local::LAUNCHER,
    &template::LAUNCHER,
];

/// The variables for the rank, the rank on its node, and the ranks on its node. Empty where there is none.
pub(super) type RankVariables = [&'static str; 3];

pub(super) const PMIX: RankVariables = ["PMIX_RANK", "", ""];

/// All that tells one launcher from another.
pub(crate) struct Description {
    pub(super) kind: LauncherKind,
    /// What a report calls it.
    pub label: &'static str,
    /// Its executables, the usual one first.
    pub(super) names: &'static [&'static str],
    /// What precedes the version in its answer to `--version`. With none, it is known by its name and never asked.
    pub(super) version_signs: &'static [&'static str],
    /// The MPIs that it comes with. Empty if it starts any.
    pub families: &'static [MpiFamily],
    /// The scheduler in whose allocations it is preferred.
    pub scheduler: Option<Scheduler>,
    /// The first set that is in a rank's environment counts.
    pub(super) rank_variables: &'static [RankVariables],
    /// The variable that holds the number of ranks, and how the names of a rank's possible parents begin.
    pub(super) size_and_parents: (&'static str, &'static [&'static str]),
    /// Everything after its executable.
    pub(super) arguments: fn(&LineRequest) -> Vec<OsString>,
    /// How a user gives every rank some variables: the line with `{}` for them, and one as `{name}` and `{value}`.
    pub(super) env_syntax: (&'static str, &'static str),
    /// Lines with which it refuses a launch: how each starts, and what it goes on to say.
    pub(super) refusals: &'static [(&'static str, &'static str)],
    /// The same for a node that the network turns away, while other nodes may start.
    pub(super) node_refusals: &'static [(&'static str, &'static str)],
    /// Whether it may hold a launch back without a word.
    pub queues_silently: bool,
    pub ending: Ending,
}

/// How to end a launch so that every agent can still report.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// SIGTERM to the launcher, which gives its ranks time.
    Signal,
    /// The launcher stops reading its ranks' output while it ends them. So it is first given SIGCONT, which it passes
    /// on, which harms no program, and which agents answer with their trace.
    ReportFirst,
    /// The launcher passes SIGTERM on, and kills every rank once one has exited. So agents stay for a second SIGTERM.
    SignalTwice,
    /// The launcher answers SIGTERM by killing its ranks. So Slurm is asked to signal them first, and agents stay.
    SlurmStep,
    /// The launcher cannot signal a job that waits, and goes on when a rank fails. So the job is cancelled by its id.
    FluxJob,
}

pub(crate) fn describe(kind: LauncherKind) -> &'static Description {
    TABLE.into_iter().find(|launcher| launcher.kind == kind).unwrap_or(&template::LAUNCHER)
}
