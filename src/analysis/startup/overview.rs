//! A run's start-up as a whole.

use serde::Serialize;

use super::cell::CellStartup;
use super::compare::{self, Gap, Growth};
use super::part::Part;
use super::spread::PhaseSpread;
use crate::analysis::finding::{When, covers};
use crate::model::factor::Cell;
use crate::model::phase::Phase;
use crate::model::startup::Startup;
use crate::model::trial::Trial;

/// How many entries are kept for the cells other than the focus. The journal has them all.
const BRIEF: usize = 10;

/// Where a run's start-up time went.
#[derive(Clone, Debug, Serialize)]
pub struct Overview<'a> {
    /// The cells of which anything is known.
    pub cells: Vec<CellStartup<'a>>,
    /// The index of the cell given in full: one that was found slow, or else the slowest of the largest size, in place
    /// if there is such a cell.
    pub focus: usize,
    /// The widest gap at the focus's size.
    pub gap: Option<Gap<'a>>,
    /// How the focus's phases grew with ranks.
    pub growth: Option<Growth>,
    /// What could not be measured, and why.
    pub notes: Vec<&'static str>,
}

impl<'a> Overview<'a> {
    /// `None` if no trial says anything about start-up.
    pub fn of(cells: &'a [Cell], trials: &'a [Trial]) -> Option<Self> {
        Self::about(None, cells, trials)
    }

    /// As [`Overview::of`], with a `slow` cell as the focus if there is one.
    pub(crate) fn about(slow: Option<&When>, cells: &'a [Cell], trials: &'a [Trial]) -> Option<Self> {
        let mut by_cell = vec![Vec::new(); cells.len()];
        for trial in trials {
            by_cell.get_mut(trial.cell).into_iter().for_each(|trials| trials.push(trial));
        }
        let mut cells: Vec<_> = cells.iter().zip(by_cell).filter_map(|(cell, it)| CellStartup::of(cell, it)).collect();
        let merit = |cell: &CellStartup| {
            let startup_us = cell.startup_s.map(|seconds| (seconds * 1e6) as u64);
            let is_slow = slow.is_some_and(|slow| covers(slow, cell.factors));
            (is_slow, cell.traced, cell.rank_count(), cell.passed, !cell.is_copy(), startup_us)
        };
        let (focus, chosen) = cells.iter().enumerate().max_by_key(|(_, cell)| merit(cell))?;
        let (gap, growth, notes) = (compare::gap(&cells, chosen), compare::growth(&cells, chosen), notes(&cells));
        for (_, cell) in cells.iter_mut().enumerate().filter(|(index, _)| *index != focus) {
            cell.entries.truncate(BRIEF);
            cell.ranks.iter_mut().for_each(|rank| rank.entries = None);
        }
        Some(Self { cells, focus, gap, growth, notes })
    }
}

fn notes(cells: &[CellStartup]) -> Vec<&'static str> {
    let any_rank = |has: fn(&Startup) -> bool| {
        cells.iter().flat_map(|cell| &cell.used).flat_map(|trial| &trial.seen.startups).any(|(_, rank)| has(rank))
    };
    let saw_init = |cell: &CellStartup| cell.phases.iter().any(|it| it.phase == Part::Phase(Phase::Init));
    let is_rendezvous = |it: &PhaseSpread| it.phase == Part::Phase(Phase::Rendezvous);
    let passed = || cells.iter().filter(|cell| cell.passed);
    let most_failed_opens = |is_copy| {
        passed().filter(|cell| cell.is_copy() == is_copy).filter_map(|cell| cell.per_rank.as_ref()?.failed_opens).max()
    };
    let notes = [
        (
            passed().any(|cell| !cell.traced && cell.per_rank.is_some()),
            "Where the libraries are unknown, the tracer could not enter the program: it is static, setuid or in a container. \
             Its faults and reads were measured from outside, over its whole life.",
        ),
        (
            passed().any(|cell| cell.traced && !saw_init(cell) && !cell.phases.iter().any(is_rendezvous)),
            "The ranks were not seen to join one another, so start-up is counted until they exit. Either the program \
             has no such step, or that step is linked statically or runs out of the tracer's reach.",
        ),
        (
            passed().any(|cell| saw_init(cell) && cell.worlds.is_empty()),
            "The world's size is unknown: the MPI library has neither Open MPI's, MPICH's nor the standard ABI.",
        ),
        (
            most_failed_opens(true).zip(most_failed_opens(false)).is_some_and(|(copy, original)| copy * 2 < original),
            "A copy finds its libraries in fewer tries than the original, since its own directories come first in the \
             search path. That alone can make a copy faster.",
        ),
        (
            any_rank(|rank| rank.old_loader),
            "Before glibc 2.35, tracing slows calls between libraries. Compare wall times with --no-trace.",
        ),
        (
            any_rank(|rank| rank.incomplete),
            "A rank loaded more than the tracer has room for, so its lists are incomplete.",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}
