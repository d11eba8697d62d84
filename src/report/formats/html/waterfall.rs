//! Each phase's time as a bar that starts where the previous phase ended, with one bar for each location.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;

use super::labels::{doubt, gather, label, ranks};
use super::scale::percent;
use crate::model::factor::{Factor, varied};
use crate::model::phase::Phase;
use crate::model::text::seconds;
use crate::report::cell::CellReport;
use crate::report::summary::Summary;

const MOST_PANELS: usize = 6;
const MOST_SERIES: usize = 8;

#[derive(Serialize)]
pub(super) struct Waterfalls {
    panels: Vec<Panel>,
    /// Cells that have times and are not drawn.
    left_out: usize,
}

/// Cells that differ only in their location.
#[derive(Serialize)]
struct Panel {
    title: Option<String>,
    series: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    phase: String,
    /// One bar a series. `None` where the phase was not completed.
    bars: Vec<Option<Bar>>,
}

#[derive(Serialize)]
struct Bar {
    start: f64,
    width: f64,
    time: String,
}

pub(super) fn by_location(summary: &Summary) -> Waterfalls {
    let mut others = varied(&summary.source.plan.cells);
    // Where there is one location, the bars compare whatever else is varied.
    let compared = others.iter().position(|&factor| factor == Factor::Location).or((!others.is_empty()).then_some(0));
    let compared = compared.map_or(Factor::Location, |at| others.remove(at));

    let timed: Vec<&CellReport> = summary.cells.iter().filter(|cell| !cell.summary.phases.is_empty()).collect();
    let mut groups = gather(&timed, |cell| &cell.summary.factors, &others);
    groups.sort_by_key(|group| Reverse(group.first().map(|cell| ranks(&cell.summary.factors))));
    groups.truncate(MOST_PANELS);
    groups.iter_mut().for_each(|group| group.truncate(MOST_SERIES));

    let drawn = || groups.iter().flatten();
    let longest = drawn().map(|cell| cell.summary.phases.values().sum()).fold(0.0, f64::max);
    let phases: BTreeSet<Phase> = drawn().flat_map(|cell| cell.summary.phases.keys().copied()).collect();
    let bar = |cell: &CellReport, phase: Phase| {
        let time = *cell.summary.phases.get(&phase)?;
        let start = cell.summary.phases.range(..phase).map(|(_, time)| time).sum();
        Some(Bar { start: percent(start, longest), width: percent(time, longest), time: seconds(time) })
    };
    let name = |cell: &CellReport| {
        label(&cell.summary.factors, &[compared])
            + &doubt(summary, cell).map(|it| format!(" ({it})")).unwrap_or_default()
    };
    let panel = |group: &Vec<&&CellReport>| Panel {
        title: group.first().filter(|_| !others.is_empty()).map(|cell| label(&cell.summary.factors, &others)),
        series: group.iter().map(|cell| name(cell)).collect(),
        rows: (phases.iter())
            .map(|&phase| Row { phase: phase.to_string(), bars: group.iter().map(|cell| bar(cell, phase)).collect() })
            .collect(),
    };
    Waterfalls { panels: groups.iter().map(panel).collect(), left_out: timed.len() - drawn().count() }
}
