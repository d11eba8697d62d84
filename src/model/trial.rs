//! One launch of one cell, as the journal stores it.

use serde::{Deserialize, Serialize};

use super::binding::Binding;
use super::built_in::{Timing, WrongData};
use super::cause::CauseMatch;
use super::compile_cache::CompileCache;
use super::exit::Status;
use super::leak::Leaks;
use super::location::{CacheState, Counters};
use super::outcome::Outcome;
use super::peer::PeerAccess;
use super::phase::{Phase, PhaseTimes};
use super::startup::{LoadTotals, Slow, Startup, StormTimes};
use super::stuck::Stuck;

/// One launch of one cell. The record grows with the nodes, not with the ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// From 1.
    pub number: u32,
    /// An index into the run's cells.
    pub cell: usize,
    /// From 1.
    pub round: u32,
    /// Seconds since 1970, on the driver's clock.
    pub started: f64,
    /// From starting the launcher to its exit, in seconds.
    pub wall_s: f64,
    pub outcome: Outcome,
    /// What the ranks and the output said.
    #[serde(default)]
    pub seen: Observations,
}

/// What was observed in a trial. Whatever is absent is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observations {
    /// What went wrong, in one line.
    pub summary: Option<String>,
    pub launcher: Option<Status>,
    /// The slowest rank's time in each phase.
    pub phases: PhaseTimes,
    /// Whether the phases are PyTorch's or a Python compiler's, and not MPI's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_mpi: bool,
    /// The compile caches that ranks used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compile_caches: Vec<CompileCache>,
    /// Every node that took part, in rank order.
    pub nodes: Vec<Node>,
    /// Every rank of a small launch. Of a large launch, an even sample and the slowest ranks.
    pub ranks: Vec<Rank>,
    /// How the nodes, or the ranks on each, differed from the plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misplaced: Option<String>,
    /// The first distinct bindings of the ranks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bindings: Vec<Binding>,
    /// A cache, such as Spindle, that served the ranks' files in the place of their filesystem.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_cache: Option<String>,
    /// The first rank to fail, where that is known.
    pub first_failure: Option<FailedRank>,
    /// In a failed trial, the ranks grouped by where they were. The largest group is first.
    pub groups: Vec<Group>,
    /// The first wrong data that was reported.
    pub wrong_data: Option<WrongData>,
    /// Each distinct result of the peer-access check, with its count of ranks.
    pub peers: Vec<(PeerAccess, u32)>,
    /// From the rank whose storm was slowest.
    pub storm: Option<StormTimes>,
    /// The workload's operations.
    pub timings: Vec<Timing>,
    /// Loading costs summed over ranks, and how many ranks are in the sum.
    pub load: Option<(LoadTotals, u32)>,
    /// Where the start-up time went, for a few ranks.
    pub startups: Vec<(u32, Startup)>,
    /// The slowest entries of ranks not in `startups`, each with the rank in which the entry took longest.
    pub slow: Vec<(u32, Slow)>,
    /// What ranks loaded from outside the copy. `None` if leaks were not observed.
    pub leaks: Option<Leaks>,
    /// The state of the caches just before the launch.
    pub cache: Option<CacheState>,
    /// The change in filesystem counters, summed over the nodes.
    pub counters: Counters,
    /// Causes that the output points to, the most likely first.
    pub causes: Vec<CauseMatch>,
    /// The first error lines of the output.
    pub errors: Vec<String>,
    /// Warnings from the ranks.
    pub notes: Vec<String>,
    /// Records that were sent and did not arrive.
    pub lost_records: u64,
    /// The file that holds the output, relative to the run's directory.
    pub output: Option<String>,
}

impl Observations {
    /// Gives the stored phases their meaning.
    pub(crate) fn name_phases(&mut self) {
        if !self.without_mpi {
            return;
        }
        let of_nodes = self.nodes.iter_mut().map(|node| &mut node.phases);
        for times in of_nodes.chain(self.ranks.iter_mut().map(|rank| &mut rank.phases)).chain([&mut self.phases]) {
            *times = times.iter().map(|(phase, &seconds)| (phase.without_mpi(), seconds)).collect();
        }
        let places = self.groups.iter_mut().map(|group| &mut group.phase);
        let places = places.chain(self.first_failure.iter_mut().map(|first| &mut first.phase));
        places.for_each(|phase| *phase = phase.map(Phase::without_mpi));
    }
}

/// A node's part in a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    /// How many ranks reported a start on this node.
    pub ranks: u32,
    /// How many ranks failed by themselves, and not as victims.
    pub failed: u32,
    /// The slowest rank's time in each phase.
    pub phases: PhaseTimes,
}

/// A rank's part in a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    pub rank: u32,
    /// An index into the trial's nodes.
    pub node: usize,
    pub phases: PhaseTimes,
    /// The size of `MPI_COMM_WORLD` as this rank saw it.
    pub world: Option<u32>,
    pub load: Option<LoadTotals>,
}

/// A rank that failed by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedRank {
    pub rank: u32,
    pub node: String,
    /// The last phase that the rank entered.
    pub phase: Option<Phase>,
    pub status: Option<Status>,
}

/// What became of a rank in a failed trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// Failed by itself.
    Failed,
    /// Still running at the deadline.
    Stuck,
    /// Killed by the launcher after another rank had failed.
    Victim,
    /// Exited with code 0.
    Finished,
    /// Never reported an end.
    Unknown,
    /// Never reported anything.
    Silent,
}

/// Ranks that ended at the same point, in the same way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub fate: Fate,
    /// The last phase that the ranks entered.
    pub phase: Option<Phase>,
    pub count: u32,
    /// As ranges: `0-306,310`.
    pub ranks: String,
    /// Folded: `nid[0001-0076]`.
    pub nodes: String,
    /// Where one of the ranks was. The size and the iteration are kept only if all the ranks agree.
    pub stuck: Option<Stuck>,
}

impl Group {
    /// The ranks' operation, or else their phase.
    pub fn place(&self) -> Option<String> {
        let call = self.stuck.as_ref().and_then(Stuck::call);
        match self.phase {
            // These phases say more than the single call in each.
            Some(phase) if (Phase::Gpu..=Phase::FirstCollective).contains(&phase) => Some(phase.to_string()),
            Some(phase @ (Phase::Imports | Phase::Finalize)) => Some(phase.to_string()),
            phase => call.map(str::to_owned).or(phase.map(|phase| phase.to_string())),
        }
    }
}
