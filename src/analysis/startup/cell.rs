//! One cell's start-up.

use serde::Serialize;

use super::advice::{Advice, Job, advise};
use super::costs::Costs;
use super::entries::{Entries, Sent};
use super::part::startup_s;
use super::spread::{self, PhaseSpread};
use crate::analysis::stats::median;
use crate::model::factor::{Cell, Factor, IN_PLACE, Level};
use crate::model::phase::{Phase, PhaseTimes};
use crate::model::startup::StormTimes;
use crate::model::trial::{Rank, Trial};

/// Medians over the trials that passed, or over all if none did.
#[derive(Clone, Debug, Serialize)]
pub struct CellStartup<'a> {
    pub factors: &'a Cell,
    /// How many trials the figures come from.
    pub trials: usize,
    /// Whether those trials passed.
    pub passed: bool,
    /// Whether the tracer got into the program.
    pub traced: bool,
    /// The slowest rank's time from exec to the end of `MPI_Init` or of the first collective, plus later imports. If
    /// neither end was seen, the time to the rank's exit.
    pub startup_s: Option<f64>,
    /// The phases of `startup_s`.
    pub phases: Vec<PhaseSpread>,
    /// The sizes that MPI gave `MPI_COMM_WORLD`.
    pub worlds: Vec<u32>,
    /// From the rank whose storm was slowest.
    pub storm: Option<StormSeconds>,
    /// What loading cost the average rank.
    pub per_rank: Option<Costs>,
    /// What loading cost all ranks together.
    pub job: Option<Costs>,
    /// Whether faults and reads stop at the end of `MPI_Init` and the imports. Otherwise they cover the ranks' whole life.
    pub counted_until_init: bool,
    #[serde(flatten)]
    pub entries: Entries,
    pub advice: Vec<Advice>,
    /// The ranks of the trial whose start-up was the median.
    pub ranks: Vec<RankStartup<'a>>,
    #[serde(skip)]
    pub(super) used: Vec<&'a Trial>,
}

/// [`crate::model::startup::StormTimes`], in seconds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StormSeconds {
    pub import_s: f64,
    pub open_s: f64,
    pub visit_s: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RankStartup<'a> {
    pub rank: u32,
    pub node: Option<&'a str>,
    /// The size of `MPI_COMM_WORLD` as this rank saw it.
    pub world: Option<u32>,
    pub phases: &'a PhaseTimes,
    #[serde(flatten)]
    pub costs: Option<Costs>,
    /// `None` unless the rank sent its start-up in detail.
    #[serde(flatten)]
    pub entries: Option<Entries>,
}

fn is(cell: &Cell, factor: Factor, name: &str) -> Option<bool> {
    cell.get(&factor).map(|level| *level == Level::from(name))
}

impl<'a> CellStartup<'a> {
    /// `None` if the trials say nothing about start-up.
    pub(super) fn of(factors: &'a Cell, mut used: Vec<&'a Trial>) -> Option<Self> {
        let passed = used.iter().any(|trial| !trial.outcome.is_failure());
        used.retain(|trial| trial.outcome.is_failure() != passed);
        used.retain(|trial| trial.seen.load.is_some() || startup_s(trial).is_some());
        used.sort_by(|a, b| startup_s(a).unwrap_or(0.0).total_cmp(&startup_s(b).unwrap_or(0.0)));
        let middle = *used.get(used.len().checked_sub(1)? / 2)?;

        // Fresh copies share no paths, so one trial must stand for all.
        let detailed = if is(factors, Factor::Cache, "fresh") == Some(true) { &[middle][..] } else { &used };
        let detailed: Vec<Vec<Sent>> = detailed.iter().copied().map(Sent::in_trial).collect();
        let loads: Vec<_> =
            used.iter().filter_map(|trial| trial.seen.load.as_ref()).map(|(sum, n)| (sum, *n)).collect();
        let mut worlds: Vec<u32> = used.iter().flat_map(|trial| &trial.seen.ranks).filter_map(|it| it.world).collect();
        worlds.sort_unstable();
        worlds.dedup();
        let mut cell = Self {
            factors,
            trials: used.len(),
            passed,
            traced: loads.iter().any(|(sum, _)| sum.traced > 0),
            startup_s: median(used.iter().copied().filter_map(startup_s)),
            phases: spread::phases(&used),
            worlds,
            storm: storm(&used),
            per_rank: Costs::of(&loads, 1),
            job: None,
            counted_until_init: loads.iter().all(|&(sum, senders)| sum.until_init == u64::from(senders)),
            entries: Entries::typical(&detailed),
            advice: Vec::new(),
            ranks: middle.seen.ranks.iter().map(|rank| RankStartup::of(rank, middle)).collect(),
            used,
        };
        cell.job = Costs::of(&loads, cell.rank_count());
        if let Some(startup_s) = cell.startup_s {
            let job = Job {
                trials: &detailed,
                startup_s,
                compiling_s: median(cell.used.iter().filter_map(|it| it.seen.phases.get(&Phase::Compiling).copied())),
                ranks: cell.rank_count(),
                is_built_in: cell.is_built_in(),
                is_copy: cell.is_copy(),
            };
            cell.advice = advise(&cell.entries, &job);
        }
        Some(cell)
    }

    pub fn rank_count(&self) -> u32 {
        match self.factors.get(&Factor::Ranks) {
            Some(&Level::Count(ranks)) => ranks,
            _ => self.used.iter().filter_map(|trial| Some(trial.seen.load.as_ref()?.1)).max().unwrap_or(0),
        }
    }

    pub(super) fn is_built_in(&self) -> bool {
        is(self.factors, Factor::Workload, "program") == Some(false)
    }

    /// Whether the cell ran from a staged copy.
    pub fn is_copy(&self) -> bool {
        is(self.factors, Factor::Location, IN_PLACE) == Some(false)
    }
}

impl<'a> RankStartup<'a> {
    fn of(rank: &'a Rank, trial: &'a Trial) -> Self {
        let detail = trial.seen.startups.iter().find(|(number, _)| *number == rank.rank);
        Self {
            rank: rank.rank,
            node: trial.seen.nodes.get(rank.node).map(|node| node.name.as_str()),
            world: rank.world,
            phases: &rank.phases,
            costs: rank.load.as_ref().and_then(|load| Costs::of(&[(load, 1)], 1)),
            entries: detail.map(|(_, startup)| Entries::of_rank(startup)),
        }
    }
}

fn storm(trials: &[&Trial]) -> Option<StormSeconds> {
    let part = |us: fn(&StormTimes) -> u64| {
        median(trials.iter().filter_map(|trial| trial.seen.storm.as_ref()).map(|storm| us(storm) as f64 / 1e6))
    };
    Some(StormSeconds {
        import_s: part(|it| it.import_us)?,
        open_s: part(|it| it.open_us)?,
        visit_s: part(|it| it.visit_us)?,
    })
}
