//! The parts of a start-up: the phases up to the first collective, and the imports that follow `MPI_Init`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::model::phase::Phase;
use crate::model::trial::{Fate, Group, Rank, Trial};

/// One stretch of a start-up, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Phase(Phase),
    /// Python's imports within the workload. A script that imports mpi4py first does most of its importing there.
    LateImports,
}

/// Seconds in each part.
pub type PartTimes = BTreeMap<Part, f64>;

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Phase(phase) => phase.fmt(f),
            Self::LateImports => f.pad("later imports"),
        }
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Phase(phase) => phase.serialize(serializer),
            Self::LateImports => serializer.serialize_str("later-imports"),
        }
    }
}

pub(super) fn of_rank(rank: &Rank) -> PartTimes {
    let phases = rank.phases.range(..=Phase::FirstCollective).map(|(&phase, &seconds)| (Part::Phase(phase), seconds));
    let late_us = rank.load.as_ref().map(|load| load.late_imports_us).filter(|&us| us > 0);
    phases.chain(late_us.map(|us| (Part::LateImports, us as f64 / 1e6))).collect()
}

/// The time that the trial's slowest rank took to start. `None` if a failure left a rank still starting.
pub(crate) fn startup_s(trial: &Trial) -> Option<f64> {
    let is_starting = |group: &Group| group.fate != Fate::Finished && group.phase <= Some(Phase::FirstCollective);
    if trial.seen.groups.iter().any(is_starting) {
        return None;
    }
    trial.seen.ranks.iter().filter_map(|rank| of_rank(rank).into_values().reduce(|a, b| a + b)).reduce(f64::max)
}
