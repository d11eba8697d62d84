//! `report OLD NEW --check`, in words.

use super::results::levels;
use crate::analysis::regression::{Sample, Worse, worse};
use crate::analysis::startup::startup_s;
use crate::journal::run::Run;
use crate::model::doctor_report::{DoctorReport, Status};
use crate::model::factor::{Cell, Factor};
use crate::model::text::counted;
use crate::report::cell::{cell_name, level_name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Worse,
    NotWorse,
    /// The runs cannot show it.
    Unknown,
}

/// Whether `new` is shown to be worse than `old`, and why.
pub(crate) fn regression(old: &Run, new: &Run) -> (Change, Vec<String>) {
    match (&old.checkup, &new.checkup) {
        (Some(old), Some(new)) => of_checks(old, new),
        _ if old.kind() == new.kind() && old.search.goal.is_none() => of_trials(old, new),
        _ => (Change::Unknown, vec!["Check: only two runs of run, of firstrun or of doctor can be checked.".into()]),
    }
}

fn verdict(worse: Vec<String>, unknown: Option<String>, fine: String) -> (Change, Vec<String>) {
    match (worse.is_empty(), unknown) {
        (false, _) => (Change::Worse, worse.into_iter().map(|how| format!("Check: worse. {how}.")).collect()),
        (true, Some(why)) => (Change::Unknown, vec![format!("Check: unknown. {why}.")]),
        (true, None) => (Change::NotWorse, vec![format!("Check: not shown to be worse, in {fine}.")]),
    }
}

fn of_checks(old: &DoctorReport, new: &DoctorReport) -> (Change, Vec<String>) {
    let was = |id: &String| old.checks.iter().find(|check| check.id == *id).map(|check| check.status);
    let flagged = new.checks.iter().filter(|check| check.status >= Status::Warn);
    let worse = flagged.filter_map(|check| {
        let was = was(&check.id).filter(|was| *was < check.status)?;
        Some(format!("{} went from {was} to {}", check.id, check.status))
    });
    verdict(worse.collect(), None, counted(new.checks.len(), "check"))
}

fn samples(run: &Run) -> Vec<(Cell, Sample)> {
    let mut samples: Vec<_> = run.plan.cells.iter().map(|cell| (levels(cell), Sample::default())).collect();
    for trial in &run.trials {
        let Some((_, sample)) = samples.get_mut(trial.cell) else { continue };
        sample.trials += 1;
        sample.failures += u32::from(trial.outcome.is_failure());
        sample.startup_s.extend(startup_s(trial).filter(|&time| time > 0.0 && !trial.outcome.is_failure()));
    }
    samples.retain(|(_, sample)| sample.trials > 0);
    samples
}

fn of_trials(old: &Run, new: &Run) -> (Change, Vec<String>) {
    let (later, mut cells, mut pairs, mut missing) = (samples(new), Vec::new(), Vec::new(), Vec::new());
    for (cell, before) in samples(old) {
        match later.iter().find(|(other, _)| *other == cell) {
            Some((_, after)) => {
                cells.push(cell);
                pairs.push((before, after.clone()));
            }
            None => missing.push(cell),
        }
    }
    let name = |cell: &Cell| cell_name(cell, &cell.keys().copied().collect::<Vec<_>>());
    let describe = |worse: &Worse| match *worse {
        Worse::Failures(None) => "The set-ups together fail more often".to_owned(),
        Worse::Failures(Some(at)) => {
            let (before, after) = &pairs[at];
            let counts =
                format!("{} of {}, against {} of {}", after.failures, after.trials, before.failures, before.trials);
            format!("Fails more often with {}: {counts}", name(&cells[at]))
        }
        Worse::Startup(at, ratio) => format!("Start-up takes {ratio:.2} times as long with {}", name(&cells[at])),
    };
    let found = worse(&pairs);
    let lost =
        new.retired.iter().filter(|it| missing.iter().any(|cell| level_name(cell, Factor::Location) == it.location));
    let lost = lost.map(|it| format!("Location {} can no longer be used: {}", it.location, it.reason));
    let unknown = match (missing.first(), &found) {
        (Some(cell), _) => Some(format!("The later run did not try {}", name(cell))),
        (None, None) => Some("The runs have too few trials to show a change. Give both --trials 6 or more".to_owned()),
        (None, Some(_)) => None,
    };
    verdict(found.iter().flatten().map(describe).chain(lost).collect(), unknown, counted(pairs.len(), "set-up"))
}
