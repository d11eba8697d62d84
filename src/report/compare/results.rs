//! The cells of several runs, matched by their levels.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::analysis::{CellSummary, median, rates_differ};
use crate::model::factor::{Cell, Factor};
use crate::model::phase::Phase;
use crate::model::text::{counted, seconds};
use crate::report::formats::page::{Column, Page};
use crate::report::subject::Subject;

const SHOWN_PHASES: [Phase; 6] =
    [Phase::Loading, Phase::Imports, Phase::Main, Phase::Storm, Phase::Init, Phase::Rendezvous];

/// One cell, and its summary in each run that tried the cell.
#[derive(Debug, Serialize)]
pub(super) struct Row<'a> {
    factors: Cell,
    runs: Vec<Option<&'a CellSummary>>,
}

/// What matches a cell in another run. A factor that a run did not ask for is at its empty level, and -N 2 can be -n 8.
pub(super) fn levels(cell: &Cell) -> Cell {
    let mut levels = cell.clone();
    levels.retain(|&factor, level| factor != Factor::Nodes && *level != "".into());
    levels
}

pub(super) fn rows<'a>(runs: &'a [Subject]) -> Vec<Row<'a>> {
    let mut rows: Vec<Row> = Vec::new();
    for (run, subject) in runs.iter().enumerate() {
        let Subject::Run(summary) = subject else { continue };
        for cell in summary.cells.iter().map(|cell| &cell.summary).filter(|cell| cell.trials > 0) {
            let factors = levels(&cell.factors);
            if rows.iter().all(|row| row.factors != factors) {
                rows.push(Row { factors: factors.clone(), runs: vec![None; runs.len()] });
            }
            rows.iter_mut().filter(|row| row.factors == factors).for_each(|row| row.runs[run] = Some(cell));
        }
    }
    rows
}

/// How a later run did against the first, in the cells that both tried.
pub(super) fn sentences(rows: &[Row], run: usize, name: char) -> Vec<String> {
    let pairs: Vec<_> = rows.iter().filter_map(|row| (*row.runs.first()?).zip(*row.runs.get(run)?)).collect();
    if pairs.is_empty() {
        return vec![format!("A and {name} have no set-up in common, so their results cannot be compared.")];
    }
    let add = |(failures, trials): (u32, u32), cell: &CellSummary| (failures + cell.failures, trials + cell.trials);
    let (first, later) =
        (pairs.iter().map(|pair| pair.0).fold((0, 0), add), pairs.iter().map(|pair| pair.1).fold((0, 0), add));
    let counts = format!(
        "{} of {} against {} of {}, in the {} that both have",
        later.0,
        later.1,
        first.0,
        first.1,
        counted(pairs.len(), "set-up")
    );
    let is_worse = u64::from(later.0) * u64::from(first.1) > u64::from(first.0) * u64::from(later.1);
    let failures = match () {
        () if first.0 + later.0 == 0 => format!("Neither {name} nor A failed: {counts}."),
        () if rates_differ(first, later) => {
            format!("{name} fails {} often than A: {counts}.", if is_worse { "more" } else { "less" })
        }
        () => format!("The trials do not show that {name} fails more or less often than A: {counts}."),
    };
    let ratios = pairs.iter().filter_map(|(first, later)| Some(later.wall_s.median? / first.wall_s.median?));
    let ratio = median(ratios.filter(|ratio| ratio.is_finite()));
    [failures]
        .into_iter()
        .chain(ratio.map(|ratio| format!("In the median set-up, {name}'s wall time is {ratio:.2} times A's.")))
        .collect()
}

pub(super) fn write(page: &mut Page, rows: &[Row], runs: usize) {
    let Some(first) = rows.first() else { return };
    let mut factors: BTreeSet<Factor> = rows.iter().flat_map(|row| row.factors.keys().copied()).collect();
    factors.retain(|factor| {
        *factor == Factor::Location || rows.iter().any(|row| row.factors.get(factor) != first.factors.get(factor))
    });
    let level = |row: &Row, factor| row.factors.get(&factor).cloned().unwrap_or("".into()).to_string();
    let keys: Vec<_> =
        factors.iter().map(|&factor| Column::words(factor, rows.iter().map(|row| level(row, factor)))).collect();

    let mut columns = Vec::new();
    let mut add = |heading: &str, entry: &dyn Fn(&CellSummary) -> Option<String>| {
        let of_run = |run: usize| rows.iter().map(move |row| entry((*row.runs.get(run)?)?));
        if (0..runs).any(|run| of_run(run).any(|entry| entry.is_some())) {
            columns.extend(
                (0..runs).zip('A'..).map(|(run, name)| Column::figures(format!("{name} {heading}"), of_run(run))),
            );
        }
    };
    add("failed", &|cell| Some(format!("{}/{}", cell.failures, cell.trials)));
    add("wall", &|cell| cell.wall_s.median.map(seconds));
    for phase in SHOWN_PHASES {
        add(&phase.to_string(), &|cell| cell.phases.get(&phase).copied().map(seconds));
    }
    page.heading("Results");
    page.table(&keys, &columns);
}
