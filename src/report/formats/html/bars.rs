//! The charts that are one bar a row: failure rates, and the slowest libraries.

use std::collections::HashMap;

use serde::Serialize;

use super::labels::{clip, doubt, label};
use super::scale::percent;
use crate::analysis;
use crate::journal::run::Run;
use crate::model::factor::varied;
use crate::model::failure_count::FailureCount;
use crate::model::text::seconds;
use crate::report::cell::CellReport;
use crate::report::summary::Summary;

const SHOWN_LIBRARIES: usize = 12;
const SHOWN_JOBS: usize = 256;

/// A failure rate and its interval, in per cent.
#[derive(Serialize)]
pub(super) struct Rate {
    label: String,
    filesystem: Option<String>,
    failures: u32,
    trials: u32,
    rate: f64,
    low: f64,
    high: f64,
    interval: String,
    /// Why a cell without failures is not well.
    doubt: Option<String>,
}

impl Rate {
    fn of(label: String, FailureCount { failures, trials }: FailureCount) -> Self {
        let interval = analysis::interval(failures, trials);
        Self {
            label,
            filesystem: None,
            doubt: None,
            failures,
            trials,
            rate: percent(failures.into(), trials.into()),
            low: percent(interval.low, 1.0),
            high: percent(interval.high, 1.0),
            interval: format!("{:.0}–{:.0}%", (interval.low * 100.0).min(99.0), (interval.high * 100.0).max(1.0)),
        }
    }
}

pub(super) fn rates(summary: &Summary) -> Vec<Rate> {
    let factors = varied(&summary.source.plan.cells);
    let rate = |report: &CellReport| {
        let cell = &report.summary;
        let tally = FailureCount { failures: cell.failures, trials: cell.trials };
        let doubt = doubt(summary, report).filter(|_| cell.failures == 0);
        Rate { filesystem: report.filesystem.map(clip), doubt, ..Rate::of(label(&cell.factors, &factors), tally) }
    };
    summary.cells.iter().map(rate).collect()
}

/// The jobs that a search launched, in the order of their first launch.
#[derive(Serialize)]
pub(super) struct Jobs {
    rates: Vec<Rate>,
    /// How many of the earliest jobs were dropped for lack of room.
    left_out: usize,
}

pub(super) fn jobs(run: &Run) -> Option<Jobs> {
    let (mut places, mut jobs) = (HashMap::new(), Vec::<(&str, FailureCount)>::new());
    for trial in &run.trials {
        let Some(job) = run.search.jobs.get(&trial.number) else { continue };
        let tally = FailureCount::from_iter([trial.outcome.is_failure()]);
        let place = *places.entry(job).or_insert(jobs.len());
        match jobs.get_mut(place) {
            Some((_, sum)) => *sum = *sum + tally,
            None => jobs.push((job, tally)),
        }
    }
    let left_out = jobs.len().saturating_sub(SHOWN_JOBS);
    let rates: Vec<_> = jobs.into_iter().skip(left_out).map(|(job, tally)| Rate::of(clip(job), tally)).collect();
    (!rates.is_empty()).then_some(Jobs { rates, left_out })
}

/// The slowest libraries of the cell whose start-up is given in detail.
#[derive(Serialize)]
pub(super) struct Libraries {
    cell: String,
    rows: Vec<Library>,
}

#[derive(Serialize)]
struct Library {
    name: String,
    path: String,
    filesystem: String,
    /// Opening, linking and constructors, in per cent of the slowest library's time.
    parts: [f64; 3],
    time: String,
}

pub(super) fn libraries(summary: &Summary) -> Option<Libraries> {
    let overview = summary.startup.as_ref()?;
    let cell = overview.cells.get(overview.focus)?;
    let slowest = cell.entries.libraries.first()?.load_s;
    let rows = cell.entries.libraries.iter().take(SHOWN_LIBRARIES).map(|library| Library {
        name: clip(&library.name),
        path: clip(&library.path),
        filesystem: clip(&library.filesystem),
        parts: [library.open_s, library.link_s, library.constructors_s].map(|part| percent(part, slowest)),
        time: seconds(library.load_s),
    });
    Some(Libraries { cell: label(cell.factors, &varied(&summary.source.plan.cells)), rows: rows.collect() })
}
